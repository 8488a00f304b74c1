package overload

import (
	"math"
	"time"

	"github.com/weir/weir/internal/endpoint"
	"github.com/weir/weir/keying"
)

// This file says what a line would do with a request that is not made. It changes
// nothing. A pool must be locked.

// A Forecast is what would become of a request that finds no slot.
type Forecast struct {
	Wait, Patience time.Duration // until a slot is likely to come; until it is refused

	// Shed is the part of such requests that get no slot in time. It lies between 0
	// and 1 if that depends on who else comes.
	Shed float64
}

// Peek is Find for a dry run, and returns nil for an endpoint that is not known. If r
// has only a route, it stands for that route's endpoint that is worst off.
func (p *Pool) Peek(r *endpoint.Request) (found *Endpoint) {
	if !p.terms.Auto {
		return nil
	}
	if *r != (endpoint.Request{Route: r.Route}) {
		if leaf := p.endpoints.Peek(r); leaf != nil {
			found = &leaf.State
		}
		return found
	}
	for _, e := range p.control.strained {
		if e.leaf.Route() == r.Route && (found == nil || e.line.len > found.line.len) {
			found = e
		}
	}
	return found
}

// StrainedName returns the name of an endpoint that is strained, and otherwise "". Its
// receiver may be nil.
func (e *Endpoint) StrainedName() string {
	if e == nil || !e.strained {
		return ""
	}
	return e.leaf.Name()
}

// Use returns the slots in use under the cap that holds a caller, and that cap.
func (p *Pool) Use(c *Caller) (busy, slots int) {
	if p.terms.Auto && p.endpointOf(c).strained {
		return p.control.busy, p.cap()
	}
	return p.busy, p.ceiling
}

// Forecast follows [Pool.Join], and then the line.
func (p *Pool) Forecast(c *Caller, most, now int64) Forecast {
	c.Class = p.classOf(c, p.endpointOf(c))
	e, rank, s := p.endpointOf(c), p.usage.peek(c, 1), &p.shortage
	isNew := p.beginsShortage(now)
	isBurst := p.terms.AutoWait && (isNew || !s.refusing) && p.waiting < p.terms.MaxWaiting
	wait := p.patience(e, rank)
	if isBurst {
		wait = p.longestBurst(e)
	}
	patience := float64(min(wait, most))
	f := Forecast{Patience: time.Duration(patience)}
	better, rivals := e.line.before(rank), e.line.rivals(c, rank)
	if !p.hasPlace(e, rank, min(wait, most)) {
		f.Shed = 1
		return f
	}
	if e.strained && !isNew && p.hasSlot(c.Class, c.Holder()) && p.mayBorrow(e, rank) {
		return f
	}

	gap := p.timeToServe(e, 1) // between two slots that come free
	for _, other := range p.queued {
		if other != e {
			first := other.line.before(c.Rank())
			better, rivals = better+first, rivals+first
		}
	}
	if e.line.len > 0 {
		gap *= float64(len(p.queued)) // the endpoints take turns
	}
	// A slot that is overdue is taken to need as long again.
	next := math.Abs(gap - float64(now-p.occupiedAt))
	if e.strained { // other endpoints take slots too, so that time says nothing
		next = gap / 2
	}
	soonest, inOrder := next+float64(better)*gap, next+float64(rivals)*gap
	f.Wait = time.Duration(min(inOrder, patience))
	isShedding := p.shed.ever != [Low + 1]uint64{} && now-p.shed.latest < p.grace(e)
	switch {
	case soonest > patience:
		f.Wait, f.Shed = time.Duration(soonest), 1
	case inOrder > patience && isShedding && !isBurst:
		// A late line serves its newest, so each of its equals has the same chance.
		f.Shed = (inOrder - patience) / (inOrder - soonest + gap)
	}
	return f
}

// rivals counts the waiters that rank no worse than r, and the caller's own. Those rank
// worse only for the moment after the counts of use have been halved.
func (l *line) rivals(c *Caller, r Rank) (n int64) {
	for _, ln := range l.lanes {
		isOwn := c.NGroups > 0 && ln.newest.holder == c.Holder() && ln.rank.class() == c.Class && !r.muchLighter(ln.rank)
		if ln.rank <= r || isOwn {
			n += ln.cost
		}
	}
	return n
}

// Peek is [Turns.Ahead] for a dry run.
func (t *Turns) Peek(key keying.Key, c *Caller, cost int) (_ Rank, ahead int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues[key]
	if q == nil {
		return c.Rank(), 0
	}
	return q.ahead(c, t.usage.peek(c, float32(cost)))
}

// HasPlace reports whether [Turns.Join] would find a place.
func (t *Turns) HasPlace(key keying.Key, rank Rank, most int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.Waiting() < most || t.loserTo(t.queues[key], rank) != nil
}
