package review

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/policyfile"
	"github.com/weir/weir/tcpguard"
	"github.com/weir/weir/udpguard"
)

func (r *Review) warnf(setting, format string, args ...any) {
	w := policyfile.Fault{File: r.path, Line: r.doc.Line(setting), Setting: setting, Problem: fmt.Sprintf(format, args...)}
	if !r.warned[w] {
		r.warned[w] = true
		r.Warnings = append(r.Warnings, w)
	}
}

func bySource(l placed) bool {
	return countsRequests(l) && (l.By == admission.ByAddress || l.By == admission.ByNetwork)
}

// boundsCrowd reports whether l counts many addresses together, identified or not.
func boundsCrowd(l placed) bool {
	return countsRequests(l) && (l.By == admission.ByNetwork || l.By == admission.ByGlobal && identity(l.Limit) == "")
}

func (r *Review) warnOfPolicy(s *section) {
	p, guardWide := s.policy, s.guardWide()
	if p.Mode == admission.Shadow {
		idle := "its limits and deny rules refuse nobody"
		if slices.ContainsFunc(s.limits(), func(l placed) bool { return l.Mode == admission.Enforce }) {
			idle = "its deny rules refuse nobody, nor do the limits without mode: enforce"
		}
		r.warnf(s.name+".mode", "shadow: %s; set enforce when the counts look right", idle)
	}
	r.warnOfWide(s.name+".exempt", p.Exempt, "no limit by address or network counts anybody in it; list only your own hosts")
	if s.fallback != "" && p.NoDefaults {
		r.warnOfNoDefaults(s)
	}

	for _, l := range s.limits() {
		if l.at != "" {
			r.warnOfLimit(s, l)
		}
	}
	r.warnOfRoom(s)
	r.warnOfPlans(s)
	r.warnOfPatterns(s)
	if most := p.MaxBytes(); most > 1<<30 {
		r.warnf(s.name+".keys.max", "%d lets a flood take %s; lower it unless the process can have that much", p.Keys.Max, size(most))
	}
	r.warnOfPairs(guardWide, guardWide)
	for i := range p.Routes {
		r.warnOfRoute(s, i)
	}
}

func (r *Review) warnOfNoDefaults(s *section) {
	switch at, guardWide := s.name+".no_defaults", s.guardWide(); {
	case len(guardWide) == 0:
		r.warnf(at, "there is no guard-wide limit, so nothing limits %s; add one, or remove no_defaults", s.fallback)
	case slices.ContainsFunc(guardWide, sharedBySource):
	case !slices.ContainsFunc(guardWide, bySource):
		r.warnf(at, "no guard-wide limit is by address or network, so one client can use up everything; add one, or remove no_defaults")
	case !slices.ContainsFunc(guardWide, boundsCrowd):
		r.warnf(at, "no guard-wide limit is by network or global, so a client with many addresses is not limited; add one, or remove no_defaults")
	}
}

func (r *Review) warnOfLimit(s *section, l placed) {
	switch {
	case l.Mode != admission.Shadow:
	case l.Concurrency == budget.Auto:
		r.warnf(l.at+".concurrency", "auto finds its cap by holding requests back, so in shadow mode the counts of %q say little; try it enforced on one instance", l.name)
	case s.policy.Mode != admission.Shadow:
		r.warnf(l.at+".mode", "shadow: %q refuses nobody; remove the mode when its counts look right", l.name)
	}
	if l.Ban > 0 && l.By == admission.ByNetwork {
		r.warnf(l.at+".ban", "one client can get its whole network banned; ban by address instead")
	}
	r.warnOfOverload(l)
	r.warnOfLongWindow(l)
}

func (r *Review) warnOfRoute(s *section, i int) {
	rt, at, limits := s.policy.Routes[i], s.routeAt(i), s.effective(i)
	switch {
	case len(limits) == 0:
		r.warnf(at, "%q meets no limit at all; give it one of its own", rt.Name)
	case !slices.ContainsFunc(limits, bySource) && slices.ContainsFunc(limits, func(l placed) bool { return identity(l.Limit) != "" }):
		r.warnf(at, "%q has a limit by identity and none by address, so invented identities get fresh budgets; add a failure budget by address", rt.Name)
	case rt.Class == admission.Critical && !slices.ContainsFunc(limits, func(l placed) bool { return l.Reserve != budget.Reserve{} || waits(l) }):
		r.warnf(at+".class", "critical, but none of the route's limits has a reserve; add one, such as reserve: 10%%")
	}
	r.warnOfPriority(s, i)
	r.warnOfPairs(s.place(rt.Limits), limits)
}

// warnOfPairs warns of each of own that the others, which all of its requests
// meet too, make pointless.
func (r *Review) warnOfPairs(own, others []placed) {
	byIdentity := func(l placed) bool { return identity(l.Limit) != "" }
	own, others = slices.DeleteFunc(slices.Clone(own), byIdentity), slices.DeleteFunc(slices.Clone(others), byIdentity)
	for _, l := range own {
		for _, m := range others {
			if l.Name != m.Name && l.at != "" && hides(m.Limit, l.Limit) {
				r.warnf(l.at, "%q can never be the one to refuse, since %q counts the same requests and allows fewer; raise that in the section's limits, or remove this", l.name, m.name)
				break
			}
		}
	}
}

