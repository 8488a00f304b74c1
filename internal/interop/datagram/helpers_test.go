package datagram

import (
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/udpguard"
)

// patience bounds a wait for something that must happen.
const patience = 30 * time.Second

var quietly = admission.WithLogger(slog.New(slog.DiscardHandler))

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func listen(tb testing.TB, address string) *net.UDPConn {
	tb.Helper()
	pc, err := net.ListenPacket("udp", address)
	if err != nil {
		tb.Skipf("this machine cannot listen on %s: %v", address, err)
	}
	tb.Cleanup(func() { pc.Close() })
	return pc.(*net.UDPConn)
}

func guarded(tb testing.TB, address string, c udpguard.Config, opts ...admission.Option) (*udpguard.Guard, *udpguard.Conn) {
	g := must(udpguard.New(c, append(opts, quietly)...))
	return g, must(g.Wrap(listen(tb, address)))
}

func denyAll() udpguard.Config {
	return udpguard.Config{Policy: admission.Policy{Deny: []string{"127.0.0.0/8"}}}
}

// refusals returns an option, and a function that waits for the guard to refuse
// n more datagrams.
func refusals(t *testing.T) (admission.Option, func(n int)) {
	events := make(chan struct{}, 1024)
	observe := func(admission.Event) {
		select {
		case events <- struct{}{}:
		default:
		}
	}
	return admission.WithObserver(observe), func(n int) {
		t.Helper()
		for range n {
			select {
			case <-events:
			case <-time.After(patience):
				t.Fatal("the guard refused nothing: it is being bypassed")
			}
		}
	}
}

// silent fails the test if anything has been sent to pc.
func silent(t *testing.T, pc *net.UDPConn) {
	t.Helper()
	check(t, pc.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	if n, _, err := pc.ReadFrom(make([]byte, 2048)); err == nil {
		t.Errorf("a refused client was sent %d bytes", n)
	}
}

func totals(g *udpguard.Guard) (admitted, refused uint64) {
	for _, route := range g.Gate().Stats().Routes {
		admitted += route.OK
		for _, n := range route.Refused {
			refused += n
		}
	}
	return admitted, refused
}
