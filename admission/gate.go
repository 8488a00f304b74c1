package admission

import (
	"cmp"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/option"
	"github.com/weir/weir/internal/tracker"
)

// A Gate enforces a [Policy]. It is safe for concurrent use, and needs no
// closing.
type Gate struct {
	current  atomic.Pointer[Snapshot]
	clock    *clock.Clock
	extra    atomic.Pointer[extraLists] // nil when there are none
	killed   atomic.Bool                // everything is shadowed
	reported atomic.Bool                // the guard is to report outcomes

	settings
	protocol Protocol
	sniffs   sniffCounts
	updating sync.Mutex
}

// New returns a gate that enforces p. The error has one line for each fault in
// the policy, and names the setting.
func New(p Policy, opts ...Option) (*Gate, error) { return Protocol{}.New(p, opts...) }

// New is [New] for a guard of this protocol.
func (pr Protocol) New(p Policy, opts ...Option) (*Gate, error) {
	g := &Gate{protocol: pr}
	if len(option.Apply(&g.settings, opts)) > 0 {
		return nil, errors.New("an option belongs to another kind of guard; remove it")
	}
	g.name = cmp.Or(g.name, pr.Name, "gate")
	g.clock = clock.New(g.now)
	g.killed.Store(g.shadowAll)
	if err := g.Update(p); err != nil {
		return nil, err
	}
	return g, nil
}

// Update puts p in force, all at once, or changes nothing and returns its
// faults. Clients keep what they have spent, in tokens, on every limit whose
// name and key are the same; a debt runs off at the old rate until its client is
// next seen. A key table whose share shrinks evicts nobody, and takes no new keys
// until it has drained.
//
// Update the gate of a guard through the guard.
func (g *Gate) Update(p Policy) error {
	commit, err := g.Prepare(p)
	if err == nil {
		commit()
	}
	return err
}

// Prepare does the part of Update that can fail, and changes nothing. The first
// call of commit puts p in force. Prepare several gates, then commit them, to
// update all or none.
func (g *Gate) Prepare(p Policy) (commit func(), err error) {
	next, err := g.protocol.compile(p)
	var faults fault.List
	faults.Add("", err)
	if next.countries != nil && g.geo == nil {
		faults.Addf("countries", "there is no database to look them up in; pass admission.WithGeo")
	}
	g.checkStore(next, &faults)
	if len(faults) > 0 {
		return nil, faults.Err()
	}
	return sync.OnceFunc(func() { g.install(next) }), nil
}

func (g *Gate) install(next *Snapshot) {
	g.updating.Lock()
	prev := g.current.Load()
	next.bind(g, cmp.Or(prev, &Snapshot{}))
	g.current.Store(next)
	g.updating.Unlock()
	if prev != nil {
		g.logUpdate(prev, next)
	}
}

// Name returns the gate's name.
func (g *Gate) Name() string { return g.name }

// Policy returns the policy in force, with its defaults spelled out. The caller
// must not change its slices or maps.
func (g *Gate) Policy() Policy { return g.current.Load().policy }

// Brake returns what was given to [WithBrake], or nil.
func (g *Gate) Brake() *Brake { return g.brake }

// Logger returns the security log, which names the gate in each record.
func (g *Gate) Logger() *slog.Logger {
	return cmp.Or(g.logger, slog.Default()).With("gate", g.name)
}

// Now reads the gate's clock, in nanoseconds from an epoch of its own.
func (g *Gate) Now() Instant { return Instant(g.clock.Now()) }

// Snapshot returns the policy in force, ready to decide.
func (g *Gate) Snapshot() *Snapshot { return g.current.Load() }

// A Snapshot is one version of a gate's policy, charging the gate's budgets. A
// guard keeps it beside its own settings, so that a request sees both from the
// same update.
type Snapshot struct {
	gate     *Gate
	fallback *route // for requests outside any route
	routes   map[string]*route

	allow, deny, exempt *addrlist.Set
	countries           *countryRules

	limits []*limit // in the policy's order
	byName map[string]*limit
	scoped []string // the scope settings of the shared limits
	policy Policy
}

// route returns nil for an unknown name.
func (s *Snapshot) route(name string) *route {
	if name == "" {
		return s.fallback
	}
	return s.routes[name]
}

// bind gives the snapshot its state, from prev where it can.
func (s *Snapshot) bind(g *Gate, prev *Snapshot) {
	s.gate = g
	room := s.policy.room()
	for _, l := range s.limits {
		switch old := prev.byName[l.name]; {
		case old != nil && old.sameKey(l):
			l.limitState = old.limitState
			l.tracker.Resize(room, g.clock.Now())
		case l.global:
			l.limitState = &limitState{tracker: tracker.NewGlobal()}
		default:
			l.limitState = &limitState{tracker: tracker.New(room)}
		}
		if l.shared() {
			l.storedAs = g.storedAs(l)
		}
	}
	state := func(old *route) *routeState {
		if old == nil {
			return new(routeState)
		}
		return old.routeState
	}
	s.fallback.bind(s, state(prev.fallback))
	for name, r := range s.routes {
		r.bind(s, state(prev.routes[name]))
	}
}

// Refuse counts, logs and reports to observers a refusal that a guard has made
// itself, in place of asking Admit.
func (s *Snapshot) Refuse(r Request, reason Reason) Decision {
	d := Decision{Reason: reason.known()}
	rt := cmp.Or(s.routes[r.Route], s.fallback)
	rt.tally.add(d.counter())
	rt.announce(d, nil, r.Addr, s.gate.instant(r.At))
	return d
}

func (g *Gate) instant(at Instant) int64 {
	if at > 0 {
		return min(int64(at), int64(clock.Horizon))
	}
	return g.clock.Now()
}
