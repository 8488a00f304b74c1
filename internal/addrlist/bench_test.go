package addrlist

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"strings"
	"testing"

	"go4.org/netipx"
)

// A shape draws the prefixes of one kind of list.
type shape struct {
	name string
	draw func(*rand.Rand) netip.Prefix
}

var shapes = []shape{
	{"IPv4", func(rng *rand.Rand) netip.Prefix {
		return netip.PrefixFrom(address(uint128{0, 0xffff<<32 | uint64(rng.Uint32())}).Unmap(), 24+rng.IntN(9))
	}},
	{"IPv6", func(rng *rand.Rand) netip.Prefix {
		return netip.PrefixFrom(address(uint128{1<<61 | rng.Uint64()>>4, 0}), 32+rng.IntN(33))
	}},
	// /64s in a few hundred providers' /32s, of very unequal shares.
	{"IPv6-clustered", func(rng *rand.Rand) netip.Prefix {
		provider := rng.Uint64N(1+rng.Uint64N(1+rng.Uint64N(500))) * 0x9e3779b97f4a7c15 >> 36
		return netip.PrefixFrom(address(uint128{1<<61 | provider<<32 | uint64(rng.Uint32()), 0}), 64)
	}},
}

// blockList returns n prefixes, the file that lists them, and addresses to look
// up: half from the list, half drawn afresh in the same way.
func blockList(t testing.TB, shape shape, n int) (prefixes []netip.Prefix, path string, probes []netip.Addr) {
	rng := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	for range n {
		p := shape.draw(rng).Masked()
		prefixes = append(prefixes, p)
		fmt.Fprintf(&text, "%s ; SBL1\n", p)
	}
	for range 1 << 15 {
		probes = append(probes, netipx.PrefixLastIP(prefixes[rng.IntN(n)]), shape.draw(rng).Addr())
	}
	rng.Shuffle(len(probes), func(i, j int) { probes[i], probes[j] = probes[j], probes[i] })
	return prefixes, writeList(t, text.String()), probes
}

func referenceSet(t testing.TB, prefixes []netip.Prefix) *netipx.IPSet {
	var b netipx.IPSetBuilder
	for _, p := range prefixes {
		b.AddPrefix(p)
	}
	s, err := b.IPSet()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func BenchmarkContains(b *testing.B) {
	for _, shape := range shapes {
		for _, n := range []int{4, 1_000_000} {
			b.Run(fmt.Sprintf("%s/%d", shape.name, n), func(b *testing.B) {
				prefixes, path, probes := blockList(b, shape, n)
				run := func(name string, contains func(netip.Addr) bool) {
					b.Run(name, func(b *testing.B) {
						b.ReportAllocs()
						for i := 0; b.Loop(); i++ {
							contains(probes[i&(len(probes)-1)])
						}
					})
				}
				run("weir", mustLoad(b, nil, path).Contains)
				run("netipx", referenceSet(b, prefixes).Contains)
			})
		}
	}
}

func liveHeap() float64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

func BenchmarkLoad(b *testing.B) {
	for _, shape := range shapes {
		for _, n := range []int{10_000, 100_000, 1_000_000} {
			b.Run(fmt.Sprintf("%s/%d", shape.name, n), func(b *testing.B) {
				_, path, _ := blockList(b, shape, n)
				before := liveHeap()
				var set *Set
				for b.Loop() {
					set = mustLoad(b, nil, path)
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/float64(n), "ns/prefix")
				b.ReportMetric((liveHeap()-before)/float64(set.Len()), "live-B/prefix")
				runtime.KeepAlive(set)
			})
		}
	}
}
