package overload

import (
	"fmt"
	"math"
	"slices"

	"github.com/weir/weir/keying"
)

type controller struct {
	strained []*Endpoint
	busy     int
	cap      float64
	min      int
	shadow   bool
	since    int64

	phase                   phase
	round                   round
	peak                    float64
	nextProbe               float64
	quietFrom               int64
	latest                  uint64
	slowest                 float64
	best                    float64
	confirmed               bool
	failedRounds, tolerated float64
	cleanFrom               int64
	borrowed                int

	votes                   float64
	votedAt                 int64
	lastServed, lastQuitter keying.Key

	turnover, baseline float64
}

type phase uint8

const (
	idle phase = iota
	holding
	probing
)

type stage uint8

const (
	draining stage = iota
	settling
	measuring
)

type round struct {
	stage                       stage
	servedAt                    int64
	from                        int64
	turn                        cohort
	turns, turned               float64
	failed, accounted, slotTime float64
	bound                       bool
}

var Trace func(string)

func (c *controller) trace(now int64, format string, args ...any) {
	Trace(fmt.Sprintf("%8.3f cap=%.1f busy=%d ", float64(now)/1e9, c.cap, c.busy) + fmt.Sprintf(format, args...))
}

func (c *controller) limit() int { return max(int(math.Round(c.cap)), c.min, 2) }

func (c *controller) age(e *Endpoint, now int64) {
	if !e.strained {
		return
	}
	held := float64(e.inFlight) * float64(now-max(e.agedAt, c.round.from))
	e.round.slotTime += held
	c.round.slotTime += held
	c.busy -= e.inFlight
	e.age(now)
	c.busy += e.inFlight
}

func (c *controller) begin(e *Endpoint, s *Slot, now int64) {
	c.age(e, now)
	c.latest++
	s.epoch, s.number, e.latest = e.begin(now), c.latest, c.latest
	if e.strained {
		c.busy++
		e.round.begun++
	} else {
		c.review(e, now)
	}
}

func (c *controller) review(e *Endpoint, now int64) {
	v := e.judge(e.line.len, now)
	underway := c.phase != idle
	late := e.lateness > K.late && (e.usual < 2 || e.state != calm) || e.known() && e.swollen(K.h)
	if span := K.n * max(e.baseline, e.recent); late && float64(now-e.votedAt) > 2*span {
		c.votes = c.votes*span/(span+float64(now-c.votedAt)) + 1
		c.votedAt, e.votedAt = now, now
	}
	if v == fine && !(late && (underway || c.votes > K.votes)) {
		return
	}
	if underway && e.trusted() && e.expected-1 < K.light*c.cap/K.aim/float64(len(c.strained)+1) {
		if e.state == calm {
			return
		}
		e.sparedIn = c.since
	}
	if !underway || e.sparedIn != c.since {
		c.join(e, v, now)
		return
	}
	slowest := max(float64(now-c.round.turn.since), e.baseline)
	for _, other := range c.strained {
		slowest = max(slowest, other.recent, other.baseline)
	}
	if e.recent > K.a*slowest && e.state != calm {
		c.join(e, v, now)
		e.heavy = true
	}
}

