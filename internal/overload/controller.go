package overload

import (
	"fmt"
	"hash/maphash"
	"math"
	"slices"

	"github.com/weir/weir/keying"
)

type controller struct {
	all      watch
	strained []*Endpoint
	busy     int
	cap      float64
	min      int
	shadow   bool
	since    int64

	phase     phase
	round     round
	heaviest  float64
	peak      float64
	nextProbe float64
	quietFrom int64

	latency, baseline float64
}

type phase uint8

const (
	idle phase = iota
	holding
	probing
)

type round struct {
	settledAt int64 // 0 while more are in flight than the cap allows
	from      int64
	ends      tally
	failed    float64
	quitters  uint64
	bound     bool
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
	if from := max(e.agedAt, c.round.from); c.round.settledAt != 0 && now > from {
		e.round.slotTime += float64(e.inFlight) * float64(now-from)
	}
	c.busy -= e.inFlight
	e.age(now)
	c.busy += e.inFlight
}

func (c *controller) begin(e *Endpoint, now int64) (epochs [2]uint32) {
	c.age(e, now)
	epochs = [2]uint32{e.begin(now), c.all.begin(now)}
	if e.strained {
		c.busy++
		e.round.begun++
	} else {
		c.review(e, now)
	}
	return epochs
}

func (c *controller) review(e *Endpoint, now int64) {
	if c.phase == idle && c.all.overloaded(now) {
		c.start(now)
		c.cap = K.aim * min(c.all.usual, 8)
		if Trace != nil {
			c.trace(now, "ALL n=%d state=%d exp=%.1f usual=%.1f", c.all.inFlight, c.all.state, c.all.expected, c.all.usual)
		}
		c.all.enter(calm, now)
	}
	if e.overloaded(now) || c.phase != idle && e.lateness > K.late {
		c.join(e, now)
	}
}

func (c *controller) start(now int64) {
	c.phase, c.cap, c.since, c.peak, c.nextProbe, c.latency, c.baseline = holding, 0, now, 0, K.probeEvery, 0, 0
	c.quietFrom = now
	c.round = round{}
}

func (c *controller) join(e *Endpoint, now int64) {
	if c.phase == idle {
		c.start(now)
	}
	if Trace != nil {
		c.trace(now, "join %s n=%d state=%d exp=%.1f usual=%.1f useful=%.1f b=%.1f long=%.1f scout=%.1f late=%.1f mark=%.0f", e.leaf.Name(), e.inFlight, e.state, e.expected, e.usual, e.useful, e.baseline/1e6, e.long/1e6, e.scoutLatency/1e6, e.lateness, e.mark)
	}
	e.working = max(e.usual, e.useful)
	room := K.aim * e.working
	if e.state == comparing && e.scoutLatency > 1.5*e.long || !e.trusted() {
		if e.state == comparing {
			e.working = max(e.tally.n, 1) * e.scoutLatency / float64(now-e.since+1)
			e.working = min(e.working, e.tally.sum/float64(now-e.since+1))
			e.rebase(e.scoutLatency, e.scoutLatency)
			room = K.aim * max(e.working, e.usual)
		}
		e.samples = 0
		c.nextProbe = 0
	}
	e.strained, e.greedy, e.round = true, false, endpointRound{}
	e.enter(calm, now)
	c.strained = append(c.strained, e)
	c.busy += e.inFlight
	c.cap = max(c.cap+room, K.floor)
	c.heaviest = max(c.heaviest, e.working)
	c.latency, c.baseline = max(c.latency, e.long), max(c.baseline, e.long)
	c.quietFrom = now
	if float64(c.busy) > 1.5*c.cap {
		c.restart()
	}
}

func (c *controller) restart() {
	c.round = round{}
	for _, e := range c.strained {
		e.round = endpointRound{}
	}
}

var quitterSeed = maphash.MakeSeed()

func (c *controller) end(e *Endpoint, s *Slot, holder keying.Key, end End, now int64) {
	c.age(e, now)
	was := e.inFlight
	e.leave(s.epochs[0], now)
	c.all.leave(s.epochs[1], now)
	if e.strained {
		c.busy += e.inFlight - was
	}
	latency := float64(max(now-s.Since, 1))
	if end != Unmeasured && (end == Served || latency > e.baseline) {
		if e.strained {
			e.recent += (latency - e.recent) * latency / (latency + 4*e.recent)
			c.sample(e, s, holder, end, now)
		} else {
			if e.trusted() || c.phase == idle {
				e.lateness = max(0, e.lateness+min(latency/(e.long+1), 4)-2)
			} else if e.inFlight < 5 && latency > 2*c.baseline {
				e.lateness = 2
			}
			e.observe(latency, c.phase == idle && c.all.state != comparing, now)
		}
		c.all.observe(latency, c.phase == idle, now)
	}
	if !e.strained {
		c.review(e, now)
	}
}

func (c *controller) sample(e *Endpoint, s *Slot, holder keying.Key, end End, now int64) {
	r := &c.round
	if r.settledAt == 0 || s.Since < r.settledAt || now < r.from {
		return
	}
	latency := float64(max(now-s.Since, 1))
	r.ends.add(latency)
	if end != Served {
		bit := uint64(1) << (maphash.Comparable(quitterSeed, holder) % 64)
		if r.quitters&bit != 0 {
			return
		}
		r.quitters |= bit
		r.failed++
	}
	e.round.add(latency)
}

