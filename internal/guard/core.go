// Package guard is what every guard repeats: making its gate, updating the gate and its
// own rules together, strict defaults, carrying a ticket in a context, reading
// identities, and the calls that a handler makes.
package guard

import (
	"sync"
	"sync/atomic"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/option"
	"github.com/weir/weir/internal/plan"
)

// A Core keeps a guard's gate and its rules in step. C is the guard's Config,
// and R what the guard compiles its own settings into.
type Core[C, R any] struct {
	// Compile checks the guard's own settings, and returns the gate's part.
	// It goes on after a fault, so that all of them are reported at once.
	Compile func(C, *fault.List) (*R, admission.Policy)

	// Install readies new rules, just before requests can see them.
	Install func(*R, *engine.Snapshot)

	Gate  *admission.Gate
	Rules atomic.Pointer[R]

	// Updating is held during Compile and Install.
	Updating sync.Mutex

	owner option.Owner[admission.Policy]
}

// Start makes the gate, and puts the first Config in force.
func (g *Core[C, R]) Start(protocol admission.Protocol, c C, opts []admission.Option) (err error) {
	g.Gate, err = protocol.New(admission.Policy{}, append(opts, &g.owner)...)
	if err != nil {
		return err
	}
	return g.Update(c)
}

// Update puts c in force, or changes nothing and returns its faults.
func (g *Core[C, R]) Update(c C) error {
	g.Updating.Lock()
	defer g.Updating.Unlock()
	commit, err := g.prepare(c)
	if err == nil {
		commit()
	}
	return err
}

// Prepare does the part of Update that can fail. The first call of commit does
// the rest.
func (g *Core[C, R]) Prepare(c C) (commit func(), err error) {
	g.Updating.Lock()
	defer g.Updating.Unlock()
	install, err := g.prepare(c)
	if err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() {
		g.Updating.Lock()
		defer g.Updating.Unlock()
		install()
	}), nil
}

func (g *Core[C, R]) prepare(c C) (commit func(), err error) {
	var faults fault.List
	rules, policy := g.Compile(c, &faults)
	commitGate, err := g.owner.Prepare(policy)
	faults.Add("", err)
	if len(faults) > 0 {
		return nil, faults.Err()
	}
	return func() {
		commitGate()
		g.Install(rules, engine.Of(g.Gate).Current())
		g.Rules.Store(rules)
	}, nil
}

// Sniffs reports whether the gate has a sniffer.
func (g *Core[C, R]) Sniffs() bool { return engine.Of(g.Gate).Sniffer != nil }

// A Checker gathers the faults in a guard's own settings.
type Checker struct {
	*fault.List
	Strict bool
}

// OnlyBytes is for a guard that has no Spend, and so could charge no other unit.
func (k Checker) OnlyBytes(at string, l admission.Limit) {
	if l.Unit != "" && l.Unit != plan.Bytes {
		k.Addf(at+".unit", "%.64q: nothing here can spend it; want bytes, or remove it", l.Unit)
	}
}

// Default gives a ceiling that is unset its usual value. In a strict policy that
// is a fault.
func Default[T comparable](k Checker, setting string, v *T, usual T, remedy string) {
	var unset T
	if *v != unset {
		return
	}
	*v = usual
	if k.Strict {
		k.AddDefaulted(setting, remedy)
	}
}