func (c *controller) join(e *Endpoint, v verdict, now int64) {
	if Trace != nil {
		c.trace(now, "join %s v=%d n=%d exp=%.1f usual=%.1f mean=%.1f b=%.1f band=%.1f quick=%.1f late=%.1f mark=%.0f", e.leaf.Name(), v, e.inFlight, e.expected, e.usual, e.mean/1e6, e.baseline/1e6, e.band/1e6, e.quick/1e6, e.lateness, e.mark)
	}
	n := float64(e.inFlight)
	known := e.trusted()
	e.working, e.cheapest = e.usual, e.mean
	if !known {
		e.working, e.usual, e.samples, e.cheapest = 0, 0, 0, math.Inf(1)
		if e.state == comparing {
			e.mean, e.baseline = e.quick, e.quick
			e.working = K.g * e.window.count / float64(now-e.window.from+1)
		} else if e.baseline == 0 || e.baseline > c.baseline && c.baseline > 0 {
			e.mean, e.baseline = c.baseline, c.baseline
		}
	}
	first := c.phase == idle
	if first {
		*c = controller{latest: c.latest, borrowed: c.borrowed, min: c.min, shadow: c.shadow, since: now, nextProbe: K.probeEvery}
	}
	e.best = 0
	e.strained, e.heavy, e.round, e.asked, e.joinedAt = true, false, endpointRound{}, 0, now
	c.strained = append(c.strained, e)
	c.busy += e.inFlight
	c.baseline = max(c.baseline, e.baseline)
	c.turnover = max(c.turnover, e.baseline)
	c.quietFrom = now
	switch {
	case first && v == surged:
		c.phase, c.cap = holding, max(K.aim*K.i*e.usual, K.floor)
		c.restart(draining, now)
	case first:
		c.phase, c.cap = probing, max(e.working, K.floor)
		c.restart(draining, now)
	case n < c.cap/2 && e.state == calm:
		c.cap += min(e.working, 1)
	case c.round.stage == draining && c.cleanFrom == 0:
		c.phase, c.cap = probing, max(min(c.cap, max(c.strained[0].working, K.floor)), e.working)
	default:
		c.phase, c.cap, c.best = probing, max(c.cap*K.probeCut, e.working, K.floor), 0
		c.restart(draining, now)
	}
	e.state = stopped
}

func (c *controller) restart(s stage, now int64) {
	c.round = round{stage: s, from: now, turn: cohort{since: now, last: c.latest, size: c.busy}}
	for _, e := range c.strained {
		e.round = endpointRound{}
	}
}

func (c *controller) end(e *Endpoint, s *Slot, holder keying.Key, end End, now int64) {
	c.age(e, now)
	was := e.inFlight
	e.leave(s.epoch, now)
	latency := float64(max(now-s.Since, 1))
	if s.borrowed {
		c.borrowed--
	}
	if end == Served {
		c.lastServed = holder
	} else if end == Failed {
		if holder == c.lastQuitter && holder != c.lastServed && (latency > e.mean || e.strained) {
			end = Served
		}
		c.lastQuitter = holder
	}
	measured := end == Served || end == Failed && latency > e.mean
	if measured {
		e.recent += (latency - e.recent) * latency / (latency + 4*e.recent)
	}
	switch {
	case e.strained:
		c.busy += e.inFlight - was
		c.round.turn.note(s)
		if c.round.stage == draining {
			if end == Served {
				e.round.done += min(K.o*latency, e.baseline)
				c.round.servedAt = now
			}
		} else if s.Since < c.cleanFrom {
		} else if end == Served {
			e.round.add(latency)
			e.round.work += min(latency, e.baseline)
			e.round.done += min(K.o*latency, e.baseline)
			c.round.accounted += latency
		} else {
			c.round.accounted += latency
			if end == Failed {
				c.round.failed += latency
			}
		}
	case !measured:
		e.scouts.note(s)
	default:
		c.noteLateness(e, latency, end == Failed, now)
		e.observe(s, latency, end == Failed, c.phase == idle || e.lateness == 0 || !e.trusted())
	}
}

func (c *controller) noteLateness(e *Endpoint, latency float64, failed bool, now int64) {
	switch {
	case failed:
		e.lateness += 2
	case e.trusted():
		x := latency / (e.baseline + c.baseline/4)
		e.lateness = max(0, e.lateness+min(x, 4)-min(4*x, 2))
	case c.phase != idle && c.baseline > 0:
		x := latency / c.baseline
		e.lateness = max(0, e.lateness+min(x, 4)-min(4*x, 2))
	}
	e.lateness = min(e.lateness, 4)
}

