package overload

import "time"

// A round measures one cap. Its clock is the turn, which lasts until most of the slots
// that were in use at its start have come free. So it fits work of any length.
type round struct {
	stage    stage
	from     int64
	servedAt int64
	bound    bool // the cap held somebody back

	turn          cohort
	turns, turned float64 // and the slots in them

	slotTime          float64 // of the strained, whether their requests have ended or not
	accounted, failed float64 // the part of those that have
}

type stage uint8

const (
	draining  stage = iota // until no more slots are in use than the cap
	settling               // for one turn
	measuring              // until the sample is large enough
)

// An endpointRound is an endpoint's part of a round.
type endpointRound struct {
	served tally
	work   float64 // what those would have taken with no queue
	done   float64 // the same, but a quick one counts double, so that noise cancels out
}

// measures are what a round has found.
type measures struct {
	load, stretch float64
	throughput    float64 // in useful slots
	failure       float64 // the part of the slots' time
	served        float64 // requests, each counted by its length
	latency       float64 // of those, as [tally.long]
	usual         float64 // the load before the overload
}

// roundSize is the fewest requests in a round.
const roundSize = 16

func (c *controller) newRound(s stage, now int64) {
	c.round = round{stage: s, from: now}
	c.newTurn(now)
	for _, e := range c.strained {
		e.round = endpointRound{}
	}
}

func (c *controller) newTurn(now int64) {
	c.round.turn = cohort{since: now, last: c.latest, size: c.busy}
}

// age brings an endpoint up to now.
func (c *controller) age(e *Endpoint, now int64) {
	was, since := e.inFlight, max(e.agedAt, c.round.from)
	e.age(now)
	if e.strained {
		c.round.slotTime += float64(was) * float64(now-since)
		c.busy += e.inFlight - was
	}
}

// record adds a request of a strained endpoint to the round.
func (c *controller) record(e *Endpoint, s *Slot, latency float64, end End, now int64) {
	r := &c.round
	r.turn.note(s)
	if r.stage != draining && s.takenAt < c.drainedAt {
		return
	}
	r.accounted += float64(now - s.takenAt)
	switch end {
	case Served:
		r.servedAt = now
		e.round.served.add(latency)
		e.round.work += min(latency, e.baseline)
		e.round.done += min(2*latency, e.baseline)
		if t := &e.round.served; r.stage == draining && t.n >= evidence && t.mean() > 8*e.baseline && e.baseline > 0 {
			c.confirmed = true // the backlog did queue
		}
	case Failed:
		r.failed += latency
	}
}

// step moves the round on, if it is time to.
func (c *controller) step(now int64) {
	r := &c.round
	switch {
	case c.phase == idle:
	case r.stage == draining:
		if c.busy-c.borrowed <= c.limit() {
			c.endDrain(now)
		}
	case r.turn.hasEnded(0.75) && now > r.turn.since || float64(now-r.turn.since) > longAfter(c.turnover):
		c.endTurn(now)
	}
}

// endDrain notes the throughput, for a back end works as fast as it can on a backlog.
func (c *controller) endDrain(now int64) {
	if c.best == 0 {
		for _, e := range c.strained {
			c.best += e.round.done / max(float64(c.round.servedAt-c.round.from), c.baseline, 1)
		}
	}
	c.drainedAt = now
	c.newRound(settling, now)
}

func (c *controller) endTurn(now int64) {
	r := &c.round
	if r.turn.size > 0 {
		c.turnover = float64(now - r.turn.since)
	}
	c.turns++
	r.turns++
	r.turned += float64(r.turn.size)
	elapsed := float64(now - r.from)
	// The first requests to end are the quick ones, so most of the slots' time must have.
	isFair := r.accounted >= 0.6*r.slotTime || elapsed > longAfter(c.baseline)
	isLarge := r.turns >= 2 && r.turned >= roundSize || r.turned >= 4*roundSize
	isQuiet := !r.bound && elapsed > max(float64(time.Second), 4*c.baseline)
	switch {
	case r.stage == settling:
		c.newRound(measuring, now)
	case isQuiet || isFair && isLarge && elapsed > float64(50*time.Millisecond):
		c.adjust(c.measure(now), now)
	default:
		c.newTurn(now)
	}
}

func (c *controller) measure(now int64) (m measures) {
	r, elapsed := &c.round, float64(now-c.round.from)
	var served tally
	var work float64
	for _, e := range c.strained {
		c.age(e, now)
		served.sum += e.round.served.sum
		served.squares += e.round.served.squares
		work += e.round.work
		m.throughput += e.round.done / elapsed
		m.usual += e.usual
	}
	m.load, m.stretch = r.slotTime/elapsed, (served.sum+1)/(work+1)
	m.failure, m.served = r.failed/(r.failed+served.sum+1), served.sum/(served.long()+1)
	m.latency = served.long()
	return m
}
