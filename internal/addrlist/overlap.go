package addrlist

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"sort"
)

// FirstIn returns the lowest address of p that is in s and not in except.
func (s *Set) FirstIn(p netip.Prefix, except *Set) (_ netip.Addr, ok bool) {
	for from := p.Masked().Addr(); p.Contains(from); {
		first, _ := s.rangeFrom(from)
		if !p.Contains(first) {
			break
		}
		if !except.Contains(first) {
			return first, true
		}
		_, last := except.rangeFrom(first)
		from = last.Next()
	}
	return netip.Addr{}, false
}

// Covers reports whether all of p is in s.
func (s *Set) Covers(p netip.Prefix) bool {
	start := p.Masked().Addr()
	first, last := s.rangeFrom(start)
	return first == start && !p.Contains(last.Next())
}

// rangeFrom returns the first range of a's family that reaches a, without its part
// below a. If there is none, it returns zero Addrs.
func (s *Set) rangeFrom(a netip.Addr) (first, last netip.Addr) {
	if s == nil {
		return first, last
	}
	ip := number(a)
	if a.Is4() {
		if i := sort.Search(len(s.v4), func(i int) bool { return s.v4[i].last >= uint32(ip.lo) }); i < len(s.v4) {
			first, last = address4(s.v4[i].first), address4(s.v4[i].last)
		}
	} else if i := sort.Search(len(s.v6), func(i int) bool { return !s.v6[i].last.less(ip) }); i < len(s.v6) {
		first, last = address6(s.v6[i].first), address6(s.v6[i].last)
	}
	if first.IsValid() && first.Less(a) {
		first = a
	}
	return first, last
}

func address4(n uint32) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, n)))
}

func address6(n uint128) netip.Addr {
	return netip.AddrFrom16([16]byte(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, n.hi), n.lo)))
}

// Entries returns the set as ranges that [Load] reads.
func (s *Set) Entries() (entries []string) {
	if s == nil {
		return nil
	}
	for _, r := range s.v4 {
		entries = append(entries, fmt.Sprintf("%s-%s", address4(r.first), address4(r.last)))
	}
	for _, r := range s.v6 {
		entries = append(entries, fmt.Sprintf("%s-%s", address6(r.first), address6(r.last)))
	}
	return entries
}
