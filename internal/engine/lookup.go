package engine

import (
	"net/netip"
	"slices"
	"time"

	"github.com/weir/weir/keying"
)

// This file answers an operator's questions about one client. None of it charges.

// Peek returns what a client has left of a limit, outside its reserve.
func (e *Engine) Peek(l *Limit, addr netip.Addr, ids []keying.Identity) (_ Quota, err error) {
	c := l.chargeFor(addr, ids)
	level := l.Tracker.Peek(c.spec(), c.key, e.Clock.Now())
	if l.Shared {
		level, err = e.Store.Peek(c.budget(false))
	}
	return quotaOf(l, level), err
}

// Reset forgives what a client has spent of a limit, and lifts its ban.
func (e *Engine) Reset(l *Limit, addr netip.Addr, ids []keying.Identity) error {
	c := l.chargeFor(addr, ids)
	l.Tracker.Reset(c.key)
	l.Turns.Nudge(c.key)
	if l.Shared {
		return e.Store.Reset(c.budget(false))
	}
	return nil
}

func (l *Limit) chargeFor(addr netip.Addr, ids []keying.Identity) *charge {
	c := &charge{limit: l}
	c.findKey(keying.Host(addr), l.IdentityIn(ids), ids)
	if l.Key.Session {
		c.key = ids[0].Key()
	}
	return c
}

// A Standing is what a client's next request would meet at one limit.
type Standing struct {
	Limit      string
	Reason     Reason // 0 if it would pass
	RetryAfter time.Duration
	Shadow     bool
	Waits      bool // it would wait its turn, and not be refused at once
	Quota      Quota

	// Routes are those that Reason is about, or without one, that have the limit.
	// It is nil for all that are not isolated. Cost is the tokens that the
	// cheapest needs, if it is those that are lacking.
	Routes []string
	Cost   int

	InFlight, Slots   int
	Overflowed        bool
	Exempt, Unlimited bool // by its address; by its plan

	Plan     string // if the limit has it
	Adjusted bool   // raised or lowered
	Assumed  bool   // the limit has variants, and the client's terms are not known

	// Err says why the store could not be asked. The rest then follows the limit's
	// outage setting, as a request would.
	Err error
}

// Standing says what a client would meet at l, whose identities ids must have.
// It judges an ordinary request, unless only critical routes have the limit.
func (s *Snapshot) Standing(l *Limit, addr netip.Addr, ids []keying.Identity) (st Standing) {
	ids = s.OnLastTerms(l, ids)
	in := Input{Addr: addr, Bytes: 1, Verified: !l.SkipVerified}
	if l.Key.Session {
		in.Session = ids[0].Key()
	}
	// A client with tokens left may still lack enough for a costly route.
	routes := s.routesWith(l)
	for i, rt := range routes {
		if i > 0 && (rt.Cost == routes[i-1].Cost || l.Unit != "" || st.Err != nil) {
			continue
		}
		_, met := rt.DryRun(&in, listOf([]*Limit{l}), ids)
		st = Standing{Exempt: true}
		if len(met) > 0 {
			st = met[0]
		}
		if st.Reason != 0 {
			routes = routes[i:]
			if i > 0 {
				st.Routes = routeNames(routes)
			}
			break
		}
	}
	st.Shadow = s.engine.Shadows(l)
	if !l.GuardWide {
		st.Routes = routeNames(routes)
	}
	if id := l.IdentityIn(ids); l.Key.Identity != "" {
		if l.Specs[id.Plan()] != nil {
			st.Plan = id.Plan()
		}
		st.Adjusted = l.SpecFor(id) != l.SpecFor(new(keying.Identity{}.WithPlan(st.Plan)))
		st.Assumed = l.HasVariants() && !id.HasTerms()
	}
	return st
}

// routesWith returns the ordinary routes that have l, the cheapest first, or if
// there are none, the critical ones.
func (s *Snapshot) routesWith(l *Limit) (routes []*Route) {
	for _, rt := range s.routes {
		if rt.BySource.has(l) || rt.ByIdentity.has(l) || rt.ByUnit[l.Unit].has(l) {
			routes = append(routes, rt)
		}
	}
	if slices.ContainsFunc(routes, func(rt *Route) bool { return !rt.Critical }) {
		routes = slices.DeleteFunc(routes, func(rt *Route) bool { return rt.Critical })
	}
	slices.SortStableFunc(routes, func(a, b *Route) int { return a.Cost - b.Cost })
	return routes
}

func routeNames(routes []*Route) (names []string) {
	for _, rt := range routes {
		names = append(names, rt.Name)
	}
	return names
}
