package request

import (
	"context"
	"net/netip"
	"runtime"
	"time"

	"github.com/weir/weir/internal/engine"
)

// Admit runs the screen and source stages. It does not keep in. The request may wait,
// in this stage and in later ones, until ctx ends. With a nil ctx it never does.
// Unless measured is nil, it gets the request's quota.
func Admit(ctx context.Context, s *engine.Snapshot, in *engine.Input, measured *engine.Measured) (Ticket, engine.Decision) {
	return AdmitOrYield(ctx, s, in, measured, nil)
}

// AdmitOrYield is Admit, but calls beforeWait, unless nil, before it waits.
func AdmitOrYield(ctx context.Context, s *engine.Snapshot, in *engine.Input, measured *engine.Measured, beforeWait func()) (Ticket, engine.Decision) {
	var st engine.Stage
	rec := begin(ctx, s, in, &st)
	if rec == nil {
		return Ticket{}, st.Decision
	}
	if st.IsBlocked() {
		if beforeWait != nil {
			beforeWait()
		}
		st.Await()
	}
	if measured != nil {
		*measured = rec.Measured
	}
	t := rec.admit(&st)
	if ctx != nil && st.Holds() && t.record != nil {
		rec.yield()
	}
	return t, st.Decision
}

// A Pending is a request that has a place in a line. Its Wait must be called.
type Pending struct {
	stage  engine.Stage
	record *record
}

// Start is Admit for a goroutine that must not wait. If the request has to, it
// returns a Pending in place of a decision.
func Start(ctx context.Context, s *engine.Snapshot, in *engine.Input) (Ticket, engine.Decision, *Pending) {
	var st engine.Stage
	rec := begin(ctx, s, in, &st)
	switch {
	case rec == nil:
		return Ticket{}, st.Decision, nil
	case st.IsBlocked():
		return Ticket{}, engine.Decision{}, &Pending{st, rec}
	}
	t := rec.admit(&st)
	return t, st.Decision, nil
}

// Wait returns the request's decision.
func (p *Pending) Wait() (Ticket, engine.Decision) {
	p.stage.Await()
	t := p.record.admit(&p.stage)
	return t, p.stage.Decision
}

// begin makes the first attempt. It returns nil if there is no such route.
func begin(ctx context.Context, s *engine.Snapshot, in *engine.Input, st *engine.Stage) *record {
	rt := s.Route(in.Route)
	if rt == nil {
		st.Decision = s.Refuse(in, engine.UnknownRoute)
		return nil
	}
	rt.LogOverloads() // now, while a logger that panics could leak no slot
	rec := records.Get().(*record)
	rec.Open(rt, in)
	rec.began, rec.kept, rec.guardCounts = s.Engine().Instant(in.At), in.Keep, in.GuardCounts
	st.Ctx = ctx
	st.First(&rec.Account, rec.began)
	st.Attempt(rt.BySource, nil)
	return rec
}

// admit ends the first stage, and returns the ticket if the request gets one.
func (rec *record) admit(st *engine.Stage) Ticket {
	st.End()
	var t Ticket
	rt, addr, needs := rec.Route, rec.Addr, rec.Route.Needs
	if rt.Engine().CountsOutcomes.Load() {
		needs |= engine.NeedOutcome
	}
	switch isWanted := st.Holds() || rt.Needs != 0 || rec.kept; {
	case st.Admitted() && !isWanted && rec.guardCounts:
		records.Put(rec)
	case st.Admitted() && (isWanted || needs != 0):
		t = rec.open(st.Ctx, needs)
	default:
		rt.Count(rec.Fate)
		records.Put(rec)
	}
	if st.IsNews() {
		t.reportAdmission(st, rt, addr)
	}
	return t
}

// reportAdmission frees the ticket if an observer or a logger panics, since its caller
// does not have it yet.
func (t Ticket) reportAdmission(st *engine.Stage, rt *engine.Route, addr netip.Addr) {
	reported := false
	defer func() {
		if !reported {
			t.Judge(false)
			t.Done()
		}
	}()
	st.Report(rt, addr)
	reported = true
}

// open issues the record's ticket.
func (rec *record) open(ctx context.Context, needs engine.Needs) Ticket {
	rec.ctx, rec.abandoned, rec.streaming, rec.checked = ctx, false, false, false
	if b := rec.Route.Engine().Brake; b != nil {
		rec.work.Begin(b)
	}
	rec.Route.Enter()
	return Ticket{rec, rec.updateMeter(), rec.generation, needs}
}

// yield lets the goroutines that are ready to run go first. A server that is
// short of CPU queues its requests in the scheduler, before any of them reaches
// the gate, so that no cap ever binds. Yielding with a slot in hand brings them
// to the gate. It takes up to a few microseconds, so it is left out where
// requests are so short that refusing them would save little.
func (rec *record) yield() {
	if slot := rec.AutoSlot(); slot != nil {
		if slot.Lengthy() {
			began := time.Now()
			runtime.Gosched()
			slot.Yielded = time.Since(began)
		}
	} else if took := time.Duration(rec.Route.SlotTime.Load()); took == 0 || took > 200*time.Microsecond {
		runtime.Gosched()
	}
}
