package udpguard

import (
	"errors"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/ipv4"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/guard"
)

type wrapFunc func(Config, ...admission.Option) *Conn

// eachReceiver runs a test on a real socket, for each way of reading one.
func eachReceiver(t *testing.T, test func(*testing.T, wrapFunc)) {
	for _, name := range []string{"native", "portable", "foreign"} {
		t.Run(name, func(t *testing.T) {
			test(t, func(c Config, opts ...admission.Option) *Conn {
				var pc net.PacketConn = loopback(t)
				if name == "foreign" {
					pc = struct{ net.PacketConn }{pc}
				}
				c.NoSocketFilter = true
				conn := must(must(New(c, opts...)).Wrap(pc))
				t.Cleanup(func() { conn.Close() })
				if name == "portable" {
					conn.receiver = &portable{pc: pc}
				}
				return conn
			})
		})
	}
}

func TestOneAddressOnManyPortsSharesOneBudget(t *testing.T) {
	eachReceiver(t, func(t *testing.T, wrap wrapFunc) {
		frozen := admission.WithClock(func() time.Time { return time.Unix(1e9, 0) })
		conn := wrap(Config{Policy: limits(admission.Limit{Name: "address", By: admission.ByAddress, Rate: budget.PerSecond(10)})}, frozen)
		var last *net.UDPConn
		for range 100 {
			last = loopback(t)
			send(t, last, conn.LocalAddr(), "flood")
		}
		send(t, listen(t, "udp", "127.0.0.2:0"), conn.LocalAddr(), "honest")
		for range 10 {
			expect(t, conn, "flood")
		}
		expect(t, conn, "honest")
		equal(t, "refusals", refused(conn.guard, admission.RateLimited), 90)

		send(t, loopback(t), last.LocalAddr(), "nothing came before this")
		expect(t, last, "nothing came before this")
	})
}

func TestADatagramIsNeverTruncated(t *testing.T) {
	eachReceiver(t, func(t *testing.T, wrap wrapFunc) {
		conn, client := wrap(Config{MinDatagram: 2, MaxDatagram: 100}), loopback(t)
		full := strings.Repeat("x", 100)
		send(t, client, conn.LocalAddr(), "", "x", full+"x", strings.Repeat("x", 9000), full, "12345", "1234")
		expect(t, conn, full)

		small := make([]byte, 4)
		n, _, err := conn.ReadFrom(small)
		check(t, err)
		equal(t, "what fits a small buffer", string(small[:n]), "1234")
		equal(t, "too large", refused(conn.guard, admission.TooLarge), 3)
		equal(t, "too small", refused(conn.guard, admission.Malformed), 2)
	})
}

func TestAWaitingReadFollowsARaisedBound(t *testing.T) {
	eachReceiver(t, func(t *testing.T, wrap wrapFunc) {
		seen := make(chan struct{})
		conn := wrap(Config{MaxDatagram: 10}, admission.WithObserver(func(admission.Event) { close(seen) }))
		client, large := loopback(t), strings.Repeat("x", 5000)
		send(t, client, conn.LocalAddr(), large)
		go func() {
			<-seen
			if err := conn.guard.Update(Config{MaxDatagram: 5000}); err != nil {
				t.Error(err)
			}
			_, _ = client.WriteTo([]byte(large), conn.LocalAddr())
		}()
		expect(t, conn, large)
	})
}

func TestDeadlinesAndCloseApplyToBufferedDatagrams(t *testing.T) {
	eachReceiver(t, func(t *testing.T, wrap wrapFunc) {
		conn, b := wrap(Config{}), make([]byte, 16)
		send(t, loopback(t), conn.LocalAddr(), "1", "", "3")
		expect(t, conn, "1")

		check(t, conn.SetReadDeadline(time.Now().Add(-time.Second)))
		_, _, err := conn.ReadFrom(b)
		isError(t, err, os.ErrDeadlineExceeded)
		if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
			t.Errorf("%v is not a timeout", err)
		}
		check(t, conn.SetDeadline(time.Time{}))
		expect(t, conn, "")

		check(t, conn.Close())
		_, _, err = conn.ReadFrom(b)
		isError(t, err, net.ErrClosed)
		isError(t, conn.Close(), net.ErrClosed)
	})
}

