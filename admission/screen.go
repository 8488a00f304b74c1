package admission

import (
	"net/netip"

	"github.com/weir/weir/keying"
)

// screen runs the first stage. What shadow mode cannot relax comes first, so
// that a shadowed deny rule never hides it.
func (rt *route) screen(addr netip.Addr, verified bool) (reason Reason, shadow bool) {
	s := rt.snapshot
	g := s.gate
	var extra extraLists
	if e := g.extra.Load(); e != nil {
		extra = *e
	}
	if (s.allow != nil || extra.allow != nil) && !s.allow.Contains(addr) && !extra.allow.Contains(addr) ||
		rt.allow != nil && !rt.allow.Contains(addr) {
		return Denied, false
	}
	shadow = s.shadowed()
	origin := keying.Origin(addr)
	if s.deny.Contains(addr) || extra.deny.Contains(addr) ||
		origin != addr && (s.deny.Contains(origin) || extra.deny.Contains(origin)) {
		if reason = Denied; !shadow {
			return reason, false
		}
	}
	if s.countries != nil && !rt.isolated {
		allowed, denied := s.countries.judge(g.geo, addr, origin)
		if !allowed || denied && !shadow {
			return DeniedCountry, false
		}
		if denied && reason == 0 {
			reason = DeniedCountry
		}
	}
	if !rt.open && g.brakes("", verified) {
		return Braked, false
	}
	return reason, reason != 0
}

// shadowed reports whether the rules that belong to no limit are shadowed.
func (s *Snapshot) shadowed() bool { return s.policy.Mode == Shadow || s.gate.killed.Load() }

// brakes reports whether the brake refuses a request. A verified peer's
// datagrams are active work, which a drain lets finish.
func (g *Gate) brakes(tenant string, verified bool) bool {
	return g.brake.Engaged(tenant) && (!verified || g.brake.State(tenant).Mode == BrakeStopNow)
}

type countryRules struct {
	allow, deny      map[string]bool
	private, unknown bool // whether they pass
}

// judge reports whether a client passes the allow list, if there is one, and
// whether another rule denies it. A client inside an IPv6 form is denied as
// its origin, but never allowed as it.
func (c *countryRules) judge(geo Geo, addr, origin netip.Addr) (allowed, denied bool) {
	addr = addr.Unmap().WithZone("")
	open := len(c.allow) == 0
	if !addr.IsValid() || addr.IsPrivate() || addr.IsLoopback() || addr.IsLinkLocalUnicast() {
		return open || c.private, !c.private
	}
	code, loaded := geo.Country(origin)
	switch {
	case !loaded:
		return open, true
	case code == "":
		return open || c.unknown, !c.unknown
	case origin != addr:
		return open || c.unknown, c.deny[code]
	}
	return open || c.allow[code], c.deny[code]
}
