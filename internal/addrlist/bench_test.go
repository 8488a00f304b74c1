package addrlist

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"strings"
	"testing"

	"go4.org/netipx"
)

func randomAddr(rng *rand.Rand, family string) netip.Addr {
	var b [16]byte
	binary.BigEndian.PutUint64(b[:], rng.Uint64())
	if family == "IPv4" {
		return netip.AddrFrom4([4]byte(b[:4]))
	}
	b[0] = 0x20 | b[0]&0x0f
	return netip.AddrFrom16(b)
}

// blockList returns n prefixes (IPv4 /24 to /32, or IPv6 /32 to /64), the file
// that lists them, and addresses to look up, of which half are drawn from it.
func blockList(t testing.TB, family string, n int) (prefixes []netip.Prefix, path string, probes []netip.Addr) {
	rng := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	for range n {
		bits := 24 + rng.IntN(9)
		if family == "IPv6" {
			bits = 32 + rng.IntN(33)
		}
		p := netip.PrefixFrom(randomAddr(rng, family), bits).Masked()
		prefixes = append(prefixes, p)
		fmt.Fprintf(&text, "%s ; SBL1\n", p)
	}
	for range 1 << 15 {
		probes = append(probes, netipx.PrefixLastIP(prefixes[rng.IntN(n)]), randomAddr(rng, family))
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

func TestAgreesWithIPSet(t *testing.T) {
	for _, family := range []string{"IPv4", "IPv6"} {
		prefixes, path, probes := blockList(t, family, 5000)
		set, reference := mustLoad(t, nil, path), referenceSet(t, prefixes)
		for _, p := range prefixes {
			probes = append(probes, p.Addr().Prev(), p.Addr(), netipx.PrefixLastIP(p).Next())
		}
		for _, a := range probes {
			if got := set.Contains(a); got != reference.Contains(a) {
				t.Fatalf("Contains(%s) = %v", a, got)
			}
		}
	}
}

func BenchmarkContains(b *testing.B) {
	for _, family := range []string{"IPv4", "IPv6"} {
		for _, n := range []int{4, 1_000_000} {
			b.Run(fmt.Sprintf("%s/%d", family, n), func(b *testing.B) {
				prefixes, path, probes := blockList(b, family, n)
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
	for _, family := range []string{"IPv4", "IPv6"} {
		for _, n := range []int{4, 10_000, 100_000, 1_000_000} {
			b.Run(fmt.Sprintf("%s/%d", family, n), func(b *testing.B) {
				_, path, _ := blockList(b, family, n)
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
