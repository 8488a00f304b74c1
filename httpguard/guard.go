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
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/internal/option"
)

// A Guard enforces a [Config] on HTTP requests. It is safe for concurrent use,
// starts no goroutine and needs no closing.
type Guard struct {
	core guard.Core[Config, rules]
	settings

	routed atomic.Bool     // Route has been called, so a request may change its route
	named  map[string]bool // the routes that the program refers to; under core.Updating

	untrusted          atomic.Uint64 // client headers ignored
	warnedOfLateStatus atomic.Bool
	warned             sync.Map // of warning
	healthEpoch        atomic.Uint32
}

// New returns a guard that enforces c. It takes the options of this package
// and of package admission. The error has one line for each fault, and names
// the setting.
func New(c Config, opts ...admission.Option) (*Guard, error) {
	g := &Guard{named: map[string]bool{}}
	g.core.Compile, g.core.Install = g.compile, g.install
	opts = option.Apply(&g.settings, opts)
	for name := range g.overflow {
		g.named[name] = true
	}
	counted := protocol
	counted.Stats = func(s *admission.Stats) { s.UntrustedHeaders = g.untrusted.Load() }
	if err := g.core.Start(counted, c, opts); err != nil {
		return nil, err
	}
	g.core.Rules.Load().snapshot.Engine().Reader = reader{g}
	return g, nil
}

// Update puts c in force, all at once, or changes nothing and returns its
// faults. Clients keep what they have spent on every limit whose name and key
// are the same. It is a fault to drop a route that the program refers to.
func (g *Guard) Update(c Config) error { return g.core.Update(c) }

// Prepare does the part of Update that can fail, and changes nothing, so that
// several guards can be updated together or not at all. The first call of
// commit puts c in force.
func (g *Guard) Prepare(c Config) (commit func(), err error) { return g.core.Prepare(c) }

func (g *Guard) compile(c Config, faults *fault.List) (*rules, admission.Policy) {
	s := c.compile(g.overflow, faults)
	for _, name := range slices.Sorted(maps.Keys(g.named)) {
		if s.byName[name] == nil {
			faults.Addf("routes", "none is named %.64q, which the program gives to Route or WithOverflow; add it", name)
		}
	}
	return s, c.policy()
}

func (g *Guard) install(s *rules, snapshot *engine.Snapshot) {
	s.guard, s.snapshot = g, snapshot
	s.planMetering()
}

func (g *Guard) classOf(r *http.Request, rt *route) engine.Class {
	switch {
	case rt.via != nil:
		return engine.AsNormal
	case !rt.critical || g.isCritical == nil:
		return engine.AsUnchecked
	case g.isCritical(r, rt.name):
		return engine.AsItsRoute
	}
	return engine.AsNormal
}

// Gate returns the gate that makes the guard's decisions, for statistics and
// for peeking at a key or resetting it. Update it only through the guard.
func (g *Guard) Gate() *admission.Gate { return g.core.Gate }

// Client returns the address that r is limited as, or the zero Addr for a peer
// that has none.
func (g *Guard) Client(r *http.Request) netip.Addr {
	addr, _ := g.core.Rules.Load().resolver.Client(r.RemoteAddr, r.Header)
	return addr
}

// Match returns the name of the route that [Guard.Wrap] would put r under, or ""
// for none. It charges nothing.
func (g *Guard) Match(r *http.Request) string {
	rt := g.core.Rules.Load().match(r)
	if rt.via != nil {
		rt = rt.via[len(rt.via)-1]
	}
	return rt.name
}

// Wrap returns a handler that passes admitted requests to next, each under the
// route whose pattern it matches.
func (g *Guard) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s := g.core.Rules.Load()
		s.serve(w, r, next, s.match(r), g.routed.Load())
	})
}

// Route returns middleware that puts requests under the named route, for use
// inside any router. It panics if there is no such route, so call it at startup.
//
// Under [Guard.Wrap] it adds the route's own rules, and the guard-wide limits are
// charged once. Wrap has by then judged and charged the request as an ordinary
// one, so a route needs a Match to be critical, isolated or stay open there, or
// for its Cost to count against the guard-wide limits by source.
//
// If the route has a larger MaxBody, Wrap lets bodies up to that size through to the
// router, and other handlers get an error at their first read in place of a 413. A
// request that also matches another route's pattern meets the rules of both.
func (g *Guard) Route(name string) func(http.Handler) http.Handler {
	g.core.Updating.Lock()
	defer g.core.Updating.Unlock()
	if routes := g.core.Rules.Load().byName; routes[name] == nil {
		panic(fmt.Sprintf("httpguard: Route(%q): there is no such route; add it to the policy, which has %q", name, slices.Sorted(maps.Keys(routes))))
	}
	g.named[name] = true
	g.routed.Store(true)
	return func(next http.Handler) http.Handler {
		cache := &healthCache{route: name} // each handler has a status of its own
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s := g.core.Rules.Load()
			outer := visitOf(r)
			for outer != nil && outer.rules.guard != g {
				outer = outer.outer
			}
			if outer != nil && outer.rules.byName[name] != nil && outer.owner.Join() {
				s = outer.rules
				defer outer.owner.Leave()
			} else {
				outer = nil
			}
			rt := s.byName[name]
			if rt == nil { // dropped by an update that was prepared before Route was called
				rt = &route{name: name, maxBody: unlimited, bodyTimeout: unlimited, writeTimeout: unlimited}
			} else if rt.health != nil {
				rt = rt.withCache(cache)
			}
			switch {
			case outer == nil:
				s.serve(w, r, next, rt, true)
			case outer.route.name == name:
				next.ServeHTTP(w, r)
			default:
				outer.enter(w, r, next, rt)
			}
		})
	}
}
