// Package memory says how many requests the process can have in flight before it
// passes GOMEMLIMIT or its cgroup's limit.
//
// The model is that live memory is a base, such as a cache, plus a cost for each
// request in flight. Only a collection tells live memory from garbage, so each
// one gives a sample of the two quantities. The cost is the slope between
// samples: memory that does not come and go with the requests is not theirs, and
// refusing them would free none of it. Requests then get up to three
// quarters of what the base leaves. The rest is the collector's room to work.
//
// Nothing is limited before a collection has shown a cost. So the first burst
// of heavy requests is all admitted if it comes before any of them allocates.
package memory

import (
	"math"
	"time"
)

const (
	minSlots = 2    // so that a leak does not stop the server
	minShare = 0.4  // of what the base leaves, for the largest requests
	share    = 0.75 // for small ones
	margin   = 15   // requests' worth of room for the collector
	steps    = 16   // a move of less than this part of the limit may be noise

	lookEvery    = time.Millisecond
	lookForLimit = time.Second // while there is none
	riseTime     = time.Second
	windowLength = int64(5 * time.Second)
)

// A Ceiling bounds one pool's requests in flight. Pools need not know of each
// other: to each, what the others hold is part of the base. The zero value is
// ready for use. It is not safe for concurrent use.
type Ceiling struct {
	lookedAt int64
	wait     time.Duration
	slots    int
	allowed  float64 // slots, before rounding
	inFlight int

	read    func() reading // the process's, unless a test has set it
	reading reading
	cost    float64 // bytes for each request in flight

	latest sample
	anchor sample // the cost is next measured against it
	// What had been allocated when no more were last in flight than at the anchor.
	// The requests that have been added cannot hold anything older.
	allocatedAtAnchor float64

	moves moves

	window, previous window
}

// moves sums up changes between samples, for a slope by least squares.
type moves struct{ products, squares, bytes float64 }

// A sample is what one collection found.
type sample struct{ inFlight, live float64 }

// A window sums up some seconds.
type window struct {
	start        int64
	allocated    float64 // at its start
	fewest, most float64 // in flight
	ended        int
	low          sample // the one with fewest in flight
}

// Slots returns how many requests may be in flight, or [math.MaxInt] if memory is
// no concern. Call it whenever a request arrives or ends. The time is in nanoseconds.
func (c *Ceiling) Slots(inFlight int, now int64) int {
	c.window.ended += max(c.inFlight-inFlight, 0)
	c.inFlight = inFlight
	if uint64(now-c.lookedAt) >= uint64(c.wait) {
		c.look(inFlight, now)
	}
	return c.slots
}

// Usage returns the bytes that were in use at the last collection, and the limit.
// Both are 0 if there is no limit.
func (c *Ceiling) Usage() (used, limit int64) {
	if c.reading.limit() == 0 {
		return 0, 0
	}
	return int64(c.reading.live), int64(c.reading.limit())
}

func (c *Ceiling) look(inFlight int, now int64) {
	if c.read == nil {
		c.read = newReader().read
	}
	before, r, n := c.reading, c.read(), float64(inFlight)
	if r.limit() == 0 {
		*c = Ceiling{lookedAt: now, wait: lookForLimit, slots: math.MaxInt, read: c.read}
		return
	}
	elapsed := time.Duration(max(now-c.lookedAt, 0))
	c.reading, c.lookedAt, c.wait = r, now, lookEvery
	switch {
	case before.limit() == 0:
		c.latest = sample{n, r.live}
		c.moveAnchor()
		c.startWindow(n, now)
		c.previous = c.window
	case r.collections != before.collections:
		c.latest = sample{n, r.live}
		c.measure()
		if n <= c.window.low.inFlight {
			c.window.low = c.latest
		}
	}
	if n <= c.anchor.inFlight {
		c.allocatedAtAnchor = r.allocated
	}
	if now-c.window.start >= windowLength {
		c.doubt()
		c.moves.products = max(c.moves.products, c.moves.products/2) // a debt fades
		c.startWindow(n, now)
	}
	c.window.fewest, c.window.most = min(c.window.fewest, n), max(c.window.most, n)

	// The newest requests may not have allocated yet, which flatters the latest
	// sample. Counting from before they came charges each of them in full.
	c.approach(min(c.fit(c.latest), c.fit(c.window.low), c.fit(c.previous.low)), elapsed)
}

