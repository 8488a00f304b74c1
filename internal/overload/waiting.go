package overload

import (
	"math/rand/v2"
	"slices"
	"time"
)

// This file is a pool's line. Each endpoint has a part of its own.

// A shortage begins when a request finds no slot. It ends when none has for a while,
// or, for as long as nobody is refused, when the line has emptied.
type shortage struct {
	from, until int64
	refusing    bool // somebody has been refused, or has hung up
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
		if !p.fits(class, nobody, e) {
			return nil
		}
		order := [...]*Waiter{ln.oldest, ln.newest}
		if p.isLate(ln.oldest) {
			order[0], order[1] = order[1], order[0]
		}
		for _, w := range order {
			if p.fits(class, w.holder, e) {
				return w
			}
		}
	}
	return nil
}

func (p *Pool) isLate(w *Waiter) bool {
	isBurst := p.terms.AutoWait && !p.shortage.refusing
	return !isBurst && p.now-w.since > p.usualWait(w.endpoint)/2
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
	p.now = max(p.now, now)
	if s := &p.shortage; p.now >= s.until || !s.refusing && p.waiting == 0 {
		*s = shortage{from: p.now}
	}
	p.shortage.until = max(p.shortage.until, p.now+p.grace(e))
	rank := c.Rank()
	if c.NGroups > 0 {
		p.usage.age(p.now, int64(16*max(e.held, p.control.latency)))
		rank = p.usage.rank(c, 1)
	}
	patience = min(p.patience(e, rank), most)
	if p.timeToServe(e, e.line.before(rank)) >= float64(patience) || p.waiting >= p.terms.MaxWaiting && !p.dismissFor(e, rank) {
		return nil, 0
	}
	w := newWaiter(rank, 1, p.now)
	w.holder, w.endpoint = c.Holder(), e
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
		return float64(waiters) * e.baseline * K.aim / float64(p.cap())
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
	case e.line.len > 0 && r.muchLighter(e.line.last().rank):
		wait *= 8
	}
	isBurst := p.now-p.shortage.from < 2*grace && p.timeToServe(e, int64(e.line.len)) < float64(grace)
	if !isBurst {
		p.shortage.refusing = true
	}
	if !p.shortage.refusing || e.strained && !e.greedy && e.line.len < 2 {
		return max(wait, grace)
	}
	return wait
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
	p.dequeue(loser)
	loser.set(Dismissed)
	return true
}

// Leave takes a waiter out of the line, unless it has taken its slot.
func (p *Pool) Leave(w *Waiter) {
	p.Lock()
	defer p.Unlock()
	switch w.State() {
	case Waiting:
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
	s.refusing, s.until = true, max(s.until, p.now+p.grace(e))
	base := min(time.Second+time.Duration(p.now-s.from)/8, 15*time.Second)
	return base + rand.N(2*base)
}
