package admission

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/statefile"
	"github.com/weir/weir/internal/tracker"
)

// Durability says what a restart of the process would do to a gate.
type Durability struct {
	// StateFile is the path of the gate's [State]. If it is empty, a restart forgets what
	// was given to SetLists and SetShadow.
	StateFile string

	// Err is why the last save failed, or nil.
	Err error

	// Brake says that the gate's brake survives, in the state file or in its own store.
	// SharedBrake says the latter, and so other instances can share it.
	Brake, SharedBrake bool

	// Forgets names the limits whose debts or bans can last over a minute, and would
	// be lost.
	Forgets []string
}

// Durability returns what a restart would keep and forget, as of now.
func (g *Gate) Durability() (d Durability) {
	d.SharedBrake = g.brake != nil && g.brake.config.Store != nil
	d.Brake = d.SharedBrake || g.brake != nil && g.state.hasFile()
	if g.state.hasFile() {
		d.StateFile = g.state.path
		if err := g.state.failure.Load(); err != nil {
			d.Err = *err
		}
		return d
	}
	for _, l := range g.engine.Current().Limits() {
		lasts := l.Spec.Lasts()
		for _, plan := range l.Specs {
			lasts = lasts || plan.Lasts()
		}
		if lasts && !l.Shared {
			d.Forgets = append(d.Forgets, l.Name)
		}
	}
	return d
}

