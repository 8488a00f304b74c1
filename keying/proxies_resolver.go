package keying

import (
	"net/netip"
	"strings"

	"github.com/weir/weir/internal/addrlist"
)

// A Resolver finds the client of a request by the rules of [Proxies]. It is
// safe for concurrent use. Make one with [NewResolver].
type Resolver struct {
	trusted   *addrlist.Set
	trustUnix bool
	header    string // canonical
	hops      int    // the client's place from the right; 0 skips trusted entries

	// cutHop splits a header line at its last entry. It returns the entry's
	// address, or the zero Addr, and the index of the comma before it, or -1.
	cutHop func(line string) (netip.Addr, int)
}

// Client returns the client of a request, given its RemoteAddr and its Header,
// whose keys must be canonical as net/http's are. Its work is bounded whatever
// the header holds. It allocates only for a malformed address, and reads no
// further than the first.
//
// The address is never IPv4-mapped and has no zone. It is the zero Addr when
// the peer has no IP address, as on a Unix socket, and no trusted header
// supplies one.
//
// ignored reports that the header was sent by a peer that is not trusted but is
// nearby: private, loopback, link-local, in 100.64.0.0/10, or on a Unix socket.
// That is usually a proxy missing from the settings, with all its clients
// sharing one budget.
func (r *Resolver) Client(remoteAddr string, header map[string][]string) (client netip.Addr, ignored bool) {
	peer := parseNode(remoteAddr)
	trusted, socket := r.trusted.Contains(peer), !peer.IsValid() && isUnixPeer(remoteAddr)
	if trusted || socket && r.trustUnix {
		return r.walk(peer, header[r.header]), false
	}
	return peer, (socket || isNearby(peer)) && len(header[r.header]) > 0
}

// Header returns the canonical name of the header that r reads.
func (r *Resolver) Header() string { return r.header }

// Trusts reports whether peer is one of the trusted proxies.
func (r *Resolver) Trusts(peer netip.Addr) bool { return r.trusted.Contains(peer) }

// walk follows lines from the right, starting at the trusted peer last.
func (r *Resolver) walk(last netip.Addr, lines []string) netip.Addr {
	read := 0
	for i := len(lines) - 1; i >= 0; i-- {
		for end := len(lines[i]); end >= 0; {
			var hop netip.Addr
			hop, end = r.cutHop(lines[i][:end])
			if !hop.IsValid() {
				// Passing over it would reach entries that the client wrote.
				return last
			}
			read++
			if read == r.hops || read == maxHops || r.hops == 0 && !r.trusted.Contains(hop) {
				return hop
			}
			last = hop
		}
	}
	return last
}

// isUnixPeer recognises how package net prints the far end of a Unix socket:
// unnamed ("@" on Linux, empty elsewhere), abstract, or bound to a path.
func isUnixPeer(remoteAddr string) bool {
	return remoteAddr == "" || remoteAddr[0] == '@' || remoteAddr[0] == '/'
}

func isNearby(a netip.Addr) bool {
	if !a.Is4() {
		return a.IsPrivate() || a.IsLoopback() || a.IsLinkLocalUnicast()
	}
	// Every IPv4 request without a proxy comes here, so spare it the calls.
	switch b := a.AsSlice(); b[0] {
	case 10, 127:
		return true
	case 100:
		return b[1]&0xc0 == 64
	case 169:
		return b[1] == 254
	case 172:
		return b[1]&0xf0 == 16
	case 192:
		return b[1] == 168
	}
	return false
}

// maxListEntry is room for the longest address with a zone, a port and padding.
const maxListEntry = 128

// cutListEntry returns the last entry of line, empty if it is too long, and the
// index of the comma before it.
func cutListEntry(line string) (string, int) {
	from := max(0, len(line)-maxListEntry-1)
	comma := strings.LastIndexByte(line[from:], ',')
	if comma < 0 && len(line) > maxListEntry {
		return "", -1
	}
	return trimBlanks(line[from+comma+1:]), from + comma
}

func cutListHop(line string) (netip.Addr, int) {
	entry, comma := cutListEntry(line)
	return parseNode(entry), comma
}

func cutAddressPortHop(line string) (netip.Addr, int) {
	entry, comma := cutListEntry(line)
	colon := strings.LastIndexByte(entry, ':')
	if colon < 0 || !isPortSuffix(entry[colon:]) {
		return netip.Addr{}, comma
	}
	return parseHost(entry[:colon]), comma
}

// trimBlanks removes HTTP's optional white space.
func trimBlanks(s string) string {
	for s != "" && (s[0] == ' ' || s[0] == '\t') {
		s = s[1:]
	}
	for s != "" && (s[len(s)-1] == ' ' || s[len(s)-1] == '\t') {
		s = s[:len(s)-1]
	}
	return s
}
