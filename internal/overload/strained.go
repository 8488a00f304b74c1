package overload

import (
	"slices"
)

// This file decides which endpoints are under the controller's cap.

const (
	// An endpoint is light if it asks for under this part of an even share.
	light = 0.8
	// quorum is how many late endpoints make an overload that none shows alone.
	quorum = 5.0
)

// review strains an endpoint if there is evidence against it. Its own watch is slow to
// find any when it is one of many thin ones, so then it is enough that it is late
// together with others.
func (c *controller) review(e *Endpoint, now int64) {
	v := e.judge(e.line.len > 0, now)
	late := e.lateness > 1.5 && (e.usual < 2 || e.state != calm) || e.swollen(slack/2) && e.known()
	if span := 4 * max(e.baseline, e.recent); late && float64(now-e.votedAt) > 2*span {
		c.votes = c.votes*span/(span+float64(now-c.votedAt)) + 1
		c.votedAt, e.votedAt = now, now
	}
	switch {
	case c.phase == idle:
		if v != fine || late && c.votes > quorum {
			c.start(e, v, now)
		}
	case v == fine && !late:
	case e.sparedIn == c.since || e.trusted() && e.expected-1 < light*c.cap/aim/float64(len(c.strained)+1):
		// A light endpoint is late because of the others, unless it is far later than they.
		if e.state != calm && e.recent > 3*c.slowest(now) {
			c.add(e, now)
			e.hasOwnQueue = true
		}
	default:
		c.add(e, now)
	}
}

// noteLateness sums up the evidence that e's requests take over twice as long as they
// should. One that has no baseline yet is held against the strained ones'.
func (c *controller) noteLateness(e *Endpoint, latency float64) {
	due := c.baseline
	if e.trusted() || e.samples >= 2 && c.phase == idle {
		due = e.baseline + c.baseline/4
	}
	if due > 0 {
		x := latency / due
		e.lateness = min(max(e.lateness+min(x, 4)-min(4*x, 2), 0), 4)
	}
}

func (c *controller) slowest(now int64) float64 {
	slowest := float64(now - c.round.turn.since)
	for _, e := range c.strained {
		slowest = max(slowest, e.recent, e.baseline)
	}
	return slowest
}

// start begins an overload. The first cap comes from the load that was usual, since a
// pool in random order has lost its throughput by the time the evidence is in.
func (c *controller) start(e *Endpoint, v verdict, now int64) {
	c.episode = episode{since: now}
	working := c.strain(e, now)
	c.phase, c.cap = probing, max(working, fewestSlots)
	if v == surged {
		c.phase, c.cap = holding, max(aim*working, fewestSlots)
	}
	c.newRound(draining, now)
}

// add strains one more endpoint. If it brings a backlog, what was measured is void.
func (c *controller) add(e *Endpoint, now int64) {
	isSmall := float64(e.inFlight) < c.cap/2 && e.state == calm
	working := c.strain(e, now)
	if isSmall {
		c.cap += min(working, 1)
		return
	}
	c.phase, c.cap, c.best = probing, max(c.cap/2, working, fewestSlots), 0
	c.newRound(draining, now)
}

// strain puts e under the cap, and returns how many slots it is known to make use of.
func (c *controller) strain(e *Endpoint, now int64) (working float64) {
	working = e.usual
	if !e.trusted() {
		// It was born overloaded. A probe will learn what is only guessed here.
		working, e.usual, e.samples = 0, 0, 0
		if v := &e.window; e.state == comparing {
			e.mean, e.baseline = e.scouted.long(), e.scouted.long()
			working = min(v.ended.sum-v.failed.sum, (v.ended.n-v.failed.n-v.hits)*e.baseline) / float64(now-v.from+1)
		} else if e.baseline == 0 {
			e.mean, e.baseline = c.baseline, c.baseline
		}
	}
	e.strained, e.hasOwnQueue, e.state = true, false, comparing
	e.starved = false
	e.strainedAt, e.asked, e.round = now, 0, endpointRound{}
	c.strained = append(c.strained, e)
	c.busy += e.inFlight
	c.baseline, c.turnover = max(c.baseline, e.baseline), max(c.turnover, e.baseline)
	c.boundAt = now
	return working
}

// spare frees the light endpoints for the rest of the overload. Under the cap they
// would wait twice, once for a slot and once at the back end.
func (c *controller) spare(useful float64, now int64) {
	if len(c.strained) == 1 {
		return
	}
	share := useful / float64(len(c.strained))
	c.free(func(e *Endpoint) bool {
		demand := (e.asked + 2) * e.mean / float64(now-e.strainedAt+1)
		return demand < light*share && !e.hasOwnQueue
	})
}

// finish ends an overload. Whatever load is left has turned out to be no trouble.
func (c *controller) finish() {
	for _, e := range c.strained {
		if e.known() {
			e.usual = max(e.usual, float64(e.inFlight))
		}
	}
	c.free(func(*Endpoint) bool { return true })
}

func (c *controller) free(chosen func(*Endpoint) bool) {
	c.strained = slices.DeleteFunc(c.strained, func(e *Endpoint) bool {
		if !chosen(e) {
			return false
		}
		c.busy -= e.inFlight
		e.strained, e.sparedIn = false, c.since
		e.state, e.lateness, e.expected = calm, 0, float64(e.inFlight+e.line.len)
		if e.usual == 0 {
			e.calmFor = 0
		}
		return true
	})
	if len(c.strained) == 0 {
		c.episode = episode{}
	}
}
