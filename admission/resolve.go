package admission

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/plan"
	"github.com/weir/weir/internal/screen"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// Resolve checks a policy, reading its list files, and returns it with every
// default spelled out. The error has one line for each fault, and names the
// setting.
func (pr Protocol) Resolve(p Policy) (Policy, error) {
	var faults fault.List
	pr.compile(&p, &faults)
	if len(faults) > 0 {
		return Policy{}, faults.Err()
	}
	return p, nil
}

// MaxBytes returns the most memory that the key tables of a resolved policy can
// take. Each banned key adds about 30 bytes, and after an update tables may hold
// what the old policy allowed until they have drained.
func (p Policy) MaxBytes() int64 {
	var bytes int64
	even := plan.EvenRoom(p.Keys, p.maxKeys())
	for _, l := range p.keyedLimits() {
		room, kind := even, tracker.Fixed
		room.Keys = cmp.Or(l.MaxKeys, even.Keys)
		if l.Kind == Sliding {
			kind = tracker.Sliding
		}
		bytes += room.Bytes(kind)
	}
	return bytes
}

// maxKeys returns the MaxKeys of each keyed limit.
func (p *Policy) maxKeys() (all []int) {
	for _, l := range p.keyedLimits() {
		all = append(all, l.MaxKeys)
	}
	return all
}

func (p *Policy) keyedLimits() []Limit {
	limits := slices.Clone(p.Limits)
	for _, r := range p.Routes {
		limits = append(limits, r.Limits...)
	}
	return slices.DeleteFunc(limits, func(l Limit) bool { return l.By == ByGlobal })
}

// A resolver spells out a policy's defaults, and restates it for the compiler.
type resolver struct {
	*fault.List
	Protocol
	mode   Mode
	strict bool

	stateFile string
}

// compile also spells out the defaults in p, which then shares no limit or
// route with its author.
func (pr Protocol) compile(p *Policy, faults *fault.List) *plan.Plan {
	p.Mode = fault.OneOf(faults, "mode", p.Mode, Enforce, Shadow)
	p.SniffErrors = fault.OneOf(faults, "sniff_errors", p.SniffErrors, Deny, Allow)
	p.Unrecognised = fault.OneOf(faults, "unrecognised", p.Unrecognised, Allow, Deny)
	r := resolver{faults, pr, p.Mode, p.Strict, p.StateFile}
	source := plan.Policy{RoutesSetting: cmp.Or(pr.RoutesSetting, "routes"), Rules: plan.Rules{
		Shadow: p.Mode == Shadow, DenySniffErrors: p.SniffErrors == Deny, DenyUnrecognised: p.Unrecognised == Deny,
		Lists: screen.Lists{
			Allow:  r.allowList("", p.Allow, p.AllowFiles),
			Deny:   addrlist.Load("deny", p.Deny, "deny_files", p.DenyFiles, faults),
			Except: addrlist.Load("deny_except", p.DenyExcept, "", nil, faults),
		},
		Exempt:    addrlist.Load("exempt", p.Exempt, "", nil, faults),
		Countries: r.countries(&p.Countries),
	}}
	own := len(p.Limits)
	r.addDefaults(p)
	for i := range p.Limits {
		r.strict = p.Strict && i < own // the defaults have been reported as a whole
		l := r.limit(fmt.Sprintf("limits[%d]", i), &p.Limits[i])
		l.Default = i >= own
		source.Limits = append(source.Limits, l)
	}
	r.strict, p.Routes = p.Strict, slices.Clone(p.Routes)
	for i := range p.Routes {
		source.Routes = append(source.Routes, r.route(fmt.Sprintf("%s[%d]", source.RoutesSetting, i), &p.Routes[i]))
	}
	r.keys(&p.Keys, len(p.maxKeys()) > 0)
	source.Keys = p.Keys
	return plan.Compile(source, faults)
}

func (r *resolver) defaulted(unset bool, setting, remedy string) {
	if unset && r.strict {
		r.AddDefaulted(setting, remedy)
	}
}

func (r *resolver) keys(k *budget.Keys, used bool) {
	resolved, err := k.Resolve()
	r.Add("keys", err)
	if used {
		r.defaulted(k.Max == 0, "keys.max", "set it")
		r.defaulted(k.Reserve == 0, "keys.reserve", "set it to a number or to none")
		r.defaulted(k.OverflowRows == 0 && resolved.WhenFull == budget.Overflow, "keys.overflow_rows", "set it")
	}
	*k = resolved
}

func (r *resolver) countries(c *Countries) *screen.Countries {
	r.refuseEmpty("countries.allow", c.Allow, "countries")
	usual, other := Allow, Deny
	if len(c.Allow) > 0 {
		usual, other = Deny, Allow
	}
	rules := &screen.Countries{Allow: screen.Codes("countries.allow", c.Allow, r.List), Deny: screen.Codes("countries.deny", c.Deny, r.List)}
	c.Private = fault.OneOf(r.List, "countries.private", c.Private, usual, other)
	c.Unknown = fault.OneOf(r.List, "countries.unknown", c.Unknown, usual, other)
	rules.DenyPrivate, rules.DenyUnknown = c.Private == Deny, c.Unknown == Deny
	if !rules.Any() {
		return nil
	}
	return rules
}

