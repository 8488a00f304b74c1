package httpguard

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/option"
)

// A Guard enforces a [Config] on HTTP requests. It is safe for concurrent use,
// starts no goroutine and needs no closing.
type Guard struct {
	rules  atomic.Pointer[rules]
	routed atomic.Bool // Route has been called, so a request may change its route
	gate   *admission.Gate
	settings

	untrusted   atomic.Uint64 // client headers ignored
	healthEpoch atomic.Uint64

	updating sync.Mutex
	bound    map[string]bool // the names given to Route
}

// New returns a guard that enforces c. It takes the options of this package
// and of package admission. The error has one line for each fault, and names
// the setting.
func New(c Config, opts ...admission.Option) (*Guard, error) {
	g := &Guard{bound: map[string]bool{}}
	opts = option.Apply(&g.settings, opts)
	counted := protocol
	counted.Stats = func(s *admission.Stats) { s.UntrustedHeaders = g.untrusted.Load() }
	err := g.install(c, func(p admission.Policy) (err error) {
		g.gate, err = counted.New(p, opts...)
		return err
	})
	if err != nil {
		return nil, err
	}
	return g, nil
}

// Update puts c in force, all at once, or changes nothing and returns its
// faults. Clients keep what they have spent on every limit whose name and key
// are the same. It is a fault to drop a route that the program refers to.
func (g *Guard) Update(c Config) error { return g.install(c, g.gate.Update) }

func (g *Guard) install(c Config, enforce func(admission.Policy) error) error {
	g.updating.Lock()
	defer g.updating.Unlock()
	var faults fault.List
	c, next := c.compile(&faults)
	for _, name := range slices.AppendSeq(slices.Sorted(maps.Keys(g.bound)), maps.Keys(g.overflow)) {
		if next.byName[name] == nil {
			faults.Addf("routes", "none is named %.64q, which the program gives to Route or WithOverflow; add it", name)
		}
	}
	if len(faults) > 0 {
		_, err := protocol.Resolve(c.policy())
		faults.Add("", err)
		return faults.Err()
	}
	if err := enforce(c.policy()); err != nil {
		return err
	}
	next.guard, next.snapshot = g, g.gate.Snapshot()
	g.rules.Store(next)
	return nil
}

// Gate returns the gate that makes the guard's decisions, for statistics and
// for peeking at a key or resetting it. Update it only through the guard.
func (g *Guard) Gate() *admission.Gate { return g.gate }

// Client returns the address that r is limited as, or the zero Addr for a peer
// that has none.
func (g *Guard) Client(r *http.Request) netip.Addr {
	addr, _ := g.rules.Load().resolver.Client(r.RemoteAddr, r.Header)
	return addr
}

// Match returns the name of the route that [Guard.Wrap] would put r under, or ""
// for none. It charges nothing.
func (g *Guard) Match(r *http.Request) string {
	rt := g.rules.Load().match(r)
	if rt.via != nil {
		rt = rt.via[len(rt.via)-1]
	}
	return rt.name
}

// Wrap returns a handler that passes admitted requests to next, each under the
// route whose pattern it matches.
func (g *Guard) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s := g.rules.Load()
		s.serve(w, r, next, s.match(r), g.routed.Load())
	})
}

// Route returns middleware that puts requests under the named route, for use
// inside any router. It panics if there is no such route, so call it at startup.
//
// Under [Guard.Wrap] it adds the route's own rules, and the shared limits are
// charged once. Wrap has by then judged the request as an ordinary one, so a
// route that is critical, isolated or stays open needs a Match to have that
// privilege there.
func (g *Guard) Route(name string) func(http.Handler) http.Handler {
	g.updating.Lock()
	defer g.updating.Unlock()
	if routes := g.rules.Load().byName; routes[name] == nil {
		panic(fmt.Sprintf("httpguard: Route(%q): there is no such route; add it to the policy, which has %q", name, slices.Sorted(maps.Keys(routes))))
	}
	g.bound[name] = true
	g.routed.Store(true)
	return func(next http.Handler) http.Handler {
		cache := new(healthCache) // each handler has a status of its own
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s := g.rules.Load()
			outer := visitOf(r).under(g)
			if outer != nil && outer.rules.byName[name] != nil && outer.lease.join() {
				s = outer.rules
				defer outer.lease.leave()
			} else {
				outer = nil
			}
			rt := s.byName[name]
			if rt.health != nil {
				rt = rt.withCache(cache)
			}
			if outer == nil {
				s.serve(w, r, next, rt, true)
			} else {
				outer.enter(w, r, next, rt)
			}
		})
	}
}

// serve takes a request through the screen and source stages. If it is movable,
// Route may put it under another route further in.
func (s *rules) serve(w http.ResponseWriter, r *http.Request, next http.Handler, rt *route, movable bool) {
	g := s.guard
	addr, ignored := s.resolver.Client(r.RemoteAddr, r.Header)
	if ignored {
		s.noteUntrusted()
	}
	request := admission.Request{Addr: addr, Route: rt.name, Cached: rt.cacheable(r)}
	watchBody := false
	if r.ContentLength != 0 {
		if r.ContentLength > rt.maxBody && (!movable || rt != s.fallback || r.ContentLength > s.boundMaxBody) {
			s.refuse(w, r, rt, s.snapshot.Refuse(request, admission.TooLarge), nil)
			return
		}
		watchBody = needsWatching(w, r, rt, movable)
	}
	if rt.via != nil || rt.critical && g.isCritical != nil && !g.isCritical(r, rt.name) {
		request.Class = admission.Normal
	}
	request.Keep = movable || watchBody || rt.via != nil
	if s.headers != 0 {
		request.Quota = new(admission.Quota)
	}

	ticket, d := s.snapshot.Admit(request)
	if rt.via != nil {
		ticket, d = rt.enterAll(ticket, d)
	}
	if !d.Admitted() {
		ticket.Done()
		s.turnAway(w, r, next, rt, d, request.Quota)
		return
	}
	if s.headers != 0 {
		s.headers.tighten(w, request.Quota)
	}
	if r.ContentLength != 0 && !watchBody {
		setBodyDeadline(w, r, rt.bodyTimeout)
	}
	switch {
	case movable || watchBody || rt.health != nil || s.headers&ietfStyles != 0 || ticket.Needs() != admission.Needs{}:
		v := &visit{rules: s, route: rt, ticket: ticket, quota: request.Quota}
		v.lease = v.ownLease.start(ticket)
		defer v.lease.leave()
		v.serve(w, r, next, watchBody)
	case ticket != admission.Ticket{}:
		place := inFlight.add(r, ticket)
		defer place.remove()
		next.ServeHTTP(w, r)
	default:
		next.ServeHTTP(w, r)
	}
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
