package admission

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/tracker"
)

// DefaultsFor returns what is left of the protocol's default limits beside the
// guard-wide limits of p; see [Policy.Limits]. One whose name p has taken is called
// default.NAME.
func (pr Protocol) DefaultsFor(p Policy) (left []Limit) {
	if p.NoDefaults {
		return nil
	}
	defaults := pr.Defaults
	if defaults == nil {
		defaults = DefaultLimits()
	}
	var paces, caps []Limit
	for _, l := range p.Limits {
		onTrial := l.Mode == Shadow && p.Mode != Shadow
		if onTrial || l.Unit != "" || l.Charge == ChargeFailure {
			continue
		}
		if l.Rate.Count > 0 || l.Window.Count > 0 {
			paces = append(paces, l)
		}
		if l.Concurrency != 0 {
			caps = append(caps, l)
		}
	}
	hasAuto := slices.ContainsFunc(caps, func(l Limit) bool { return l.Concurrency == budget.Auto })

	for _, d := range defaults {
		raise := raiseOf(d, defaults, paces, caps)
		d.Rate.Count = scaled(d.Rate.Count, raise.rate, tracker.MaxCount)
		d.Burst = scaled(d.Burst, raise.burst, tracker.MaxCount)
		d.Concurrency = scaled(d.Concurrency, raise.slots, tracker.MaxSlots)
		if hasAuto || replace(paces, d) {
			d.Rate, d.Burst = budget.Rate{}, 0
		}
		if replace(caps, d) {
			d.Concurrency = 0
		}
		if d.Rate.Count == 0 && d.Concurrency == 0 {
			continue
		}
		for p.defines(d.Name) {
			d.Name = "default." + d.Name
		}
		left = append(left, d)
	}
	return left
}

// addDefaults appends the defaults, so that faults give the places of the policy's
// own limits as they were written.
func (r *resolver) addDefaults(p *Policy) {
	left := r.DefaultsFor(*p)
	names := make([]string, len(left))
	for i, l := range left {
		names[i] = l.Name
	}
	if len(p.Limits) == 0 {
		r.defaulted(len(left) > 0, "limits", "list them, or set no_defaults: true")
	} else if r.strict && len(left) > 0 {
		r.Addf("limits", "these leave the defaults %s in force, but strict is set; list those too, or add no_defaults: true", strings.Join(names, ", "))
	}
	p.Limits = slices.Concat(p.Limits, left)
}

func (p *Policy) defines(name string) bool {
	named := func(l Limit) bool { return l.Name == name }
	return slices.ContainsFunc(p.Limits, named) ||
		slices.ContainsFunc(p.Routes, func(r Route) bool { return slices.ContainsFunc(r.Limits, named) })
}

// A peerKind is one of the four kinds of peer that a limit can cover or leave alone.
type peerKind struct{ ipv6, verified bool }

var peerKinds = []peerKind{{false, false}, {false, true}, {true, false}, {true, true}}

// prefix returns the length of the networks in which l counts such peers: 0 if it counts
// them all together, and budget.None if it leaves them alone.
func (l *Limit) prefix(k peerKind) int {
	if k.verified && l.For == UnverifiedPeers || !k.verified && l.For == VerifiedPeers {
		return budget.None
	}
	var ipv4, ipv6 int
	switch l.By {
	case ByAddress:
		ipv4, ipv6 = 32, 64
	case ByNetwork:
		ipv4, ipv6 = 24, 56
	}
	if k.ipv6 {
		return cmp.Or(l.IPv6Prefix, ipv6)
	}
	return cmp.Or(l.IPv4Prefix, ipv4)
}

// hasKeyOf reports whether l counts such peers by the key of the default d. Prefixes
// tell the defaults by network apart, but only redefine what an address is.
func (l *Limit) hasKeyOf(d *Limit, k peerKind) bool {
	if l.By != d.By || l.prefix(k) == budget.None || d.prefix(k) == budget.None {
		return false
	}
	return l.By != ByNetwork || l.prefix(k) == d.prefix(k)
}

// replace reports whether some limits together count every peer that d does, by its key.
func replace(limits []Limit, d Limit) bool {
	for _, k := range peerKinds {
		if d.prefix(k) != budget.None && !slices.ContainsFunc(limits, func(l Limit) bool { return l.hasKeyOf(&d, k) }) {
			return false
		}
	}
	return true
}

// A raise is the factors by which a default's numbers grow.
type raise struct{ rate, burst, slots float64 }

// raiseOf returns the most by which a policy has raised any default that is narrower than
// d. If d stayed as it is, it would refuse what the policy's own limit allows.
func raiseOf(d Limit, defaults, paces, caps []Limit) raise {
	perSecond := func(r budget.Rate) float64 { return float64(r.Count) / max(r.Per, 1).Seconds() }
	most := raise{1, 1, 1}
	for _, narrow := range defaults {
		takesOver := func(l Limit) bool {
			return slices.ContainsFunc(peerKinds, func(k peerKind) bool {
				return l.hasKeyOf(&narrow, k) && d.prefix(k) != budget.None && d.prefix(k) < narrow.prefix(k)
			})
		}
		for _, l := range paces {
			if pace := cmp.Or(l.Rate, l.Window); narrow.Rate.Count > 0 && takesOver(l) {
				most.rate = max(most.rate, perSecond(pace)/perSecond(narrow.Rate))
				most.burst = max(most.burst, float64(cmp.Or(l.Burst, pace.Count))/float64(cmp.Or(narrow.Burst, narrow.Rate.Count)))
			}
		}
		for _, l := range caps {
			if narrow.Concurrency > 0 && takesOver(l) {
				most.slots = max(most.slots, float64(l.Concurrency)/float64(narrow.Concurrency))
			}
		}
	}
	return most
}

func scaled(n int, factor float64, most int64) int {
	return int(min(math.Round(float64(n)*factor), float64(min(most, math.MaxInt))))
}
