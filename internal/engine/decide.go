package engine

import (
	"cmp"
	"context"
	"net/netip"
	"runtime"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/endpoint"
	"github.com/weir/weir/internal/screen"
	"github.com/weir/weir/keying"
)

// An Input is admission.Request.
type Input struct {
	Addr  netip.Addr
	Route string
	Cost  int
	At    int64
	Bytes int // for the limits of that unit, such as a datagram's size

	Endpoint endpoint.Request // for auto limits; the engine fills in its Route

	Session keying.Key // for the limits by session, which leave a request without one alone

	// With Measure, Decide sets Measured to the request's quota, and At to the
	// time of that. The ticket keeps it up to date in Quota, or in itself if Quota is nil.
	Measure  bool
	Measured Quota
	Quota    *Quota

	Critical, Normal       bool // either one decides in place of the route's class
	Verified, Keep, Cached bool
}

// Decide runs the screen and source stages. It does not keep in. The request may
// wait, in this stage and in later ones, until ctx ends. With a nil ctx it never
// does.
func (s *Snapshot) Decide(ctx context.Context, in *Input) (Ticket, Decision) {
	var st stage
	if !s.begin(ctx, in, &st) {
		return Ticket{}, st.Decision
	}
	if st.blocked != nil {
		st.await(st.record.route.source, nil)
	}
	t := st.admit(in)
	if ctx != nil && st.holds && t.record != nil {
		t.record.yield()
	}
	return t, st.Decision
}

// yield lets the goroutines that are ready to run go first. A server that is
// short of CPU queues its requests in the scheduler, before any of them reaches
// the gate, so that no cap ever binds. Yielding with a slot in hand brings them
// to the gate. It takes up to a few microseconds, so it is left out where
// requests are so short that refusing them would save little.
func (rec *record) yield() {
	for i := range rec.charges {
		if c := &rec.charges[i]; c.heldSlot && c.limit.Auto() {
			if c.slot.Lengthy() {
				began := time.Now()
				runtime.Gosched()
				c.slot.Yielded = time.Since(began)
			}
			return
		}
	}
	if took := time.Duration(rec.route.slotTime.Load()); took == 0 || took > 200*time.Microsecond {
		runtime.Gosched()
	}
}

// A Pending is a request that has a place in a line. Its Wait must be called.
type Pending struct {
	stage stage
	input Input
}

// Start is Decide for a goroutine that must not wait. If the request has to, it
// returns a Pending in place of a decision.
func (s *Snapshot) Start(ctx context.Context, in *Input) (Ticket, Decision, *Pending) {
	var st stage
	switch {
	case !s.begin(ctx, in, &st):
		return Ticket{}, st.Decision, nil
	case st.blocked != nil:
		return Ticket{}, Decision{}, &Pending{st, *in}
	}
	t := st.admit(in)
	return t, st.Decision, nil
}

// Wait returns the request's decision.
func (p *Pending) Wait() (Ticket, Decision) {
	p.stage.await(p.stage.record.route.source, nil)
	t := p.stage.admit(&p.input)
	return t, p.stage.Decision
}

// begin makes the first attempt. It reports false if that leaves nothing to do.
func (s *Snapshot) begin(ctx context.Context, in *Input, st *stage) bool {
	rt := s.route(in.Route)
	if rt == nil {
		st.Decision = s.Refuse(in, UnknownRoute)
		return false
	}
	rt.logOverloads() // now, while a logger that panics could leak no slot
	rec := records.Get().(*record)
	rec.begin(ctx, rt, in)
	st.begin(rec, rec.charges, rec.started)
	if rt.screened || s.engine.Added.Load() != nil {
		st.Reason, st.Shadow = rt.screen(in.Addr, in.Verified)
		st.wouldBeRefused, st.screened = st.Shadow, st.Decision
	}
	if st.Admitted() {
		st.attempt(st.record.route.source, nil)
	}
	return true
}

// admit ends the first stage, and returns the ticket if the request gets one.
func (st *stage) admit(in *Input) Ticket {
	e, rec := st.engine, st.record
	rt := rec.route
	st.end()
	rec.charges, rec.end = st.charges, counterFor(st.Reason, st.Shadow)
	if in.Measure {
		in.Measured, in.At = *rec.quota, st.now
	}
	needs := rt.needs
	if e.CountOutcomes.Load() {
		needs |= NeedOutcome
	}
	var t Ticket
	if wanted := st.holds || needs != 0 || in.Keep; wanted && st.Admitted() {
		t = rec.open(needs)
	} else {
		if in.Cached && !st.Admitted() && st.refuser != nil {
			rec.end = counter(Cached)
		}
		rt.tally.add(rec.end)
		records.Put(rec)
	}
	switch {
	case st.Reason == 0 && st.overflowed == nil:
	case t.record == nil:
		st.report(rt, in.Addr)
	default:
		st.reportHolding(t, rt, in.Addr)
	}
	return t
}

// Refuse counts, logs and reports to observers a refusal that a guard has made
// itself, in place of asking Decide.
func (s *Snapshot) Refuse(in *Input, reason Reason) Decision {
	d := Decision{Reason: reason.known()}
	rt := cmp.Or(s.route(in.Route), s.routes[0])
	rt.tally.add(counterFor(d.Reason, false))
	rt.announce(&d, nil, in.Addr, s.engine.instant(in.At))
	return d
}

func (e *Engine) instant(at int64) int64 {
	if at > 0 {
		return min(at, int64(clock.Horizon))
	}
	return e.Clock.Now()
}

// screen runs the first stage. A refusal that shadow mode cannot relax outranks
// one that it can.
func (rt *Route) screen(addr netip.Addr, verified bool) (reason Reason, shadow bool) {
	s, e := rt.snapshot, rt.snapshot.engine
	var added screen.Lists
	if lists := e.Added.Load(); lists != nil {
		added = *lists
	}
	harshest := screen.Pass // of the results that let a client through
	if s.Shadowed() {
		harshest = screen.Denied
	}
	byList, byCountry := s.rules.Lists.Judge(added, addr), screen.Pass
	if byList > harshest || rt.Allow != nil && !rt.Allow.Contains(addr) {
		return Denied, false
	}
	if s.rules.Countries != nil && !rt.Isolated {
		byCountry = s.rules.Countries.Judge(e.Geo, addr)
	}
	switch {
	case byCountry > harshest:
		return DeniedCountry, false
	case rt.needs&NeedContext != 0 && e.Brake.Refuses("", verified):
		return Braked, false
	case byList != screen.Pass:
		return Denied, true
	case byCountry != screen.Pass:
		return DeniedCountry, true
	}
	return 0, false
}
