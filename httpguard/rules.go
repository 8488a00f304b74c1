package httpguard

import (
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard/internal/pattern"
	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/keying"
)

// rules are one version of a guard's Config, compiled.
type rules struct {
	guard         *Guard
	snapshot      *engine.Snapshot
	resolver      *keying.Resolver
	headers       quotaStyles
	priorityPeers *addrlist.Set // or nil
	origins       []string
	sources       map[string]Source
	metering      map[string]*metering // by route; nil if none has any

	fallback  *route // for requests outside any route
	preflight *route // or nil
	byName    map[string]*route
	patterns  pattern.Table[*route]
	routeless bool

	// boundMaxBody is the largest cap of the routes that only Guard.Route reaches.
	boundMaxBody int64
}

// A route is the guard's part of a Route. Each of its patterns has a copy.
type route struct {
	name         string
	maxBody      int64         // or unlimited
	bodyTimeout  time.Duration // or unlimited
	writeTimeout time.Duration // or unlimited
	failures     []Status
	cost         int
	health       *healthCache // or nil

	wildcards []pattern.Wildcard // of the pattern, if the policy reads identities
	bound     bool               // this is the copy for Guard.Route, so the router knows the path's values

	critical    bool
	hasPriority bool
	privileged  bool // it escapes some of what other requests meet
	restricted  bool // by an allow list

	// via is set for a request whose path has several readings. It lists the
	// routes to enter after this one, which is then the fallback.
	via []*route
}

const unlimited = math.MaxInt64

func orUnlimited[T ~int64](n T) T {
	if n == budget.None {
		return unlimited
	}
	return n
}

func newRoute(r Route) *route {
	return &route{
		name: r.Name, cost: r.Cost, maxBody: orUnlimited(r.MaxBody), bodyTimeout: orUnlimited(r.BodyTimeout),
		writeTimeout: orUnlimited(r.WriteTimeout),
		failures:     slices.Clone(r.FailureStatuses), critical: r.Class == admission.Critical, restricted: len(r.Allow) > 0,
		hasPriority: r.Class == admission.Critical || r.Priority != "",
		privileged:  r.Class == admission.Critical || r.Class == admission.Isolated || r.StayOpen || r.Priority == keying.PriorityHigh,
	}
}

func (s *rules) add(at string, r Route, faults *fault.List) {
	rt := newRoute(r)
	switch {
	case r.Preflight && len(r.Match) > 0:
		faults.Addf(at+"match", "a preflight route takes every preflight; remove its patterns")
	case r.Preflight && s.preflight != nil:
		faults.Addf(at+"preflight", "route %q takes the preflights already; keep one", s.preflight.name)
	case r.Preflight:
		s.preflight = rt
	case len(r.Match) == 0:
		s.boundMaxBody = max(s.boundMaxBody, rt.maxBody)
	}
	if r.CacheStatus {
		rt.health = &healthCache{route: r.Name}
	}
	s.byName[r.Name] = rt
	if len(s.sources) > 0 {
		bound := *rt
		bound.bound, s.byName[r.Name] = true, &bound
	}
}

func (rt *route) withCache(c *healthCache) *route {
	own := *rt
	own.health = c
	return &own
}

func (rt *route) fails(status int) bool {
	return slices.ContainsFunc(rt.failures, func(s Status) bool { return s.covers(status) })
}

// match returns the route of r.
func (s *rules) match(r *http.Request) *route {
	if s.routeless {
		return s.fallback
	}
	return s.search(r)
}

func (s *rules) search(r *http.Request) *route {
	rt := s.fallback
	if p, others := s.patterns.Match(r); others != nil {
		rt = s.merge(others)
	} else if p != nil {
		rt = p.Value
	}
	if s.preflight != nil && !rt.restricted && isPreflight(r) {
		return s.preflight
	}
	return rt
}

// merge returns the route of a request that routers may send to different
// places, with nil for a place that no pattern matches. The guard cannot know
// which, so the request meets the limits of them all and has the privileges of
// none.
func (s *rules) merge(readings []*pattern.Pattern[*route]) *route {
	merged := &route{maxBody: unlimited, bodyTimeout: unlimited, writeTimeout: unlimited}
	for _, p := range readings {
		rt := s.fallback
		if p != nil {
			rt = p.Value
			merged.via = append(merged.via, rt)
		}
		merged.maxBody, merged.bodyTimeout = min(merged.maxBody, rt.maxBody), min(merged.bodyTimeout, rt.bodyTimeout)
		merged.writeTimeout, merged.cost = min(merged.writeTimeout, rt.writeTimeout), max(merged.cost, rt.cost)
		merged.failures = append(merged.failures, rt.failures...)
		merged.wildcards = append(merged.wildcards, rt.wildcards...)
		merged.restricted = merged.restricted || rt.restricted
	}
	if first := merged.via[0]; len(merged.via) == len(readings) &&
		!slices.ContainsFunc(merged.via, func(rt *route) bool { return rt.name != first.name }) {
		one := first.withCache(nil) // several patterns of one route
		one.wildcards = merged.wildcards
		return one
	}
	if merged.via[len(merged.via)-1].privileged {
		merged.via = append(merged.via, s.fallback) // the brake goes by the last route entered
	}
	return merged
}

// isPreflight reports whether r could be a browser's preflight, which has
// neither a body nor credentials.
func isPreflight(r *http.Request) bool {
	h := r.Header
	return r.Method == http.MethodOptions && declaresNoBody(r) &&
		h["Origin"] != nil && h["Access-Control-Request-Method"] != nil && h["Authorization"] == nil && h["Cookie"] == nil
}
