package screen

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/keying"
)

// Geo is admission.Geo.
type Geo interface {
	Country(addr netip.Addr) (code string, ok bool)
}

// Countries are rules by country.
type Countries struct {
	Allow, Deny              map[string]bool // from [Codes]
	DenyPrivate, DenyUnknown bool
}

// Codes checks a list of country codes, and returns them in upper case.
func Codes(setting string, list []string, faults *fault.List) map[string]bool {
	set := make(map[string]bool, len(list))
	for i, code := range list {
		upper := strings.ToUpper(code)
		if len(code) != 2 || strings.Trim(upper, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") != "" || upper == "UK" {
			faults.Addf(fmt.Sprintf("%s[%d]", setting, i), "%.64q: want a two-letter ISO 3166 code, such as DE or GB", code)
		}
		set[upper] = true
	}
	return set
}

// Any reports whether the rules can refuse anybody.
func (c *Countries) Any() bool { return len(c.Allow)+len(c.Deny) > 0 || c.DenyPrivate || c.DenyUnknown }

// Judge looks a client up. As with [Lists.Judge], an IPv4 client inside an IPv6
// address can be denied for its country, but not allowed for it.
func (c *Countries) Judge(geo Geo, addr netip.Addr) Result {
	switch at := c.listing(geo, addr); {
	case len(c.Allow) > 0 && !at.allowed:
		return NotAllowed
	case at.denied:
		return Denied
	}
	return Pass
}

// A listing says which of the two lists has a client. Both or neither may.
type listing struct{ allowed, denied bool }

func (c *Countries) listing(geo Geo, addr netip.Addr) listing {
	addr, origin := addr.Unmap().WithZone(""), keying.Origin(addr)
	if !addr.IsValid() || addr.IsPrivate() || addr.IsLoopback() || addr.IsLinkLocalUnicast() {
		return listing{allowed: !c.DenyPrivate, denied: c.DenyPrivate}
	}
	code, loaded := geo.Country(origin)
	switch {
	case !loaded:
		return listing{denied: true}
	case code == "":
		return listing{allowed: !c.DenyUnknown, denied: c.DenyUnknown}
	case origin != addr:
		return listing{allowed: !c.DenyUnknown, denied: c.Deny[code]}
	}
	return listing{allowed: c.Allow[code], denied: c.Deny[code]}
}
