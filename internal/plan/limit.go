package plan

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// A Limit is one budget for each key.
type Limit struct {
	Name    string
	Key     Key
	Shadow  bool
	Default bool // the policy does not state it
	MaxKeys int  // its own room, or 0

	Unit      string // what it counts, if not requests
	Advertise bool

	// The kinds of datagram peer that the limit leaves alone.
	SkipVerified, SkipUnverified bool

	// A shared limit is kept in the store. In an outage it is enforced by this
	// instance alone, unless it fails open or closed.
	Shared, FailOpen, FailClosed bool

	// Wait is the longest wait for a token or a slot, or 0.
	Wait       time.Duration
	MaxWaiting int
	Share      Share

	// Slots is set for the cap of a local, global limit, which a pool keeps in
	// place of the tracker.
	Slots *overload.Terms

	// Compile sets these four, and the specs of the variants.
	GuardWide  bool
	Identity   string   // the first of Identities, if any
	Identities []string // those that the limit is charged with
	Spec       tracker.Spec

	Terms tracker.Terms
	Plans map[string]tracker.Terms
	Specs map[string]*tracker.Spec // of the plans

	Ceiling     *tracker.Terms // or nil
	CeilingSpec *tracker.Spec
}

// Bytes is the unit that guards charge.
const Bytes = "bytes"

// A Share says among whom a global limit is shared fairly. At most one field is set.
type Share struct {
	Network, Address bool
	Identity         string
}

// Auto reports whether weir finds the limit's cap.
func (l *Limit) Auto() bool { return l.Slots != nil && l.Slots.Auto }

// Queues reports whether requests can wait for the limit.
func (l *Limit) Queues() bool { return l.Wait != 0 || l.Slots != nil && l.Slots.AutoWait }

// A Key says what a limit counts together: identities, a network, both, or with the
// zero Key everybody. Limits with equal keys can use the same tracker.
type Key struct {
	Identity   string // several are joined with +
	IPv4, IPv6 int    // prefix lengths, or budget.None for a family that is left out
	Session    bool   // a datagram's session, in place of its address
}

// Global reports whether the key counts everybody together.
func (k Key) Global() bool { return k.Identity == "" && k.IPv4 == 0 }

// BySource reports whether the key is an address, a network or a session alone.
func (k Key) BySource() bool { return k.IPv4 != 0 && k.Identity == "" }

// Covers reports whether the limit applies to a peer.
func (l *Limit) Covers(ipv6, verified bool) bool {
	bits, skip := l.Key.IPv4, l.SkipUnverified
	if ipv6 {
		bits = l.Key.IPv6
	}
	if verified {
		skip = l.SkipVerified
	}
	return bits != budget.None && !skip
}

// Needs reports whether the limit is charged with the named identity.
func (l *Limit) Needs(identity string) bool { return slices.Contains(l.Identities, identity) }

// IdentityIn returns the limit's first identity, or nil unless ids have them all.
func (l *Limit) IdentityIn(ids []keying.Identity) (first *keying.Identity) {
	for _, name := range slices.Backward(l.Identities) {
		first = named(name, ids)
		if first == nil {
			break
		}
	}
	return first
}

func named(name string, ids []keying.Identity) *keying.Identity {
	for i := range ids {
		if ids[i].Name() == name {
			return &ids[i]
		}
	}
	return nil
}

// KeyOf returns the key of a limit by identity, given all of its identities. That of
// several is part of the stored format.
func (l *Limit) KeyOf(host keying.Key, ids []keying.Identity) keying.Key {
	if len(l.Identities) == 1 && l.Key.IPv4 == 0 {
		return named(l.Identity, ids).Key()
	}
	parts := make([]byte, 0, 64)
	add := func(k keying.Key) {
		hi, lo := k.Bits()
		parts = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(parts, hi), lo)
	}
	for _, name := range l.Identities {
		add(named(name, ids).Key())
	}
	if l.Key.IPv4 != 0 {
		add(host.Mask(l.Key.IPv4, l.Key.IPv6))
	}
	return keying.Secret("", string(parts)).Key()
}

// HasVariants reports whether an identity can have more than the limit's own numbers.
func (l *Limit) HasVariants() bool { return len(l.Specs) > 0 || l.Ceiling != nil }

// SpecFor returns the limit's numbers for an identity: its plan's, as raised and
// then lowered.
func (l *Limit) SpecFor(id *keying.Identity) *tracker.Spec {
	planned := cmp.Or(l.Specs[id.Plan()], &l.Spec)
	if len(id.Raised())+len(id.Lowered()) == 0 {
		return planned
	}
	spec := *planned
	for _, raised := range id.Raised() {
		if l.CeilingSpec != nil && (raised.Limit == "" || raised.Limit == l.Name) {
			spec.Raise(raised, l.CeilingSpec)
		}
	}
	for _, lowered := range id.Lowered() {
		if lowered.Limit == "" || lowered.Limit == l.Name {
			spec.Lower(lowered)
		}
	}
	return &spec
}

