// Package engine makes every limit decision. Package admission is its public
// face, and states the contracts of the types and methods that share a name.
//
// Every request takes one path:
//
//	screen -> list the charges -> judge -> (wait, judge again) -> commit -> ... -> settle
//
// A stage lists its charges, one for each limit that applies. It locks and
// judges them all, and then commits all or none. Shared limits are one step
// between two such loops, since no lock may be held across a call to the store.
// The ticket keeps the charges until they are settled.
//
// # Lock order
//
// A ticket's lock comes first. A stage then locks one shard of each of its
// limits' trackers, oldest tracker first and global ones last, each followed
// by its limit's pool. Observers and loggers are called with no lock held, and so is a store.
package engine

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"unique"

	"github.com/weir/weir/internal/brake"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/plan"
	"github.com/weir/weir/internal/screen"
	"github.com/weir/weir/internal/seclog"
	"github.com/weir/weir/internal/sniff"
	"github.com/weir/weir/internal/tracker"
)

// An Engine holds the budgets of one gate. Its fields are set before the first
// call of Install, and only the atomic ones change afterwards.
type Engine struct {
	Clock   *clock.Clock
	Log     seclog.Log
	Brake   *brake.Switch  // or nil
	Geo     screen.Geo     // or nil
	Sniffer *sniff.Sniffer // or nil
	Store   *ledger.Ledger // or nil

	// Observe, unless nil, hears of each refusal, and of the client's network.
	Observe func(route string, d Decision, network netip.Prefix)

	// Datagrams says that a source can be forged, and that refusals are silent.
	Datagrams bool

	Added         atomic.Pointer[screen.Lists] // by an operator; nil if there are none
	ShadowAll     atomic.Bool                  // the kill switch
	CountOutcomes atomic.Bool
	Changed       overload.Signal // is sent when any of the above, or the plan, may free or refuse a waiter

	current atomic.Pointer[Snapshot]
}

// A Snapshot is a plan, bound to an engine's budgets.
type Snapshot struct {
	engine  *Engine
	rules   plan.Rules
	maxKeys int

	limits []*Limit // in the plan's order, as are the routes
	routes []*Route

	limitByName map[string]*Limit
	routeByName map[string]*Route

	// What the policy has any use for.
	units      map[string]bool
	identities map[string]identityUse
}

type identityUse struct {
	Plans   map[string]bool
	Ceiling bool
}

// A Limit is a limit of one snapshot.
type Limit struct {
	*limitState
	plan.Limit
	Room     tracker.Room          // of its key table
	storedAs unique.Handle[string] // if it is shared
}

// A limitState outlives updates of its limit.
type limitState struct {
	Tracker   *tracker.Tracker
	Pool      *overload.Pool // of a global limit; used while the limit has Slots
	Turns     overload.Turns
	Waited    atomic.Uint64 // requests that took a place in either line
	WaitTime  atomic.Int64
	Shadowed  atomic.Bool   // by an operator
	Fallbacks atomic.Uint64 // requests that the store could not be asked about

	latePlans               latePlans
	lastTerms               lastTerms
	warnedOfLatePlan        atomic.Bool
	refusalLog, overflowLog seclog.Sampler
}

// A Route is a route of one snapshot.
type Route struct {
	*routeState
	snapshot *Snapshot
	plan.Route

	source, identity []*Limit // each stage's limits, in lock order
	autos            []*Limit // those of either that are auto
	units            map[string][]*Limit
	needs            Needs
	screened         bool // the policy or the brake gives the screen stage work
}

// A routeState outlives updates of its route.
type routeState struct {
	tally                                       tally
	refusalLogs                                 [Reasons]seclog.Sampler
	Unidentified, UnknownPlans                  atomic.Uint64
	getsLatePlans, warnedOfUnit, warnedOfSettle atomic.Bool
	slotTime                                    atomic.Int64 // about how long its requests hold their slots; 0 until that is known
	priorityLog                                 seclog.Sampler
}

// Current returns the snapshot in force.
func (e *Engine) Current() *Snapshot { return e.current.Load() }

// Install puts a plan in force, with the state of the limits and routes that
// the last one had too. Calls must not overlap.
func (e *Engine) Install(p *plan.Plan) *Snapshot {
	prev := cmp.Or(e.current.Load(), new(Snapshot))
	s := &Snapshot{engine: e, rules: p.Rules, maxKeys: p.MaxKeys, limitByName: map[string]*Limit{}, routeByName: map[string]*Route{}}
	s.units, s.identities = map[string]bool{}, map[string]identityUse{}
	for _, l := range p.Limits {
		s.bindLimit(l, prev.limitByName[l.Name])
	}
	s.allotRoom(p.Room, prev)
	var now int64
	if prev.engine != nil { // a supplied clock may not have been set yet
		now = e.Clock.Now()
	}
	for _, l := range s.limits {
		l.Tracker.Resize(l.Room, now)
	}
	for _, r := range p.Routes {
		s.bindRoute(r, prev.routeByName[r.Name])
	}
	e.current.Store(s)
	e.Changed.Send()
	return s
}