// step ends the round if it is due. It reports whether the overload is over.
func (c *controller) step(now int64) {
	r := &c.round
	if c.phase == idle {
		return
	}
	if len(c.strained) == 0 {
		if float64(now-c.quietFrom) > max(1e9, 4*c.all.recent) {
			c.phase = idle
		}
		return
	}
	if r.settledAt == 0 {
		if c.busy <= c.limit() {
			c.restart()
			r.settledAt, r.from = now, now+int64(c.latency)
		}
		return
	}
	elapsed := float64(now - r.from)
	want := K.roundWeight
	if c.phase == probing {
		want = K.probeWeight
	}
	enough := r.ends.weight() >= want && elapsed >= 1.5*r.ends.long() && elapsed > c.latency
	if enough || elapsed > max(2e9, 30*c.latency) {
		c.judge(elapsed, now)
	}
}

func (c *controller) judge(elapsed float64, now int64) {
	r := &c.round
	var slotTime, took, due, n, squares float64
	for _, e := range c.strained {
		c.age(e, now)
		slotTime += e.round.slotTime
		took += e.round.sum
		due += e.round.n * e.baseline
		n += e.round.n
		squares += e.round.squares
	}
	load, stretch := slotTime/elapsed, (took+1)/(due+1)
	failing := r.failed > n/2
	if r.ends.n > 0 {
		c.latency = r.ends.long()
	}
	if Trace != nil {
		c.trace(now, "round phase=%d T=%.2f load=%.1f stretch=%.2f n=%.0f failed=%.0f bound=%v L=%.1f members=%d", c.phase, elapsed/1e9, load, stretch, n, r.failed, r.bound, c.latency/1e6, len(c.strained))
	}
	c.heaviest = 0
	for _, e := range c.strained {
		own := (e.round.sum + 2*e.baseline*stretch + 1) / ((e.round.n+2)*e.baseline + 1)
		if c.phase == probing && !failing {
			e.rebase(e.baseline*own, max(e.round.long(), e.baseline*own))
			own = 1
		}
		e.working = e.round.slotTime / elapsed / max(own, 1)
		if c.phase == holding {
			e.greedy = e.round.begun < (1-K.shed)*e.round.asked-1
		}
		e.lateness = own
		c.heaviest = max(c.heaviest, e.working)
		if Trace != nil && len(c.strained) < 8 {
			c.trace(now, "    %s n=%.0f own=%.2f b=%.1f N=%.1f asked=%.0f begun=%.0f", e.leaf.Name(), e.round.n, own, e.baseline/1e6, e.round.slotTime/elapsed, e.round.asked, e.round.begun)
		}
	}
	c.baseline = c.latency / max(stretch, 1)
	if r.bound || failing {
		c.quietFrom = now
	}
	c.nextProbe--
	was := c.cap
	switch {
	case float64(now-c.quietFrom) > max(1e9, 4*c.latency):
		c.free(now, func(*Endpoint) bool { return true })
		c.phase = idle
	case failing && c.limit() > 2 && !c.shadow:
		c.phase, c.cap = probing, min(c.cap, load)*K.probeCut
	case c.phase == probing:
		c.phase, c.baseline = holding, c.latency
		c.cap = min(c.cap, load+1) * 2
		c.peak, c.nextProbe = 0, K.probeEvery
		if stretch < 0.75 {
			c.nextProbe = 1
		}
	case !r.bound:
	case stretch < K.prompt:
		c.cap = max(c.cap, 2*load/max(stretch, 1)/1.1)
		if stretch < 0.6 {
			c.nextProbe = min(c.nextProbe, 0)
			for _, e := range c.strained {
				e.baseline *= min(e.lateness, 1)
			}
		}
	case !c.shadow && (stretch > K.slow && c.cap < 0.75*c.peak || c.cap < 0.55*c.peak || c.nextProbe <= 0 || stretch > K.slow && c.limit() <= 3):
		c.phase, c.cap = probing, load*K.probeCut
	default:
		target := K.aim * load / stretch
		c.cap = max(math.Sqrt(target*c.cap), 0.6*c.cap)
		c.peak = max(c.peak, min(c.cap, was))
		if stretch > 1.4 {
			c.free(now, func(e *Endpoint) bool {
				return e.lateness < 1.15 && e.round.n >= 4 && e.line.len == 0 && e.round.begun >= e.round.asked
			})
		}
	}
	c.cap = max(c.cap, 2)
	if c.cap < was {
		c.latency *= c.cap / was
	}
	steady := math.Abs(c.cap/was-1) < 0.2
	settled := r.settledAt
	c.restart()
	if steady {
		r.settledAt, r.from = settled, now
	}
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
		c.cap = max(c.cap-K.aim*e.working, 2)
		e.strained, e.lateness = false, 0
		e.expected, e.usual = float64(e.inFlight), max(e.working, 0)
		return true
	})
}

// claim ranks an endpoint for the next free slot. The lowest gets it.
func (c *controller) claim(e *Endpoint) float64 {
	if e.greedy {
		return float64(e.inFlight+1) / (e.working + K.keyC)
	}
	return float64(e.inFlight+1) / (c.heaviest + K.keyC)
}
