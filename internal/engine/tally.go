package engine

import (
	"sync/atomic"
	"unsafe"
)

// An Outcome is admission.Outcome.
type Outcome uint8

// The outcomes.
const (
	OK Outcome = iota
	ClientError
	ServerError
	Cached // refused by a limit, and answered from a cache
)

// A Fate is how a request is counted: under exactly one outcome or refusal. It is an
// index into a tally.
type Fate uint8

const (
	// The outcomes come first, under their own values.
	refused     = Fate(Cached) + 1        // plus the reason
	wouldRefuse = refused + Fate(Reasons) // plus the reason
	fates       = wouldRefuse + Fate(Reasons)
)

// Fate returns how a request is counted whose last decision is d.
func (d *Decision) Fate() Fate {
	switch {
	case d.Reason == 0:
		return Fate(OK)
	case d.Shadow:
		return wouldRefuse + Fate(d.Reason)
	}
	return refused + Fate(d.Reason)
}

// With returns the fate of a request that has ended with o. A refusal stands, even one of
// shadow mode.
func (f Fate) With(o Outcome) Fate {
	if f >= refused {
		return f
	}
	return Fate(min(o, ServerError))
}

// IsRefusal reports whether the request has really been refused.
func (f Fate) IsRefusal() bool { return refused <= f && f < wouldRefuse }

// Count counts a request that got no ticket.
func (rt *Route) Count(f Fate) { rt.tally.stripe().atOnce[f].Add(1) }

// Enter counts a request as in flight.
func (rt *Route) Enter() { rt.tally.stripe().entered.Add(1) }

// Leave undoes Enter, for a request that goes on under another route.
func (rt *Route) Leave() { rt.tally.stripe().left.Add(1) }

// Close undoes Enter, and counts the request.
func (rt *Route) Close(f Fate) { rt.tally.stripe().closed[f].Add(1) }

// InFlight returns the number of the route's requests that have a live ticket.
func (rt *Route) InFlight() int64 {
	done := rt.tally.sum(func(s *stripe) uint64 { // before entered, so that the difference is never negative
		n := s.left.Load()
		for f := range s.closed {
			n += s.closed[f].Load()
		}
		return n
	})
	return int64(rt.tally.sum(func(s *stripe) uint64 { return s.entered.Load() }) - done)
}

// Outcomes returns how many of the route's requests have ended with o.
func (rt *Route) Outcomes(o Outcome) uint64 { return rt.tally.count(Fate(o)) }

// Refusals returns how many were refused for a reason, or with shadow would have been.
func (rt *Route) Refusals(r Reason, shadow bool) uint64 {
	return rt.tally.count((&Decision{Reason: r, Shadow: shadow}).Fate())
}

// A tally is a route's counters. They are always on, so they are striped: two
// cores that count at once seldom share a cache line.
type tally [1 << stripeBits]atomic.Pointer[stripe]

const stripeBits = 5

// A stripe counts the requests that had a ticket apart, so that one addition both counts
// such a request and takes it out of flight.
type stripe struct {
	entered, left  atomic.Uint64
	closed, atOnce [fates]atomic.Uint64
}

// stripe picks by the address of the goroutine's stack, which is cheap, and
// steady enough to keep a stripe in one core's cache.
func (t *tally) stripe() *stripe {
	var local byte
	slot := &t[uint32(uintptr(unsafe.Pointer(&local))>>11)*0x9e3779b1>>(32-stripeBits)]
	if s := slot.Load(); s != nil {
		return s
	}
	slot.CompareAndSwap(nil, new(stripe))
	return slot.Load()
}

func (t *tally) count(f Fate) uint64 {
	return t.sum(func(s *stripe) uint64 { return s.closed[f].Load() + s.atOnce[f].Load() })
}

func (t *tally) sum(read func(*stripe) uint64) (n uint64) {
	for i := range t {
		if s := t[i].Load(); s != nil {
			n += read(s)
		}
	}
	return n
}
