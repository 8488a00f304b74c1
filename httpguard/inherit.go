package httpguard

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard/internal/pattern"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
)

func (r *Route) inherits() bool {
	return (r.Inherit == nil || *r.Inherit) && r.Class != admission.Isolated && r.Preset != Health
}

// A nesting is the valid patterns of a Config's routes, each with those around it.
type nesting struct {
	routes  []Route
	all     []*guard.Pattern
	entries map[*guard.Pattern]*pattern.Pattern[*route]
}

// nest puts the routes' patterns in the table, as yet with no values.
func (s *rules) nest(routes []Route, faults *fault.List) *nesting {
	n := &nesting{routes: routes, entries: map[*guard.Pattern]*pattern.Pattern[*route]{}}
	byEntry := map[*pattern.Pattern[*route]]*guard.Pattern{}
	for i, r := range routes {
		for j, text := range r.Match {
			at := fmt.Sprintf("routes[%d].match[%d]", i, j)
			entry, err := s.patterns.Add(text, nil)
			if err != nil {
				faults.Add(at, err)
				continue
			}
			if r.CacheStatus && !entry.OnePath() {
				faults.Addf(at, "%.200q matches many paths, which would share one cached status; list each path", text)
			}
			p := &guard.Pattern{Text: text, Route: i, Anonymous: entry.Method() == http.MethodOptions}
			n.all, n.entries[p], byEntry[entry] = append(n.all, p), entry, p
		}
	}
	for _, p := range n.all {
		if routes[p.Route].inherits() {
			for _, entry := range s.patterns.Wider(n.entries[p]) {
				p.Wider = append(p.Wider, byEntry[entry])
			}
		}
	}
	return n
}

// around returns the patterns that p inherits from, the nearest first.
func around(p *guard.Pattern) []*guard.Pattern {
	all := slices.Clone(p.Wider)
	for i := 0; i < len(all); i++ {
		for _, q := range all[i].Wider {
			if !slices.Contains(all, q) {
				all = append(all, q)
			}
		}
	}
	return all
}

// inherit fills in what the routes of c leave to those around them. base has the
// settings of a request outside any route.
func (n *nesting) inherit(c *Config, base Route, faults *fault.List) {
	gateRoutes := c.policy().Routes
	guard.Inherit(gateRoutes, n.all, faults)
	for i, from := range gateRoutes {
		r := &n.routes[i]
		r.Limits, r.Use, r.Allow, r.Cost = from.Limits, from.Use, from.Allow, from.Cost
	}
	for i := range n.routes {
		if r := &n.routes[i]; r.Preset == Authentication && len(r.FailureStatuses) == 0 {
			r.FailureStatuses = r.failuresOfAuthentication(c) // which depend on the limits that it inherits
		}
	}
	written := slices.Clone(n.routes)
	for _, p := range n.all {
		var nearest Route // has each setting of the nearest route that states it
		for _, q := range around(p) {
			from := &written[q.Route]
			nearest.MaxBody = cmp.Or(nearest.MaxBody, from.MaxBody)
			nearest.BodyTimeout = cmp.Or(nearest.BodyTimeout, from.BodyTimeout)
			nearest.WriteTimeout = cmp.Or(nearest.WriteTimeout, from.WriteTimeout)
			nearest.UpstreamTimeout = cmp.Or(nearest.UpstreamTimeout, from.UpstreamTimeout)
			if len(nearest.FailureStatuses) == 0 {
				nearest.FailureStatuses = from.FailureStatuses
			}
		}
		r, own := &n.routes[p.Route], &written[p.Route]
		r.MaxBody = cmp.Or(own.MaxBody, tighter(cmp.Or(r.MaxBody, base.MaxBody), nearest.MaxBody))
		r.BodyTimeout = cmp.Or(own.BodyTimeout, tighter(cmp.Or(r.BodyTimeout, base.BodyTimeout), nearest.BodyTimeout))
		r.WriteTimeout = cmp.Or(own.WriteTimeout, tighter(cmp.Or(r.WriteTimeout, base.WriteTimeout), nearest.WriteTimeout))
		r.UpstreamTimeout = cmp.Or(r.UpstreamTimeout, nearest.UpstreamTimeout)
		if len(r.FailureStatuses) == 0 {
			r.FailureStatuses = nearest.FailureStatuses
		}
	}
}

// tighter returns the inherited bound if there is one and it is the lower.
func tighter[T ~int64](usual, inherited T) T {
	if inherited > 0 && inherited < orUnlimited(usual) {
		return inherited
	}
	return usual
}

// bind gives each pattern its copy of its route.
func (n *nesting) bind(s *rules) {
	for _, p := range n.all {
		r, entry := &n.routes[p.Route], n.entries[p]
		rt := newRoute(*r)
		if r.CacheStatus {
			rt.health = &healthCache{route: r.Name}
		}
		if len(s.sources) > 0 {
			rt.wildcards = wildcards(p)
		}
		entry.Value, entry.Inherits, entry.Restricts = rt, r.inherits(), len(r.Limits)+len(r.Use)+len(r.Allow) > 0
	}
}

// wildcards returns those of p and of the patterns around it, so that /orgs/acme/export
// has the identity that /orgs/{org}/ gives it.
func wildcards(p *guard.Pattern) []pattern.Wildcard {
	all := pattern.Wildcards(p.Text)
	for _, q := range around(p) {
		for _, w := range pattern.Wildcards(q.Text) {
			if !slices.ContainsFunc(all, func(own pattern.Wildcard) bool { return own.Name == w.Name }) {
				all = append(all, w)
			}
		}
	}
	return all
}
