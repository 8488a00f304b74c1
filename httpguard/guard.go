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
	"github.com/weir/weir/internal/gateset"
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
	wall        wallClock

	mu    sync.Mutex      // orders updates
	bound map[string]bool // the names given to Route
}

// New returns a guard that enforces c. It takes the options of this package
// and of package admission. The error has one line for each fault, and names
// the setting.
func New(c Config, opts ...admission.Option) (*Guard, error) {
	g := &Guard{bound: map[string]bool{}}
	opts = option.Apply(&g.settings, opts)
	counted := protocol
	counted.Stats = func(s *admission.Stats) { s.UntrustedHeaders = g.untrusted.Load() }
	policy, first, err := g.compile(c)
	if err != nil {
		return nil, err
	}
	if g.gate, err = counted.New(policy, opts...); err != nil {
		return nil, err
	}
	g.install(first)
	return g, nil
}

// Update puts c in force, all at once, or changes nothing and returns its
// faults. Clients keep what they have spent on every limit whose name and key
// are the same. It is a fault to drop a route that the program refers to.
func (g *Guard) Update(c Config) error {
	commit, err := g.Prepare(c)
	if err == nil {
		commit()
	}
	return err
}

// Prepare does the part of Update that can fail, and changes nothing, so that
// several guards can be updated together or not at all. The first call of
// commit puts c in force.
func (g *Guard) Prepare(c Config) (commit func(), err error) {
	policy, next, err := g.compile(c)
	if err != nil {
		return nil, err
	}
	commitGate, err := g.gate.Prepare(policy)
	if err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		commitGate()
		g.install(next)
	}), nil
}

// compile splits c into the gate's part and the guard's. If the guard's has
// faults, the error holds the gate's too.
func (g *Guard) compile(c Config) (admission.Policy, *rules, error) {
	var faults fault.List
	c, compiled := c.compile(g.overflow, &faults)
	g.mu.Lock()
	needed := slices.AppendSeq(slices.Collect(maps.Keys(g.bound)), maps.Keys(g.overflow))
	g.mu.Unlock()
	slices.Sort(needed)
	for _, name := range slices.Compact(needed) {
		if compiled.byName[name] == nil {
			faults.Addf("routes", "none is named %.64q, which the program gives to Route or WithOverflow; add it", name)
		}
	}
	if len(faults) > 0 {
		_, err := protocol.Resolve(c.policy())
		faults.Add("", err)
	}
	return c.policy(), compiled, faults.Err()
}

func (g *Guard) install(next *rules) {
	next.guard, next.snapshot = g, g.gate.Snapshot()
	next.limitNames = map[string][]string{}
	for name := range gateset.Limits(g.gate) {
		next.limitNames[name] = []string{name}
	}
	g.rules.Store(next)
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
// Under [Guard.Wrap] it adds the route's own rules, and the guard-wide limits are
// charged once. Wrap has by then judged and charged the request as an ordinary
// one, so a route needs a Match to be critical, isolated or stay open there, or
// for its Cost to count against the guard-wide limits by source.
func (g *Guard) Route(name string) func(http.Handler) http.Handler {
	g.mu.Lock()
	defer g.mu.Unlock()
	if routes := g.rules.Load().byName; routes[name] == nil {
		panic(fmt.Sprintf("httpguard: Route(%q): there is no such route; add it to the policy, which has %q", name, slices.Sorted(maps.Keys(routes))))
	}
	g.bound[name] = true
	g.routed.Store(true)
	return func(next http.Handler) http.Handler {
		cache := &healthCache{route: name} // each handler has a status of its own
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
			if rt == nil { // dropped by an update that was prepared before Route was called
				rt = &route{name: name, maxBody: unlimited, bodyTimeout: unlimited}
			} else if rt.health != nil {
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
