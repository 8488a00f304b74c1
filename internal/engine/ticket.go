package engine

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"sync"

	"github.com/weir/weir/internal/brake"
	"github.com/weir/weir/internal/endpoint"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/keying"
)

// A Ticket stands for an admitted request. It has no exported field, because
// admission.Ticket is defined by it.
type Ticket struct {
	record     *record
	generation uint64
	meter      *meter // nil unless its route has limits with a unit
	needs      Needs
}

// Needs is a set of the ticket's methods that can have an effect.
type Needs uint8

// The members of [Needs].
const (
	NeedIdentity Needs = 1 << iota
	NeedVerdict
	NeedOutcome
	NeedContext
	NeedPace // Stream, Pause, Resume and Answered
)

// A record is a request's state. Records are reused, and a ticket of an earlier
// generation can no longer reach one. Stale pointers stay until the record is
// reused, or the next collections empty the pool.
type record struct {
	mu         sync.Mutex
	generation uint64

	route   *Route
	started int64

	// What later stages need of the Input.
	ctx                        context.Context // or nil
	priority                   keying.Priority // an identity's
	addr                       netip.Addr
	session                    keying.Key
	endpoint                   endpoint.Request
	cost, bytes                int
	quota                      *Quota // nil if it is not measured
	ownQuota                   Quota
	critical, normal, verified bool

	end       counter // where Done will count the request
	refused   bool    // by weir, after it was admitted
	abandoned bool    // its client has given up
	streaming bool    // its answer has begun to stream
	reported  bool    // it has been checked for an omission

	latePlanFor  string            // a shared limit to warn of, once the record is unlocked
	ids, claimed []keying.Identity // from the application, and from the sniffer
	meter        *meter
	charges      []charge
	spare        []charge // for a later stage's list
	work         brake.Work
}

var records = sync.Pool{New: func() any { return new(record) }}

func (rec *record) begin(ctx context.Context, rt *Route, in *Input) {
	rec.ctx, rec.priority, rec.bytes, rec.session = ctx, "", in.Bytes, in.Session
	rec.endpoint = in.Endpoint
	rec.route, rec.started = rt, rt.snapshot.engine.instant(in.At)
	rec.addr, rec.cost, rec.quota = in.Addr, in.Cost, in.Quota
	if in.Measure && in.Quota == nil {
		rec.quota, rec.ownQuota.Size = &rec.ownQuota, 0
	}
	rec.critical, rec.normal, rec.verified = in.Critical, in.Normal, in.Verified
}

func (rec *record) class() overload.Class {
	priority := rec.priority
	if priority == "" {
		priority = rec.route.Priority
	}
	switch {
	case rec.critical || rec.route.Critical && !rec.normal:
		return overload.Critical
	case priority == keying.PriorityHigh, rec.verified && rec.route.snapshot.engine.Datagrams:
		return overload.High
	case priority == keying.PriorityLow:
		return overload.Low
	}
	return overload.Normal
}

// open issues the record's ticket.
func (rec *record) open(needs Needs) Ticket {
	rec.refused, rec.reported, rec.abandoned = false, false, false
	rec.streaming = false
	if b := rec.route.snapshot.engine.Brake; b != nil {
		rec.work.Begin(b)
	}
	rec.route.tally.add(opened)
	return Ticket{rec, rec.generation, rec.follow(), needs}
}

// lock returns the ticket's record, locked, or nil if there is none any more.
func (t Ticket) lock() *record {
	rec := t.record
	if rec == nil {
		return nil
	}
	rec.mu.Lock()
	if rec.generation != t.generation {
		rec.mu.Unlock()
		return nil
	}
	return rec
}

// Needs reports whether the request's route can make use of any of n.
func (t Ticket) Needs(n Needs) bool { return t.needs&n != 0 }

// Judge gives the verdict on the request's failure budgets.
func (t Ticket) Judge(failed bool) {
	t.settle(failed, true, func(l *Limit) bool { return l.Spec.Failures() })
}

// Release frees the request's slots in the guard-wide limits.
func (t Ticket) Release() {
	t.settle(false, false, func(l *Limit) bool { return l.GuardWide && !l.Spec.Failures() })
}

// FreeSlots frees all that the request holds but its failure budgets, as Done would.
func (t Ticket) FreeSlots() {
	t.settle(false, true, func(l *Limit) bool { return !l.Spec.Failures() })
}

