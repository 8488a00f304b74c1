// Package engine judges charges. It knows limits and routes, and nothing of a request's
// lifetime, which is package request's. Package admission is their public face, and
// states the contracts of the types and methods that share a name.
//
// A [Stage] charges a route's limits to a request's [Account]:
//
//	list the charges -> judge -> (wait, judge again) -> commit
//
// It locks and judges them all, and then commits all or none. Shared limits are one
// step between two such loops, since no lock may be held across a call to the store.
// A dry run takes the same steps and commits nothing. That is the look-up.
//
// # Lock order
//
// The lock of an account's [Keeper] comes first. A stage then locks one shard of each of
// its keyed trackers, oldest first, and then their overflow rows; for datagrams, each row
// follows its shard. The global trackers come last, each followed by its limit's pool.
// Observers, loggers and the store are called with no lock held.
package engine

import (
	"cmp"
	"fmt"
	"net/netip"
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
	Reader  Reader         // or nil

	// Observe, unless nil, hears of each refusal, and of the client's network.
	Observe func(route string, d Decision, network netip.Prefix)

	// Restore, unless nil, may replace the tracker of a limit that no request has met.
	// Install calls it for each limit, once the limit has its room.
	Restore func(*Limit)

	// Datagrams says that a source can be forged, and that refusals are silent.
	Datagrams bool

	KnowsOutcomes bool // its guard can report how a request has ended

	Added          atomic.Pointer[screen.Lists] // by an operator; nil if there are none
	ShadowAll      atomic.Bool                  // the kill switch
	CountsOutcomes atomic.Bool
	Changed        overload.Signal // is sent when any of the above, or the plan, may free or refuse a waiter

	current atomic.Pointer[Snapshot]
}

// A Handle is embedded in a gate, so that weir's own packages can reach its engine and
// the gate need export nothing for them.
type Handle struct{ engine *Engine }

func (h Handle) held() *Engine { return h.engine }

// Handle returns e's handle.
func (e *Engine) Handle() Handle { return Handle{e} }

// Of returns a gate's engine.
func Of(gate interface{ held() *Engine }) *Engine { return gate.held() }

// CountOutcomes makes the guard tell client and server errors from successes from now on,
// if it can. That costs a little for each request, so it is off until something that shows
// statistics asks for it.
func (e *Engine) CountOutcomes() { e.CountsOutcomes.Store(e.KnowsOutcomes) }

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
	isPlain  bool                  // it is local, counts requests, and needs nothing but the address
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

	favourFullAt            atomic.Int64 // see takeFavour
	terms                   knownTerms
	refusalLog, overflowLog seclog.Sampler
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
		if e.Restore != nil {
			e.Restore(l)
		}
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
	l.isPlain = l.Identity == "" && l.Unit == "" && !l.Key.Session && !l.Shared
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
		use.Ceiling = use.Ceiling || l.Ceiling != nil
		if use.Plans == nil {
			use.Plans = map[string]bool{}
		}
		for plan := range l.Specs {
			use.Plans[plan] = true
		}
		s.identities[name] = use
	}
}

// Route returns the named route, with "" the one outside all others, or nil.
func (s *Snapshot) Route(name string) *Route {
	if name == "" {
		return s.routes[0]
	}
	return s.routeByName[name]
}

// Engine returns the engine whose budgets the snapshot charges.
func (s *Snapshot) Engine() *Engine { return s.engine }

// Rules returns the settings that belong to no limit.
func (s *Snapshot) Rules() *plan.Rules { return &s.rules }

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

// Instant returns at, if a guard has read the clock already, and otherwise the time.
func (e *Engine) Instant(at int64) int64 {
	if at > 0 {
		return min(at, int64(clock.Horizon))
	}
	return e.Clock.Now()
}