func TestDeadlinesAndCloseEndEveryRead(t *testing.T) {
	ends := map[error]func(*Conn) error{
		net.ErrClosed:          (*Conn).Close,
		os.ErrDeadlineExceeded: func(c *Conn) error { return c.SetReadDeadline(time.Now().Add(time.Millisecond)) },
	}
	eachReceiver(t, func(t *testing.T, wrap wrapFunc) {
		for want, end := range ends {
			for _, endless := range []bool{false, true} {
				// In the endless flood each refusal sends the next datagram, so
				// that the socket is never empty.
				var conn *Conn
				client, reading, giveUp := loopback(t), make(chan struct{}), time.Now().Add(patience/2)
				started := sync.OnceFunc(func() { close(reading) })
				conn = wrap(Config{MinDatagram: 10}, admission.WithObserver(func(admission.Event) {
					if started(); endless && time.Now().Before(giveUp) {
						_, _ = client.WriteTo([]byte("junk"), conn.LocalAddr())
					}
				}))
				send(t, client, conn.LocalAddr(), "junk", "junk")
				var readers sync.WaitGroup
				for range 3 {
					readers.Go(func() {
						_, _, err := conn.ReadFrom(make([]byte, 16))
						isError(t, err, want)
					})
				}
				<-reading
				check(t, end(conn))
				readers.Wait()
				if time.Now().After(giveUp) {
					t.Errorf("%v took effect only after the flood", want)
				}
			}
		}
	})
}

func TestConcurrentReadersGetEachDatagramOnce(t *testing.T) {
	eachReceiver(t, func(t *testing.T, wrap wrapFunc) {
		conn, client := wrap(Config{}), loopback(t)
		var seen [150]atomic.Int32
		var readers sync.WaitGroup
		for range 5 {
			readers.Go(func() {
				b := make([]byte, 16)
				for range len(seen) / 5 {
					n, _, err := conn.ReadFromUDPAddrPort(b)
					if err != nil {
						t.Error(err)
						return
					}
					seen[must(strconv.Atoi(string(b[:n])))].Add(1)
				}
			})
		}
		for i := range seen {
			send(t, client, conn.LocalAddr(), strconv.Itoa(i))
		}
		readers.Wait()
		for i := range seen {
			equal(t, "reads of datagram "+strconv.Itoa(i), seen[i].Load(), 1)
		}
	})
}

func TestReadBatchLeavesNoGaps(t *testing.T) {
	eachReceiver(t, func(t *testing.T, wrap wrapFunc) {
		conn, client := wrap(Config{Operations: []Operation{{Name: "ok", Match: text("ok")}}}), loopback(t)
		send(t, client, conn.LocalAddr(), "junk", "ok-1", "junk", "junk", "ok-2", "ok-too-long", "ok-3", "junk")
		ms := make([]ipv4.Message, 8)
		for i := range ms {
			ms[i].Buffers = [][]byte{make([]byte, 3), make([]byte, 3)}
		}
		var got []string
		for len(got) < 3 {
			n, err := conn.ReadBatch(ms, 0)
			if n == 0 || err != nil {
				t.Fatalf("ReadBatch = %d, %v", n, err)
			}
			for _, m := range ms[:n] {
				got = append(got, (string(m.Buffers[0]) + string(m.Buffers[1]))[:m.N])
				equal(t, "sender", m.Addr.(*net.UDPAddr).String(), client.LocalAddr().String())
			}
		}
		equal(t, "datagrams", strings.Join(got, " "), "ok-1 ok-2 ok-3")
		_, err := conn.ReadBatch(ms, 2)
		mentions(t, err, "no flags")
	})
}

func TestVerifyAppliesToTheRestOfABatch(t *testing.T) {
	g := must(New(Config{Sessions: &Sessions{}, Operations: []Operation{
		{Name: "proof", Match: text("proof")}, {Name: "data", From: VerifiedPeer},
	}}))
	conn := must(g.Wrap(loopback(t)))
	defer conn.Close()
	send(t, loopback(t), conn.LocalAddr(), "early", "proof", "data")
	_, from := receive(t, conn)
	check(t, g.Verify(from.(*net.UDPAddr).AddrPort()))
	expect(t, conn, "data")
}

