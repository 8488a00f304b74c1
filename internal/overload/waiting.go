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
//
// At first it is taken for a burst: all wait, in order. Refusals begin when the line
// has outgrown the burst and the controller has found a bottleneck, or when several
// clients have given up.
type shortage struct {
	from, until int64
	burst       int // the longest line of its first moments
	lasting     bool
	refusing    bool

	worst      Rank       // of the last few arrivals
	heaviest   keying.Key // whose that was
	sinceWorst int

	quitters int
}

func (s *shortage) noteRank(r Rank, holder keying.Key) {
	s.sinceWorst++
	if r >= s.worst || s.sinceWorst > 8 {
		s.worst, s.heaviest, s.sinceWorst = r, holder, 0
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
		if p.shortage.refusing && p.now > w.due { // it came during the burst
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
		w.slot.favoured = w.favoured
		p.countFavour(w.favoured, 1)
		w.set(Called)
		if p.onCall != nil {
			p.onCall(w)
		}
	}
}

// choose returns the waiter to serve next among those of class from or lower, or nil
// if none may have a slot. Within a class, the endpoint that holds fewest slots goes
// first. It also returns the lowest class that waits.
func (p *Pool) choose(from Class) (next *Waiter, lowest Class) {
	for _, e := range p.queued {
		lowest = max(lowest, e.line.last().rank.class())
		w := p.first(e, from)
		if w == nil {
			continue
		}
		if next == nil || w.rank.class() < next.rank.class() || w.rank.class() == next.rank.class() && e.inFlight < next.endpoint.inFlight {
			next = w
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
		// A lane that is not much lighter than the last gives way to it once all its
		// waiters are late, or every rank of a crowd would be served late in turn.
		isStale := e.strained && p.shortage.lasting && float64(p.now-ln.newest.since) > p.control.turnover
		if isStale && i+1 < len(e.line.lanes) && !ln.rank.muchLighter(e.line.last().rank) {
			continue
		}
		fits := p.fits(class, nobody, e)
		if !p.hasSlot(class, nobody) || !fits && !p.mayBorrow(e, ln.rank) {
			return nil
		}
		order := [...]*Waiter{ln.oldest, ln.newest}
		if p.isLate(ln.oldest) {
			order[0], order[1] = order[1], order[0]
		}
		for _, w := range order {
			// The heaviest client's first requests were ranked before it was known to be.
			isHeaviest := w.holder == p.shortage.heaviest && class == p.shortage.worst.class()
			if p.hasSlot(class, w.holder) && (fits || !isHeaviest) {
				return w
			}
		}
	}
	return nil
}

// mayBorrow lets a light client go over the cap, so that it does not wait for the heavy.
func (p *Pool) mayBorrow(e *Endpoint, r Rank) bool {
	return float64(p.control.borrowed) < p.control.cap/2+swell*e.usual && r.muchLighter(p.shortage.worst)
}

func (p *Pool) isLate(w *Waiter) bool {
	isBurst := p.terms.AutoWait && !p.shortage.refusing && !p.shortage.lasting
	return !isBurst && p.now-w.since > p.usualWait(w.endpoint)/2
}

func (p *Pool) dequeue(w *Waiter) {
	e := w.endpoint
	e.line.remove(w)
	p.waiting--
	p.countFavour(w.favoured, -1)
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
func (p *Pool) grace(e *Endpoint) int64 { return max(int64(time.Second), 4*p.usualWait(e)) }

// longestBurst is how long a line that does not grow may take to be worked off.
func (p *Pool) longestBurst(e *Endpoint) int64 { return 30 * p.grace(e) }

// beginsShortage reports whether a request that finds no slot now is the first.
func (p *Pool) beginsShortage(now int64) bool {
	return now >= p.shortage.until || !p.shortage.refusing && p.waiting == 0
}

// hasPlace reports whether a newcomer can get into the line, and to its head in time.
func (p *Pool) hasPlace(e *Endpoint, rank Rank, patience int64) bool {
	isInTime := p.timeToServe(e, e.line.before(rank)) < float64(patience)
	return isInTime && (p.waiting < p.terms.MaxWaiting || p.loserTo(e, rank) != nil)
}

// Join puts a request that found no room in the line, unless it cannot be served
// within the pool's wait or its own, most. It returns how long the request is to
// wait, or a nil Waiter.
func (p *Pool) Join(c *Caller, most, now int64) (_ *Waiter, patience int64) {
	p.Lock()
	defer p.Unlock()
	e := p.endpointOf(c)
	e.asked++
	c.Class = p.classOf(c, e)
	p.now = max(p.now, now)
	if p.beginsShortage(p.now) {
		p.shortage = shortage{from: p.now}
	}
	p.shortage.until = max(p.shortage.until, p.now+p.grace(e))
	rank := c.Rank()
	if c.NGroups > 0 {
		p.usage.age(p.now, int64(16*max(e.held, p.control.baseline)))
		rank = p.usage.rank(c, 1)
	}
	p.shortage.noteRank(rank, c.Holder())
	patience = min(p.patience(e, rank), most)
	due := p.now + patience
	if p.isBurst(e) {
		patience = min(p.longestBurst(e), most)
	}
	if !p.hasPlace(e, rank, patience) {
		return nil, 0
	}
	if p.waiting >= p.terms.MaxWaiting {
		p.dismiss(p.loserTo(e, rank))
	}
	w := newWaiter(rank, 1, p.now)
	w.holder, w.endpoint, w.due = c.Holder(), e, due
	if e.line.len == 0 {
		p.queued = append(p.queued, e)
	}
	e.line.add(w, false)
	p.waiting++
	w.favoured = c.Unchecked && c.Class == Critical
	p.countFavour(w.favoured, 1)
	p.callWaiters() // a slot may have come free since HasRoom
	return w, patience
}

// timeToServe returns the least time in which so many of e's waiters can get a slot.
func (p *Pool) timeToServe(e *Endpoint, waiters int64) float64 {
	if e.strained {
		return float64(waiters) * e.mean * aim / float64(p.cap())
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
	if e.strained && e.line.len < 2 { // chance, or a thin endpoint
		return max(wait, grace)
	}
	return wait
}

// isBurst brings the shortage up to date, and reports whether all may still wait.
func (p *Pool) isBurst(e *Endpoint) bool {
	s := &p.shortage
	if s.refusing || !p.terms.AutoWait {
		return false
	}
	if float64(p.now-s.from) < max(float64(time.Second), 3*p.serviceTime(e)) {
		s.burst = max(s.burst, p.waiting)
	}
	s.lasting = s.lasting || p.waiting > s.burst+s.burst/8+4 || p.now-s.from > p.longestBurst(e)
	s.refusing = s.lasting && (p.control.confirmed || !e.strained) || s.quitters > 4+s.burst/50 || p.waiting >= p.terms.MaxWaiting
	if s.refusing {
		s.lasting = true
		p.dismissOverdue()
	}
	return !s.refusing
}

// dismissOverdue refuses those who would not have waited so long but for the burst.
func (p *Pool) dismissOverdue() {
	var stale []*Waiter
	for _, e := range p.queued {
		for _, ln := range e.line.lanes {
			for w := ln.oldest; w != nil; w = w.next {
				if p.now > w.due {
					stale = append(stale, w)
				}
			}
		}
	}
	for _, w := range stale {
		p.dismiss(w)
	}
}

func (p *Pool) dismiss(w *Waiter) {
	p.dequeue(w)
	w.set(Dismissed)
	if p.onCall != nil {
		p.onCall(w)
	}
}

// loserTo returns a waiter that is less deserving than a newcomer, or nil. It is of an
// endpoint that has many more, or else of the newcomer's own.
func (p *Pool) loserTo(own *Endpoint, rank Rank) *Waiter {
	from := own
	for _, e := range p.queued {
		if e.line.len > 2*from.line.len && e.line.last().rank.class() >= rank.class() {
			from = e
		}
	}
	if from.line.len == 0 {
		return nil
	}
	// Among equals, the oldest loses its place if it would not be next anyway.
	last := from.line.last()
	switch isLate := p.isLate(last.oldest); {
	case from == own && (rank > last.rank || rank == last.rank && !isLate):
		return nil
	case isLate:
		return last.oldest
	}
	return last.newest
}

// Leave takes a waiter out of the line, unless it has taken its slot.
func (p *Pool) Leave(w *Waiter) {
	p.Lock()
	defer p.Unlock()
	switch w.State() {
	case Waiting:
		p.shortage.quitters++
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
