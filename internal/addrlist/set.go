// Package addrlist reads lists of IP addresses, as they are published and as
// people save them, into immutable sets.
package addrlist

import (
	"math"
	"net/netip"
	"slices"
	"sort"
)

// Set is an immutable set of addresses, safe for concurrent use. A nil Set is
// empty.
//
// It holds each family as merged, ascending ranges. They contain no pointers,
// so a large list costs the garbage collector nothing.
type Set struct {
	v4      []span32
	v6      []span
	index4  index // of each range's last address
	index6  index // of the upper half of each range's last address
	entries int

	// rented is set if these are all of a cloud provider's ranges, with those that
	// it rents to anybody. It is an example of a selector for that file.
	rented string
}

// newSet overwrites v4 and v6.
func newSet(v4 []span32, v6 []span, entries int) *Set {
	v4, v6 = merge(v4), merge(v6)
	s := &Set{v4: v4, v6: v6, entries: entries}
	keys := make([]uint64, max(len(v4), len(v6)))
	for i, r := range v4 {
		keys[i] = uint64(r.last)
	}
	s.index4 = newIndex(keys[:len(v4)])
	for i, r := range v6 {
		keys[i] = r.last.hi
	}
	s.index6 = newIndex(keys[:len(v6)])
	return s
}

// Contains reports whether a is in the set. An IPv4-mapped address counts as
// IPv4 and a zone is ignored. Other IPv6 forms that carry an IPv4 address
// (NAT64, 6to4, Teredo) match IPv6 entries only. The zero Addr is in no set.
func (s *Set) Contains(a netip.Addr) bool {
	return s != nil && s.contains(a) // inlined, so that having no list costs no call
}

func (s *Set) contains(a netip.Addr) bool {
	if !a.IsValid() {
		return false
	}
	ip := number(a)
	if !a.Is4() && !a.Is4In6() {
		return s.contains6(ip)
	}
	return s.contains4(uint32(ip.lo))
}

func (s *Set) contains4(ip uint32) bool {
	for _, r := range s.v4[s.index4.start(uint64(ip)):] {
		if ip <= r.last {
			return ip >= r.first
		}
	}
	return false
}

func (s *Set) contains6(ip uint128) bool {
	rest := s.v6[s.index6.start(ip.hi):]
	for _, r := range rest[:min(len(rest), maxScan+1)] {
		if !r.last.less(ip) {
			return !ip.less(r.first)
		}
	}
	// The index cannot tell apart the ranges of one /64, which may be many.
	i := sort.Search(len(rest), func(i int) bool { return !rest[i].last.less(ip) })
	return i < len(rest) && !ip.less(rest[i].first)
}

// Equal reports whether two sets that are not nil have the same addresses.
func (s *Set) Equal(t *Set) bool {
	return slices.Equal(s.v4, t.v4) && slices.Equal(s.v6, t.v6) && s.rented == t.rented
}

// Len returns the number of entries that the set was built from, repeats
// included.
func (s *Set) Len() int {
	if s == nil {
		return 0
	}
	return s.entries
}

// wholeFamilies names the address families that s contains entirely.
func (s *Set) wholeFamilies() (names []string) {
	if len(s.v4) == 1 && s.v4[0] == (span32{0, math.MaxUint32}) {
		names = append(names, "IPv4")
	}
	if len(s.v6) == 1 && s.v6[0] == (span{last: maxUint128}) {
		names = append(names, "IPv6")
	}
	return names
}
