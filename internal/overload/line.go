// Package overload decides who goes next when a limit has run short, and finds
// the cap of a limit that says "concurrency: auto".
//
// A [Pool] is the slots of a global limit, with the line for them and the
// controller that moves their number. [Turns] are the lines for what a tracker
// holds: tokens, and the slots of each key. Neither starts a goroutine or a
// timer, or reads a clock: a waiter's own goroutine does the waiting. Times are
// nanoseconds on the gate's clock.
//
// Their locks come after the lock of their own limit's tracker, and nothing is
// called while they are held.
package overload

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/weir/weir/keying"
)

// A Class is a request's importance. A lower one is served first.
type Class uint8

// The classes.
const (
	Critical Class = iota
	High
	Normal
	Low
)

// A Rank says how deserving a request is: by its class, and then by how little
// its caller has used lately. A lower one is served first.
type Rank uint32

const useBits = 16

func (r Rank) class() Class { return Class(r >> useBits) }

// A State is how far a [Waiter] has got.
type State uint32

// The states.
const (
	Waiting   State = iota
	Called          // a slot is kept for it, or it is its turn
	Dismissed       // it has lost its place to somebody more deserving
	served          // it has taken its slot
)

// A Waiter is a request's place in a line. Whoever has one must leave the line,
// in whatever state.
type Waiter struct {
	// Wake has a value when the state has changed, or a turn is worth another try.
	Wake chan struct{}

	state      atomic.Uint32
	rank       Rank
	favoured   bool // in a Pool
	cost       int64
	since, due int64
	caller     keying.Key // in Turns, its narrowest group
	holder     keying.Key // in a Pool, its widest
	endpoint   *Endpoint  // in a Pool
	slot       Slot       // that is kept for it
	prev, next *Waiter
}

func newWaiter(rank Rank, cost, now int64) *Waiter {
	return &Waiter{Wake: make(chan struct{}, 1), rank: rank, cost: cost, since: now}
}

// Endpoint returns the endpoint of a waiter in a pool.
func (w *Waiter) Endpoint() *Endpoint { return w.endpoint }

// State returns the waiter's state.
func (w *Waiter) State() State { return State(w.state.Load()) }

func (w *Waiter) set(s State) {
	w.state.Store(uint32(s))
	select {
	case w.Wake <- struct{}{}:
	default:
	}
}

// A line holds waiters in one lane for each rank.
type line struct {
	lanes  []lane // by rank; none is empty
	len    int
	passed int // times that the first class has gone ahead of the last, since that was served
}

type lane struct {
	rank           Rank
	oldest, newest *Waiter
	cost           int64
}

func (l *line) find(r Rank) (int, bool) {
	return slices.BinarySearchFunc(l.lanes, r, func(ln lane, r Rank) int { return cmp.Compare(ln.rank, r) })
}

// add puts w behind the others of its rank, or with first before them.
func (l *line) add(w *Waiter, first bool) {
	i, found := l.find(w.rank)
	if !found {
		l.lanes = slices.Insert(l.lanes, i, lane{rank: w.rank})
	}
	switch ln := &l.lanes[i]; {
	case !found:
		ln.oldest, ln.newest = w, w
	case first:
		w.next, ln.oldest.prev, ln.oldest = ln.oldest, w, w
	default:
		w.prev, ln.newest.next, ln.newest = ln.newest, w, w
	}
	l.lanes[i].cost += w.cost
	l.len++
}

func (l *line) remove(w *Waiter) {
	i, _ := l.find(w.rank)
	ln := &l.lanes[i]
	if w.prev != nil {
		w.prev.next = w.next
	} else {
		ln.oldest = w.next
	}
	if w.next != nil {
		w.next.prev = w.prev
	} else {
		ln.newest = w.prev
	}
	w.prev, w.next, ln.cost = nil, nil, ln.cost-w.cost
	l.len--
	if ln.oldest == nil {
		l.lanes = slices.Delete(l.lanes, i, i+1)
	}
}

func (l *line) last() *lane { return &l.lanes[len(l.lanes)-1] }

// trickle keeps a class from being starved: once in this many times, one of the
// classes that are being passed over is served instead.
const trickle = 50

// next returns the lane to serve, which the caller must then do.
func (l *line) next() *lane {
	first, last := l.lanes[0].rank.class(), l.last().rank.class()
	if first == last {
		return &l.lanes[0]
	}
	l.passed++
	if l.passed%trickle != 0 {
		return &l.lanes[0]
	}
	class := first + 1 + Class(l.passed/trickle%int(last-first))
	i, _ := l.find(Rank(class) << useBits)
	return &l.lanes[i]
}

// before returns the total cost of the waiters whose rank is better than r.
func (l *line) before(r Rank) (cost int64) {
	for i := 0; i < len(l.lanes) && l.lanes[i].rank < r; i++ {
		cost += l.lanes[i].cost
	}
	return cost
}
