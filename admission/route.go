package admission

import (
	"slices"
	"sync/atomic"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// A route is a compiled Route. It belongs to one snapshot.
type route struct {
	*routeState
	snapshot *Snapshot

	// The limits of the two charging stages, each in lock order.
	source, identity []*limit
	expected         []*limit // its own limits by identity

	// For each address family, the limit of which an ordinary request has
	// only to spend one token, if the route is as simple as that.
	sole4, sole6 *limit

	name  string
	cost  int
	allow *addrlist.Set
	needs needSet

	critical                     bool
	isolated                     bool
	open                         bool // the brake does not apply
	sharesSource, sharesIdentity bool // the stage has a shared limit
	screened                     bool // the policy or the options give the screen stage work
}

// A routeState outlives updates of its route.
type routeState struct {
	tally        tally
	refusals     [reasons]sampler
	unidentified atomic.Uint64
}

func newRoute(r Route, limits []*limit) *route {
	compiled := &route{
		name: r.Name, cost: r.Cost,
		critical: r.Class == Critical, isolated: r.Class == Isolated, open: r.StayOpen || r.Class == Isolated,
	}
	seen := map[*limit]bool{}
	for _, l := range limits {
		if seen[l] {
			continue
		}
		seen[l] = true
		stage := &compiled.source
		if l.identity != "" {
			stage = &compiled.identity
			compiled.needs |= needIdentity
		}
		*stage = append(*stage, l)
		if l.chargesFailures() {
			compiled.needs |= needVerdict
		}
	}
	return compiled
}

// bind makes the route ready for use, once its limits have their trackers.
func (rt *route) bind(s *Snapshot, state *routeState) {
	rt.snapshot, rt.routeState = s, state
	slices.SortFunc(rt.source, lockOrder)
	slices.SortFunc(rt.identity, lockOrder)
	if s.gate.brake != nil && !rt.open {
		rt.needs |= needContext | needIdentity // a tenant may be braked
	}
	rt.screened = rt.needs&needContext != 0 || rt.allow != nil || s.allow != nil || s.deny != nil || s.countries != nil
	rt.sharesSource = slices.ContainsFunc(rt.source, (*limit).shared)
	rt.sharesIdentity = slices.ContainsFunc(rt.identity, (*limit).shared)
	if !rt.sharesSource && rt.needs == 0 && rt.cost == 1 && !rt.critical && s.exempt == nil {
		rt.sole4 = soleOf(rt.source, func(l *limit) bool { return l.ipv4 == budget.None })
		rt.sole6 = soleOf(rt.source, func(l *limit) bool { return l.ipv6 == budget.None })
	}
}

func soleOf(limits []*limit, leftOut func(*limit) bool) *limit {
	if limits = slices.DeleteFunc(slices.Clone(limits), leftOut); len(limits) == 1 {
		if l := limits[0]; l.perSource && l.spec.Plain() && l.defined.For == AllPeers && !l.shadow {
			return l
		}
	}
	return nil
}

func (rt *route) sole(host keying.Key) *limit {
	if host.Is6() {
		return rt.sole6
	}
	return rt.sole4
}

func lockOrder(a, b *limit) int { return tracker.Compare(a.tracker, b.tracker) }

// after returns the route as it is for a request that has come through another,
// whose limits by identity have yet to be charged.
func (rt *route) after(from *route) *route {
	if !slices.ContainsFunc(from.identity, func(l *limit) bool { return !slices.Contains(rt.identity, l) }) {
		return rt
	}
	both := *rt
	both.identity = slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(rt.identity, from.identity)), lockOrder))
	both.expected = slices.Concat(rt.expected, from.expected)
	both.needs |= needIdentity
	both.sharesIdentity = rt.sharesIdentity || from.sharesIdentity
	return &both
}
