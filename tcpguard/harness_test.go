package tcpguard_test

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/tcpguard"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = slog.New(slog.DiscardHandler)

func newGuard(tb testing.TB, c tcpguard.Config, opts ...admission.Option) *tcpguard.Guard {
	tb.Helper()
	g, err := tcpguard.New(c, append(opts, admission.WithLogger(quiet))...)
	if err != nil {
		tb.Fatal(err)
	}
	return g
}

func limits(l ...admission.Limit) admission.Policy {
	return admission.Policy{Limits: l, NoDefaults: len(l) > 0}
}

func perAddress(n int) admission.Limit {
	return admission.Limit{Name: "address", By: admission.ByAddress, Concurrency: n}
}

// A backlog is a listener of in-memory pipes, so that a test can run on
// synctest's clock and give its peers any address.
type backlog struct {
	queue  chan net.Conn
	errs   chan error
	closed chan struct{}
}

func (b *backlog) Accept() (net.Conn, error) {
	select {
	case c := <-b.queue:
		return c, nil
	case err := <-b.errs:
		return nil, err
	case <-b.closed:
		return nil, net.ErrClosed
	}
}

func (b *backlog) Close() error {
	select {
	case <-b.closed:
		return net.ErrClosed
	default:
		close(b.closed)
		return nil
	}
}

func (b *backlog) Addr() net.Addr { return tcpAddr("127.0.0.1:1") }

func tcpAddr(s string) net.Addr { return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(s)) }

type socket struct {
	net.Conn
	peer net.Addr
}

func (s *socket) RemoteAddr() net.Addr { return s.peer }

// A server is a guarded backlog with an accept loop.
type server struct {
	*testing.T
	guard    *tcpguard.Guard
	backlog  *backlog
	listener net.Listener
	accepted chan net.Conn
}

// simulate runs story against a server on a fake clock. Whatever the story
// does, every slot must be free in the end and no goroutine left.
func simulate(t *testing.T, c tcpguard.Config, story func(*server), opts ...admission.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &server{T: t, guard: newGuard(t, c, opts...), accepted: make(chan net.Conn, 4096)}
		s.backlog = &backlog{make(chan net.Conn, 4096), make(chan error), make(chan struct{})}
		s.listener = s.guard.Wrap(s.backlog)
		var all []net.Conn
		done := make(chan struct{})
		go func() {
			defer close(done)
			for {
				c, err := s.listener.Accept()
				if err != nil {
					if !errors.Is(err, net.ErrClosed) {
						t.Errorf("Accept: %v", err)
					}
					return
				}
				all = append(all, c)
				s.accepted <- c
			}
		}()
		defer func() {
			s.listener.Close()
			<-done
			for _, c := range all {
				c.Close()
			}
			s.wantLive(0)
		}()
		story(s)
	})
}

// dial connects from an IP address, sends data, and lets the guard react.
func (s *server) dial(ip string, data ...string) net.Conn {
	return s.dialFrom(net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(ip), 4321)), data...)
}

func (s *server) dialFrom(peer net.Addr, data ...string) net.Conn {
	near, far := net.Pipe()
	s.Cleanup(func() { near.Close() })
	s.backlog.queue <- &socket{Conn: far, peer: peer}
	synctest.Wait()
	send(near, data...)
	return near
}

func send(c net.Conn, data ...string) {
	for _, d := range data {
		go func() { _, _ = io.WriteString(c, d) }() // fails if the guard refuses
		synctest.Wait()
	}
}

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// served returns the connection that Accept has just returned.
func (s *server) served() net.Conn {
	s.Helper()
	synctest.Wait()
	if len(s.accepted) != 1 {
		s.Fatalf("Accept returned %d connections, want 1", len(s.accepted))
	}
	return <-s.accepted
}

func (s *server) admit(ip string, data ...string) net.Conn {
	s.Helper()
	s.dial(ip, data...)
	return s.served()
}

// isClosed reports whether either end of a pipe has been closed.
func isClosed(c net.Conn) bool {
	synctest.Wait()
	return c.SetWriteDeadline(time.Time{}) != nil
}

func (s *server) wantWaiting(client net.Conn) {
	s.Helper()
	if closed := isClosed(client); closed || len(s.accepted) > 0 {
		s.Fatalf("closed: %t, accepted: %d; want the connection to be waiting", closed, len(s.accepted))
	}
}

func (s *server) wantDropped(client net.Conn) {
	s.Helper()
	if closed := isClosed(client); !closed || len(s.accepted) > 0 {
		s.Fatalf("closed: %t, accepted: %d; want the connection to be dropped", closed, len(s.accepted))
	}
}

func (s *server) stats() admission.RouteStats { return s.guard.Gate().Stats().Routes[0] }

func (s *server) wantRefused(reason admission.Reason, n uint64) {
	s.Helper()
	if got := s.stats().Refused; got[reason] != n {
		s.Fatalf("refusals: %v, want %d for %v", got, n, reason)
	}
}

func (s *server) wantLive(n int64) {
	s.Helper()
	synctest.Wait()
	if got := s.stats().InFlight; got != n {
		s.Errorf("%d tickets are live, want %d", got, n)
	}
	for _, l := range s.guard.Gate().Stats().Limits {
		if l.InFlight < 0 || l.InFlight > n {
			s.Errorf("limit %s has %d slots in use, with %d live connections", l.Name, l.InFlight, n)
		}
	}
}

func wantRead(tb testing.TB, r io.Reader, want string) {
	tb.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(r, got); err != nil || string(got) != want {
		tb.Fatalf("read %.80q, %v; want %.80q", got[:n], err, want)
	}
}

// drain waits for the peer until the connection ends.
func drain(c net.Conn) { _, _ = io.Copy(io.Discard, c) }