func (c *controller) step(now int64) {
	r := &c.round
	switch {
	case c.phase == idle:
	case r.stage == draining:
		if c.busy-c.borrowed <= c.limit() {
			if c.best == 0 {
				for _, e := range c.strained {
					e.best = e.round.done / max(float64(r.servedAt-r.from), c.baseline, 1)
					c.best += e.best
				}
			}
			c.cleanFrom = now
			c.restart(settling, now)
		}
	case r.turn.isOver(K.most) && now > r.turn.since || float64(now-r.turn.since) > max(10e9, 8*c.turnover):
		took := float64(now - r.turn.since)
		if r.turn.size > 0 {
			c.turnover = took
		}
		r.turns++
		r.turned += float64(r.turn.size)
		r.turn = cohort{since: now, last: c.latest, size: c.busy}
		covered := r.accounted >= K.cover*r.slotTime && (c.phase != probing || !slices.ContainsFunc(c.strained, func(e *Endpoint) bool {
			return e.round.slotTime > 0.9*float64(now-r.from) && e.round.sum < e.round.slotTime/2 && r.failed < r.accounted/4
		})) || float64(now-r.from) > max(10e9, 8*c.baseline)
		if r.stage == settling {
			c.restart(measuring, now)
		} else if covered && float64(now-r.from) > K.minRound && (r.turns >= K.turns && r.turned >= K.roundSize || r.turned >= 4*K.roundSize) || !r.bound && float64(now-r.from) > max(1e9, 4*c.baseline) {
			c.judge(now)
		}
	}
}

func (c *controller) judge(now int64) {
	r := &c.round
	elapsed := float64(now - r.from)
	var slotTime, work, done, usual float64
	var all tally
	for _, e := range c.strained {
		c.age(e, now)
		slotTime += e.round.slotTime
		work += e.round.work
		done += e.round.done / elapsed
		usual += e.usual
		all.n, all.sum, all.squares = all.n+e.round.n, all.sum+e.round.sum, all.squares+e.round.squares
	}
	load, stretch := slotTime/elapsed, (all.sum+1)/(work+1)
	failure := r.failed / (r.failed + all.sum + 1)
	failing := failure > (1+c.tolerated)/2
	if Trace != nil {
		c.trace(now, "round phase=%d T=%.2f load=%.1f stretch=%.2f n=%.0f failed=%.2f bound=%v turn=%.1f members=%d", c.phase, elapsed/1e9, load, stretch, all.n, r.failed/slotTime, r.bound, c.turnover/1e6, len(c.strained))
	}
	var before, after float64
	useful := load / stretch * (1 - failure)
	atFloor := float64(c.limit()) <= K.floor
	held := c.phase == probing && c.best > 0 && done > K.held*c.best && !atFloor && r.bound
	if c.phase == probing && failing && (all.weight() > 4 && done < K.held*c.best && stretch < K.aim || atFloor && usual == 0 && c.failedRounds >= K.b) {
		c.tolerated, failing = failure, false
	}
	c.failedRounds++
	if !failing || !atFloor {
		c.failedRounds = 0
	}
	for _, e := range c.strained {
		own := (e.round.sum + e.baseline*stretch + 1) / (e.round.work + e.baseline + 1)
		before += e.baseline * e.round.sum
		if c.phase == probing && !failing && !held && e.round.n > 0 {
			// A baseline that was learnt in peace is worth a few samples.
			t := e.round.tally
			queued := own > 2 && e.round.done/elapsed > K.held*e.best && e.round.slotTime/elapsed > 4
			if !queued && (t.weight() >= 3 || !e.trusted()) {
				if t.weight() >= 3 {
					e.best *= min(t.long()/e.baseline, 1e3)
				}
				e.rebase(&t)
				own = 1
			}
		}
		after += e.baseline * e.round.sum
		e.working = e.round.slotTime / elapsed / own
		e.lateness = own
		if c.phase == holding {
			e.best = max(0.9*e.best, e.round.done/elapsed)
		}
		if Trace != nil && len(c.strained) < 8 {
			c.trace(now, "    %s n=%.0f own=%.2f b=%.1f N=%.1f asked=%.0f begun=%.0f", e.leaf.Name(), e.round.n, own, e.baseline/1e6, e.round.slotTime/elapsed, e.round.asked, e.round.begun)
		}
	}
	if all.sum > 0 {
		c.baseline = after / all.sum
	}
	if r.bound || failing {
		c.quietFrom = now
	}
	c.nextProbe -= r.turns
	was := c.cap
	c.confirmed = c.confirmed || failing || held || c.phase == holding && stretch > K.prompt && r.bound
	switch {
	case float64(now-c.quietFrom) > max(3e9, 10*c.baseline):
		c.free(now, func(*Endpoint) bool { return true })
	case failing && !c.shadow:
		c.phase, c.cap, c.best = probing, max(min(c.cap, load)*0.3, min(usual*K.ffloor, load)), max(c.best, done)
	case held && !c.shadow:
		c.cap, c.best = load*K.probeCut, max(c.best, done)
	case c.phase == probing && after < K.e*before && c.limit() > 8 && r.bound && !c.shadow:
		c.cap, c.best = load/4, done
	case c.phase == probing:
		useful = load * min(max(c.best/(done+1e-9), 1), 16)
		c.phase, c.cap = holding, max(min(c.cap, load+1)*K.grow, K.aim*useful/1.15)
		c.peak, c.nextProbe, c.best = 0, K.probeEvery, 0
		if after < 0.7*before || after > 1.5*before {
			c.nextProbe = K.soon
		}
	case !r.bound:
	case !c.shadow && (c.cap < K.sunk*c.peak || c.nextProbe <= 0 || stretch > 2 && c.limit() <= 3 || stretch > 3 && c.peak == 0 && c.cap < 2*usual):
		c.phase, c.cap, c.best = probing, load*K.probeCut, max(done, c.peak/c.cap*done, c.best)
	case stretch < K.aim && failure < c.tolerated+0.1:
		c.cap = max(c.cap, load*math.Pow(K.aim/stretch, K.power))
		if stretch < K.prompt {
			c.cap = max(c.cap, K.aim*usual)
		}
	default:
		c.best = 0
		target := K.aim * useful / (1 - min(failure, c.tolerated))
		if failure < c.tolerated+0.05 {
			target = math.Sqrt(target * c.cap)
		}
		c.cap = max(target, 0.6*c.cap)
		c.peak = max(c.peak, min(c.cap, was, K.aim*useful))
	}
	if !failing && c.phase == holding {
		c.spare(min(useful, load), stretch, now)
	}
	if len(c.strained) == 0 {
		c.phase, c.baseline = idle, 0
	}
	c.cap = max(c.cap, 2)
	if math.Abs(c.cap/was-1) < 0.2 {
		c.restart(measuring, now)
	} else if c.cap > was {
		c.restart(settling, now)
	} else {
		c.restart(draining, now)
	}
}

