package engine

import (
	"slices"

	"github.com/weir/weir/internal/plan"
	"github.com/weir/weir/keying"
)

// These find and log where an application's calls do not fit its policy. No lock may be
// held while they log.

// clip bounds a name that the application may have taken from a client.
func clip(name string) string { return name[:min(len(name), 64)] }

// CheckPriority warns of an identity's priority that cannot have its effect.
func (rt *Route) CheckPriority(p keying.Priority, now int64) {
	known := p == keying.PriorityLow || p == keying.PriorityNormal || p == keying.PriorityHigh
	if known && slices.ContainsFunc(rt.ByIdentity.all, func(l *Limit) bool { return l.Queues() }) || !rt.priorityLog.Due(now) {
		return
	}
	rt.Engine().Log.Logger().Warn("weir: an identity's priority has no effect; it must be low, normal or high, "+
		"and needs a limit that waits and is by an identity, or has share_by: identity.NAME", "route", rt.Name)
}

// CheckTerms counts and logs what an application has said of an identity that the
// policy has no use for.
func (rt *Route) CheckTerms(id *keying.Identity) {
	known, used := rt.snapshot.identities[id.Name()]
	var problem string
	switch {
	case !used:
		return
	case id.Plan() != "" && !known.Plans[id.Plan()]:
		problem = "weir: no limit has this plan, so the limits' own numbers apply"
	case len(id.Raised()) > 0 && !known.Ceiling:
		problem = "weir: no limit by this identity has a ceiling, so it cannot be raised"
	default:
		return
	}
	if rt.UnknownPlans.Add(1) == 1 {
		rt.Engine().Log.Logger().Warn(problem, "route", rt.Name, "identity", id.Name(), "plan", clip(id.Plan()))
	}
}

// Messages is the unit that a gRPC guard charges.
const Messages = "messages"

// HasUnit reports whether any limit of the policy has the unit.
func (s *Snapshot) HasUnit(unit string) bool { return s.units[unit] }

// ExpectsSpending reports whether the route enforces a limit that only Spend can charge.
func (rt *Route) ExpectsSpending() bool {
	for unit, list := range rt.ByUnit {
		if unit != plan.Bytes && unit != Messages && slices.ContainsFunc(list.all, rt.snapshot.Enforces) {
			return true
		}
	}
	return false
}

// WarnOfUnit warns, once, of a unit that no limit has.
func (rt *Route) WarnOfUnit(unit string) {
	if !rt.warnedOfUnit.Swap(true) {
		rt.Engine().Log.Logger().Warn("weir: Spend or Settle names a unit that no limit has; "+
			"correct its name, or add a limit of that unit, if need be with mode: shadow", "route", rt.Name, "unit", clip(unit))
	}
}

// Lacks returns an identity that an enforced limit of the unit is by, and that is neither
// among ids nor optional, or "".
func (rt *Route) Lacks(unit string, ids []keying.Identity, optional []string) string {
	for _, l := range rt.ByUnit[unit].Limits() {
		if !rt.snapshot.Enforces(l) || l.IdentityIn(ids) != nil {
			continue
		}
		for _, name := range l.Identities {
			if !slices.Contains(optional, name) && !slices.ContainsFunc(ids, func(id keying.Identity) bool { return id.Name() == name }) {
				return name
			}
		}
	}
	return ""
}

// WarnOfIdentity warns, once, of a Spend that lacked an identity.
func (rt *Route) WarnOfIdentity(unit, identity string) {
	if !rt.warnedOfIdentity.Swap(true) {
		rt.Engine().Log.Logger().Warn("weir: Spend was refused, since a limit of its unit is by an identity that the request lacks; call Identify first",
			"route", rt.Name, "unit", unit, "identity", identity)
	}
}

// WarnOfLoneSettle warns, once, of a Settle that no Spend came before.
func (rt *Route) WarnOfLoneSettle(unit string) {
	if !rt.warnedOfSettle.Swap(true) {
		rt.Engine().Log.Logger().Warn("weir: Settle came without Spend, which is what refuses a client in debt; call that first, if need be with 0", "route", rt.Name, "unit", unit)
	}
}

// Omission returns what a request that has succeeded should have done for one of its
// limits to be enforced, or "". It was identified as ids, and perhaps by a sniffer.
func (a *Account) Omission(ids []keying.Identity, sniffed bool) string {
	rt := a.Route
	isExpected := func(id keying.Identity) bool { return slices.Contains(rt.Expected, id.Name()) }
	if len(rt.Expected) > 0 && !slices.ContainsFunc(ids, isExpected) && !sniffed {
		return "weir: a request succeeded without its route's identity, so a limit was not enforced; call Identify"
	}
	lacking := func(l *Limit) bool { return l.Identity != "" && l.IdentityIn(ids) == nil }
	lacks := slices.ContainsFunc(rt.ByIdentity.all, lacking)
	for _, list := range rt.ByUnit {
		lacks = lacks || slices.ContainsFunc(list.all, lacking)
	}
	for _, id := range ids {
		if _, used := rt.snapshot.identities[id.Name()]; lacks && !used && id.Name() != "tenant" {
			return "weir: a request was identified as " + clip(id.Name()) + ", which no limit is by, and a limit by another identity was not enforced; make the names agree"
		}
	}
	return ""
}
