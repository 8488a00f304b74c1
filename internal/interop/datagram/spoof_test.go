package datagram

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/udpguard"
)

var honestPeer = netip.MustParseAddrPort("192.0.2.1:4000")

// A spoofedWire is a socket in memory that delivers a million datagrams in each
// second of its own clock. One in a hundred is the honest peer's, one forges
// its address from another port, and each of the rest has a new source.
type spoofedWire struct {
	net.PacketConn
	sent, until, honest int
	from                net.UDPAddr
}

func (w *spoofedWire) now() time.Time { return time.Unix(0, int64(w.sent)*1000) }

func (w *spoofedWire) ReadFrom([]byte) (int, net.Addr, error) {
	if w.sent == w.until {
		return 0, nil, io.EOF
	}
	ip, port := honestPeer.Addr().As4(), int(honestPeer.Port())
	switch w.sent % 100 {
	case 0:
		w.honest++
	case 1:
		port += 1 + w.sent/100%50_000
	default:
		binary.BigEndian.PutUint32(ip[:], uint32(w.sent)*2654435761) // odd, so no source comes twice
	}
	w.sent++
	w.from.IP, w.from.Port = append(w.from.IP[:0], ip[:]...), port
	return 64, &w.from, nil
}

func heapMiB() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc) / (1 << 20)
}

// BenchmarkSpoofedFlood reports the share of its datagrams that a verified peer
// keeps, and the guard's memory after one, three and five million sources.
func BenchmarkSpoofedFlood(b *testing.B) {
	// These limits are loose and slow to forget, so that every table fills.
	full := udpguard.Config{
		Policy: admission.Policy{Keys: budget.Keys{Max: 1 << 17}, Limits: []admission.Limit{
			{Name: "strangers", By: admission.ByAddress, For: admission.UnverifiedPeers, Rate: budget.PerMinute(1000), Burst: 1000},
			{Name: "peers", By: admission.ByAddress, For: admission.VerifiedPeers, Rate: budget.PerSecond(20_000)},
			{Name: "server", By: admission.ByGlobal, Rate: budget.PerSecond(500_000), Burst: 50_000, Reserve: budget.Reserve{Percent: 10}},
		}},
		Sessions: &udpguard.Sessions{Rate: budget.PerSecond(1_000_000), UnverifiedIdle: 300 * time.Millisecond},
	}
	b.Run("defaults", func(b *testing.B) { spoofedFlood(b, udpguard.Config{Sessions: &udpguard.Sessions{}}) })
	b.Run("full-tables", func(b *testing.B) { spoofedFlood(b, full) })
}

func spoofedFlood(b *testing.B, c udpguard.Config) {
	const million = 1_020_500 // datagrams that hold a million new sources
	for b.Loop() {
		empty, w, buf := heapMiB(), &spoofedWire{}, make([]byte, 64)
		g := must(udpguard.New(c, quietly, admission.WithClock(w.now)))
		conn, kept := must(g.Wrap(w)), 0
		flood := func(datagrams int) {
			for w.until += datagrams; ; {
				_, from, err := conn.ReadFromUDPAddrPort(buf)
				if err != nil {
					return
				} else if from == honestPeer {
					kept++
				}
			}
		}
		flood(1)
		check(b, g.Verify(honestPeer))
		flood(million)
		b.ReportMetric(heapMiB()-empty, "MiB@1M")
		flood(2 * million)
		b.ReportMetric(heapMiB()-empty, "MiB@3M")
		flood(2 * million)
		b.ReportMetric(heapMiB()-empty, "MiB@5M")
		b.ReportMetric(float64(g.Gate().Stats().Sessions), "sessions")
		b.ReportMetric(100*float64(kept)/float64(w.honest), "%kept")
	}
}
