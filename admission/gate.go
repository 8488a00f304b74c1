package admission

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/option"
	"github.com/weir/weir/internal/request"
	"github.com/weir/weir/internal/seclog"
)

// A Gate enforces a [Policy]. It is safe for concurrent use, and needs no
// closing.
type Gate struct {
	handle
	engine   engine.Engine
	protocol Protocol
	brake    *Brake
	state    *State // or nil
	owned    bool   // by a guard

	updating sync.Mutex
	policy   atomic.Pointer[Policy]
	lists    atomic.Pointer[Lists]

	killSwitch atomic.Bool // as SetShadow left it; that of WithShadow is not for the state file
}

type handle = engine.Handle

// New returns a gate that enforces p. The error has one line for each fault in
// the policy, and names the setting.
func New(p Policy, opts ...Option) (*Gate, error) { return Protocol{}.New(p, opts...) }

// New is [New] for a guard of this protocol.
func (pr Protocol) New(p Policy, opts ...Option) (*Gate, error) {
	var s settings
	var misplaced []error
	g := &Gate{protocol: pr}
	for _, o := range option.Apply(&s, opts) {
		switch o := o.(type) {
		case *option.Owner[Policy]:
			o.Prepare, g.owned = g.prepare, true
		case error:
			misplaced = append(misplaced, o)
		}
	}
	g.equip(s)
	err := errors.Join(misplaced...)
	if err == nil && !g.owned { // an owner brings its first policy itself
		err = g.Update(p)
	}
	if err != nil {
		return nil, err
	}
	return g, nil
}

// equip hands the options to the engine.
func (g *Gate) equip(s settings) {
	e := &g.engine
	g.handle, e.KnowsOutcomes = e.Handle(), g.protocol.Outcomes
	e.Log = seclog.Log{Gate: cmp.Or(s.name, g.protocol.Name, "gate"), To: s.logger}
	e.Clock, e.Geo, e.Store, e.Datagrams = clock.New(s.now), s.geo, s.store, g.protocol.Datagrams
	e.Sniffer = adaptSniffer(s.sniffer)
	e.ShadowAll.Store(s.shadowAll)
	g.state = s.state
	g.brake = s.brake
	if s.brake != nil {
		e.Brake = &s.brake.scopes
	}
	if len(s.observers) > 0 {
		e.Observe = func(route string, d engine.Decision, network netip.Prefix) {
			for _, observe := range s.observers {
				observe(Event{g.Name(), route, Reason(d.Reason), d.Limit, d.Shadow, network})
			}
		}
	}
}

// Admit runs the screen and source stages. If the decision admits the request,
// call the ticket's Done when the work is over. It never waits in a line, and
// does not pass those who do.
func (g *Gate) Admit(r Request) (Ticket, Decision) {
	t, d := request.Admit(nil, g.engine.Current(), r.input(new(engine.Input)), nil) //nolint:staticcheck // nil is how a request says that it cannot wait
	return Ticket(t), decision(d)
}

// Wait is [Gate.Admit], but the request waits for a limit that allows it, and so
// do its ticket's later stages. One that cannot be served within the limit's wait
// or before ctx's deadline is refused at once, and a waiter is refused when ctx
// ends. A refusal has spent nothing.
func (g *Gate) Wait(ctx context.Context, r Request) (Ticket, Decision) {
	t, d := request.Admit(ctx, g.engine.Current(), r.input(new(engine.Input)), nil)
	return Ticket(t), decision(d)
}

// Update puts p in force, all at once, or changes nothing and returns its
// faults. Clients keep what they have spent, in tokens, on every limit whose
// name and key are the same; a debt runs off at the old rate until its client is
// next seen. A key table whose share shrinks evicts nobody, and takes no new keys
// until it has drained.
//
// The gate of one of weir's guards returns an error: update the guard.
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
	if g.owned {
		return nil, errors.New("the gate belongs to a guard, which has settings of its own to keep in step; call the guard's Update or Prepare")
	}
	return g.prepare(p)
}

func (g *Gate) prepare(p Policy) (commit func(), err error) {
	var faults fault.List
	g.checkState(&p, &faults)
	e, next := &g.engine, g.protocol.compile(&p, &faults)
	if next.Countries != nil && e.Geo == nil {
		faults.Addf("countries", "there is no database to look them up in; pass admission.WithGeo")
	}
	if next.DenyUnrecognised && e.Sniffer == nil {
		faults.Addf("unrecognised", "deny, but there is no sniffer to recognise anybody; pass admission.WithSniffer, or remove it")
	}
	for _, setting := range next.Shared {
		if e.Store == nil {
			faults.Addf(setting, "shared, but there is no store to share it through; pass admission.WithStore, or make it local")
		}
	}
	if len(faults) > 0 {
		return nil, faults.Err()
	}
	return sync.OnceFunc(func() {
		var prev, installed *engine.Snapshot
		g.withState(func() {
			g.updating.Lock()
			defer g.updating.Unlock()
			prev = e.Current()
			installed = e.Install(next)
			g.policy.Store(&p)
		})
		if prev != nil {
			installed.LogUpdate(prev)
		}
	}), nil
}

// Name returns the gate's name.
func (g *Gate) Name() string { return g.engine.Log.Gate }

// Policy returns the policy in force, with its defaults spelled out. The caller
// must not change its slices or maps.
func (g *Gate) Policy() Policy { return *g.policy.Load() }

// Brake returns what was given to [WithBrake], or nil.
func (g *Gate) Brake() *Brake { return g.brake }

// Logger returns the security log, which names the gate in each record.
func (g *Gate) Logger() *slog.Logger { return g.engine.Log.Logger() }

// Now reads the gate's clock, in nanoseconds from an epoch of its own.
func (g *Gate) Now() Instant { return Instant(g.engine.Clock.Now()) }
