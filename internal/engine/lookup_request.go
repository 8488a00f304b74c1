package engine

import (
	"maps"
	"slices"

	"github.com/weir/weir/keying"
)

// A Reader is a guard's own reading of what clients send, for look-ups.
type Reader interface {
	// Identity returns the value that is counted for a client that sends this text as the
	// named identity. It reports false if the guard could not decode that.
	Identity(name, sent string) (value string, ok bool)

	// Request reads a request as an operator writes it, such as "GET /orders?key=k", and
	// returns the values of the identities that are part of it.
	Request(text string) (_ Trial, identities map[string]string, _ error)

	// OnRoute returns any request of the named route.
	OnRoute(name string) Trial
}

// A Trial is a request that is not made.
type Trial struct {
	Input
	Via []string // the routes that it enters after Input's

	IDs      []keying.Identity
	Tenant   string
	Unjudged []*Limit // those whose key is not known
	Unlisted bool     // it has no one address, so lists and country rules are left out
}

// A Forecast is what would become of a request. Its Decision is the refusal that it would
// get, and never one of shadow mode.
type Forecast struct {
	Decision
	Cached    bool       // it would be answered from a cache instead
	Decisive  Standing   // at the limit that refuses it, or else makes it wait longest
	Standings []Standing // at every limit, even past a refusal
}

// Passes reports whether the request comes under the named route.
func (t *Trial) Passes(route string) bool { return t.Route == route || slices.Contains(t.Via, route) }

// LastRoute returns the route that the request ends under.
func (t *Trial) LastRoute() string { return t.routes()[len(t.Via)] }

func (t *Trial) routes() []string { return slices.Concat([]string{t.Route}, t.Via) }

// Meets reports whether a route of the request has l.
func (s *Snapshot) Meets(t *Trial, l *Limit) bool {
	return slices.ContainsFunc(t.routes(), func(name string) bool {
		rt := s.Route(name)
		return rt.BySource.has(l) || rt.ByIdentity.has(l) || rt.ByUnit[l.Unit].has(l)
	})
}

// Forecast takes a request through all its stages, each by a dry run. The last are those
// that the application spends, which need something to be left. The request's routes
// must be in the snapshot.
func (s *Snapshot) Forecast(t Trial, known StoreAnswers) (f Forecast) {
	var routes []*Route
	for _, name := range t.routes() {
		routes = append(routes, s.Route(name))
	}
	if s.engine.Datagrams {
		t.Bytes = 1
	}
	judged := slices.Clone(t.Unjudged)
	run := func(rt *Route, list *List) {
		limits := slices.DeleteFunc(slices.Clone(list.Limits()), func(l *Limit) bool { return slices.Contains(judged, l) })
		judged = append(judged, limits...)
		for _, l := range limits {
			t.IDs = s.OnLastTerms(l, t.IDs)
		}
		f.add(rt.DryRun(&t.Input, listOf(limits), t.IDs, known))
	}
	for _, rt := range routes {
		if !t.Unlisted {
			f.add(Decision{Reason: rt.Refuses(t.Addr, t.Verified)}, nil)
		}
		f.add(rt.brakes("", t.Verified), nil)
		run(rt, rt.BySource)
	}
	f.Cached = t.Cached && f.Limit != ""
	last := routes[len(routes)-1]
	f.add(last.brakes(t.Tenant, t.Verified), nil)
	for _, rt := range routes {
		run(last, rt.ByIdentity)
	}
	t.Bytes = 1
	for _, rt := range routes {
		for _, unit := range slices.Sorted(maps.Keys(rt.ByUnit)) {
			run(last, rt.ByUnit[unit])
		}
	}
	return f
}

func (rt *Route) brakes(tenant string, verified bool) (d Decision) {
	if rt.Needs&NeedContext != 0 && rt.Engine().Brake.Refuses(tenant, verified) {
		d.Reason = Braked
	}
	return d
}

// add takes in the next stage. What ends while the request waits in an earlier one is no
// obstacle by then.
func (f *Forecast) add(d Decision, standings []Standing) {
	f.Standings = append(f.Standings, standings...)
	if f.Reason != 0 {
		return
	}
	var refuser Standing
	if i := slices.IndexFunc(standings, func(s Standing) bool { return s.Limit == d.Limit }); i >= 0 {
		refuser = standings[i]
	}
	endsMeanwhile := refuser.RetryAfter > 0 && refuser.RetryAfter <= f.Decisive.Wait
	if !d.Admitted() && !endsMeanwhile {
		f.Decision, f.Decisive = d, refuser
		return
	}
	for _, s := range standings {
		if s.Waits && (!f.Decisive.Waits || s.Wait > f.Decisive.Wait) {
			f.Decisive = s
		}
	}
}
