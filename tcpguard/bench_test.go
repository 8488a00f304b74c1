package tcpguard_test

import (
	"io"
	"net"
	"testing"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/tcpguard"
)

// withAndWithout runs a benchmark on a bare listener and on a guarded one, whose
// limits are the default ones with rates too high to refuse.
func withAndWithout(b *testing.B, run func(*testing.B, net.Listener)) {
	b.Run("bare", func(b *testing.B) { run(b, listen(b)) })
	b.Run("weir", func(b *testing.B) {
		c, err := tcpguard.Config{AcceptRate: budget.PerSecond(1e8)}.Resolve()
		must(b, err)
		for i, l := range c.Limits {
			if l.By != admission.ByGlobal {
				c.Limits[i].Rate, c.Limits[i].Burst = c.AcceptRate, 0
			}
		}
		ln := newGuard(b, c).Wrap(listen(b))
		defer ln.Close()
		b.ReportAllocs()
		run(b, ln)
	})
}

func BenchmarkConnect(b *testing.B) {
	withAndWithout(b, func(b *testing.B, ln net.Listener) {
		for b.Loop() {
			client, err := net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
			must(b, err)
			c, err := ln.Accept()
			must(b, err)
			_ = client.SetLinger(0) // or the ports run out
			client.Close()
			c.Close()
		}
	})
}

func BenchmarkRoundTrip(b *testing.B) {
	withAndWithout(b, func(b *testing.B, ln net.Listener) {
		client, c := dial(b, ln), accept(b, ln)
		message := make([]byte, 128)
		for b.Loop() {
			for _, ends := range [...][2]net.Conn{{client, c}, {c, client}} {
				_, _ = ends[0].Write(message)
				if _, err := io.ReadFull(ends[1], message); err != nil {
					b.Fatal(err)
				}
			}
		}
	})
}
