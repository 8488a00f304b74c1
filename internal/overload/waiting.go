package overload

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weir/weir/keying"
)

// This file is a pool's line. Each endpoint has a part of its own.

// A shortage begins when a request finds no slot. It ends when none has for a while,
// or, for as long as nobody is refused, when the line has emptied.
type shortage struct {
	from, until int64
	lasting     bool
	refusing    bool
	worst       Rank
	worstAt     int64
	quitters    int
	quitter     keying.Key
	burst       int
}

func (s *shortage) noteQuitter(holder keying.Key) {
	if holder != s.quitter {
		s.quitter = holder
		s.quitters++
	}
}

// noteUse counts a request's length against its caller, who on arrival was counted
// as one request of the usual length.
func (p *Pool) noteUse(e *Endpoint, c *Caller, took float64) {
	extra := took/e.held - 1
	if extra > 0 && e.held > 0 && c.NGroups > 0 && e.line.len > 0 {
		p.usage.rank(c, float32(extra))
	}
	e.ended++
	e.held += (took - e.held) / float64(min(e.ended, 32))
}

// callWaiters gives the free slots to waiters.
func (p *Pool) callWaiters() {
	for p.waiting > 0 && p.busy < p.ceiling {
		w, passedOver := p.choose(Critical)
		if w == nil {
			return
		}
		if w.early && p.now > w.due {
			p.dismiss(w)
			continue
		}
		if class := w.rank.class(); passedOver > class {
			p.passed++
			if p.passed%trickle == 0 {
				if other, _ := p.choose(class + 1 + Class(p.passed/trickle%int(passedOver-class))); other != nil {
					w = other
				}
			}
		}
		p.dequeue(w)
		w.slot = p.occupy(w.endpoint, w.holder)
		w.set(Called)
		if p.onCall != nil {
			p.onCall(w)
		}
	}
}

// choose returns the waiter to serve next among those of class from or lower, or nil
// if none may have a slot. It also returns the lowest class that waits.
func (p *Pool) choose(from Class) (next *Waiter, lowest Class) {
	var claim float64
	for _, e := range p.queued {
		lowest = max(lowest, e.line.last().rank.class())
		w := p.first(e, from)
		if w == nil {
			continue
		}
		own := p.control.claim(e)
		if next == nil || w.rank.class() < next.rank.class() || w.rank.class() == next.rank.class() && own < claim {
			next, claim = w, own
		}
	}
	return next, lowest
}

// first returns the first of an endpoint's waiters that may have a slot. Those of one
// rank go in order while that is prompt. Once it is not, serving the oldest would make
// everybody late, so the newest goes first.
func (p *Pool) first(e *Endpoint, from Class) *Waiter {
	for i := range e.line.lanes {
		ln := &e.line.lanes[i]
		class := ln.rank.class()
		if class < from {
			continue
		}
		borrows := float64(p.control.borrowed) < K.borrow*p.control.cap+e.usual && ln.rank.muchLighter(p.shortage.worst)
		if e.strained && (p.shortage.refusing || p.shortage.lasting) && i+1 < len(e.line.lanes) && !ln.rank.muchLighter(e.line.last().rank) && float64(p.now-ln.newest.since) > p.control.turnover {
			continue
		}
		if !p.fits(class, nobody, e) && !borrows || !p.hasSlot(class, nobody) {
			return nil
		}
		order := [...]*Waiter{ln.oldest, ln.newest}
		if p.isLate(ln.oldest) {
			order[0], order[1] = order[1], order[0]
		}
		for _, w := range order {
			if p.hasSlot(class, w.holder) {
				return w
			}
		}
	}
	return nil
}

func (p *Pool) isLate(w *Waiter) bool {
	isBurst := p.terms.AutoWait && !p.shortage.refusing && !p.shortage.lasting
	return !isBurst && (p.now-w.since > p.usualWait(w.endpoint)/2 || w.endpoint.strained && float64(p.now-w.since) > p.control.turnover/2)
}

func (p *Pool) dequeue(w *Waiter) {
	e := w.endpoint
	e.line.remove(w)
	p.waiting--
	if e.line.len == 0 {
		i := slices.Index(p.queued, e)
		p.queued = slices.Delete(p.queued, i, i+1)
	}
}

// serviceTime returns about how long a request of e takes with no queue.
func (p *Pool) serviceTime(e *Endpoint) float64 {
	if e.strained {
		return max(e.baseline, p.control.baseline)
	}
	return e.held
}

func (p *Pool) usualWait(e *Endpoint) int64 {
	if p.terms.AutoWait {
		return max(int64(2*p.serviceTime(e)), int64(time.Millisecond))
	}
	return int64(p.terms.Wait)
}

// grace is how long a shortage may last before it counts as overload. A burst
// that the server can work off in that time is refused nothing.
func (p *Pool) grace(e *Endpoint) int64 { return max(int64(K.grace), 4*p.usualWait(e)) }

