package request

import (
	"context"
	"slices"
	"sync"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/plan"
	"github.com/weir/weir/keying"
)

// A meter is what a request has spent of the limits that have a unit. It is apart
// from the record, and is never reused, because Settle may come after Done. Its
// lock comes after the record's.
type meter struct {
	mu    sync.Mutex
	route *engine.Route
	peer  engine.Input
	ids   []keying.Identity

	asked     bool // Spend has been called
	spends    int  // by the application, that stand
	estimates engine.Estimates
	settled   []string // the units with no Spend since their Settle
}

// updateMeter brings the meter up to date with a locked record, making it if need be.
func (rec *record) updateMeter() *meter {
	if rec.meter == nil && rec.Route.ByUnit != nil {
		rec.meter = &meter{peer: engine.Input{Addr: rec.Addr, Verified: rec.Verified}}
	}
	if m := rec.meter; m != nil {
		m.mu.Lock()
		m.route, m.ids = rec.Route, slices.Concat(rec.ids, rec.claimed)
		m.mu.Unlock()
	}
	return rec.meter
}

// Meters reports whether the request's route has limits of a unit.
func (t Ticket) Meters(unit string) bool {
	rt := t.MeteredRoute()
	return rt != nil && rt.ByUnit[unit] != nil
}

func (m *meter) hasSpent() bool {
	if m == nil {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.spends > 0
}

// HasSpent reports whether a Spend stands, so that the request's work has begun.
func (t Ticket) HasSpent() bool { return t.meter.hasSpent() }

// MeteredRoute returns the request's route, or nil if that has no limit with a unit.
func (t Ticket) MeteredRoute() *engine.Route {
	if t.meter == nil {
		return nil
	}
	t.meter.mu.Lock()
	defer t.meter.mu.Unlock()
	return t.meter.route
}

// Spend charges the application's estimate to the limits of a unit, all or none. It
// refuses one that would escape a limit by the application's mistake.
func (t Ticket) Spend(unit string, n int) engine.Decision {
	rt := t.MeteredRoute()
	if rt == nil {
		return engine.Decision{}
	}
	if !rt.Snapshot().HasUnit(unit) && rt.ExpectsSpending() {
		rt.WarnOfUnit(unit)
		return t.Refuse(engine.Uncharged)
	}
	var lacking string
	t.with(func(rec *record) { lacking = rec.Route.Lacks(unit, rec.meter.ids, rec.names.optional) })
	if lacking != "" {
		rt.WarnOfIdentity(unit, lacking)
		return t.Refuse(engine.Uncharged)
	}
	d := t.spend(nil, unit, n, engine.Estimating, true) //nolint:staticcheck // the request's own
	if d.Admitted() {
		t.meter.countSpends(1)
	}
	return d
}

func (m *meter) countSpends(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spends += n
}

// TakeBack undoes the latest Spend, which was of the unit and was admitted.
func (t Ticket) TakeBack(unit string) {
	t.with(func(rec *record) {
		m := rec.meter
		m.mu.Lock()
		defer m.mu.Unlock()
		m.spends--
		m.estimates.TakeBack(&rec.Account, unit)
	})
}

// Reserve is Spend for a guard's own charge, which leaves out the limits whose identity is
// not known yet. A limit that can never hold n is asked for all that it can.
func (t Ticket) Reserve(unit string, n int) engine.Decision {
	return t.spend(nil, unit, n, engine.Passing, true) //nolint:staticcheck // the request's own
}

// Pass charges n bytes that are about to move, or just have. It may wait until ctx
// ends. More than a limit ever holds puts that in debt. Nothing is left to settle.
func (t Ticket) Pass(ctx context.Context, n int) engine.Decision {
	return t.spend(ctx, plan.Bytes, n, engine.Passing, false)
}

func (t Ticket) spend(ctx context.Context, unit string, n int, p engine.Purpose, isEstimate bool) engine.Decision {
	rec := t.lock()
	if rec == nil {
		if t.Meters(unit) {
			return engine.Decision{Reason: engine.Unavailable}
		}
		return engine.Decision{}
	}
	rt, m := rec.Route, rec.meter
	if rt.ByUnit[unit] == nil {
		rec.mu.Unlock()
		return engine.Decision{}
	}
	var st engine.Stage
	rec.later(&st, p)
	st.Amount = n
	if ctx != nil {
		st.Ctx = ctx
	}
	st.Attempt(rt.ByUnit[unit], m.ids)
	st.Await()
	if isEstimate {
		m.note(unit, &st)
	} else {
		st.OweTheRest()
	}
	return rec.conclude(&st)
}

func (m *meter) note(unit string, st *engine.Stage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.asked = true
	if st.Admitted() {
		m.settled = slices.DeleteFunc(m.settled, func(u string) bool { return u == unit })
	}
	m.estimates.Add(st)
}

// Settle replaces all that has been spent of a unit with the actual amount.
func (t Ticket) Settle(unit string, actual int) {
	m := t.meter
	if m == nil {
		return
	}
	m.mu.Lock()
	rt := m.route
	isMetered := rt.ByUnit[unit] != nil
	isLone := isMetered && !m.asked && actual > 0 && unit != plan.Bytes
	if isMetered && !slices.Contains(m.settled, unit) {
		m.settled = append(m.settled, unit)
		m.estimates.Settle(rt, &m.peer, m.ids, unit, actual)
	}
	m.mu.Unlock()
	if !rt.Snapshot().HasUnit(unit) && rt.ExpectsSpending() {
		rt.WarnOfUnit(unit)
	}
	if isLone {
		rt.WarnOfLoneSettle(unit)
	}
}
