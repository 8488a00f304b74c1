package datagram

import (
	"fmt"
	"net"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/interop/peer"
	"github.com/weir/weir/udpguard"
)

// A round of datagrams fits the smallest receive buffer that Linux is shipped with.
const round, payloadSize = 256, 64

// A load is real sockets that take turns to send to one server. The last
// datagram of each round comes from an address of its own.
type load struct {
	server  *net.UDPConn
	senders []*net.UDPConn
	last    *net.UDPConn
	payload []byte
}

func newLoad(b *testing.B) *load {
	l := &load{server: listen(b, "127.0.0.1:0"), last: listen(b, "127.0.0.2:0"), payload: make([]byte, payloadSize)}
	check(b, l.server.SetReadBuffer(4<<20))
	for i := range 64 {
		l.senders = append(l.senders, listen(b, fmt.Sprintf("127.%d.0.1:0", 1+i)))
	}
	watchdog := time.AfterFunc(10*time.Minute, func() { l.server.Close() })
	b.Cleanup(func() { watchdog.Stop() })
	return l
}

func (l *load) fill() {
	to := l.server.LocalAddr().(*net.UDPAddr).AddrPort()
	for i := range round - 1 {
		must(l.senders[i%len(l.senders)].WriteToUDPAddrPort(l.payload, to))
	}
	must(l.last.WriteToUDPAddrPort(l.payload, to))
}

// A reader drains a round that is already in its socket. The sending is not
// timed, and allocates nothing.
type reader struct {
	*load
	before, drain func()
}

func (r reader) timeRound() time.Duration {
	if r.before != nil {
		r.before()
	}
	r.fill()
	start := time.Now()
	r.drain()
	return time.Since(start)
}

// measure reports r's time for each datagram. Given a baseline it alternates
// their rounds and reports the ratio too, which a machine's drift cannot skew.
func (r reader) measure(b *testing.B, unit string, baseline *reader) {
	b.ReportAllocs()
	b.ResetTimer()
	var spent, base time.Duration
	var n int
	for ; n < b.N; n += round {
		if spent += r.timeRound(); baseline != nil {
			base += baseline.timeRound()
		}
	}
	b.ReportMetric(float64(spent)/float64(n), "ns/op")
	if baseline != nil {
		b.ReportMetric(float64(spent)/float64(base), unit)
	}
}

func (l *load) wrap(c udpguard.Config) (*udpguard.Guard, *udpguard.Conn) {
	g := must(udpguard.New(c, quietly))
	return g, must(g.Wrap(l.server))
}

// bareLoop reads a round with recvmmsg, 64 at a time, and looks at nothing.
func bareLoop(pc *net.UDPConn) (drain func()) {
	var headers [64]struct {
		unix.Msghdr
		_ uint32
	}
	for i := range headers {
		iov, h := &unix.Iovec{Base: &make([]byte, 1500)[0]}, &headers[i]
		iov.SetLen(1500)
		h.Name, h.Namelen, h.Iov = &make([]byte, unix.SizeofSockaddrInet6)[0], unix.SizeofSockaddrInet6, iov
		h.SetIovlen(1)
	}
	raw, got := must(pc.SyscallConn()), 0
	receive := func(fd uintptr) bool {
		n, _, errno := unix.Syscall6(unix.SYS_RECVMMSG, fd, uintptr(unsafe.Pointer(&headers)), uintptr(len(headers)), 0, 0, 0)
		if errno == 0 {
			got += int(n)
		}
		return errno == 0
	}
	return func() {
		for got = 0; got < round; {
			if err := raw.Read(receive); err != nil {
				panic(err)
			}
		}
	}
}

// BenchmarkRefuseDatagram reads from 64 addresses that have spent their budget.
// One datagram in a round is admitted, to end the read.
func BenchmarkRefuseDatagram(b *testing.B) {
	buf := make([]byte, 1500)
	b.Run("weir", func(b *testing.B) {
		l := newLoad(b)
		g, conn := l.wrap(udpguard.Config{Policy: admission.Policy{
			NoDefaults: true,
			Limits:     []admission.Limit{{Name: "address", By: admission.ByAddress, Rate: budget.PerHour(1)}},
		}})
		l.fill()
		for range len(l.senders) + 1 {
			_, _, _ = conn.ReadFrom(buf)
		}
		last := l.last.LocalAddr().(*net.UDPAddr).AddrPort()
		bare := newLoad(b)
		reader{l, func() { check(b, g.Gate().Reset("address", last.Addr())) }, func() {
			if _, from, err := conn.ReadFromUDPAddrPort(buf); from != last {
				b.Fatalf("read from %v, %v", from, err)
			}
		}}.measure(b, "x-recvmmsg", &reader{bare, nil, bareLoop(bare.server)})
	})
	b.Run("recvmmsg", func(b *testing.B) {
		l := newLoad(b)
		reader{l, nil, bareLoop(l.server)}.measure(b, "", nil)
	})
	b.Run("ReadFrom+xrate+lru", func(b *testing.B) {
		l, limiter := newLoad(b), peer.NewLRU(rate.Every(time.Hour), 1, 16384)
		reader{l, nil, func() {
			for range round {
				_, from, err := l.server.ReadFrom(buf)
				if err != nil {
					b.Fatal(err)
				}
				limiter.Allow(string(from.(*net.UDPAddr).IP))
			}
		}}.measure(b, "", nil)
	})
}

// BenchmarkAdmitDatagram reads from 65 verified peers, under the default limits
// with their rates raised out of reach.
func BenchmarkAdmitDatagram(b *testing.B) {
	buf := make([]byte, 1500)
	b.Run("weir", func(b *testing.B) {
		c := must(udpguard.Config{Sessions: &udpguard.Sessions{}}.Resolve())
		for i := range c.Limits {
			c.Limits[i].Rate.Count, c.Limits[i].Burst = 1000*c.Limits[i].Rate.Count, 1000*c.Limits[i].Burst
		}
		l := newLoad(b)
		g, conn := l.wrap(c)
		l.fill()
		for range round {
			_, from, _ := conn.ReadFromUDPAddrPort(buf)
			check(b, g.Verify(from))
		}
		reader{l, nil, func() {
			for range round {
				if _, _, err := conn.ReadFromUDPAddrPort(buf); err != nil {
					b.Fatal(err)
				}
			}
		}}.measure(b, "", nil)
	})
	b.Run("ReadFrom", func(b *testing.B) {
		l := newLoad(b)
		reader{l, nil, func() {
			for range round {
				if _, _, err := l.server.ReadFrom(buf); err != nil {
					b.Fatal(err)
				}
			}
		}}.measure(b, "", nil)
	})
}
