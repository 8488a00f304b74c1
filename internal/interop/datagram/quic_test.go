package datagram

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"golang.org/x/net/ipv4"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/udpguard"
)

var _ quic.OOBCapablePacketConn = (*udpguard.Conn)(nil)

// certificates makes the server's certificate larger by padding bytes.
func certificates(padding int) (server, client *tls.Config) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{DNSNames: []string{"echo.test"}, NotAfter: time.Now().Add(time.Hour)}
	template.ExtraExtensions = []pkix.Extension{{Id: []int{2, 999, 1}, Value: make([]byte, padding)}}
	der := must(x509.CreateCertificate(rand.NewChaCha8([32]byte{}), template, template, key.Public(), key))
	roots := x509.NewCertPool()
	roots.AddCert(must(x509.ParseCertificate(der)))
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, NextProtos: []string{"echo"}},
		&tls.Config{RootCAs: roots, ServerName: "echo.test", NextProtos: []string{"echo"}}
}

// A quicEcho is a server that echoes one stream of one connection.
type quicEcho struct {
	trust *tls.Config
}

func serveQUIC(t *testing.T, pc net.PacketConn, onAccept func(*quic.Conn)) quicEcho {
	identity, trust := certificates(0)
	transport := &quic.Transport{Conn: pc}
	t.Cleanup(func() { transport.Close() })
	ln := must(transport.Listen(identity, nil))
	go func() {
		c, err := ln.Accept(t.Context())
		if err != nil {
			return
		}
		onAccept(c)
		if stream, err := c.AcceptStream(t.Context()); err == nil {
			_, _ = io.Copy(stream, stream)
			stream.Close()
		}
	}()
	return quicEcho{trust}
}

// transfer echoes size bytes.
func (e quicEcho) transfer(t *testing.T, from net.PacketConn, to net.Addr, size int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	c, err := quic.Dial(ctx, from, to, e.trust, nil)
	check(t, err)
	t.Cleanup(func() { _ = c.CloseWithError(0, "") })
	echoOn(t, c, size)
}

func echoOn(t *testing.T, c *quic.Conn, size int) {
	t.Helper()
	stream, sent := must(c.OpenStream()), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	check(t, stream.SetDeadline(time.Now().Add(patience)))
	go func() {
		_, _ = stream.Write(sent)
		stream.Close()
	}()
	if got, err := io.ReadAll(stream); err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("echoed %d of %d bytes, %v", len(got), size, err)
	}
}

func TestQUICCannotShakeHandsThroughADenyAllGuard(t *testing.T) {
	observer, awaitRefusals := refusals(t)
	g, conn := guarded(t, "127.0.0.1:0", denyAll(), observer)
	echo := serveQUIC(t, conn, func(*quic.Conn) { t.Error("the server accepted a connection") })
	client := &quicSpy{Conn: must(must(udpguard.New(udpguard.Config{}, quietly)).Wrap(listen(t, "127.0.0.1:0")))}
	ctx, cancel := context.WithCancel(t.Context())
	dialed := make(chan error, 1)
	go func() {
		_, err := quic.Dial(ctx, client, conn.LocalAddr(), echo.trust, nil)
		dialed <- err
	}()
	awaitRefusals(3) // the first flight, and a retransmission
	cancel()
	if admitted, _ := totals(g); <-dialed == nil || admitted > 0 || client.read.Load() > 0 {
		t.Errorf("%d datagrams were admitted, and the client was sent %d", admitted, client.read.Load())
	}
}

// A quicSpy notes how quic-go uses a guarded socket.
type quicSpy struct {
	*udpguard.Conn
	read, batches, withControl, plain, segmented atomic.Uint64
}

func (s *quicSpy) ReadBatch(ms []ipv4.Message, flags int) (int, error) {
	n, err := s.Conn.ReadBatch(ms, flags)
	s.batches.Add(1)
	for _, m := range ms[:n] {
		if s.read.Add(1); m.NN > 0 {
			s.withControl.Add(1)
		}
	}
	return n, err
}

func (s *quicSpy) ReadFrom(b []byte) (int, net.Addr, error) {
	s.plain.Add(1)
	return s.Conn.ReadFrom(b)
}

func (s *quicSpy) WriteMsgUDP(b, oob []byte, addr *net.UDPAddr) (n, oobn int, err error) {
	if len(b) > 1500 {
		s.segmented.Add(1)
	}
	return s.Conn.WriteMsgUDP(b, oob, addr)
}

type plainSpy struct {
	*net.UDPConn
	segmented atomic.Uint64
}

func (s *plainSpy) WriteMsgUDP(b, oob []byte, addr *net.UDPAddr) (n, oobn int, err error) {
	if len(b) > 1500 {
		s.segmented.Add(1)
	}
	return s.UDPConn.WriteMsgUDP(b, oob, addr)
}

