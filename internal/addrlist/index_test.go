package addrlist

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"go4.org/netipx"
)

// lumpy draws numbers that crowd, at every scale, around both ends and the middle.
func lumpy(rng *rand.Rand) uint64 {
	offset := rng.Uint64() >> rng.IntN(65)
	return [...]uint64{offset, 1<<63 + offset, math.MaxUint64 - offset}[rng.IntN(3)]
}

func TestIndexLeavesAShortScan(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, n := range []int{0, 1, maxScan, maxScan + 1, 100, 20_000} {
		keys := make([]uint64, n)
		for i := range keys {
			keys[i] = lumpy(rng)
		}
		slices.Sort(keys)
		x := newIndex(keys)
		for _, near := range append(keys, lumpy(rng)) {
			for _, key := range []uint64{near - 1, near, near + 1, lumpy(rng)} {
				want, _ := slices.BinarySearch(keys, key)
				if got := x.start(key); got > want || got < want-maxScan {
					t.Fatalf("%d keys: start(%#x) = %d, but it belongs at %d", n, key, got, want)
				}
			}
		}
	}
}

func TestAgreesWithIPSet(t *testing.T) {
	awkward := []shape{
		{"lumpy IPv4", func(rng *rand.Rand) netip.Prefix {
			return netip.PrefixFrom(address(uint128{0, 0xffff<<32 | lumpy(rng)>>32}).Unmap(), 32-rng.IntN(4))
		}},
		{"lumpy IPv6", func(rng *rand.Rand) netip.Prefix {
			return netip.PrefixFrom(address(uint128{lumpy(rng) | 1<<61, lumpy(rng)}), 128-rng.IntN(4))
		}},
		{"overlapping", func(rng *rand.Rand) netip.Prefix {
			return netip.PrefixFrom(address(uint128{rng.Uint64N(2000) + 1, rng.Uint64()}), 63+rng.IntN(6))
		}},
	}
	for _, shape := range slices.Concat(shapes, awkward) {
		for _, n := range []int{3, 5000} {
			prefixes, path, probes := blockList(t, shape, n)
			set, reference := mustLoad(t, nil, path), referenceSet(t, prefixes)
			if got, want := len(set.v4)+len(set.v6), len(reference.Ranges()); got != want {
				t.Errorf("%s: merged into %d ranges, want %d", shape.name, got, want)
			}
			for _, p := range prefixes {
				probes = append(probes, p.Addr().Prev(), p.Addr(), netipx.PrefixLastIP(p).Next())
			}
			for _, a := range probes {
				if got := set.Contains(a); got != reference.Contains(a) {
					t.Fatalf("%s: Contains(%s) = %v", shape.name, a, got)
				}
			}
		}
	}
}
