package httpguard

import (
	"net/http"

	"github.com/weir/weir/admission"
)

// serve takes a request through the screen and source stages. If it is movable,
// Route may put it under another route further in.
func (s *rules) serve(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route, movable bool) {
	g := s.guard
	addr, ignored := s.resolver.Client(r.RemoteAddr, r.Header)
	if ignored {
		s.noteUntrusted()
	}
	watchBody := false
	if r.ContentLength != 0 {
		if r.ContentLength > rt.maxBody && (!movable || rt != s.fallback || r.ContentLength > s.boundMaxBody) {
			s.refuse(w, r, rt, s.snapshot.Refuse(admission.Request{Addr: addr, Route: rt.name}, admission.TooLarge), nil)
			return
		}
		watchBody = needsWatching(w, r, rt, movable)
	}
	var req admission.Request
	req.Addr, req.Route, req.Cached = addr, rt.name, rt.cacheable(r)
	req.Keep = movable || watchBody || rt.via != nil
	if rt.via != nil || rt.critical && g.isCritical != nil && !g.isCritical(r, rt.name) {
		req.Class = admission.Normal
	}
	if s.headers != 0 {
		req.Quota, req.At = quotas.Get().(*admission.Quota), g.gate.Now()
		*req.Quota = admission.Quota{}
	}

	ticket, d := s.snapshot.Admit(&req)
	if rt.via != nil {
		ticket, d = rt.enterAll(ticket, d)
	}
	if !d.Admitted() {
		ticket.Done()
		s.turnAway(w, r, next, rt, d, req.Quota)
		return
	}
	if req.Quota != nil {
		s.describe(w, req.Quota, req.At)
	}
	if r.ContentLength != 0 && !watchBody {
		setBodyDeadline(w, r, rt.bodyTimeout)
	}
	switch {
	case movable || watchBody || rt.health != nil || s.headers&ietfStyles != 0 || needsAny(ticket):
		v := &visit{rules: s, route: rt, ticket: ticket, quota: req.Quota}
		v.own(w, r, next, watchBody)
	case ticket != admission.Ticket{}:
		inFlight.serve(w, r, next, ticket)
	default:
		if req.Quota != nil {
			quotas.Put(req.Quota)
		}
		next.ServeHTTP(w, r)
	}
}

func needsAny(t admission.Ticket) bool {
	n := t.Needs()
	return n.Identity || n.Verdict || n.Outcome || n.Context
}

// enterAll takes a request through each route that its path may stand for, and
// names rt, which is the request's own, after the last one reached.
func (rt *route) enterAll(t admission.Ticket, d admission.Decision) (admission.Ticket, admission.Decision) {
	for _, next := range rt.via {
		if !d.Admitted() {
			break
		}
		t, d = t.Enter(next.name)
		rt.name = next.name
	}
	return t, d
}

// turnAway answers a request that the source stage refused.
func (s *rules) turnAway(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route, d admission.Decision, q *admission.Quota) {
	if d.Limit != "" && rt.cacheable(r) {
		rt.health.serve(s.guard, w, r, next)
	} else {
		s.refuse(w, r, rt, d, q)
	}
}

func (s *rules) noteUntrusted() {
	if s.guard.untrusted.Add(1) == 1 {
		s.guard.gate.Logger().Warn("weir: a nearby peer that is not a trusted proxy sent the client header, which was ignored; "+
			"if it is your proxy, add it to trusted_proxies, or all its clients share one budget", "header", s.resolver.Header())
	}
}
