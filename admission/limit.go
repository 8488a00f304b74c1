package admission

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"unique"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// A limit is a compiled Limit. It belongs to one snapshot.
type limit struct {
	*limitState
	spec tracker.Spec

	name       string
	identity   string // the identity that keys it, if one does
	ipv4, ipv6 int    // prefix lengths, or budget.None
	global     bool
	perSource  bool
	narrow     bool // it leaves out a family, or a kind of peer
	shadow     bool
	guardWide  bool // one of the policy's Limits, not a route's own

	storedAs unique.Handle[string] // if it is shared
	plans    map[string]*tracker.Spec
	defined  Limit
}

// A limitState outlives updates of its limit.
type limitState struct {
	tracker  *tracker.Tracker
	shadowed atomic.Bool // by Gate.SetShadow

	refusals, overflows sampler
	fallbacks           atomic.Uint64 // requests that the store could not be asked about
}

// sameKey reports whether one limit's tracker can serve the other.
func (l *limit) sameKey(m *limit) bool {
	return l.global == m.global && l.identity == m.identity && l.ipv4 == m.ipv4 && l.ipv6 == m.ipv6
}

// covers reports whether the limit applies to a peer.
func (l *limit) covers(host keying.Key, verified bool) bool {
	bits := l.ipv4
	if host.Is6() {
		bits = l.ipv6
	}
	return bits != budget.None && (l.defined.For == AllPeers || verified == (l.defined.For == VerifiedPeers))
}

// identityIn returns the first of ids that keys the limit, or nil.
func (l *limit) identityIn(ids []keying.Identity) *keying.Identity {
	for i := range ids {
		if ids[i].Name() == l.identity {
			return &ids[i]
		}
	}
	return nil
}

// specFor returns the limit's numbers for an identity: its plan's, as lowered.
func (l *limit) specFor(id *keying.Identity) tracker.Spec {
	spec := *cmp.Or(l.plans[id.Plan()], &l.spec)
	for _, lowered := range id.Lowered() {
		if lowered.Limit == "" || lowered.Limit == l.name {
			spec.Lower(lowered)
		}
	}
	return spec
}

// compileLimits also spells out the defaults in limits.
func (c *compiler) compileLimits(setting string, limits []Limit) []*limit {
	compiled := make([]*limit, len(limits))
	for i := range limits {
		compiled[i] = c.compileLimit(fmt.Sprintf("%s[%d]", setting, i), &limits[i])
	}
	return compiled
}

func (c *compiler) compileLimit(at string, l *Limit) *limit {
	if earlier, taken := c.defined[l.Name]; c.checkName(at+".name", l.Name) && taken {
		c.faults.Addf(at+".name", "%q is the name of %s too; rename one, or share the budget with use", l.Name, c.describe(earlier))
	}
	c.defined[l.Name] = at
	l.Charge = oneOf(&c.faults, at+".charge", l.Charge, ChargeRequest, ChargeFailure)
	l.For = oneOf(&c.faults, at+".for", l.For, AllPeers, VerifiedPeers, UnverifiedPeers)
	if l.For != AllPeers && !c.Datagrams {
		c.faults.Addf(at+".for", "%q: only datagram peers are verified; remove it", l.For)
	}
	mode := oneOf(&c.faults, at+".mode", cmp.Or(l.Mode, c.policy.Mode), Enforce, Shadow)
	c.compileKey(at, l)
	c.compileScope(at, l)

	terms := tracker.Terms{
		Rate: tracker.Rate(l.Rate), Burst: l.Burst, Window: tracker.Rate(l.Window), Concurrency: l.Concurrency,
		Reserve: tracker.Reserve(l.Reserve), Failures: l.Charge == ChargeFailure, Ban: l.Ban,
	}
	spec, ok := c.compileTerms(at, terms)
	l.Burst = cmp.Or(l.Burst, l.Rate.Count)
	terms.Burst = l.Burst

	compiled := &limit{
		spec: spec, name: l.Name, identity: l.By.Identity(), ipv4: l.IPv4Prefix, ipv6: l.IPv6Prefix,
		global: l.By == ByGlobal, perSource: l.By == ByAddress || l.By == ByNetwork, shadow: mode == Shadow,
		narrow: l.For != AllPeers || l.IPv4Prefix == budget.None || l.IPv6Prefix == budget.None,
	}
	if len(l.Plans) > 0 && compiled.identity == "" {
		c.faults.Addf(at+".plans", "a plan is chosen per identity; use by: identity.NAME, or remove the plans")
	} else if len(l.Plans) > 0 && ok {
		l.Plans = maps.Clone(l.Plans)
		compiled.plans = c.compilePlans(at+".plans", l.Plans, terms, &spec)
	}
	compiled.defined = *l
	c.byName[l.Name] = compiled
	c.limits = append(c.limits, compiled)
	return compiled
}

