package udpguard

import (
	"math"
	"time"

	"github.com/weir/weir/internal/overload"
)

// workers are the slots in which one call of Serve runs its handlers. The line
// for them is the backlog.
//
// They are not one more of a datagram's all-or-none charges. A datagram that
// waited with nothing spent would be within its limits, and so would every one
// behind it: a single peer could fill the backlog, whatever its rate.
type workers struct{ pool overload.Pool }

const forever = 365 * 24 * time.Hour

// resize leaves the line unbounded, since whoever joins it has been admitted.
// It is hasRoom that keeps the backlog to its size. With keep, a quarter of the
// workers, rounded up, is for the critical class alone, unless there is only one.
func (w *workers) resize(n int, keep bool) {
	terms := overload.Terms{Max: n, Wait: forever, MaxWaiting: math.MaxInt}
	if keep {
		terms.Reserve.Count = min((n+3)/4, n-1)
	}
	w.pool.Configure(terms)
}

func (w *workers) hasRoom(size int) bool { return w.pool.Stats().Waiting < size }

// claim takes a worker and returns nil, or else returns a place in the line.
func (w *workers) claim(class overload.Class) *overload.Waiter {
	caller := &overload.Caller{Class: class} // in no group, so that the pool rations nothing
	w.pool.Lock()
	if w.pool.HasRoom(caller, false, 0) {
		w.pool.Take(caller, nil, 0)
		w.pool.Unlock()
		return nil
	}
	w.pool.Unlock()
	place, _ := w.pool.Join(caller, int64(forever), 0)
	return place
}

// reclaim takes a worker even if none is free. Waiting for one could deadlock a
// handler that holds a lock which the running ones want.
func (w *workers) reclaim() {
	w.pool.Lock()
	defer w.pool.Unlock()
	w.pool.Take(&overload.Caller{}, nil, 0)
}

func (w *workers) release() {
	w.pool.Release(overload.Slot{}, &overload.Caller{}, overload.Unmeasured, 0)
}