func (r *resolver) route(at string, rt *Route) *plan.Route {
	rt.Class, rt.Cost = fault.OneOf(r.List, at+".class", rt.Class, Normal, Critical, Isolated), cmp.Or(rt.Cost, 1)
	fault.OneOf(r.List, at+".priority", rt.Priority, keying.PriorityNormal, keying.PriorityLow, keying.PriorityHigh)
	return &plan.Route{
		Priority: rt.Priority,
		Name:     rt.Name, Limits: r.limits(at+".limits", &rt.Limits), Use: rt.Use, Cost: rt.Cost,
		Allow:    r.allowList(at+".", rt.Allow, nil),
		Critical: rt.Class == Critical, Isolated: rt.Class == Isolated, Open: rt.StayOpen || rt.Class == Isolated,
	}
}

func (r *resolver) limits(setting string, limits *[]Limit) (restated []*plan.Limit) {
	*limits = slices.Clone(*limits)
	for i := range *limits {
		restated = append(restated, r.limit(fmt.Sprintf("%s[%d]", setting, i), &(*limits)[i]))
	}
	return restated
}

func (r *resolver) limit(at string, l *Limit) *plan.Limit {
	l.Charge = fault.OneOf(r.List, at+".charge", l.Charge, ChargeRequest, ChargeFailure)
	l.For = fault.OneOf(r.List, at+".for", l.For, AllPeers, VerifiedPeers, UnverifiedPeers)
	if l.For != AllPeers && !r.Datagrams {
		r.Addf(at+".for", "%q: only datagram peers are verified; remove it", l.For)
	}
	l.Scope = fault.OneOf(r.List, at+".scope", l.Scope, Local, Shared)
	if l.Scope == Shared {
		l.Outage = fault.OneOf(r.List, at+".outage", l.Outage, FailLocal, FailOpen, FailClosed)
	} else if l.Outage != "" {
		r.Addf(at+".outage", "%.64q: a local limit has no outages; add scope: shared, or remove it", l.Outage)
	}
	if l.MaxKeys < 0 || l.MaxKeys > 1<<30 || l.MaxKeys > 0 && l.By == ByGlobal {
		r.Addf(at+".max_keys", "%d: want 1 or more, up to keys.max, on a limit that is not global", l.MaxKeys)
		l.MaxKeys = 0
	}
	restated := &plan.Limit{
		MaxKeys: l.MaxKeys,
		Name:    l.Name, Key: r.key(at, l), Unit: l.Unit, Advertise: l.Advertise,
		Shadow:       fault.OneOf(r.List, at+".mode", cmp.Or(l.Mode, r.mode), Enforce, Shadow) == Shadow,
		SkipVerified: l.For == UnverifiedPeers, SkipUnverified: l.For == VerifiedPeers,
		Shared: l.Scope == Shared, FailOpen: l.Outage == FailOpen, FailClosed: l.Outage == FailClosed,
	}
	r.needState(at, l)
	r.terms(at, l, restated)
	r.overload(at, l, restated)
	return restated
}

func (r *resolver) key(at string, l *Limit) plan.Key {
	if l.By == BySession {
		if !r.Datagrams {
			r.Addf(at+".by", "%q: only datagram peers have sessions; use address", l.By)
		}
		if l.IPv4Prefix != 0 || l.IPv6Prefix != 0 {
			r.Addf(at+".by", "%q: only a limit by address or network has prefixes; remove them", l.By)
		}
		return plan.Key{IPv4: 32, IPv6: 128, Session: true}
	}
	var key plan.Key
	parts := l.By.parts()
	for i, by := range parts {
		switch name, byIdentity := strings.CutPrefix(string(by), identityPrefix); {
		case slices.Contains(parts[:i], by):
		case by == ByAddress && key.IPv4 == 0:
			key.IPv4, key.IPv6 = 32, 64
			continue
		case by == ByNetwork && key.IPv4 == 0:
			key.IPv4, key.IPv6 = 24, 56
			continue
		case byIdentity && name != "":
			key.Identity = strings.TrimPrefix(key.Identity+"+"+name, "+")
			continue
		case by == ByGlobal && len(parts) == 1:
			continue
		}
		r.Addf(at+".by", "%.64q: want global, address, network or identity.NAME, or several joined with +, such as identity.user+address", l.By)
		return plan.Key{Identity: "unknown"} // so that its ban and its plans are not blamed too
	}
	prefix := func(setting string, given, usual, most int) int {
		if given != 0 && usual == 0 {
			r.Addf(at+setting, "only a limit by address or network has prefixes; remove it")
			return 0
		}
		if given < budget.None || given > most {
			r.Addf(at+setting, "%d is out of range; want 1 to %d, or none", given, most)
		}
		return cmp.Or(given, usual)
	}
	key.IPv4, key.IPv6 = prefix(".ipv4_prefix", l.IPv4Prefix, key.IPv4, 32), prefix(".ipv6_prefix", l.IPv6Prefix, key.IPv6, 128)
	if key.IPv4 == budget.None && key.IPv6 == budget.None {
		r.Addf(at+".ipv6_prefix", "both families are left out; keep one")
	}
	l.IPv4Prefix, l.IPv6Prefix = key.IPv4, key.IPv6
	return key
}
