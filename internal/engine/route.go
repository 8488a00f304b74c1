package engine

import (
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/weir/weir/internal/plan"
	"github.com/weir/weir/internal/screen"
	"github.com/weir/weir/internal/seclog"
	"github.com/weir/weir/internal/tracker"
)

// A Route is a route of one snapshot, with the limits of each stage ready to charge.
type Route struct {
	*routeState
	snapshot *Snapshot
	plan.Route

	BySource, ByIdentity *List
	ByUnit               map[string]*List // nil if there are none
	Needs                Needs

	autos    []*Limit // of either stage
	screened bool     // the policy or the brake gives the screen stage work
}

// A routeState outlives updates of its route.
type routeState struct {
	tally                      tally
	Unidentified, UnknownPlans atomic.Uint64
	SlotTime                   atomic.Int64 // about how long its requests hold their slots; 0 until that is known

	refusalLogs                                    [Reasons]seclog.Sampler
	priorityLog                                    seclog.Sampler
	warnedOfUnit, warnedOfSettle, warnedOfIdentity atomic.Bool
	habit                                          atomic.Uint32 // of its handlers
}

// Needs is a set of a ticket's methods that can have an effect.
type Needs uint8

// The members of [Needs].
const (
	NeedIdentity Needs = 1 << iota
	NeedVerdict
	NeedOutcome
	NeedContext
	NeedPace // Stream, Pause, Resume and Answered
)

// A List is the limits of one stage, in lock order.
type List struct {
	all   []*Limit
	peers [2][2][]*Limit // those that cover a peer, by whether it is IPv6 and is verified
}

func listOf(limits []*Limit) *List {
	list := &List{all: slices.Compact(slices.SortedFunc(slices.Values(limits), lockOrder))}
	for _, l := range list.all {
		for _, ipv6 := range []bool{false, true} {
			for _, verified := range []bool{false, true} {
				if covering := list.covering(ipv6, verified); l.Covers(ipv6, verified) {
					*covering = append(*covering, l)
				}
			}
		}
	}
	return list
}

func lockOrder(a, b *Limit) int { return tracker.Compare(a.Tracker, b.Tracker) }

func (list *List) covering(ipv6, verified bool) *[]*Limit {
	family := &list.peers[0]
	if ipv6 {
		family = &list.peers[1]
	}
	if verified {
		return &family[1]
	}
	return &family[0]
}

// Limits returns the list's limits. A nil List has none.
func (list *List) Limits() []*Limit {
	if list == nil {
		return nil
	}
	return list.all
}

func (list *List) has(l *Limit) bool { return slices.Contains(list.Limits(), l) }

// latest returns the limits as they are in s, without those that it has dropped.
func (s *Snapshot) latest(list *List) *List {
	var limits []*Limit
	for _, l := range list.all {
		if m := s.limitByName[l.Name]; m != nil && m.limitState == l.limitState && m.Identity == l.Identity {
			limits = append(limits, m)
		}
	}
	if slices.Equal(limits, list.all) {
		return list
	}
	return listOf(limits)
}

func (s *Snapshot) bindRoute(planned *plan.Route, old *Route) {
	rt := &Route{snapshot: s, Route: *planned, routeState: new(routeState)}
	if old != nil {
		rt.routeState = old.routeState
	}
	rt.BySource, rt.ByIdentity = s.bind(rt.Source), s.bind(rt.Identity)
	for _, l := range slices.Concat(rt.BySource.all, rt.ByIdentity.all) {
		if l.Spec.Failures() {
			rt.Needs |= NeedVerdict
		}
		if l.Auto() {
			rt.autos = append(rt.autos, l)
			rt.Needs |= NeedPace
		}
	}
	if rt.Units != nil {
		rt.ByUnit = map[string]*List{}
	}
	for unit, limits := range rt.Units {
		rt.ByUnit[unit] = s.bind(limits)
	}
	if rt.Identity != nil || rt.Units != nil {
		rt.Needs |= NeedIdentity
	}
	if s.engine.Brake != nil && !rt.Open {
		rt.Needs |= NeedContext | NeedIdentity // a tenant may be braked
	}
	rt.screened = rt.Needs&NeedContext != 0 || rt.Allow != nil || s.rules.Lists != screen.Lists{} || s.rules.Countries != nil
	s.routes = append(s.routes, rt)
	s.routeByName[rt.Name] = rt
}

func (s *Snapshot) bind(planned []*plan.Limit) *List {
	limits := make([]*Limit, len(planned))
	for i, l := range planned {
		limits[i] = s.limitByName[l.Name]
	}
	return listOf(limits)
}

// Snapshot returns the snapshot that the route is of.
func (rt *Route) Snapshot() *Snapshot { return rt.snapshot }

// Engine returns the engine whose budgets the route charges.
func (rt *Route) Engine() *Engine { return rt.snapshot.engine }

// after returns the route as it is for a request that has come through another,
// whose limits by identity and with a unit have yet to be charged.
func (rt *Route) after(from *Route) *Route {
	if !slices.ContainsFunc(from.ByIdentity.all, func(l *Limit) bool { return !rt.ByIdentity.has(l) }) && from.ByUnit == nil {
		return rt
	}
	union := func(a, b *List) *List { return listOf(slices.Concat(a.Limits(), b.Limits())) }
	both := *rt
	both.ByIdentity = union(rt.ByIdentity, from.ByIdentity)
	if from.ByUnit != nil {
		both.ByUnit = maps.Clone(from.ByUnit)
		for unit, list := range rt.ByUnit {
			both.ByUnit[unit] = union(list, from.ByUnit[unit])
		}
	}
	both.Expected = slices.Concat(rt.Expected, from.Expected)
	both.Advertises = rt.Advertises || from.Advertises
	both.Needs |= NeedIdentity
	return &both
}

// Refuses returns the reason for which the screen stage really refuses a peer, or 0.
func (rt *Route) Refuses(addr netip.Addr, verified bool) Reason {
	if reason, shadow := rt.screen(addr, verified); !shadow {
		return reason
	}
	return 0
}

// screen runs the first stage. A refusal that shadow mode cannot relax outranks
// one that it can.
func (rt *Route) screen(addr netip.Addr, verified bool) (reason Reason, shadow bool) {
	s, e := rt.snapshot, rt.snapshot.engine
	var added screen.Lists
	if lists := e.Added.Load(); lists != nil {
		added = *lists
	}
	harshest := screen.Pass // of the results that let a client through
	if s.Shadowed() {
		harshest = screen.Denied
	}
	byList, byCountry := s.rules.Lists.Judge(added, addr), screen.Pass
	if byList > harshest || rt.Allow != nil && !rt.Allow.Contains(addr) {
		return Denied, false
	}
	if s.rules.Countries != nil && !rt.Isolated {
		byCountry = s.rules.Countries.Judge(e.Geo, addr)
	}
	switch {
	case byCountry > harshest:
		return DeniedCountry, false
	case rt.Needs&NeedContext != 0 && e.Brake.Refuses("", verified):
		return Braked, false
	case byList != screen.Pass:
		return Denied, true
	case byCountry != screen.Pass:
		return DeniedCountry, true
	}
	return 0, false
}
