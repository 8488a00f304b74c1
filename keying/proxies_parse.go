package keying

import (
	"encoding/binary"
	"net/netip"
	"strings"
)

// These parsers accept the addresses that net/netip does, and are fuzzed against
// it. They exist because netip allocates its errors, which a client could cause
// on every request. Each returns an unmapped, unzoned address or the zero Addr.

// parseNode parses an address with or without a port.
func parseNode(s string) netip.Addr {
	if ip, n := scanIPv4(s); n > 0 {
		if n < len(s) && !isPortSuffix(s[n:]) {
			return netip.Addr{}
		}
		return ipv4From(ip)
	}
	if strings.HasPrefix(s, "[") {
		if colon := strings.LastIndexByte(s, ':'); colon > 0 && s[colon-1] == ']' && isPortSuffix(s[colon:]) {
			s = s[:colon]
		}
	}
	return parseHost(s)
}

// parseHost parses an address without a port. IPv6 may be in brackets.
func parseHost(s string) netip.Addr {
	if len(s) > 2 && s[0] == '[' && s[len(s)-1] == ']' {
		return parseIPv6(s[1 : len(s)-1])
	}
	if ip, n := scanIPv4(s); n > 0 && n == len(s) {
		return ipv4From(ip)
	}
	return parseIPv6(s)
}

// isPortSuffix reports whether s is a colon and one to five digits. The value is
// not used, and RFC 7239 allows any.
func isPortSuffix(s string) bool {
	if len(s) < 2 || len(s) > 6 || s[0] != ':' {
		return false
	}
	for i := 1; i < len(s); i++ {
		if s[i]-'0' > 9 {
			return false
		}
	}
	return true
}

func ipv4From(ip uint32) netip.Addr {
	var b [4]byte
	binary.BigEndian.PutUint32(b[:], ip)
	return netip.AddrFrom4(b)
}

// scanIPv4 returns the dotted address that s starts with and its length, which
// is 0 if there is none.
func scanIPv4(s string) (ip uint32, n int) {
	for octets := 1; ; octets++ {
		if n >= len(s) || s[n]-'0' > 9 {
			return 0, 0
		}
		octet := uint32(s[n] - '0')
		n++
		// After a leading zero, a digit is left over for the caller to reject.
		if octet != 0 && n < len(s) && s[n]-'0' <= 9 {
			octet = octet*10 + uint32(s[n]-'0')
			n++
			if n < len(s) && s[n]-'0' <= 9 {
				octet = octet*10 + uint32(s[n]-'0')
				n++
			}
		}
		if octet > 255 {
			return 0, 0
		}
		ip = ip<<8 | octet
		if octets == 4 {
			return ip, n
		}
		if n >= len(s) || s[n] != '.' {
			return 0, 0
		}
		n++
	}
}

func parseIPv6(s string) netip.Addr {
	if zone := strings.IndexByte(s, '%'); zone >= 0 && zone < len(s)-1 {
		s = s[:zone]
	}
	var ip [16]byte
	filled, gap := 0, -1 // bytes parsed, and how many of them come before "::"
	if strings.HasPrefix(s, "::") {
		s, gap = s[2:], 0
	}
	for s != "" {
		group, n := scanHexGroup(s)
		if n == 0 || filled == len(ip) {
			return netip.Addr{}
		}
		if n < len(s) && s[n] == '.' {
			tail, n := scanIPv4(s)
			if n != len(s) || filled > len(ip)-4 {
				return netip.Addr{}
			}
			binary.BigEndian.PutUint32(ip[filled:], tail)
			filled += 4
			break
		}
		binary.BigEndian.PutUint16(ip[filled:], group)
		filled += 2
		switch s = s[n:]; {
		case s == "":
		case s[0] != ':' || len(s) == 1:
			return netip.Addr{}
		case s[1] == ':' && gap < 0:
			s, gap = s[2:], filled
		default:
			s = s[1:]
		}
	}
	// "::" stands for at least one group, and nothing else may be missing.
	if (gap >= 0) != (filled < len(ip)) {
		return netip.Addr{}
	}
	if gap >= 0 {
		end := gap + len(ip) - filled
		copy(ip[end:], ip[gap:filled])
		clear(ip[gap:end])
	}
	return netip.AddrFrom16(ip).Unmap()
}

// scanHexGroup returns the up to four hex digits that s starts with, and how
// many there are.
func scanHexGroup(s string) (group uint16, n int) {
	for ; n < len(s) && n < 4; n++ {
		digit := s[n] - '0'
		if digit > 9 {
			if digit = (s[n] | 0x20) - 'a'; digit > 5 {
				break
			}
			digit += 10
		}
		group = group<<4 | uint16(digit)
	}
	return group, n
}