func (s *Snapshot) bindLimit(planned *plan.Limit, old *Limit) {
	l := &Limit{Limit: *planned}
	switch {
	case old != nil && old.Key == l.Key && old.Unit == l.Unit:
		l.limitState = old.limitState
	case l.Key.Global():
		l.limitState = &limitState{Tracker: tracker.NewGlobal(), Pool: new(overload.Pool)}
	default:
		l.limitState = &limitState{Tracker: tracker.New(tracker.Room{})}
	}
	l.Use(s.engine.Clock)
	s.noteUses(l)
	if l.Slots != nil {
		l.Pool.Configure(*l.Slots)
	}
	if l.Shared {
		// This is part of the stored format. It leaves out the numbers, so
		// that an update keeps the debts.
		l.storedAs = unique.Make(fmt.Sprintf("%s %s %d %d %s", l.Name, l.Key.Identity, l.Key.IPv4, l.Key.IPv6, s.engine.Log.Gate))
		if l.Key.Session {
			l.storedAs = unique.Make("session/" + l.storedAs.Value())
		}
		if l.Unit != "" {
			l.storedAs = unique.Make(l.Unit + ":" + l.storedAs.Value())
		}
	}
	s.limits, s.limitByName[l.Name] = append(s.limits, l), l
}

func (s *Snapshot) noteUses(l *Limit) {
	if l.Unit != "" {
		s.units[l.Unit] = true
	}
	for _, name := range l.Identities {
		use := s.identities[name]
		if use.Ceiling = use.Ceiling || l.Ceiling != nil; use.Plans == nil {
			use.Plans = map[string]bool{}
		}
		for plan := range l.Specs {
			use.Plans[plan] = true
		}
		s.identities[name] = use
	}
}

func (s *Snapshot) bindRoute(planned *plan.Route, old *Route) {
	rt := &Route{snapshot: s, Route: *planned, routeState: new(routeState)}
	if old != nil {
		rt.routeState = old.routeState
	}
	bind := func(planned []*plan.Limit) (limits []*Limit) {
		for _, l := range planned {
			if limits = append(limits, s.limitByName[l.Name]); l.Spec.Failures() {
				rt.needs |= NeedVerdict
			}
		}
		slices.SortFunc(limits, lockOrder)
		return limits
	}
	if rt.source, rt.identity = bind(rt.Source), bind(rt.Identity); len(rt.identity) > 0 {
		rt.needs |= NeedIdentity
	}
	for _, l := range slices.Concat(rt.source, rt.identity) {
		if l.Auto() {
			rt.autos, rt.needs = append(rt.autos, l), rt.needs|NeedPace
		}
	}
	for unit, limits := range rt.Units {
		if rt.units == nil {
			rt.units = map[string][]*Limit{}
		}
		rt.units[unit], rt.needs = bind(limits), rt.needs|NeedIdentity
	}
	if s.engine.Brake != nil && !rt.Open {
		rt.needs |= NeedContext | NeedIdentity // a tenant may be braked
	}
	rt.screened = rt.needs&NeedContext != 0 || rt.Allow != nil || s.rules.Lists != screen.Lists{} || s.rules.Countries != nil
	s.routes, s.routeByName[rt.Name] = append(s.routes, rt), rt
}

func lockOrder(a, b *Limit) int { return tracker.Compare(a.Tracker, b.Tracker) }

// route returns nil for an unknown name.
func (s *Snapshot) route(name string) *Route {
	if name == "" {
		return s.routes[0]
	}
	return s.routeByName[name]
}

// Routes returns the snapshot's routes, the unnamed one first.
func (s *Snapshot) Routes() []*Route { return s.routes }

// Limits returns the snapshot's limits.
func (s *Snapshot) Limits() []*Limit { return s.limits }

// Limit returns the named limit, or nil.
func (s *Snapshot) Limit(name string) *Limit { return s.limitByName[name] }

// Shadowed reports whether the rules that belong to no limit are shadowed.
func (s *Snapshot) Shadowed() bool { return s.rules.Shadow || s.engine.ShadowAll.Load() }

// Enforces reports whether l's refusals are real.
func (s *Snapshot) Enforces(l *Limit) bool { return !s.engine.Shadows(l) }

// Shadows reports whether l's refusals are only counted.
func (e *Engine) Shadows(l *Limit) bool {
	return l.Shadow || l.Shadowed.Load() || e.ShadowAll.Load()
}
