package overload

import (
	"math"
	"time"

	"github.com/weir/weir/keying"
)

// A controller limits nobody until a [watch] finds that an endpoint's requests queue.
// That endpoint is then strained. The strained share one cap, since they may share a
// bottleneck, and all others pass.
//
// The model has two measured quantities. The load is the slots in use, and the stretch
// is how many times longer than their baselines requests take. Up to the number of the
// back end's workers the stretch is 1, and beyond it grows with the load. So load over
// stretch is the workers, and the cap is held at [aim] times that: a short queue, which
// keeps them busy.
//
// A baseline that was measured in a queue would raise the cap for ever. So now and then
// the controller probes: it halves the cap until throughput falls. Then there is no
// queue, and the latencies are the baselines.
type controller struct {
	episode
	min      int
	shadow   bool   // the cap holds nobody back, so it cannot be tried out
	latest   uint64 // the number of the youngest slot
	borrowed int    // slots over the cap, which light clients have

	votes   float64 // endpoints that have been late, of late
	votedAt int64

	lastServed, lastQuitter keying.Key
}

// An episode is the state of one overload.
type episode struct {
	phase    phase
	since    int64
	strained []*Endpoint
	busy     int // their slots in use
	cap      float64
	round    round

	baseline float64 // the mean of the strained
	turnover float64 // how long the last turn took
	best     float64 // throughput before the probe, in useful slots
	turns    float64 // since the last probe

	boundAt   int64   // when the cap last held somebody back
	drainedAt int64   // requests from before this met a longer queue
	confirmed bool    // the cap has shown that there is a bottleneck
	tolerated float64 // the part of the work that fails whatever the load
	hopeless  int     // rounds in a row that failed at the fewest slots
}

type phase uint8

const (
	idle    phase = iota // nothing is strained
	probing              // until throughput has fallen with the cap
	holding              // until a probe is due, or the cap has not been needed for a while
)

const (
	// aim is the stretch to hold. Less leaves workers idle when the work is uneven.
	aim = 1.5
	// fewestSlots is as low as a probe goes.
	fewestSlots = 3.0
	// probeEvery is in turns of the slots. A probe takes about ten.
	probeEvery = 400.0
	// A probe's throughput has held if it is this part of the best.
	held = 0.8
)

func (c *controller) limit() int { return max(int(math.Round(c.cap)), c.min, 2) }

// begin hears that a request of e has taken a slot.
func (c *controller) begin(e *Endpoint, s *Slot, now int64) {
	c.age(e, now)
	c.latest++
	s.number = c.latest
	e.enter(s)
	if !e.strained {
		c.review(e, now)
		return
	}
	if c.busy >= c.limit() {
		s.borrowed = true
		c.borrowed++
	}
	c.busy++
}

// end hears that a request of e has ended.
func (c *controller) end(e *Endpoint, s *Slot, holder keying.Key, end End, now int64) {
	c.age(e, now)
	was := e.inFlight
	e.leave(s)
	if s.borrowed {
		c.borrowed--
	}
	latency := float64(max(now-s.Since, 1))
	if c.isExcused(end, holder) && (latency > e.mean || e.strained) {
		end = Served
	}
	// A failure that comes quickly says nothing of how long the work takes.
	isTimed := end == Served || end == Failed && latency > e.mean
	if isTimed {
		e.recent += (latency - e.recent) * latency / (latency + 4*e.recent)
	}
	switch {
	case e.strained:
		c.busy += e.inFlight - was
		c.record(e, s, latency, end, now)
	case isTimed:
		c.noteLateness(e, latency)
		e.observe(s, latency, end)
	default:
		e.scouts.note(s)
	}
}

// isExcused keeps one client that hangs up again and again, while others are served,
// from passing for an overload. Only the time that its work took counts.
func (c *controller) isExcused(end End, holder keying.Key) (excused bool) {
	switch end {
	case Served:
		c.lastServed = holder
	case Failed:
		excused = holder == c.lastQuitter && holder != c.lastServed
		c.lastQuitter = holder
	}
	return excused
}

