package keying

import (
	"net/netip"
	"strings"
)

// maxForwardedHop is room for "for", "by", "proto", the longest host name and
// extensions.
const maxForwardedHop = 1024

// cutForwardedHop returns the "for" address of the last hop in a line of the
// Forwarded header (RFC 7239), and the index of the comma before that hop.
//
// It reads backwards. Read forwards, a quote that the client left open would
// swallow the hop that the proxy appended.
func cutForwardedHop(line string) (netip.Addr, int) {
	from := max(0, len(line)-maxForwardedHop-1)
	var node string
	found := false
	for rest := line[from:]; ; {
		sep, ok := lastSeparator(rest)
		if !ok || sep < 0 && len(line) > maxForwardedHop {
			return netip.Addr{}, -1
		}
		if pair := trimBlanks(rest[sep+1:]); pair != "" {
			name, value, ok := splitPair(pair)
			isFor := strings.EqualFold(name, "for")
			if !ok || isFor && found {
				return netip.Addr{}, -1
			}
			if isFor {
				node, found = value, true
			}
		}
		if sep < 0 || rest[sep] == ',' {
			return parseForwardedNode(node), from + sep
		}
		rest = rest[:sep]
	}
}

// lastSeparator returns the index of the last comma or semicolon outside quotes,
// or -1, and whether the quotes after it pair up.
func lastSeparator(s string) (int, bool) {
	quoted := false
	for i := len(s) - 1; i >= 0; i-- {
		switch s[i] {
		case '"':
			// A quote within a string follows a backslash; the opening one never does.
			quoted = !quoted || i > 0 && s[i-1] == '\\'
		case ',', ';':
			if !quoted {
				return i, true
			}
		}
	}
	return -1, !quoted
}

// splitPair splits name=value and takes the quotes, but not the escapes, off the
// value. Proxies often omit the quotes that a port or an IPv6 address calls for,
// and nothing is ambiguous without them, so they are not required.
func splitPair(pair string) (name, value string, ok bool) {
	name, value, ok = strings.Cut(pair, "=")
	if !ok || !isToken(name) {
		return "", "", false
	}
	if !strings.HasPrefix(value, `"`) {
		return name, value, !strings.ContainsAny(value, "\" \t")
	}
	for i := 1; i < len(value); i++ {
		switch value[i] {
		case '\\':
			i++
		case '"':
			return name, value[1:i], i == len(value)-1
		}
	}
	return "", "", false
}

// parseForwardedNode is parseNode for an address whose port may be obfuscated.
func parseForwardedNode(node string) netip.Addr {
	if host, port, ok := strings.Cut(node, ":_"); ok && isToken(port) {
		return parseHost(host)
	}
	return parseNode(node)
}