func TestEveryWriteIsBounded(t *testing.T) {
	writes := map[string]func(*Conn, []byte, *net.UDPAddr) error{
		"WriteTo": func(c *Conn, b []byte, to *net.UDPAddr) error {
			_, err := c.WriteTo(b, to)
			return err
		},
		"WriteToUDPAddrPort": func(c *Conn, b []byte, to *net.UDPAddr) error {
			_, err := c.WriteToUDPAddrPort(b, to.AddrPort())
			return err
		},
		"WriteMsgUDP": func(c *Conn, b []byte, to *net.UDPAddr) error {
			_, _, err := c.WriteMsgUDP(b, nil, to)
			return err
		},
	}
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			conn, client := must(must(New(Config{Sessions: &Sessions{UnverifiedIdle: time.Minute}})).Wrap(loopback(t))), loopback(t)
			defer conn.Close()
			to := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: client.LocalAddr().(*net.UDPAddr).Port} // in its 16-byte form
			err := write(conn, []byte("unasked"), to)
			isError(t, err, ErrNoSession)
			if strings.Contains(err.Error(), to.String()) {
				t.Errorf("%q names the peer", err)
			}
			send(t, client, conn.LocalAddr(), "hi")
			expect(t, conn, "hi")
			isError(t, write(conn, []byte("1234567"), to), ErrAmplification)
			check(t, write(conn, []byte("123456"), to))
			isError(t, write(conn, nil, to), ErrAmplification)
			expect(t, client, "123456")
		})
	}
}

func TestIPv6(t *testing.T) {
	conn, client := must(must(New(Config{Sessions: &Sessions{}})).Wrap(listen(t, "udp", "[::1]:0"))), listen(t, "udp", "[::1]:0")
	defer conn.Close()
	send(t, client, conn.LocalAddr(), "ping")
	_, from := receive(t, conn)
	equal(t, "sender", from.String(), client.LocalAddr().String())
	must(conn.WriteTo([]byte("pong"), from))
	expect(t, client, "pong")
}

func TestPeersThatAreNotIPShareOneKey(t *testing.T) {
	r := newRig(t, Config{Policy: limits(perHour("address", admission.ByAddress, 1))})
	first := &net.UnixAddr{Name: "first"}
	r.wire.in <- message{first, "x"}
	_, from := receive(t, r.conn)
	equal[net.Addr](t, "sender", from, first)
	r.wire.in <- message{&net.UnixAddr{Name: "second"}, "x"}
	_, _, err := r.conn.ReadFrom(r.buf[:])
	isError(t, err, errNothing)
}

func TestTheDescriptorIsForOptionsOnly(t *testing.T) {
	g := must(New(Config{}))
	conn := must(g.Wrap(loopback(t)))
	defer conn.Close()
	if _, ok := any(conn).(net.Conn); ok {
		t.Error("a Conn is a net.Conn, which x/net reads through its descriptor")
	}
	raw := must(conn.SyscallConn())
	check(t, raw.Control(func(uintptr) {}))
	isError(t, raw.Read(func(uintptr) bool { return true }), errBypass)
	isError(t, raw.Write(func(uintptr) bool { return true }), errBypass)

	_, err := g.Wrap(conn)
	mentions(t, err, "already")
	_, err = g.Wrap(nil)
	mentions(t, err, "nil")
}

func TestReadingAllocatesNothing(t *testing.T) {
	skipUnderRace(t)
	g := must(New(Config{
		Policy: limits(perHour("all", admission.ByAddress, 1e6)), Sessions: &Sessions{UnverifiedIdle: time.Minute}, NoSocketFilter: true,
		Operations: []Operation{
			{Name: "ok", Match: text("ok")},
			{Name: "limited", Match: text("limited"), Limits: []admission.Limit{perHour("one", admission.ByAddress, 1)}},
		},
	}))
	conn, client, b := must(g.Wrap(loopback(t))), loopback(t), make([]byte, 16)
	defer conn.Close()
	to, payloads := guard.AddrPort(conn.LocalAddr()), [][]byte{[]byte("junk"), []byte("limited"), []byte("ok")}
	equal(t, "allocations", testing.AllocsPerRun(100, func() {
		for _, data := range payloads {
			must(client.WriteToUDPAddrPort(data, to))
		}
		_, from, err := conn.ReadFromUDPAddrPort(b)
		check(t, err)
		must(conn.WriteToUDPAddrPort(b[:2], from))
	}), 0)
}

func TestAClosedSocketIsAnErrorAndNoWarning(t *testing.T) {
	var log logBuffer
	g, pc := must(New(Config{}, log.option())), loopback(t)
	check(t, pc.Close())
	_, err := g.Wrap(pc)
	isError(t, err, net.ErrClosed)
	isError(t, g.Serve(t.Context(), pc, func(*Packet) {}), net.ErrClosed)
	equal(t, "the log", log.String(), "")
}
