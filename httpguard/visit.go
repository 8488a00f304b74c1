package httpguard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/keying"
)

// A visit is an admitted request that its guard has to follow, and is that
// request's context. It is one allocation, and is never reused, because the
// handler's goroutines may keep it.
type visit struct {
	context.Context
	client context.Context // as it came, so not cancelled by this guard's brake
	outer  *visit          // the one further out, of any guard

	rules  *rules
	route  *route
	ticket admission.Ticket
	quota  *admission.Quota // nil without quota headers

	// A visit that Guard.Route adds under another of its guard shares that
	// one's lease and body.
	lease    *lease
	body     *body // nil unless it is watched
	ownLease lease

	writer  writer
	request http.Request
}

type visitKey struct{}

func (v *visit) Value(key any) any {
	if key == (visitKey{}) {
		return v
	}
	return v.Context.Value(key)
}

// String keeps a printed context from showing the request.
func (v *visit) String() string { return "httpguard.Context" }

// visitOf returns r's innermost visit, or nil.
func visitOf(r *http.Request) *visit {
	v, _ := r.Context().Value(visitKey{}).(*visit)
	return v
}

// under returns the innermost visit of g, from v outwards, or nil.
func (v *visit) under(g *Guard) *visit {
	for v != nil && v.rules.guard != g {
		v = v.outer
	}
	return v
}

// each calls f with every ticket from v outwards.
func (v *visit) each(f func(admission.Ticket)) {
	for ; v != nil; v = v.outer {
		f(v.ticket)
	}
}

// own serves the request, and ends its ticket unless that is held.
func (v *visit) own(w http.ResponseWriter, r *http.Request, next http.Handler, watchBody bool) {
	v.lease = v.ownLease.start(v.ticket)
	defer v.lease.leave()
	v.serve(w, r, next, watchBody)
}

func (v *visit) serve(w http.ResponseWriter, r *http.Request, next http.Handler, watchBody bool) {
	v.client, v.Context, v.outer = r.Context(), r.Context(), visitOf(r)
	if v.ticket.Needs().Context {
		v.Context = v.ticket.Context(v.client)
	}
	v.request = *r.WithContext(v)
	if watchBody {
		v.body = newBody(w, r, v.route, v.ticket)
		v.request.Body = v.body
		defer v.body.end()
	}
	var state healthState
	if v.route.health != nil {
		state = v.rules.guard.healthState()
	}

	v.writer = writer{ResponseWriter: w, visit: v}
	panicked := true
	defer func() {
		status := v.end(panicked)
		if v.route.cacheable(r) && v.client.Err() == nil {
			v.route.health.record(v.rules.guard, state, status)
		}
		// The server removes the files of the form on its own Request, and
		// tracing middleware looks there for the pattern.
		if form := v.request.MultipartForm; form != r.MultipartForm {
			r.MultipartForm = form
		}
		if pattern := v.request.Pattern; pattern != r.Pattern {
			r.Pattern = pattern
		}
	}()
	next.ServeHTTP(v.writer.exposed(), &v.request)
	panicked = false
}

// enter serves a request that v's guard has admitted under a further route.
func (v *visit) enter(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route) {
	s := v.rules
	if rt.name == v.route.name {
		next.ServeHTTP(w, r)
		return
	}
	ticket, d := v.ticket.Enter(rt.name)
	if d.Admitted() && r.ContentLength > rt.maxBody {
		d = ticket.Refuse(admission.TooLarge)
	}
	if !d.Admitted() {
		s.turnAway(w, r, next, rt, d, v.quota)
		return
	}
	s.describe(w, v.quota, 0)
	if v.body != nil {
		v.body.bound(rt)
	}
	if v.route != s.fallback && !slices.Equal(v.route.failures, rt.failures) {
		both := *rt // one verdict settles the budgets of both routes
		both.failures = slices.Concat(v.route.failures, rt.failures)
		rt = &both
	}
	inner := &visit{rules: s, route: rt, ticket: ticket, quota: v.quota, lease: v.lease, body: v.body}
	inner.serve(w, r, next, v.body == nil && r.ContentLength != 0 && needsWatching(w, r, rt, true))
}

func (v *visit) identify(w http.ResponseWriter, r *http.Request, ids []keying.Identity) bool {
	d := v.ticket.Identify(ids...)
	if !d.Admitted() {
		v.rules.refuse(w, r, v.route, d, v.quota)
		return false
	}
	v.rules.describe(w, v.quota, 0)
	return true
}

// respond runs just before the final response header is written.
func (v *visit) respond(status int) {
	v.judge(status, false)
	if v.body != nil && status != http.StatusSwitchingProtocols {
		v.body.boundDrain(v.writer.Header())
	}
	if status/100 == 3 && v.rules.headers&ietfStyles != 0 {
		ietfStyles.remove(v.writer.Header()) // a client might hold back the request that follows
	}
}

// judge gives the verdict on whatever holds the handler has left open. A client
// that has gone has failed whatever the status, or hanging up during each guess
// would make it free.
func (v *visit) judge(status int, panicked bool) {
	switch {
	case !v.ticket.Needs().Verdict:
	case panicked || v.route.fails(status) || v.aborted():
		v.ticket.Fail()
	default:
		v.ticket.Succeed()
	}
}

// aborted tells a client that has gone from a deadline or an outer guard's
// brake, which have other causes.
func (v *visit) aborted() bool {
	if v.client.Err() == nil {
		return false
	}
	cause := context.Cause(v.client)
	_, braked := errors.AsType[*admission.BrakeError](cause)
	return !braked && !errors.Is(cause, context.DeadlineExceeded)
}

// end settles and reports the request, and returns the status that stands for it.
func (v *visit) end(panicked bool) int {
	status := cmp.Or(v.writer.status, http.StatusOK)
	if panicked {
		status = http.StatusInternalServerError
	}
	v.judge(status, panicked)
	switch status / 100 {
	case 5:
		v.ticket.Report(admission.ServerError)
	case 4:
		v.ticket.Report(admission.ClientError)
	case 3:
		// It counts as OK, but a redirect to a login page owes no identity.
	default:
		v.ticket.Report(admission.OK)
	}
	return status
}
