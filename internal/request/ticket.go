package request

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/weir/weir/internal/brake"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/keying"
)

// A Ticket stands for an admitted request. It has no exported field, because
// admission.Ticket is defined by it.
type Ticket struct {
	record     *record
	meter      *meter // nil unless its route has limits with a unit
	generation uint64
	needs      engine.Needs
}

// A record is a request's state. Records are reused, and a ticket of an earlier
// generation can no longer reach one. Stale pointers stay until the record is
// reused, or the next collections empty the pool.
type record struct {
	mu         sync.Mutex
	generation uint64
	engine.Account

	ctx         context.Context // or nil
	began       int64
	kept        bool // it gets a ticket even if it holds and needs nothing
	guardCounts bool // as in its Input
	abandoned   bool // its client has given up
	streaming   bool // its answer has begun to stream
	checked     bool // for an omission

	ids, claimed []keying.Identity // from the application, and from the sniffer
	names        names
	meter        *meter
	work         brake.Work
}

var records = sync.Pool{New: func() any { return new(record) }}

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

// with calls f with the ticket's record locked, unless there is none any more.
func (t Ticket) with(f func(*record)) {
	if rec := t.lock(); rec != nil {
		defer rec.mu.Unlock()
		f(rec)
	}
}

// Unlock implements [engine.Keeper].
func (rec *record) Unlock() uint64 {
	defer rec.mu.Unlock()
	return rec.generation
}

// Relock implements [engine.Keeper].
func (rec *record) Relock(generation uint64) bool {
	rec.mu.Lock()
	return rec.generation == generation
}

// IsStopped implements [engine.Keeper].
func (rec *record) IsStopped() bool { return rec.work.Stopped() }

// later begins a stage on a locked record. It must end in conclude.
func (rec *record) later(st *engine.Stage, p engine.Purpose) {
	st.Ctx, st.Purpose = rec.ctx, p
	st.Later(&rec.Account, rec)
}

// conclude ends a later stage, unlocks the record and reports.
func (rec *record) conclude(st *engine.Stage) engine.Decision {
	st.End()
	if st.IsTooLate() {
		rec.mu.Unlock()
		return st.Decision
	}
	if rec.streaming {
		rec.Stream()
	}
	rt, addr := rec.Route, rec.Addr
	rec.mu.Unlock()
	st.Report(rt, addr)
	return st.Decision
}

// Needs reports whether the request's route can make use of any of n.
func (t Ticket) Needs(n engine.Needs) bool { return t.needs&n != 0 }

// Quota returns the request's tightest quota, if it is measured and has not ended.
func (t Ticket) Quota() (q engine.Measured) {
	t.with(func(rec *record) {
		if rec.Measured.Size > 0 {
			q = rec.Measured
		}
	})
	return q
}

// Quotas returns what the request has left of each rate and window that it has met.
func (t Ticket) Quotas() (quotas []engine.Quota) {
	t.with(func(rec *record) { quotas = rec.Quotas() })
	return quotas
}

// WouldRefuse returns the refusals that shadow mode has spared the request.
func (t Ticket) WouldRefuse() (refusals []engine.Decision) {
	t.with(func(rec *record) { refusals = rec.WouldRefuse() })
	return refusals
}

// Class returns the class that the request waits in, and whether that was given to it.
func (t Ticket) Class() (class overload.Class, isGiven bool) {
	class = overload.Normal
	t.with(func(rec *record) { class, isGiven = rec.Importance(), rec.Priority != "" || rec.Route.Priority != "" })
	return class, isGiven || class != overload.Normal
}

// IsBanned reports whether a limit of s has banned the request's address or identities.
func (t Ticket) IsBanned(s *engine.Snapshot) (banned bool) {
	t.with(func(rec *record) { banned = s.BansAccount(&rec.Account) })
	return banned
}

// Context returns a copy of parent that the brake can cancel, if it can.
func (t Ticket) Context(parent context.Context) context.Context {
	var stoppable bool
	t.with(func(rec *record) { stoppable = rec.Route.Needs&engine.NeedContext != 0 })
	if !stoppable {
		return parent
	}
	ctx, cancel := context.WithCancelCause(parent) // with no lock, since parent may call on this ticket
	rec := t.lock()
	if rec == nil {
		cancel(nil)
		return ctx
	}
	defer rec.mu.Unlock()
	rec.work.OnStop(cancel)
	return ctx
}