func TestQUICKeepsItsFastPaths(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the fast paths are Linux's")
	}
	plain := &plainSpy{UDPConn: listen(t, "127.0.0.1:0")}
	serveQUIC(t, plain, func(*quic.Conn) {}).transfer(t, listen(t, "127.0.0.1:0"), plain.LocalAddr(), 1<<20)

	g, conn := guarded(t, ":0", udpguard.Config{})
	spy := &quicSpy{Conn: conn}
	to := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 9), Port: conn.LocalAddr().(*net.UDPAddr).Port}

	// This client hears only the address that it asked.
	only := udpguard.Config{}
	only.NoDefaults, only.Allow = true, []string{to.IP.String()}
	_, client := guarded(t, "127.0.0.1:0", only)
	serveQUIC(t, spy, func(*quic.Conn) {}).transfer(t, client, to, 16<<20)

	batches, read := spy.batches.Load(), spy.read.Load()
	if admitted, _ := totals(g); admitted < read || read < 16<<20/1500 {
		t.Errorf("quic-go read %d datagrams, and the guard admitted %d", read, admitted)
	}
	if spy.plain.Load() > 0 || read <= batches {
		t.Errorf("%d datagrams in %d batches, and %d plain reads", read, batches, spy.plain.Load())
	}
	if got := spy.withControl.Load(); got < read-1 {
		t.Errorf("%d of %d datagrams had control messages", got, read)
	}
	if plain.segmented.Load() > 0 && spy.segmented.Load() == 0 {
		t.Error("quic-go uses segmentation offload on a plain socket, but not on a guarded one")
	}
	t.Logf("%d datagrams in %d batches; %d segmented writes", read, batches, spy.segmented.Load())
}

// The guard's clock moves with each datagram that the server reads, so on any machine
// the guard sees 9,000 a second, which is about 100 Mbit/s.
func TestTheDefaultsRefuseNothingOfAQUICTransferAt100Mbits(t *testing.T) {
	const size, gap = 32 << 20, time.Second / 9000
	spy := new(quicSpy)
	g, conn := guarded(t, "127.0.0.1:0", udpguard.Config{}, admission.WithClock(func() time.Time {
		return time.Unix(0, 0).Add(time.Duration(spy.read.Load()+spy.plain.Load()) * gap)
	}))
	spy.Conn = conn
	serveQUIC(t, spy, func(*quic.Conn) {}).transfer(t, listen(t, "127.0.0.1:0"), conn.LocalAddr(), size)
	if admitted, refused := totals(g); admitted < size/1500 || refused > 0 {
		t.Errorf("%d datagrams admitted, %d refused", admitted, refused)
	}
}

func TestQUICWithSessionsStillConnectsAndIsWarnedOf(t *testing.T) {
	// With a factor of 1 the guard refuses part of the server's first flight,
	// which quic-go must take for loss.
	for _, amplification := range []int{3, 1} {
		log := make(lines, 100)
		g := must(udpguard.New(udpguard.Config{
			Sessions: &udpguard.Sessions{Amplification: amplification, UnverifiedIdle: patience},
			Operations: []udpguard.Operation{
				{Name: "handshake", Match: []udpguard.Pattern{{Hex: "80", Mask: "80"}}, MinFirst: 1200},
				{Name: "data", From: udpguard.SessionPeer},
			},
		}, admission.WithLogger(slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn})))))
		conn := must(g.Wrap(listen(t, "127.0.0.1:0")))
		serveQUIC(t, conn, func(c *quic.Conn) {
			if err := g.Verify(c.RemoteAddr().(*net.UDPAddr).AddrPort()); err != nil {
				t.Error(err)
			}
		}).transfer(t, listen(t, "127.0.0.1:0"), conn.LocalAddr(), 2<<20)
		if s := g.Gate().Stats(); s.Sessions != 1 || s.VerifiedSessions != 1 {
			t.Errorf("%d sessions, %d verified", s.Sessions, s.VerifiedSessions)
		}
		var logged strings.Builder
		for len(log) > 0 {
			logged.WriteString(<-log)
		}
		if runtime.GOOS != "windows" && strings.Count(logged.String(), "QUICRetry") != 1 {
			t.Errorf("want one warning, got:\n%s", &logged)
		}
	}
}

// lines is a log that a test can read while it is being written.
type lines chan string

func (l lines) Write(b []byte) (int, error) {
	l <- string(b)
	return len(b), nil
}

func TestQUICOverAnotherKindOfSocket(t *testing.T) {
	conn := must(must(udpguard.New(udpguard.Config{}, quietly)).Wrap(struct{ net.PacketConn }{listen(t, "127.0.0.1:0")}))
	serveQUIC(t, struct{ net.PacketConn }{conn}, func(*quic.Conn) {}).transfer(t, listen(t, "127.0.0.1:0"), conn.LocalAddr(), 1<<16)
}