func (t Ticket) settle(failed, measured bool, chosen func(*Limit) bool) {
	rec := t.lock()
	if rec == nil {
		return
	}
	defer rec.mu.Unlock()
	for i := range rec.charges {
		switch c := &rec.charges[i]; {
		case chosen(c.limit) && measured:
			rec.settle(c, failed, rec.ending())
		case chosen(c.limit):
			rec.settle(c, failed, overload.Unmeasured)
		case !measured:
			c.stream = true
		}
	}
}

// settle frees whatever a charge still holds.
func (rec *record) settle(c *charge, failed bool, end overload.End) {
	if c.heldSlot {
		rec.freeSlot(c, end)
	}
	if c.heldShared {
		c.answer.Hold.Settle(failed)
	}
	if c.heldHere {
		var now int64
		if failed {
			now = rec.route.snapshot.engine.Clock.Now()
		}
		c.limit.Tracker.Settle(c.spec(), &c.hold, failed, now)
		c.limit.Turns.Nudge(c.key)
	}
	c.heldHere, c.heldShared, c.paused = false, false, false
}

func (rec *record) freeSlot(c *charge, end overload.End) {
	var now int64
	if c.limit.Auto() || c.limit.Queues() {
		now = rec.route.snapshot.engine.Clock.Now()
	}
	if c.stream {
		end = overload.Unmeasured
	}
	caller := c.caller(overload.Normal)
	c.limit.Pool.Release(c.slot, &caller, end, now)
	c.heldSlot = false
}

// Report says how the work ended.
func (t Ticket) Report(o Outcome) {
	rec := t.lock()
	if rec == nil {
		return
	}
	if rec.end < refused {
		rec.end = counter(min(o, ServerError))
	}
	rt := rec.route
	var omission string
	if o == OK && !rec.reported && !rec.refused && t.Needs(NeedIdentity) {
		omission, rec.reported = rec.omission(), true
	}
	rec.mu.Unlock()
	if omission != "" && rt.Unidentified.Add(1) == 1 {
		rt.snapshot.engine.Log.Logger().Warn(omission, "route", rt.Name)
	}
}

// Abandon notes that the request's client has given up on it.
func (t Ticket) Abandon() {
	if rec := t.lock(); rec != nil {
		rec.abandoned = true
		rec.mu.Unlock()
	}
}

// ending says what the request's time in its slots tells of the server.
func (rec *record) ending() overload.End {
	switch {
	case rec.refused:
		return overload.Unmeasured
	case rec.abandoned, rec.end == counter(ServerError), rec.ctx != nil && errors.Is(rec.ctx.Err(), context.DeadlineExceeded):
		return overload.Failed
	}
	return overload.Served
}

// Done frees everything that the request holds.
func (t Ticket) Done() {
	rec := t.lock()
	if rec == nil {
		return
	}
	end := rec.ending()
	if rec.ctx != nil && rec.generation%8 == 0 && end != overload.Unmeasured {
		rt := rec.route
		took, usual := rt.snapshot.engine.Clock.Now()-rec.started, rt.slotTime.Load()
		rt.slotTime.Store(max(cmp.Or(usual, took)*7/8+took/8, 1))
	}
	for i := range rec.charges {
		c := &rec.charges[i]
		rec.settle(c, c.limit.Spec.Failures() && !rec.refused, end)
		if c.awaitsPlan || c.recalled {
			rec.noTermsCame(c)
		}
	}
	clear(rec.ids)
	rec.endpoint = endpoint.Request{} // a path can hold a secret
	rec.ctx, rec.meter, rec.ids, rec.claimed = nil, nil, rec.ids[:0], rec.claimed[:0]
	rec.route.tally.close(rec.end)
	rec.work.End()
	rec.generation++
	rec.mu.Unlock()
	records.Put(rec)
}

// Ended reports whether Done has been called on a ticket that is not zero.
func (t Ticket) Ended() bool {
	rec := t.lock()
	if rec != nil {
		rec.mu.Unlock()
	}
	return rec == nil && t.record != nil
}

// Context returns a copy of parent that the brake can cancel, if it can.
func (t Ticket) Context(parent context.Context) context.Context {
	rec := t.lock()
	if rec == nil {
		return parent
	}
	stoppable := rec.route.needs&NeedContext != 0
	rec.mu.Unlock() // parent may call on this ticket
	if !stoppable {
		return parent
	}
	ctx, cancel := context.WithCancelCause(parent)
	if t.lock() == nil {
		cancel(nil)
		return ctx
	}
	defer rec.mu.Unlock()
	rec.work.OnStop(cancel)
	return ctx
}
