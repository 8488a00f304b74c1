package httpguard

import (
	"net/http"
	"slices"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/request"
)

// serve takes a request through the screen and source stages. If it is movable,
// Route may put it under another route further in.
func (s *rules) serve(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route, movable bool) {
	if r.ContentLength < 0 && (rt == s.preflight && isPreflight(r) || rt.cacheable(r)) {
		bare := withoutBody(r)
		defer func(given *http.Request) { copyBack(given, bare) }(r)
		r = bare
	}
	addr, ignored := s.resolver.Client(r.RemoteAddr, r.Header)
	if ignored {
		s.noteUntrusted()
	}
	var in engine.Input
	in.Addr, in.Route, in.Cached = addr, rt.name, rt.cacheable(r)
	if r.URL != nil { // a request made by hand may have none
		in.Endpoint.Method, in.Endpoint.Path = r.Method, r.URL.Path
	}
	if s.guard.endpoint != nil {
		in.Endpoint.Name = s.guard.endpoint(r)
	}

	watchBody, m := false, s.meteringOf(rt)
	if r.ContentLength != 0 {
		mayFitLater := movable && rt == s.fallback && r.ContentLength <= s.boundMaxBody
		if r.ContentLength > rt.maxBody && !mayFitLater {
			s.refuse(w, r, rt, s.snapshot.Refuse(&in, engine.TooLarge), engine.Measured{})
			return
		}
		watchBody = needsWatching(w, r, rt, movable || m.countsBytes())
	}
	in.Measure, in.Priority = s.headers != 0, s.priorityOf(r)
	passesPriority := rt.hasPriority || in.Priority != "" // to the calls that its handler makes
	in.Keep = movable || watchBody || passesPriority || rt.via != nil || m != nil || s.snapshot.Shadowed()
	in.Class = s.guard.classOf(r, rt)
	needsVisit := rt.health != nil || rt.writeTimeout != unlimited
	if s.snapshot.Engine().CountsOutcomes.Load() && !needsVisit {
		mayWatchLater := r.ContentLength != 0 && rt.boundsBody()
		in.GuardCounts = !mayWatchLater && !answersLater(w)
	}

	if rt.via != nil && rt.cost > 1 {
		in.Cost = rt.cost
	}

	var quota engine.Measured
	var ahead *aheadBody
	ticket, d := request.AdmitOrYield(r.Context(), s.snapshot, &in, &quota, func() { ahead = readAhead(w, r, r.Body) })
	if ahead != nil {
		defer ahead.stop(w.Header())
		copied := *r // the server needs its own body
		copied.Body = ahead
		defer copyBack(r, &copied)
		r, watchBody = &copied, needsWatching(w, &copied, rt, true) // a standing deadline could outlast the body
	}
	for _, via := range rt.via {
		if d.Admitted() {
			ticket, d = ticket.Enter(via.name)
			quota, rt.name = ticket.Quota(), via.name // a route with via is this request's own
		}
	}
	if !d.Admitted() {
		ticket.Done()
		s.turnAway(w, r, next, rt, d, quota)
		return
	}
	if r.ContentLength != 0 && !watchBody {
		setBodyDeadline(w, r, rt.bodyTimeout)
	}
	switch {
	case ticket != (request.Ticket{}) || watchBody || needsVisit:
		v := s.newVisit(w, r, rt, ticket)
		if s.headers != 0 {
			v.writer.quota = &quotaHeader{measured: quota, styles: s.headers}
		}
		v.serve(r, next, m, watchBody)
	case in.GuardCounts:
		serveCounted(s.newWriter(w, &quota), r, next, s.snapshot.Route(rt.name), d.Fate())
	case s.headers != 0:
		noted := s.newWriter(w, &quota)
		defer noted.sendQuotaIfSilent()
		next.ServeHTTP(noted.exposed(), r)
	default:
		next.ServeHTTP(w, r) // it holds nothing and needs nothing, so there is nothing to follow
	}
}

// newWriter returns the writer of a request that has no visit.
func (s *rules) newWriter(w http.ResponseWriter, quota *engine.Measured) *writer {
	if s.headers == 0 {
		return &writer{ResponseWriter: w}
	}
	both := new(struct { // one allocation
		writer
		header quotaHeader
	})
	both.header.measured, both.header.styles = *quota, s.headers
	both.ResponseWriter, both.quota = w, &both.header
	return &both.writer
}

// serveCounted serves a request that has no ticket, and counts it as a ticket would.
func serveCounted(w *writer, r *http.Request, next http.Handler, rt *engine.Route, fate engine.Fate) {
	status := http.StatusInternalServerError // stands if the handler panics
	rt.Enter()
	defer func() {
		rt.Close(fate.With(outcomeOf(status)))
		w.sendQuotaIfSilent()
	}()
	next.ServeHTTP(w.exposed(), r)
	status = w.finalStatus()
}

func outcomeOf(status int) engine.Outcome {
	switch status / 100 {
	case 5:
		return engine.ServerError
	case 4:
		return engine.ClientError
	}
	return engine.OK
}

// enter serves a request that v's guard has admitted under a further route.
func (v *visit) enter(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route) {
	if v.route != v.rules.fallback && !slices.Equal(v.route.failures, rt.failures) {
		both := *rt // one verdict settles the budgets of both routes
		both.failures = slices.Concat(v.route.failures, rt.failures)
		rt = &both
	}
	s := v.rules
	ticket, d := v.Ticket.Enter(rt.name)
	if d.Admitted() && r.ContentLength > rt.maxBody {
		d = ticket.Refuse(engine.TooLarge)
	}
	if !d.Admitted() {
		s.turnAway(w, r, next, rt, d, ticket.Quota())
		return
	}
	if v.body != nil {
		v.body.bound(rt)
	}
	inner := s.newVisit(w, r, rt, ticket)
	inner.owner, inner.body = v.owner, v.body
	v.moved.Store(true)
	v.owner.Join() // cannot fail, since Route is a user too
	inner.serve(r, next, s.meteringOf(rt), v.body == nil && r.ContentLength != 0 && needsWatching(w, r, rt, true))
}

// turnAway answers a request that the source stage refused.
func (s *rules) turnAway(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route, d engine.Decision, q engine.Measured) {
	if d.Limit != "" && rt.cacheable(r) {
		rt.health.serve(s.guard, w, r, next)
		return
	}
	if visitOf(r) != nil {
		guardsOf(r).Undo()
	}
	s.refuse(w, r, rt, d, q)
}

func (s *rules) noteUntrusted() {
	if s.guard.untrusted.Add(1) == 1 {
		s.guard.Gate().Logger().Warn("weir: a nearby peer that is not a trusted proxy sent the client header, which was ignored; "+
			"if it is your proxy, add it to trusted_proxies, or all its clients share one budget", "header", s.resolver.Header())
	}
}
