package admission

import (
	"slices"
	"sync/atomic"

	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/tracker"
)

// A route is a compiled Route. It belongs to one snapshot.
type route struct {
	*routeState
	snapshot *Snapshot

	// The limits of the two charging stages, each in lock order.
	source, identity []*limit

	name  string
	cost  int
	allow *addrlist.Set
	needs Needs

	critical        bool
	isolated        bool
	open            bool // the brake does not apply
	screened        bool // the policy or the options give the screen stage work
	expectsIdentity bool // one of its own limits is by identity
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
	for _, l := range limits {
		stage := &compiled.source
		if l.identity != "" {
			stage, compiled.needs.Identity = &compiled.identity, true
		}
		if !slices.Contains(*stage, l) {
			*stage = append(*stage, l)
		}
		compiled.needs.Verdict = compiled.needs.Verdict || l.spec.Failures()
	}
	return compiled
}

// bind makes the route ready for use, once its limits have their trackers.
func (r *route) bind(s *Snapshot, state *routeState) {
	r.snapshot, r.routeState = s, state
	for _, stage := range [][]*limit{r.source, r.identity} {
		slices.SortFunc(stage, func(a, b *limit) int { return tracker.Compare(a.tracker, b.tracker) })
	}
	r.needs.Context = s.gate.brake != nil && !r.open
	r.needs.Identity = r.needs.Identity || r.needs.Context // a tenant may be braked
	r.screened = r.needs.Context || r.allow != nil || s.allow != nil || s.deny != nil || s.countries != nil
}
