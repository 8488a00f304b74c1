package admission

import (
	"net/netip"

	"github.com/weir/weir/keying"
)

// screen runs the first stage. What shadow mode cannot relax comes first, so
// that a shadowed deny rule never hides it.
func (rt *route) screen(addr netip.Addr) (reason Reason, shadow bool) {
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
	shadow = s.policy.Mode == Shadow || g.killed.Load()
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
	if !rt.open && g.brake.Engaged("") {
		return Braked, false
	}
	return reason, reason != 0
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
	code, loaded := geo.Country(addr)
	switch {
	case !loaded:
		return open, true
	case code == "":
		allowed, denied = open || c.unknown, !c.unknown
	default:
		allowed, denied = open || c.allow[code], c.deny[code]
	}
	if origin != addr {
		code, _ = geo.Country(origin)
		denied = denied || c.deny[code]
	}
	return allowed, denied
}
