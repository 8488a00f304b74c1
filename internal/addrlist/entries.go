package addrlist

import (
	"encoding/binary"
	"net/netip"
)

// Entries returns the set as ranges that [Load] reads.
func (s *Set) Entries() (entries []string) {
	if s == nil {
		return nil
	}
	add := func(first, last []byte) {
		from, _ := netip.AddrFromSlice(first)
		to, _ := netip.AddrFromSlice(last)
		entries = append(entries, from.String()+"-"+to.String())
	}
	order := binary.BigEndian
	wide := func(n uint128) []byte { return order.AppendUint64(order.AppendUint64(nil, n.hi), n.lo) }
	for _, r := range s.v4 {
		add(order.AppendUint32(nil, r.first), order.AppendUint32(nil, r.last))
	}
	for _, r := range s.v6 {
		add(wide(r.first), wide(r.last))
	}
	return entries
}
