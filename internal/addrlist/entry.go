package addrlist

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode"

	"go4.org/netipx"
)

// maxEntryLength is room for a range of two of the longest addresses, with padding.
const maxEntryLength = 256

var errSyntax = errors.New("want an address, CIDR or range, such as 192.0.2.7, 192.0.2.0/24 or 192.0.2.5-192.0.2.9")

// ParseEntry returns the prefixes that make up an address, a CIDR or an
// inclusive range FIRST-LAST. IPv4-mapped forms come back as IPv4. An entry
// that could mean two things is an error: a CIDR with host bits set, or an
// octet with a leading zero.
func ParseEntry(entry string) ([]netip.Prefix, error) {
	r, err := parseEntry(entry)
	if err != nil {
		return nil, err
	}
	return r.Prefixes(), nil
}

func parseEntry(entry string) (netipx.IPRange, error) {
	entry = trim(entry)
	r, err := parseRange(entry)
	if err != nil {
		return r, fmt.Errorf("%s: %w", quote(entry), err)
	}
	return r, nil
}

func parseRange(s string) (netipx.IPRange, error) {
	var none netipx.IPRange
	if len(s) > maxEntryLength {
		return none, errSyntax
	}
	if strings.Contains(s, "/") {
		p, err := parseCIDR(s)
		return netipx.RangeOfPrefix(p), err
	}
	from, to, isRange := strings.Cut(s, "-")
	if !isRange {
		from, to, isRange = strings.Cut(s, "\u2013") // the en dash of a word processor
	}
	first, err := parseAddr(trim(from))
	if err != nil || !isRange {
		return netipx.IPRangeFrom(first, first), err
	}
	last, err := parseAddr(trim(to))
	switch {
	case err != nil:
		return none, err
	case first.Is4() != last.Is4():
		return none, errors.New("the range mixes IPv4 and IPv6; write one range for each")
	case last.Less(first):
		return none, fmt.Errorf("the range is reversed; write %s-%s", last, first)
	}
	return netipx.IPRangeFrom(first, last), nil
}

func parseCIDR(s string) (netip.Prefix, error) {
	p, err := netip.ParsePrefix(s)
	if err != nil {
		return p, explain(s)
	}
	if p != p.Masked() {
		return p, fmt.Errorf("host bits are set; write %s for the network or %s for the one address", p.Masked(), p.Addr())
	}
	if p.Addr().Is4In6() {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
	}
	return p, nil
}

func parseAddr(s string) (netip.Addr, error) {
	a, err := netip.ParseAddr(s)
	if err != nil || a.Zone() != "" {
		return netip.Addr{}, explain(s)
	}
	return a.Unmap(), nil
}

// explain names the likely cause of s not being an address or a CIDR.
func explain(s string) error {
	host, _, _ := strings.Cut(s, "/")
	if a, err := netip.ParseAddr(host); err == nil && a.Zone() != "" {
		return errors.New("lists ignore interfaces; remove the %zone")
	}
	if _, err := netip.ParseAddrPort(s); err == nil {
		return errors.New("lists ignore ports; write the address alone")
	}
	if octets := strings.Split(host, "."); len(octets) == 4 {
		for _, octet := range octets {
			if len(octet) > 1 && octet[0] == '0' {
				return errors.New("a leading zero could mean octal or decimal; remove it")
			}
		}
	}
	if fields := strings.FieldsFunc(s, isSeparator); len(fields) > 1 {
		if _, err := parseRange(fields[0]); err == nil {
			return errors.New("want one entry a line, a range as FIRST-LAST, and # before a comment")
		}
	}
	return errSyntax
}

// resemblesEntry reports whether s is an entry, or one with a slip in it: an
// address, up to any "/" or dash.
func resemblesEntry(s string) bool {
	if i := strings.IndexAny(s, "/-\u2013"); i >= 0 {
		s = s[:i]
	}
	s = trim(s)
	if strings.Count(s, ".") == 3 && strings.Trim(s, "0123456789.") == "" {
		return true
	}
	if strings.Count(s, ":") < 2 {
		return false // spares most text the cost of an error
	}
	_, err := netip.ParseAddr(s)
	return err == nil
}

func isSeparator(r rune) bool { return r == '|' || r == ',' || r == ';' || unicode.IsSpace(r) }

// isBlank covers white space and the invisible characters that come with pasted
// text, joined files (a byte order mark) and DOS editors (Ctrl-Z).
func isBlank(r rune) bool {
	return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' || r == '\x1a'
}

func trim(s string) string     { return strings.TrimFunc(s, isBlank) }
func trimLeft(s string) string { return strings.TrimLeftFunc(s, isBlank) }

// quote makes a value of any length fit for an error message.
func quote(s string) string {
	const most = 100
	if len(s) > most {
		return fmt.Sprintf("%q...", s[:most])
	}
	return fmt.Sprintf("%q", s)
}
