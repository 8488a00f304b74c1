package admin

import (
	"maps"
	"net/netip"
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
}

// A client is a clientQuery that has been checked.
type client struct {
	addrs      []netip.Prefix // adjacent; nil if there is no address
	peer       netip.AddrPort // if the address came with a port
	anyName    string         // the value of an identity whose name was not given
	identities map[string]string
	plan       string
}

func (h *Handler) parseClient(q clientQuery) (client, error) {
	c := client{identities: q.Identities, plan: q.Plan}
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
	text := strings.TrimSpace(q.Client)
	switch addrs, err := parseAddresses(text); {
	case err != nil && resemblesAddress(text):
		return c, invalidf("client: %v; if it is an identity's value, give it under identities", err)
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

	identities := h.identityNames()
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

// resemblesAddress keeps a mistyped address from passing for a tenant who has spent nothing.
func resemblesAddress(text string) bool {
	before, _, _ := strings.Cut(text, "/")
	_, err := netip.ParseAddr(before)
	return err == nil || strings.Count(text, ".") >= 3 && strings.Trim(text, "0123456789./:- ") == ""
}

// inside returns the gate's policy in force, as the engine has it.
func inside(g *admission.Gate) *engine.Snapshot { return (*engine.Snapshot)(g.Snapshot()) }

// identityNames returns the identities that a limit or the brake goes by, in order.
func (h *Handler) identityNames() (names []string) {
	if h.config.Brake != nil {
		names = append(names, "tenant")
	}
	for _, g := range h.config.Gates {
		for _, l := range inside(g).Limits() {
			names = append(names, l.Identities...)
		}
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

func (c client) tenant() string {
	if name, ok := c.identities["tenant"]; ok {
		return name
	}
	return c.anyName
}

// keyFor returns the identities that l is charged with, and the parts of its key
// that c lacks. A value without a name can stand for one identity, but not for two.
func (c client) keyFor(l *engine.Limit) (ids []keying.Identity, lacks []admission.By) {
	switch {
	case l.Key.Session && c.peer.IsValid():
		return []keying.Identity{keying.ID("session", c.peer.String())}, nil
	case l.Key.Session:
		return nil, []admission.By{admission.BySession}
	}
	unnamed := slices.DeleteFunc(slices.Clone(l.Identities), func(name string) bool {
		_, given := c.identities[name]
		return given
	})
	for _, name := range l.Identities {
		value, given := c.identities[name]
		if !given && c.anyName != "" && len(unnamed) == 1 {
			value, given = c.anyName, true
		}
		switch id := keying.Secret(name, value); {
		case given && c.plan != "":
			ids = append(ids, id.WithPlan(c.plan))
		case given:
			ids = append(ids, id)
		case !l.Key.Global():
			lacks = append(lacks, admission.ByIdentity(name))
		}
	}
	if l.Key.IPv4 != 0 && !c.isOneKeyOf(l) {
		lacks = append(lacks, admission.ByAddress)
	}
	return ids, lacks
}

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
