package addrlist

import (
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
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

// byteAt counts from the least significant byte.
func (u uint128) byteAt(i int) byte {
	if i < 8 {
		return byte(u.lo >> (8 * i))
	}
	return byte(u.hi >> (8 * (i - 8)))
}

// span is an inclusive range of addresses.
type span struct{ first, last uint128 }

// merge returns the same addresses as ascending spans that neither overlap nor
// touch. It takes linear time, and overwrites its argument.
func merge(spans []span) []span {
	spans = sortByFirst(spans)
	merged := spans[:0]
	for _, s := range spans {
		n := len(merged)
		switch {
		case n == 0 || merged[n-1].last.less(s.first) && merged[n-1].last.next() != s.first:
			merged = append(merged, s)
		case merged[n-1].last.less(s.last):
			merged[n-1].last = s.last
		}
	}
	return merged
}

// sortByFirst is a radix sort that passes over the bytes all spans agree on.
func sortByFirst(spans []span) []span {
	var differ uint128
	for _, s := range spans {
		differ.hi |= s.first.hi ^ spans[0].first.hi
		differ.lo |= s.first.lo ^ spans[0].first.lo
	}
	spare := make([]span, len(spans))
	for i := range 16 {
		if differ.byteAt(i) == 0 {
			continue
		}
		var place [257]int
		for _, s := range spans {
			place[int(s.first.byteAt(i))+1]++
		}
		for b := range 256 {
			place[b+1] += place[b]
		}
		for _, s := range spans {
			b := s.first.byteAt(i)
			spare[place[b]] = s
			place[b]++
		}
		spans, spare = spare, spans
	}
	return spans
}