func (c *controller) spare(useful, stretch float64, now int64) {
	level := K.light * useful / float64(len(c.strained))
	c.free(now, func(e *Endpoint) bool {
		demand := (e.asked + 2) * min(e.mean, e.cheapest) / float64(now-e.joinedAt+1)
		keptUp := e.line.len == 0 && e.round.begun >= e.round.asked
		light := len(c.strained) > 1 && demand < level && !e.heavy
		if light {
			e.sparedIn = c.since
		}
		return light || keptUp && e.lateness < K.prompt && stretch > K.prompt && e.round.weight() >= 4
	})
}

func (c *controller) free(now int64, chosen func(*Endpoint) bool) {
	c.strained = slices.DeleteFunc(c.strained, func(e *Endpoint) bool {
		if !chosen(e) {
			return false
		}
		if Trace != nil {
			c.trace(now, "free %s", e.leaf.Name())
		}
		c.busy -= e.inFlight
		c.cap = max(c.cap-e.working, 2)
		c.peak = 0
		e.strained, e.lateness, e.state = false, 0, calm
		e.expected = float64(e.inFlight + e.line.len)
		if e.usual == 0 {
			e.calmFor = 0
		}
		return true
	})
}

// claim ranks an endpoint for the next free slot. The lowest gets it.
func (c *controller) claim(e *Endpoint) float64 {
	return float64(e.inFlight) / (e.working + K.keyC)
}