// describe says where a limit is defined, in words that hold for a default too.
func (c *compiler) describe(setting string) string {
	if setting[0] == 'l' {
		return "a guard-wide or default limit"
	}
	return setting
}

func (c *compiler) compileKey(at string, l *Limit) {
	var ipv4, ipv6 int
	switch {
	case l.By == ByAddress:
		ipv4, ipv6 = 32, 64
	case l.By == ByNetwork:
		ipv4, ipv6 = 24, 56
	case l.By.Identity() != "":
		c.checkName(at+".by", l.By.Identity())
	case l.By != ByGlobal:
		c.faults.Addf(at+".by", "%.64q: want global, address, network or identity.NAME", l.By)
		return
	case l.Ban != 0:
		c.faults.Addf(at+".ban", "would ban everybody; remove it, or key the limit by address or identity")
	}
	prefix := func(setting string, given, usual, most int) int {
		if given != 0 && usual == 0 {
			c.faults.Addf(at+setting, "only a limit by address or network has prefixes; remove it")
		} else if given < budget.None || given > most {
			c.faults.Addf(at+setting, "%d is out of range; want 1 to %d, or none", given, most)
		}
		return cmp.Or(given, usual)
	}
	l.IPv4Prefix, l.IPv6Prefix = prefix(".ipv4_prefix", l.IPv4Prefix, ipv4, 32), prefix(".ipv6_prefix", l.IPv6Prefix, ipv6, 128)
	if l.IPv4Prefix == budget.None && l.IPv6Prefix == budget.None {
		c.faults.Addf(at+".ipv6_prefix", "both families are left out; keep one")
	}
}

func (c *compiler) compileTerms(at string, terms tracker.Terms) (tracker.Spec, bool) {
	if terms.Rate != (tracker.Rate{}) && terms.Burst == 0 {
		c.unlessStrict(at+".burst", "set it")
	}
	spec, err := terms.Compile()
	if c.faults.Add(at, err); err != nil {
		return tracker.Spec{}, false
	}
	return spec, true
}

// compilePlans also spells out, in plans, what each takes from its limit.
func (c *compiler) compilePlans(at string, plans map[string]Plan, base tracker.Terms, baseSpec *tracker.Spec) map[string]*tracker.Spec {
	var none budget.Rate
	specs := make(map[string]*tracker.Spec, len(plans))
	for _, name := range slices.Sorted(maps.Keys(plans)) {
		p, terms := plans[name], base
		if !c.checkName(at, name) {
			continue
		}
		at := at + "." + name
		if p.Rate != none && budget.Rate(base.Rate) == none || p.Window != none && budget.Rate(base.Window) == none {
			c.faults.Addf(at, "a plan has a rate only if its limit has one, and likewise a window; use the limit's kind")
			continue
		}
		if p.Rate != none {
			terms.Rate, terms.Burst = tracker.Rate(p.Rate), 0
		}
		terms.Burst = cmp.Or(p.Burst, terms.Burst)
		terms.Window = cmp.Or(tracker.Rate(p.Window), terms.Window)
		terms.Concurrency = cmp.Or(p.Concurrency, terms.Concurrency)
		if p.Concurrency != 0 && base.Concurrency == 0 {
			c.faults.Addf(at+".concurrency", "the limit has no concurrency cap to vary; give it one")
		}
		if spec, ok := c.compileTerms(at, terms); ok {
			spec = spec.VariantOf(baseSpec)
			specs[name] = &spec
			plans[name] = Plan{budget.Rate(terms.Rate), cmp.Or(terms.Burst, terms.Rate.Count), budget.Rate(terms.Window), terms.Concurrency}
		}
	}
	return specs
}