// Refuse notes a refusal that a guard has made itself.
func (t Ticket) Refuse(reason engine.Reason) engine.Decision {
	return t.refuse(engine.Decision{Reason: reason.Known()})
}

// RefuseSoftly is Refuse for a rule that shadow mode relaxes.
func (t Ticket) RefuseSoftly(reason engine.Reason) engine.Decision {
	d := engine.Decision{Reason: reason.Known()}
	t.with(func(rec *record) { d.Shadow = rec.Route.Snapshot().Shadowed() })
	return t.refuse(d)
}

func (t Ticket) refuse(d engine.Decision) engine.Decision {
	rec := t.lock()
	if rec == nil {
		return d
	}
	st := engine.Stage{Decision: d}
	rec.later(&st, engine.Admitting)
	return rec.conclude(&st)
}

// Judge gives the verdict on the request's failure budgets.
func (t Ticket) Judge(failed bool) {
	t.with(func(rec *record) { rec.Judge(failed, rec.ending()) })
}

// Reject is Judge for a request whose credential was wrong. The identities that the guard
// has read were then not its sender's to spend.
func (t Ticket) Reject() {
	t.with(func(rec *record) {
		rec.RefundClaims(rec.names.claimed)
		rec.Judge(true, rec.ending())
	})
}

// Undo is Refund for a request that has been refused before its work.
func (t Ticket) Undo() { t.with(func(rec *record) { rec.Undo() }) }

// Refund gives back what the request itself has cost its limits by identity.
func (t Ticket) Refund() { t.with(func(rec *record) { rec.Refund() }) }

// Release frees the request's slots in the guard-wide limits.
func (t Ticket) Release() {
	t.with(func(rec *record) { rec.Release(func(*engine.Limit) bool { return true }) })
}

// FreeSlots frees all that the request holds but its failure budgets, as Done would.
func (t Ticket) FreeSlots() { t.with(func(rec *record) { rec.FreeSlots(rec.ending()) }) }

// Abandon notes that the request's client has given up on it.
func (t Ticket) Abandon() { t.with(func(rec *record) { rec.abandoned = true }) }

// Report says how the work ended.
func (t Ticket) Report(o engine.Outcome) {
	rec := t.lock()
	if rec == nil {
		return
	}
	rec.Fate = rec.Fate.With(o)
	rt := rec.Route
	var omission string
	if o == engine.OK && !rec.checked && !rec.Fate.IsRefusal() && t.Needs(engine.NeedIdentity) {
		omission, rec.checked = rec.Omission(rec.ids, len(rec.claimed) > 0), true
	}
	rec.mu.Unlock()
	if omission != "" && rt.Unidentified.Add(1) == 1 {
		rt.Engine().Log.Logger().Warn(omission, "route", rt.Name)
	}
}

// ending says what the request's time in its slots tells of the server.
func (rec *record) ending() overload.End {
	switch {
	case rec.Fate.IsRefusal():
		return overload.Unmeasured
	case rec.abandoned, rec.Fate == engine.Fate(engine.ServerError):
		return overload.Failed
	case rec.ctx == nil:
	default:
		if err := rec.ctx.Err(); err != nil && errors.Is(err, context.DeadlineExceeded) {
			return overload.Failed
		}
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
		rt := rec.Route
		took, usual := rt.Engine().Clock.Now()-rec.began, rt.SlotTime.Load()
		rt.SlotTime.Store(max(cmp.Or(usual, took)*7/8+took/8, 1))
	}
	rec.Close(end)
	clear(rec.ids)
	rec.ctx, rec.meter, rec.ids, rec.claimed = nil, nil, rec.ids[:0], rec.claimed[:0]
	rec.names.clear()
	rec.work.End()
	rec.generation++
	rec.mu.Unlock()
	records.Put(rec)
}

// Ended reports whether Done has been called on a ticket that is not zero.
func (t Ticket) Ended() bool {
	ended := t.record != nil
	t.with(func(*record) { ended = false })
	return ended
}
