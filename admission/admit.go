package admission

import (
	"net/netip"

	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// Admit runs the screen and source stages. If the decision admits the request,
// call the ticket's Done when the work is over.
//
//go:noinline
func (g *Gate) Admit(r Request) (Ticket, Decision) { return g.current.Load().Admit(&r) }

// Admit is [Gate.Admit] under this version of the policy. It takes a pointer,
// which it does not keep, because copying a Request that has just been written
// stalls the processor. So does a composite literal: set the fields one by one.
func (s *Snapshot) Admit(r *Request) (Ticket, Decision) {
	g, rt := s.gate, s.route(r.Route)
	if rt == nil {
		return Ticket{}, s.Refuse(*r, UnknownRoute)
	}
	var screened Decision
	if rt.screened || g.extra.Load() != nil {
		screened.Reason, screened.Shadow = rt.screen(r.Addr, r.Verified)
	}
	needs := rt.needs
	if g.reported.Load() {
		needs |= needOutcome
	}
	host := keying.Host(r.Addr)
	if l := rt.sole(host); l != nil && screened.Reason == 0 && needs == 0 && r.ordinary() && !g.killed.Load() && !l.shadowed.Load() {
		return Ticket{}, rt.spendSole(l, r, host)
	}

	var st stage
	st.decision.Reason, st.decision.Shadow, st.ghost = screened.Reason, screened.Shadow, screened.Shadow
	st.begin(rt, r, host)
	if screened.Admitted() {
		st.run(g, rt.source, rt.sharesSource, nil)
	}
	d := &st.decision
	end := d.counter()
	if r.Cached && !d.Admitted() && d.Limit != "" {
		end = counter(cached)
	}
	var t Ticket
	if d.Admitted() && (st.record != nil || needs != 0 || r.Keep) {
		rec := st.keep()
		rec.route, rec.end = rt, end
		kept := &rec.request
		kept.Addr, kept.Cost, kept.Class, kept.Quota, kept.Verified = r.Addr, r.Cost, r.Class, r.Quota, r.Verified
		t, end = Ticket{rec, rec.generation, needs}, opened
	}
	rt.tally.add(end)
	if d.Reason != 0 || st.overflowed != nil {
		st.reportFor(t, rt, r.Addr)
	}
	return t, st.decision
}

// reportFor is report while the caller does not have its ticket yet, and so
// could not free it if an observer or a logger panicked.
func (st *stage) reportFor(t Ticket, rt *route, addr netip.Addr) {
	defer func() {
		t.Succeed()
		t.Done()
	}()
	st.report(rt, addr)
	t = Ticket{}
}

// ordinary reports whether the request asks for nothing special.
func (r *Request) ordinary() bool {
	return r.Cost == 0 && r.Class == "" && !r.Keep && !r.Cached
}

// spendSole is the source stage of a route that has a sole limit.
func (rt *route) spendSole(l *limit, r *Request, host keying.Key) (d Decision) {
	g := rt.snapshot.gate
	now := g.instant(r.At)
	var level *tracker.Level
	if r.Quota != nil {
		level = new(tracker.Level)
	}
	verdict, wait, overflowed := l.tracker.Spend(&l.spec, host.Mask(l.ipv4, l.ipv6), now, level)
	if level != nil {
		l.describe(r.Quota, level)
	}
	if overflowed && l.overflows.due(now) {
		g.logOverflow(l)
	}
	if verdict == tracker.Admit {
		rt.tally.add(counter(OK))
		return d
	}
	d = l.refusal(verdict, wait)
	rt.tally.add(d.counter())
	rt.announce(d, l, r.Addr, now)
	return d
}