// approach moves the slots to target: down at once, and up gradually. The cost is
// rough while requests have yet to allocate, and other pools see the same room.
func (c *Ceiling) approach(target float64, elapsed time.Duration) {
	if target >= math.MaxInt32 {
		c.slots = math.MaxInt
		return
	}
	if c.slots == math.MaxInt {
		c.allowed = c.latest.inFlight + math.Sqrt(c.latest.inFlight)
	}
	c.allowed = min(target, c.allowed+(target-c.allowed)*min(float64(elapsed)/float64(riseTime), 1))
	c.slots = max(int(math.Round(c.allowed)), minSlots)
}

// measure compares the latest sample with the anchor. It takes the cost anew once
// memory has moved by a step, or by that cost should have.
func (c *Ceiling) measure() {
	added, grown := c.latest.inFlight-c.anchor.inFlight, c.latest.live-c.anchor.live
	step := c.reading.limit() / steps
	isOlder := added >= 0 && c.reading.allocated-c.allocatedAtAnchor < grown/2
	// A count of independent requests strays by its square root.
	isNoise := added*added < max(4, min(c.latest.inFlight, c.anchor.inFlight))
	if isOlder || (isNoise && added*grown <= 0 && math.Abs(grown) >= step) {
		c.moveAnchor() // it is the base that has moved
		return
	}
	if isNoise {
		return
	}
	if added < 0 {
		grown = max(grown, added*c.cost) // a fall can bear the cost out, but not raise it
	}
	c.moveAnchor()
	c.moves.products += added * grown
	c.moves.squares += added * added
	c.moves.bytes += max(math.Abs(grown), math.Abs(added)*c.cost)
	if c.moves.bytes >= step {
		// Too low a cost can end the process, so one slope is not believed in full.
		c.cost = max(c.moves.products/c.moves.squares, c.cost/2)
		// Memory that moves by chance, as another pool's does, gives slopes of both
		// signs. So a negative one counts against those that follow.
		c.moves = moves{products: min(c.moves.products, 0)}
	}
}

func (c *Ceiling) moveAnchor() { c.anchor, c.allocatedAtAnchor = c.latest, c.reading.allocated }

// doubt lowers a cost that the window's requests have not allocated enough to
// bear out. Light requests cause few collections, so measure would be slow to.
func (c *Ceiling) doubt() {
	w := c.window
	allocated := c.reading.allocated - w.allocated
	bound := allocated / max(w.most, 1)
	switch {
	case w.fewest <= w.most/2:
		c.cost = min(c.cost, bound)
	case float64(w.ended) > 2*w.most:
		// Quick requests may have come and gone beside old and heavy ones. So go
		// down by degrees: if the cost was right, measure finds it again.
		c.cost = min(c.cost, max(bound, c.cost/2))
		// The mean of the ended says less still. Try it only where the collector
		// knows the limit, and so gives a sample before the limit is passed.
		if c.reading.limit() == c.reading.goLimit {
			c.cost = min(c.cost, max(allocated/float64(w.ended), c.cost*0.75))
		}
	}
}

func (c *Ceiling) startWindow(inFlight float64, now int64) {
	c.previous = c.window
	c.window = window{start: now, allocated: c.reading.allocated, fewest: inFlight, most: inFlight, low: c.latest}
}

// fit returns how many requests fit, counting from s.
func (c *Ceiling) fit(s sample) float64 {
	if c.cost < 1 {
		return math.Inf(1)
	}
	held := min(s.inFlight*c.cost, s.live)
	base := s.live - held
	// Allocation goes on during a collection, so large requests need a wider margin.
	spare := min(max(1-share, margin*c.cost/max(c.reading.limit()-base, 1)), 1-minShare)
	// However large the base, to refuse requests that hold less than a step gains too little.
	room := max((1-spare)*(c.reading.maxLive()-base), c.reading.limit()/steps)
	return s.inFlight + (room-held)/c.cost
}