// Given returns the limit without its specs, which have state.
func (l Limit) Given() Limit {
	l.Spec, l.Specs, l.CeilingSpec = tracker.Spec{}, nil, nil
	return l
}

// Use gives the limit's calendars their clock.
func (l *Limit) Use(c *clock.Clock) {
	l.Spec.Use(c)
	for _, spec := range l.Specs {
		spec.Use(c)
	}
}

// maxCost returns the largest cost that the limit can admit, on any plan.
func (l *Limit) maxCost(critical bool) int {
	if l.Unit != "" {
		return math.MaxInt
	}
	most := cmp.Or(l.CeilingSpec, &l.Spec).MaxCost(critical)
	for _, spec := range l.Specs {
		most = max(most, spec.MaxCost(critical))
	}
	return most
}

func (c *compiler) limit(at string, l *Limit) {
	if earlier := c.limits[l.Name]; c.checkName(at+".name", l.Name) && earlier != nil {
		c.faults.Addf(at+".name", "%q is the name of %s too; rename one, or share the budget with use", l.Name, c.settings[l.Name])
	}
	c.limits[l.Name], c.settings[l.Name], c.Limits = l, at, append(c.Limits, l)
	if l.Shared {
		c.Shared = append(c.Shared, at+".scope")
	}
	if names := cmp.Or(l.Key.Identity, l.Share.Identity); names != "" {
		l.Identities = strings.Split(names, "+")
		l.Identity = l.Identities[0]
	}
	for _, name := range l.Identities {
		if l.Key.Identity != "" {
			c.checkName(at+".by", name)
		} else {
			c.checkName(at+".share_by", name)
		}
	}
	if l.Unit != "" && c.checkName(at+".unit", l.Unit) && (l.Terms.Concurrency != 0 || l.Terms.Failures) {
		c.faults.Addf(at+".unit", "%q: concurrency and charge: failure count requests; put them in a limit of their own", l.Unit)
	}
	if l.Key.Global() && l.Terms.Ban != 0 {
		c.faults.Addf(at+".ban", "would ban everybody; remove it, or key the limit by address or identity")
	}
	spec, err := l.Terms.Compile()
	c.faults.Add(at, err)
	if err == nil {
		l.Spec = spec
		if l.Slots != nil {
			l.Spec = spec.WithoutSlots()
		}
	}
	switch {
	case len(l.Plans) > 0 && l.Key.Identity == "":
		c.faults.Addf(at+".plans", "a plan is chosen per identity; use by: identity.NAME, or remove the plans")
	case l.Ceiling != nil && l.Key.Identity == "":
		c.faults.Addf(at+".ceiling", "a raise is given to an identity; use by: identity.NAME, or remove the ceiling")
	case err == nil:
		c.variants(at, l)
	}
}

func (c *compiler) variants(at string, l *Limit) {
	l.Specs = make(map[string]*tracker.Spec, len(l.Plans))
	for _, name := range slices.Sorted(maps.Keys(l.Plans)) {
		if !c.checkName(at+".plans", name) {
			continue
		}
		if spec := c.variant(at+".plans."+name, l, l.Plans[name]); spec != nil {
			l.Specs[name] = spec
		}
	}
	switch t := l.Ceiling; {
	case t == nil:
	case t.Rate.Count == budget.None || t.Window.Count == budget.None || t.Concurrency == budget.None:
		c.faults.Addf(at+".ceiling", "none is no ceiling; give a number, and put a customer with no limit on a plan")
	default:
		l.CeilingSpec = c.variant(at+".ceiling", l, *t)
	}
}

// variant returns nil after a fault.
func (c *compiler) variant(at string, l *Limit, terms tracker.Terms) *tracker.Spec {
	var unset tracker.Rate
	if (terms.Rate == unset) != (l.Terms.Rate == unset) || (terms.Window == unset) != (l.Terms.Window == unset) {
		c.faults.Addf(at, "a plan has a rate only if its limit has one, and likewise a window; use the limit's kind")
		return nil
	}
	if terms.Concurrency != 0 && l.Terms.Concurrency == 0 {
		c.faults.Addf(at+".concurrency", "the limit has no concurrency cap to vary; give it one")
	}
	if terms.Concurrency == budget.None {
		terms.Concurrency = 0
	}
	if lifted := (tracker.Rate{Count: budget.None}); terms.Rate == lifted || terms.Window == lifted {
		terms = tracker.Terms{Concurrency: terms.Concurrency, Reserve: terms.Reserve}
	}
	var spec tracker.Spec
	if terms.Rate != unset || terms.Window != unset || terms.Concurrency != 0 {
		var err error
		spec, err = terms.Compile()
		if err != nil {
			c.faults.Add(at, err)
			return nil
		}
	}
	return new(spec.VariantOf(&l.Spec))
}
