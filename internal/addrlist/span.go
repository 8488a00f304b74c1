package addrlist

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
	"slices"
)

// uint128 is an address as a number. IPv4 uses only the low 32 bits.
type uint128 struct{ hi, lo uint64 }

var maxUint128 = uint128{math.MaxUint64, math.MaxUint64}

func number(a netip.Addr) uint128 {
	b := a.AsSlice()
	if len(b) == 4 {
		return uint128{0, uint64(binary.BigEndian.Uint32(b))}
	}
	return uint128{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])}
}

func (u uint128) less(v uint128) bool {
	_, borrow := bits.Sub64(u.lo, v.lo, 0)
	_, borrow = bits.Sub64(u.hi, v.hi, borrow)
	return borrow != 0
}

func (u uint128) next() uint128 {
	lo, carry := bits.Add64(u.lo, 1, 0)
	return uint128{u.hi + carry, lo}
}

func (u uint128) compare(v uint128) int {
	if u.hi != v.hi {
		return cmp.Compare(u.hi, v.hi)
	}
	return cmp.Compare(u.lo, v.lo)
}

// span is an inclusive range of addresses.
type span struct{ first, last uint128 }

// span32 is a span of IPv4, in a quarter of the room.
type span32 struct{ first, last uint32 }

func (s span) wide() span   { return s }
func (s span32) wide() span { return span{uint128{0, uint64(s.first)}, uint128{0, uint64(s.last)}} }

func (s span) through(t span) span       { return span{s.first, t.last} }
func (s span32) through(t span32) span32 { return span32{s.first, t.last} }

func (s span) compare(t span) int     { return s.first.compare(t.first) }
func (s span32) compare(t span32) int { return cmp.Compare(s.first, t.first) }

type anySpan[S any] interface {
	wide() span
	through(S) S
	compare(S) int
}

// merge returns the same addresses as ascending spans that neither overlap nor
// touch, with little spare capacity. It overwrites its argument.
func merge[S anySpan[S]](spans []S) []S {
	slices.SortFunc(spans, S.compare)
	merged := spans[:0]
	for _, s := range spans {
		if len(merged) == 0 {
			merged = append(merged, s)
			continue
		}
		previous := &merged[len(merged)-1]
		switch end, next := (*previous).wide().last, s.wide(); {
		case end.less(next.first) && end.next() != next.first:
			merged = append(merged, s)
		case end.less(next.last):
			*previous = (*previous).through(s)
		}
	}
	if cap(merged)-len(merged) > len(merged)/16 {
		return slices.Clone(merged)
	}
	return merged
}
