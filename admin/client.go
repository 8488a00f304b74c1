package admin

import (
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/keying"
)

const maxIdentities = 32

// A clientQuery names a client. Client is whatever the operator has in hand: an
// address, a network, or the value of any identity. The rest are exact.
type clientQuery struct {
	Client     string            `json:"client"`
	Address    string            `json:"address"`
	Identities map[string]string `json:"identities"`
	Plan       string            `json:"plan"`
	Route      string            `json:"route"` // a route's name, or a request
}

// A client is a clientQuery that has been checked.
type client struct {
	addrs      []netip.Prefix // adjacent; nil if there is no address
	peer       netip.AddrPort // if the address came with a port
	anyName    string         // the value of an identity whose name was not given
	identities map[string]string
	plan       string
	route      string
}

func (h *Handler) parseClient(q clientQuery) (client, error) {
	c := client{identities: q.Identities, plan: q.Plan, route: strings.TrimSpace(q.Route)}
	if len(q.Identities) > maxIdentities {
		return c, invalidf("identities: has %d; give at most %d", len(q.Identities), maxIdentities)
	}
	var err error
	if q.Address != "" {
		c.addrs, err = parseAddresses(q.Address)
		if err != nil {
			return c, invalidf("address: %v", err)
		}
	}
	text, identities := strings.TrimSpace(q.Client), h.identityNames()
	switch addrs, err := parseAddresses(text); {
	case err != nil && resemblesAddress(text):
		return c, invalidf("client: %v; if it is an identity's value, give it under identities", err)
	case err != nil && text != "" && len(identities) == 0:
		return c, invalidf("client: %v; no limit is by an identity, so only an address can be looked up", err)
	case err != nil:
		c.anyName = text
	case c.addrs != nil:
		return c, invalidf("client: is an address, and address is given too; keep one")
	default:
		c.addrs = addrs
	}

	for _, given := range []string{strings.TrimSpace(q.Address), text} {
		if peer, err := netip.ParseAddrPort(given); err == nil {
			c.peer = netip.AddrPortFrom(peer.Addr().Unmap(), peer.Port())
		}
	}

	for _, name := range slices.Sorted(maps.Keys(q.Identities)) {
		if !slices.Contains(identities, name) {
			return c, invalidf("identities: no limit is by %.64q; want one of %q", name, identities)
		}
	}
	return c, nil
}

// parseAddresses reads a list entry, or an address with a port or a zone, as logs have them.
func parseAddresses(text string) ([]netip.Prefix, error) {
	text = strings.TrimSpace(text)
	addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
	if withPort, portErr := netip.ParseAddrPort(text); portErr == nil {
		addr, err = withPort.Addr(), nil
	}
	if err == nil {
		text = addr.WithZone("").String()
	}
	return addrlist.ParseEntry(text)
}

var (
	ipv4Part = regexp.MustCompile(`^\d{1,4}$`)
	ipv6Part = regexp.MustCompile(`^[[:xdigit:]]{1,5}$`)
)

// resemblesAddress keeps a mistyped address from passing for a tenant who has spent
// nothing. Such a text has the parts of an address, of which one may be wrong.
func resemblesAddress(text string) bool {
	mostlyOf := func(part *regexp.Regexp, least int) bool {
		parts := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(`.,:;/[]()<>"' `, r) })
		all := len(parts)
		wrong := len(slices.DeleteFunc(parts, part.MatchString))
		return wrong <= 1 && all-wrong >= least
	}
	before, _, _ := strings.Cut(text, "/")
	_, addrErr := netip.ParseAddr(before)
	_, macErr := net.ParseMAC(text)
	hasColons := strings.Contains(text, "::") || strings.Count(text, ":") >= 3
	return addrErr == nil || macErr != nil && (mostlyOf(ipv4Part, 3) || hasColons && mostlyOf(ipv6Part, 2))
}

// inside returns the gate's policy in force, as the engine has it.
func inside(g *admission.Gate) *engine.Snapshot { return engine.Of(g).Current() }

// identityNames returns the identities that a limit or the brake goes by, in order.
func (h *Handler) identityNames() (names []string) {
	if h.config.Brake != nil {
		names = append(names, "tenant")
	}
	for _, g := range h.config.Gates {
		names = append(names, identitiesOf(g)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func identitiesOf(g *admission.Gate) (names []string) {
	if g.Brake() != nil {
		names = append(names, "tenant")
	}
	for _, l := range inside(g).Limits() {
		names = append(names, l.Identities...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (h *Handler) planNames() (names []string) {
	for _, g := range h.config.Gates {
		for _, l := range inside(g).Limits() {
			names = slices.AppendSeq(names, maps.Keys(l.Specs))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (c client) addr() netip.Addr {
	if c.addrs == nil {
		return netip.Addr{}
	}
	return c.addrs[0].Addr()
}

// value returns an identity as it was given.
func (c client) value(name string) string {
	if value, ok := c.identities[name]; ok {
		return value
	}
	return c.anyName
}

func (c client) session() keying.Identity { return keying.ID("session", c.peer.String()) }

// isOneKeyOf reports whether l counts all of c's addresses together.
func (c client) isOneKeyOf(l *engine.Limit) bool {
	if c.addrs == nil {
		return false
	}
	bits := l.Key.IPv4
	if c.addr().Is6() {
		bits = l.Key.IPv6
	}
	return len(c.addrs) == 1 && c.addrs[0].Bits() >= bits
}