// Join puts a request that found no room in the line, unless it cannot be served
// within the pool's wait or its own, most. It returns how long the request is to
// wait, or a nil Waiter.
func (p *Pool) Join(c *Caller, most, now int64) (_ *Waiter, patience int64) {
	p.Lock()
	defer p.Unlock()
	e := p.endpointOf(c)
	e.round.asked++
	e.asked++
	p.now = max(p.now, now)
	if s := &p.shortage; p.now >= s.until || !s.refusing && p.waiting == 0 {
		*s = shortage{from: p.now}
	}
	p.shortage.until = max(p.shortage.until, p.now+p.grace(e))
	rank := c.Rank()
	if c.NGroups > 0 {
		p.usage.age(p.now, int64(16*max(e.held, p.control.baseline)))
		rank = p.usage.rank(c, 1)
	}
	if s := &p.shortage; rank >= s.worst || p.now-s.worstAt > p.grace(e) {
		s.worst, s.worstAt = rank, p.now
	}
	patience = min(p.patience(e, rank), most)
	due := p.now + patience
	if p.isBurst(e) {
		patience = min(30*p.grace(e), most)
	}
	if p.timeToServe(e, e.line.before(rank)) >= float64(patience) || p.waiting >= p.terms.MaxWaiting && !p.dismissFor(e, rank) {
		return nil, 0
	}
	w := newWaiter(rank, 1, p.now)
	w.holder, w.endpoint, w.due = c.Holder(), e, due
	if e.line.len == 0 {
		p.queued = append(p.queued, e)
	}
	e.line.add(w, false)
	p.waiting++
	p.callWaiters() // a slot may have come free since HasRoom
	return w, patience
}

// timeToServe returns the least time in which so many of e's waiters can get a slot.
func (p *Pool) timeToServe(e *Endpoint, waiters int64) float64 {
	if e.strained {
		return float64(waiters) * e.mean * K.aim / float64(p.cap())
	}
	return float64(waiters) * e.held / float64(p.ceiling)
}

// patience is longer for those who are likely to be served, if only they wait.
func (p *Pool) patience(e *Endpoint, r Rank) int64 {
	wait, grace := p.usualWait(e), p.grace(e)
	switch {
	case !p.terms.AutoWait:
		return wait
	case r.class() < Normal:
		return 2 * grace
	case r.muchLighter(p.shortage.worst):
		wait *= 8
	}
	if e.strained && e.line.len < 2 {
		return max(wait, grace)
	}
	return wait
}

func (p *Pool) isBurst(e *Endpoint) bool {
	s, grace := &p.shortage, p.grace(e)
	if s.refusing || !p.terms.AutoWait {
		return false
	}
	if float64(p.now-s.from) < max(K.grace, K.window*p.serviceTime(e)) {
		s.burst = max(s.burst, p.waiting)
	}
	s.lasting = s.lasting || p.waiting > s.burst+s.burst/4+4 || p.now-s.from > 30*grace
	s.refusing = s.lasting && (p.control.confirmed || !e.strained) || s.quitters > 4+s.burst/50 || p.waiting >= p.terms.MaxWaiting
	if !s.refusing {
		return true
	}
	var stale []*Waiter
	for _, e := range p.queued {
		for _, ln := range e.line.lanes {
			for w := ln.oldest; w != nil; w = w.next {
				if p.now > w.due {
					stale = append(stale, w)
				} else {
					w.early = true
				}
			}
		}
	}
	for _, w := range stale {
		p.dismiss(w)
	}
	return false
}

func (p *Pool) dismiss(w *Waiter) {
	p.dequeue(w)
	w.set(Dismissed)
	if p.onCall != nil {
		p.onCall(w)
	}
}

// dismissFor makes room in a full line for a newcomer, at the cost of a less deserving
// waiter: of an endpoint that has many more, or else of its own.
func (p *Pool) dismissFor(own *Endpoint, rank Rank) bool {
	from := own
	for _, e := range p.queued {
		if e.line.len > 2*from.line.len && e.line.last().rank.class() >= rank.class() {
			from = e
		}
	}
	if from.line.len == 0 {
		return false
	}
	// Among equals, the oldest loses its place if it would not be next anyway.
	last := from.line.last()
	loser := last.oldest
	if !p.isLate(loser) {
		loser = last.newest
	}
	if from == own && (rank > last.rank || rank == last.rank && !p.isLate(last.oldest)) {
		return false
	}
	p.dismiss(loser)
	return true
}

// Leave takes a waiter out of the line, unless it has taken its slot.
func (p *Pool) Leave(w *Waiter) {
	p.Lock()
	defer p.Unlock()
	switch w.State() {
	case Waiting:
		p.shortage.noteQuitter(w.holder)
		p.dequeue(w)
	case Called:
		p.release(&w.slot, w.holder, Unmeasured)
	}
}

// Refuse notes that a request has been refused, and returns when it should come
// back. That grows while the overload lasts, and is spread out, so that the
// refused do not all return together.
func (p *Pool) Refuse(e *Endpoint, now int64) time.Duration {
	p.Lock()
	defer p.Unlock()
	e = p.endpointOf(&Caller{Endpoint: e})
	e.refused++
	p.now = max(p.now, now)
	s := &p.shortage
	if p.now >= s.until {
		s.from = p.now
	}
	s.until = max(s.until, p.now+p.grace(e))
	base := min(time.Second+time.Duration(p.now-s.from)/8, 15*time.Second)
	return base + rand.N(2*base)
}