// hides reports whether m refuses before l does, however a client behaves. Neither is by identity.
func hides(m, l admission.Limit) bool {
	covers := func(wide, narrow int) bool { return narrow == budget.None || wide != budget.None && wide <= narrow }
	wider := m.By == admission.ByGlobal || l.By != admission.ByGlobal && covers(m.IPv4Prefix, l.IPv4Prefix) && covers(m.IPv6Prefix, l.IPv6Prefix)
	if m.By == admission.BySession || l.By == admission.BySession { // which has no prefixes, and is the narrowest
		wider = l.By == admission.BySession && m.IPv4Prefix != budget.None && m.IPv6Prefix != budget.None
	}
	least, _ := capRange(l)
	_, most := capRange(m)
	switch {
	case !wider, l.Reserve != budget.Reserve{}, l.Scope == admission.Shared:
		return false
	case m.Mode != l.Mode, m.Charge != l.Charge, m.For != l.For, m.Unit != l.Unit:
		return false
	case least > 0 && l.ShareBy != "" && l.ShareBy != admission.ByNone: // one caller may get less than the cap
		return false
	case least > 0 && (most == 0 || most > least):
		return false
	}
	perSecond := func(r budget.Rate) float64 { return float64(r.Count) / r.Per.Seconds() }
	switch {
	case l.Rate.Count > 0:
		return m.Rate.Count > 0 && perSecond(m.Rate) <= perSecond(l.Rate) && m.Burst < l.Burst
	case l.Window.Count > 0 && m.Rate.Count > 0:
		return float64(m.Burst)+perSecond(m.Rate)*l.Window.Per.Seconds() < float64(l.Window.Count)
	case l.Window.Count > 0 && m.Window.Count > 0:
		overlapped := int64((l.Window.Per+m.Window.Per-1)/m.Window.Per) + 1
		return float64(overlapped)*float64(m.Window.Count) < float64(l.Window.Count)
	}
	return l.Window.Count == 0 && most < least
}

func (r *Review) warnOfHTTP(c httpguard.Config) {
	if len(c.TrustedProxies)+len(c.TrustedProxyFiles) == 0 && !c.TrustUnixSocket && r.written("http.client_header") {
		r.warnf("http.client_header", "no proxy is trusted, so the header is never read; set trusted_proxies or WEIR_TRUSTED_PROXIES")
	}
	r.warnOfWideTrust("http", c.TrustedProxies)
	r.warnOfUnusedIdentities(c)
	r.warnOfDenial("http", c.Policy, c.TrustedProxies)
	if c.MaxBody == budget.None && r.written("http.max_body") {
		r.warnf("http.max_body", "none: every route takes a body of any size; lift the cap only on the routes that need it")
	}
	if c.BodyTimeout == budget.None && r.written("http.body_timeout") {
		r.warnf("http.body_timeout", "none: a slow sender can hold a slot on any route; lift the timeout only on the routes that need it")
	}
	if c.WriteTimeout == budget.None {
		r.warnf("http.write_timeout", "none: a client that never reads can hold a slot on any route; remove it, since it does not cut a silent stream")
	}
	for i, rt := range c.Routes {
		at := fmt.Sprintf("http.routes[%d]", i)
		switch {
		case len(rt.Match) > 0 || rt.Preflight:
		case rt.Class != admission.Normal:
			r.warnf(at, "%q is %s but has no match, so Wrap judges its requests as ordinary ones; add its patterns", rt.Name, rt.Class)
		case isUnusual(rt.Priority):
			r.warnf(at+".priority", "%q has no match, so Wrap makes its requests wait as ordinary ones; add its patterns", rt.Name)
		}
	}
}

func (r *Review) warnOfUDP(c udpguard.Config) {
	r.warnOfDenial("udp", c.Policy, nil)
	if c.Keys.WhenFull == budget.Refuse {
		r.warnf("udp.keys.when_full", "refuse: forged sources can fill the table and shut out every newcomer; use overflow")
	}
}

func (r *Review) warnOfTCP(c tcpguard.Config) {
	r.warnOfWideTrust("tcp", c.TrustedProxies)
	r.warnOfDenial("tcp", c.Policy, c.TrustedProxies)
}

func (r *Review) warnOfWideTrust(section string, entries []string) {
	r.warnOfWide(section+".trusted_proxies", entries, "anybody in it can choose an address; list only your proxies")
}

func (r *Review) warnOfWide(setting string, entries []string, harm string) {
	// The bounds leave room for the blocks of a large CDN.
	wide := func(p netip.Prefix) bool {
		public := p.Addr().IsGlobalUnicast() && !p.Addr().IsPrivate()
		return p.Bits() < 7 || public && (p.Bits() < 10 || p.Addr().Is6() && p.Bits() < 24)
	}
	for i, entry := range entries {
		if prefixes, _ := addrlist.ParseEntry(entry); slices.ContainsFunc(prefixes, wide) {
			r.warnf(fmt.Sprintf("%s[%d]", setting, i), "%q is a large part of the Internet, and %s", entry, harm)
		}
	}
}
