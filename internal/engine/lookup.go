package engine

import (
	"net/netip"
	"slices"
	"time"

	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// This file answers an operator's questions about one client. None of it charges.

// Peek returns what a client has left of a limit, outside its reserve.
func (e *Engine) Peek(l *Limit, addr netip.Addr, ids []keying.Identity) (q Quota, err error) {
	c := l.chargeFor(addr, ids)
	level := l.Tracker.Peek(c.spec(), c.key, e.Clock.Now())
	if l.Shared {
		level, err = e.Store.Peek(c.budget(false))
	}
	q.set(l, level)
	return q, err
}

// Reset forgives what a client has spent of a limit, and lifts its ban.
func (e *Engine) Reset(l *Limit, addr netip.Addr, ids []keying.Identity) error {
	c := l.chargeFor(addr, ids)
	l.Tracker.Reset(c.key)
	if l.Turns.Nudge(c.key); l.Shared {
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
	c, id := l.chargeFor(addr, ids), l.IdentityIn(ids)
	routes, critical := s.routesWith(l)
	if st.Shadow = s.engine.Shadows(l); !l.GuardWide {
		st.Routes = routeNames(routes)
	}
	if l.Key.Identity != "" {
		if l.Specs[id.Plan()] != nil {
			st.Plan = id.Plan()
		}
		st.Adjusted = c.ownSpec != l.SpecFor(new(keying.Identity{}.WithPlan(st.Plan)))
		st.Assumed = l.HasVariants() && !id.HasTerms()
	}
	ipv6 := keying.Host(addr).Is6()
	st.Exempt = !l.Covers(ipv6, true) && !l.Covers(ipv6, false) || l.Key.BySource() && s.rules.Exempt.Contains(addr)
	if st.Unlimited = !c.spec().Limits() && l.Slots == nil; st.Exempt || st.Unlimited {
		return st
	}

	// A client with tokens left may still lack enough for a costly route.
	for i, rt := range routes {
		if i > 0 && (rt.Cost == routes[i-1].Cost || l.Unit != "" || st.Err != nil) {
			continue
		}
		if c.cost = rt.Cost; l.Unit != "" {
			c.cost = 1
		}
		if s.engine.judgeAlone(c, critical, &st); st.Reason != 0 {
			if wantsTokens := st.Reason == RateLimited || st.Reason == TooCostly; wantsTokens && !l.Spec.Failures() {
				st.Cost = c.cost
			}
			if i > 0 {
				st.Routes = routeNames(routes[i:])
			}
			break
		}
	}
	return st
}

// routesWith returns the ordinary routes that have l, the cheapest first, or if
// there are none, the critical ones.
func (s *Snapshot) routesWith(l *Limit) (routes []*Route, critical bool) {
	for _, rt := range s.routes {
		if slices.Contains(rt.source, l) || slices.Contains(rt.identity, l) || slices.Contains(rt.units[l.Unit], l) {
			routes = append(routes, rt)
		}
	}
	if critical = !slices.ContainsFunc(routes, func(rt *Route) bool { return !rt.Critical }); !critical {
		routes = slices.DeleteFunc(routes, func(rt *Route) bool { return rt.Critical })
	}
	slices.SortStableFunc(routes, func(a, b *Route) int { return a.Cost - b.Cost })
	return routes, critical
}

func routeNames(routes []*Route) (names []string) {
	for _, rt := range routes {
		names = append(names, rt.Name)
	}
	return names
}

// judgeAlone fills in what c would meet if it were a request's only charge.
func (e *Engine) judgeAlone(c *charge, critical bool, st *Standing) {
	l, spec := c.limit, c.spec()
	var met tracker.Standing
	if l.Shared {
		met, st.Err = e.Store.Standing(&ledger.Request{Budget: c.budget(critical), Cost: c.cost})
	}
	switch {
	case st.Err != nil && l.FailClosed:
		met.Verdict = tracker.Unavailable
	case st.Err != nil && l.FailOpen:
	case st.Err != nil || !l.Shared:
		met = l.Tracker.Standing(spec, c.key, c.cost, critical, st.Shadow, e.Clock.Now())
	}
	st.InFlight, st.Slots = met.InFlight, int(spec.Numbers(critical).Slots)
	if l.Slots != nil {
		class := overload.Normal
		if critical {
			class = overload.Critical
		}
		pool, caller := l.Pool.Stats(), c.caller(class)
		if st.InFlight, st.Slots = pool.Busy, pool.Cap; met.Verdict == tracker.Admit && !l.Pool.Fits(&caller) {
			met.Verdict = tracker.Busy
		}
	}
	st.Quota.set(l, met.Level)
	if st.Overflowed = met.Overflowed; met.Verdict != tracker.Admit {
		st.Reason, st.RetryAfter = l.refusal(met.Verdict, met.Wait).Reason, time.Duration(met.Wait)
		st.Waits = l.Queues() && met.Verdict.CanWait() && st.RetryAfter <= l.Wait
	}
}
