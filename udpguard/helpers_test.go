package udpguard

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

var peerOf = netip.MustParseAddrPort

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func isError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("error = %v, want %v", got, want)
	}
}

func mentions(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("error = %v, want it to mention %q", err, part)
		}
	}
}

// limits returns a policy with these limits and no others.
func limits(l ...admission.Limit) admission.Policy {
	return admission.Policy{Limits: l, NoDefaults: true}
}

func perHour(name string, by admission.By, n int) admission.Limit {
	return admission.Limit{Name: name, By: by, Rate: budget.PerHour(n)}
}

func text(s string) []Pattern { return []Pattern{{Text: s}} }

func refused(g *Guard, reason admission.Reason) (n uint64) {
	for _, route := range g.Gate().Stats().Routes {
		n += route.Refused[reason]
	}
	return n
}

type logBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}

func (l *logBuffer) option() admission.Option {
	return admission.WithLogger(slog.New(slog.NewTextHandler(l, nil)))
}

// A wire is a socket in memory, on which a datagram can have any source.
type wire struct {
	net.PacketConn
	in       chan message
	timedOut chan struct{} // closed by a deadline; reads wait only if it is not nil
	sent     atomic.Int64
}

type message struct {
	from net.Addr
	data string
}

var errNothing = errors.New("nothing to read")

func (w *wire) put(from, data string) { w.in <- message{net.UDPAddrFromAddrPort(peerOf(from)), data} }

func (w *wire) ReadFrom(b []byte) (int, net.Addr, error) {
	if w.timedOut == nil && len(w.in) == 0 {
		return 0, nil, errNothing
	}
	select {
	case m := <-w.in:
		return copy(b, m.data), m.from, nil
	case <-w.timedOut:
		return 0, nil, os.ErrDeadlineExceeded
	}
}

func (w *wire) WriteTo(b []byte, _ net.Addr) (int, error) {
	w.sent.Add(int64(len(b)))
	return len(b), nil
}

func (w *wire) SetReadDeadline(t time.Time) error {
	if !t.IsZero() {
		close(w.timedOut)
	}
	return nil
}

func (*wire) LocalAddr() net.Addr { return &net.UDPAddr{} }
func (*wire) Close() error        { return nil }

// A rig is a guard on a wire, with a clock that the test moves.
type rig struct {
	*Guard
	t    testing.TB
	wire *wire
	conn *Conn
	now  time.Time
	buf  [2048]byte
}

func newRig(t testing.TB, c Config, opts ...admission.Option) *rig {
	t.Helper()
	r := &rig{t: t, wire: &wire{in: make(chan message, 1)}, now: time.Unix(1e9, 0)}
	var err error
	r.Guard, err = New(c, append(opts, admission.WithClock(func() time.Time { return r.now }))...)
	check(t, err)
	r.conn = must(r.Wrap(r.wire))
	t.Cleanup(func() { r.conn.Close() })
	return r
}

func (r *rig) wait(d time.Duration) { r.now = r.now.Add(d) }

// passes sends a datagram, and reports whether the application got it.
func (r *rig) passes(from, data string) bool {
	r.t.Helper()
	r.wire.put(from, data)
	n, peer, err := r.conn.ReadFromUDPAddrPort(r.buf[:])
	if errors.Is(err, errNothing) {
		return false
	}
	if err != nil || string(r.buf[:n]) != data || peer != unmap(peerOf(from)) {
		r.t.Fatalf("sent %q from %s; read %q from %s, %v", data, from, r.buf[:n], peer, err)
	}
	return true
}

func (r *rig) admits(from, data string) {
	r.t.Helper()
	if !r.passes(from, data) {
		r.t.Errorf("%.20q from %s was dropped", data, from)
	}
}

func (r *rig) drops(from, data string, reason admission.Reason) {
	r.t.Helper()
	before := refused(r.Guard, reason)
	if r.passes(from, data) {
		r.t.Errorf("%.20q from %s was admitted", data, from)
	} else if refused(r.Guard, reason) != before+1 {
		r.t.Errorf("%.20q from %s was not counted as %v: %+v", data, from, reason, r.Gate().Stats().Routes)
	}
}

// verified opens a session for peer, and verifies it.
func (r *rig) verified(peer string) {
	r.t.Helper()
	r.admits(peer, "hello")
	check(r.t, r.Verify(peerOf(peer)))
}

func (r *rig) write(to string, size int) error {
	_, err := r.conn.WriteToUDPAddrPort(make([]byte, size), peerOf(to))
	return err
}

func (r *rig) hasSession(peer string) bool {
	_, ok := r.Session(peerOf(peer))
	return ok
}

// serveWire runs Serve on a wire until the test ends. It is for synctest bubbles.
func serveWire(t *testing.T, g *Guard, handle func(*Packet)) *wire {
	w := &wire{in: make(chan message), timedOut: make(chan struct{})}
	serve(t, g, w, handle)
	return w
}

func serve(t *testing.T, g *Guard, pc net.PacketConn, handle func(*Packet)) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- g.Serve(ctx, pc, handle) }()
	t.Cleanup(func() {
		cancel()
		check(t, <-done)
	})
}

// patience bounds a wait for something that must happen.
const patience = 20 * time.Second

func listen(t testing.TB, network, address string) *net.UDPConn {
	t.Helper()
	pc, err := net.ListenPacket(network, address)
	if err != nil {
		t.Skipf("this machine cannot listen on %s: %v", address, err)
	}
	t.Cleanup(func() { pc.Close() })
	check(t, pc.SetDeadline(time.Now().Add(patience)))
	return pc.(*net.UDPConn)
}

func loopback(t testing.TB) *net.UDPConn { return listen(t, "udp", "127.0.0.1:0") }

func send(t testing.TB, from *net.UDPConn, to net.Addr, payloads ...string) {
	t.Helper()
	for _, data := range payloads {
		_, err := from.WriteTo([]byte(data), to)
		check(t, err)
	}
}

func receive(t testing.TB, pc net.PacketConn) (string, net.Addr) {
	t.Helper()
	b := make([]byte, 1<<16)
	n, from, err := pc.ReadFrom(b)
	check(t, err)
	return string(b[:n]), from
}

func expect(t testing.TB, pc net.PacketConn, payloads ...string) {
	t.Helper()
	for _, want := range payloads {
		if got, _ := receive(t, pc); got != want {
			t.Fatalf("read %.20q (%d bytes), want %.20q (%d bytes)", got, len(got), want, len(want))
		}
	}
}

// skipUnderRace is for tests that count allocations.
func skipUnderRace(t *testing.T) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("sync.Pool drops items at random under the race detector")
	}
}