// adjust sets the next cap by what a round has measured.
func (c *controller) adjust(m measures, now int64) {
	c.tolerate(m)
	was := c.cap
	failing := m.failure > (1+c.tolerated)/2
	canFall := c.round.bound && !c.shadow && c.limit() > max(c.min, 2)
	isFull := m.load > c.cap/2 // or else the cap binds only by chance
	if failing || isFull && (c.round.bound || c.confirmed) {
		c.boundAt = now
	}
	switch {
	case float64(now-c.boundAt) > max(float64(3*time.Second), 10*c.baseline):
		c.finish()
	case failing && !c.shadow:
		c.confirmed = true
		c.probe(max(0.3*min(c.cap, m.load), min(m.usual/2, m.load)), m)
	case c.phase == probing && canFall && m.served > 4 && m.latency < c.baseline/4:
		c.rebase() // they were learnt in a long queue, and so was the best throughput
		c.cap, c.best = max(min(c.cap, m.load)/2, fewestSlots), m.load
	case c.phase == probing && canFall && c.best > 0 && m.throughput > held*c.best:
		c.confirmed = true
		c.probe(max(min(c.cap, m.load)/2, min(fewestSlots, c.cap-1)), m)
	case c.phase == probing:
		c.endProbe(m)
	case !c.round.bound:
	case !isFull && m.stretch < aim:
		c.cap *= aim
	case !c.shadow && (c.turns > probeEvery || m.stretch > 2 && float64(c.limit()) <= fewestSlots):
		c.probe(min(c.cap, m.load)/2, m)
	default:
		c.hold(m)
	}
	if c.phase == holding && !failing {
		c.spare(m.load/m.stretch*(1-m.failure), now)
	}
	switch {
	case c.cap < 0.8*was:
		c.newRound(draining, now)
	case c.cap > 1.2*was:
		c.newRound(settling, now)
	default:
		c.newRound(measuring, now)
	}
}

// hold moves the cap towards the aim: up quickly, since idle workers are lost for good,
// and down by half of the way. Clients that give up ask for a shorter queue.
func (c *controller) hold(m measures) {
	c.confirmed = c.confirmed || m.stretch > (1+aim)/2
	ratio := aim / m.stretch / (1 + 3*max(m.failure-c.tolerated, 0))
	if ratio > 1 {
		c.cap = max(c.cap, m.load*ratio*ratio)
		return
	}
	c.cap, c.best = max(math.Sqrt(c.cap*m.load*ratio), 2), 0
}

func (c *controller) probe(slots float64, m measures) {
	c.phase, c.cap, c.best = probing, max(slots, 2), max(c.best, m.throughput)
}

// rebase takes the round's latencies for the baselines.
func (c *controller) rebase() {
	var sum, weighted float64
	for _, e := range c.strained {
		if t := &e.round.served; t.n > 0 {
			e.mean, e.baseline, e.samples = t.mean(), t.long(), t.n
			sum += t.sum
			weighted += t.squares
		}
	}
	if sum > 0 {
		c.baseline = weighted / sum
	}
}

// endProbe learns the baselines, and goes back to the load that gave the best throughput.
func (c *controller) endProbe(m measures) {
	was := c.baseline
	c.rebase()
	workers := m.load * min(max(c.best/(m.throughput+1e-9), 1), 16)
	c.phase, c.best, c.turns = holding, 0, 0
	if c.baseline > aim*was { // the probe may have ended too soon, so look again
		c.turns = probeEvery - 15
	}
	c.cap = max(1.8*min(c.cap, m.load+1), 1.3*workers)
}

// tolerate finds failures that load does not cause: they go on when there is no queue.
func (c *controller) tolerate(m measures) {
	if m.failure <= (1+c.tolerated)/2 || c.phase != probing {
		c.hopeless = 0
		return
	}
	if float64(c.limit()) <= fewestSlots {
		c.hopeless++
	}
	noQueue := m.served > 4 && m.stretch < aim && m.throughput < held*c.best
	if noQueue || c.hopeless > 2 {
		c.tolerated = m.failure
	}
}