// checkState reports how p's state file and the gate's disagree. If p names none, it
// gets the gate's.
func (g *Gate) checkState(p *Policy, faults *fault.List) {
	s := g.state
	if p.StateFile == "" && s != nil {
		p.StateFile = s.path
	}
	if !s.hasFile() {
		if p.StateFile != "" && p.StateFile != NoStateFile {
			faults.Addf("", "state_file is %q, but that file is not open; a running program needs a restart, and Go code must pass it to admission.OpenState, and the result to admission.WithState", p.StateFile)
		}
		return
	}
	if path, _ := filepath.Abs(p.StateFile); path != s.path || p.StateFile == NoStateFile {
		faults.Addf("", "state_file is %q, but the state is kept in %s; only a restart can change that", p.StateFile, s.path)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if other := s.gate(g.Name()); other != nil && other != g {
		faults.Addf("", "the state file has a gate named %q already; tell them apart with admission.WithName", g.Name())
	}
	if b := g.brakeToKeep(); b != nil && s.brake != nil && b != s.brake {
		faults.Addf("", "the state file keeps one brake, and gate %q has another than the gates before it; share one", g.Name())
	}
}

func (g *Gate) brakeToKeep() *Brake {
	if g.brake == nil || g.brake.config.Store != nil {
		return nil
	}
	return g.brake
}

// withState calls install, which puts a policy in force, and gives the gate what the
// state file has for that policy.
func (g *Gate) withState(install func()) {
	s := g.state
	if !s.hasFile() {
		install()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.gates, g) {
		s.gates, g.engine.Restore = append(s.gates, g), g.restoreLimit
		s.logger.CompareAndSwap(nil, g.engine.Log.To)
		g.restoreOperator()
	}
	install()
}

func (g *Gate) restoreOperator() {
	s := g.state
	if b := g.brakeToKeep(); b != nil && s.brake == nil {
		s.brake = b
		b.restore(s.operator.Brakes, s.operator.Trail)
	}
	set := s.operator.Gates[g.Name()]
	_ = g.SetLists(Lists{Allow: set.Allow, Deny: set.Deny}) // OpenState has checked them
	if set.KillSwitch {
		_ = g.SetShadow("", true) // only the name of a limit can be wrong
	}
	if set.KillSwitch || len(set.Allow)+len(set.Deny) > 0 {
		g.Logger().Warn("weir: an operator's settings are still in force",
			"state_file", s.path, "allowed", len(set.Allow), "denied", len(set.Deny), "kill_switch", set.KillSwitch)
	}
}

func (g *Gate) restoreLimit(l *engine.Limit) {
	s, id := g.state, g.limitID(l)
	i := slices.IndexFunc(s.limits, func(stored statefile.Limit) bool { return stored.LimitID == id })
	if i < 0 {
		return
	}
	stored := s.limits[i]
	s.limits = slices.DeleteFunc(s.limits, func(stored statefile.Limit) bool { return stored.LimitID == id })

	at := g.moment()
	at.Wall = max(at.Wall, stored.Saved) // a clock that is behind, as at boot, must not lengthen the debts
	lost := 0
	if l.Key.Global() {
		l.Tracker = tracker.RestoreGlobal(stored.Records, at)
	} else {
		l.Tracker, lost = tracker.Restore(l.Room, stored.Seed, stored.Records, at)
	}
	if lost > 0 {
		g.Logger().Error("weir: some keys of the state file found no room", "limit", l.Name, "keys", lost)
	}
	if stored.Shadowed {
		l.Shadowed.Store(true)
		g.Logger().Warn("weir: a limit is still shadowed by an operator", "state_file", s.path, "limit", l.Name)
	}
}

func (g *Gate) storedLimits() (all []statefile.Limit) {
	at := g.moment()
	for _, l := range g.engine.Current().Limits() {
		stored := statefile.Limit{LimitID: g.limitID(l), Shadowed: l.Shadowed.Load(), Seed: l.Tracker.Seed(), Saved: at.Wall}
		stored.Records = l.Tracker.Records(at)
		if l.Shared { // the store has them
			stored.Records = slices.Values([]*tracker.Record{})
		}
		all = append(all, stored)
	}
	return all
}

func (g *Gate) limitID(l *engine.Limit) statefile.LimitID {
	return statefile.LimitID{
		Gate: g.Name(), Name: l.Name, Unit: l.Unit,
		Identity: l.Key.Identity, IPv4: l.Key.IPv4, IPv6: l.Key.IPv6, Session: l.Key.Session,
	}
}

func (g *Gate) moment() tracker.Moment {
	now := g.engine.Clock.Now()
	return tracker.Moment{Now: now, Wall: g.engine.Clock.Wall(now)}
}

// checkOperator returns what a gate or a brake would find wrong with o.
func checkOperator(o statefile.Operator) error {
	for _, stored := range slices.Concat(o.Brakes, o.Trail) {
		if _, err := restoredChange(stored); err != nil {
			return err
		}
	}
	for _, set := range o.Gates {
		if _, err := (Lists{Allow: set.Allow, Deny: set.Deny}).load(); err != nil {
			return err
		}
	}
	return nil
}

func restoredChange(stored statefile.BrakeChange) (BrakeChange, error) {
	c := BrakeChange{Tenant: stored.Tenant, Actor: stored.Actor, Reason: stored.Reason, Time: stored.Time, Seq: stored.Seq}
	if err := c.Mode.UnmarshalText([]byte(stored.Mode)); err != nil {
		return c, err
	}
	return c, c.Validate()
}

func (b *Brake) stored() (engaged, trail []statefile.BrakeChange) {
	restate := func(changes []BrakeChange) (all []statefile.BrakeChange) {
		for _, c := range changes {
			all = append(all, statefile.BrakeChange{Tenant: c.Tenant, Mode: c.Mode.String(), Actor: c.Actor, Reason: c.Reason, Time: c.Time, Seq: c.Seq})
		}
		return all
	}
	b.changing.Lock()
	defer b.changing.Unlock()
	return restate(b.Status()), restate(b.Audit())
}

// restore puts checked changes before those that the program has made already.
func (b *Brake) restore(inForce, history []statefile.BrakeChange) {
	b.changing.Lock()
	defer b.changing.Unlock()
	engaged := map[string]BrakeChange{}
	for _, stored := range inForce {
		engaged[stored.Tenant], _ = restoredChange(stored)
	}
	var trail []BrakeChange
	var last int64
	for _, stored := range history {
		c, _ := restoredChange(stored)
		trail, last = append(trail, c), c.Seq
	}
	for _, c := range b.Audit() {
		c.Seq += last
		trail = append(trail, c)
		delete(engaged, c.Tenant)
	}
	for _, c := range engaged {
		b.log(context.Background(), "weir: brake still engaged", c)
	}
	for _, c := range b.Status() {
		c.Seq += last
		engaged[c.Tenant] = c
	}
	b.mu.Lock()
	b.trail = trail
	b.mu.Unlock()
	b.publish(engaged, nil)
}
