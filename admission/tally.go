package admission

import (
	"sync/atomic"
	"unsafe"
)

// A counter is an index into a tally. Each request is counted under exactly one
// outcome or refusal: at once if it has no ticket, and otherwise at Done.
type counter uint8

const (
	// The outcomes come first, under their own values.
	opened      counter             = outcomes + iota // tickets issued
	closed                                            // tickets done
	refused                                           // plus the reason
	wouldRefuse = refused + reasons                   // plus the reason
	counters    = wouldRefuse + reasons
)

func (d Decision) counter() counter {
	switch {
	case d.Reason == 0:
		return counter(OK)
	case d.Shadow:
		return wouldRefuse + counter(d.Reason)
	}
	return refused + counter(d.Reason)
}

// known makes a reason from outside the package safe to count.
func (r Reason) known() Reason {
	if r == 0 || r >= reasons {
		return Unavailable
	}
	return r
}

// A tally is a route's counters. They are always on, so they are striped: two
// cores that count at once seldom share a cache line.
type tally [1 << stripeBits]atomic.Pointer[stripe]

const stripeBits = 5

type stripe [(counters + 7) &^ 7]atomic.Uint64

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

func (t *tally) add(c counter) { t.stripe()[c].Add(1) }

func (t *tally) close(end counter) {
	s := t.stripe()
	s[end].Add(1)
	s[closed].Add(1)
}

func (t *tally) sum(c counter) (n uint64) {
	for i := range t {
		if s := t[i].Load(); s != nil {
			n += s[c].Load()
		}
	}
	return n
}
