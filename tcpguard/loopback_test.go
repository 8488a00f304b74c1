package tcpguard_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/admission/wasmsniff"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/tcpguard"
)

const patience = time.Minute

func listen(tb testing.TB) net.Listener {
	tb.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(tb, err)
	tb.Cleanup(func() { ln.Close() })
	return ln
}

func dial(tb testing.TB, ln net.Listener) *net.TCPConn {
	tb.Helper()
	c, err := net.Dial("tcp", ln.Addr().String())
	must(tb, err)
	tb.Cleanup(func() { c.Close() })
	must(tb, c.SetDeadline(time.Now().Add(patience)))
	return c.(*net.TCPConn)
}

func accept(tb testing.TB, ln net.Listener) net.Conn {
	tb.Helper()
	c, err := ln.Accept()
	must(tb, err)
	tb.Cleanup(func() { c.Close() })
	return c
}

func TestServerSpeaksFirst(t *testing.T) {
	ln := newGuard(t, tcpguard.Config{}).Wrap(listen(t))
	client := dial(t, ln)
	fmt.Fprint(accept(t, ln), "220 ready\r\n")
	wantRead(t, client, "220 ready\r\n")
}

func TestHalfCloseWorksBothWaysAndKeepsTheSlot(t *testing.T) {
	g := newGuard(t, tcpguard.Config{PeekTimeout: patience})
	ln := g.Wrap(listen(t))
	client := dial(t, ln)
	fmt.Fprint(client, "peeked")
	c := accept(t, ln)

	must(t, c.(interface{ CloseWrite() error }).CloseWrite())
	if rest, err := io.ReadAll(client); len(rest) > 0 || err != nil {
		t.Fatalf("after CloseWrite: %q, %v", rest, err)
	}
	fmt.Fprint(client, " and more")
	must(t, client.CloseWrite())

	// Package os would splice from a socket that it could reach.
	f, err := os.Create(filepath.Join(t.TempDir(), "upload"))
	must(t, err)
	_, err = f.ReadFrom(c)
	must(t, errors.Join(err, f.Close()))
	if got, _ := os.ReadFile(f.Name()); string(got) != "peeked and more" {
		t.Errorf("received %q", got)
	}
	if live := g.Gate().Stats().Routes[0].InFlight; live != 1 {
		t.Errorf("%d live connections, want 1", live)
	}
}

// A spy counts the bytes that reach its sockets in a form that package net
// gives to sendfile.
type spy struct {
	net.Listener
	sent atomic.Int64
}

type spiedConn struct {
	*net.TCPConn
	spy *spy
}

func (s *spy) Accept() (net.Conn, error) {
	c, err := s.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return spiedConn{c.(*net.TCPConn), s}, nil
}

func (c spiedConn) ReadFrom(r io.Reader) (int64, error) {
	n, err := c.TCPConn.ReadFrom(r)
	if limited, ok := r.(*io.LimitedReader); ok {
		r = limited.R
	}
	if _, ok := r.(syscall.Conn); ok {
		c.spy.sent.Add(n)
	}
	return n, err
}

func TestFilesStillReachSendfile(t *testing.T) {
	content := make([]byte, 1<<20+123)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "file"), content, 0o600))

	for _, idle := range []time.Duration{0, budget.None} {
		inner := &spy{Listener: listen(t)}
		server := &httptest.Server{
			Listener: newGuard(t, tcpguard.Config{IdleTimeout: idle}).Wrap(inner),
			Config:   &http.Server{Handler: http.FileServer(http.Dir(dir))},
		}
		server.Start()
		const end = 700_000
		req, _ := http.NewRequest(http.MethodGet, server.URL+"/file", nil)
		req.Header.Set("Range", fmt.Sprint("bytes=0-", end-1))
		got := fetch(t, server.Client(), req)
		server.Close()
		if sent := inner.sent.Load(); !bytes.Equal(got, content[:end]) || sent < end-512 || sent > end {
			t.Errorf("idle timeout %v: %d of %d bytes arrived, %d by sendfile", idle, len(got), end, sent)
		}
	}

	inner := &spy{Listener: listen(t)}
	ln := newGuard(t, tcpguard.Config{}).Wrap(inner)
	client, c := dial(t, ln), accept(t, ln)
	f, err := os.Open(filepath.Join(dir, "file"))
	must(t, err)
	defer f.Close()
	go func() {
		_, _ = io.Copy(c, f)
		c.Close()
	}()
	got, err := io.ReadAll(client)
	if sent := inner.sent.Load(); err != nil || !bytes.Equal(got, content) || sent != int64(len(content)) {
		t.Errorf("io.Copy: %d bytes arrived, %d by sendfile: %v", len(got), sent, err)
	}
}

func fetch(t *testing.T, client *http.Client, req *http.Request) []byte {
	t.Helper()
	resp, err := client.Do(req)
	must(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(t, err)
	return body
}

// fragments sends each write as two segments, as a small MTU would.
type fragments struct{ net.Conn }

func (c fragments) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p[:len(p)/2])
	if err != nil {
		return n, err
	}
	time.Sleep(5 * time.Millisecond)
	m, err := c.Conn.Write(p[n:])
	return n + m, err
}

func TestServerNameIsSniffedAndLimitedUnderHTTPS(t *testing.T) {
	sniffers, err := wasmsniff.New(wasmsniff.Config{Modules: []wasmsniff.Module{wasmsniff.TLS()}})
	must(t, err)
	defer sniffers.Close()
	g := newGuard(t, tcpguard.Config{
		Policy:      limits(admission.Limit{Name: "site", By: admission.ByIdentity("host"), Concurrency: 1}),
		PeekTimeout: patience,
	}, admission.WithSniffer(sniffers))

	type connKey struct{}
	server := &httptest.Server{Listener: g.Wrap(listen(t)), EnableHTTP2: true, Config: &http.Server{
		ErrorLog:    log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			hint := tcpguard.Hint(r.Context().Value(connKey{}).(*tls.Conn))
			fmt.Fprint(w, r.Proto, " ", hint.Key, " ", hint.Host)
		}),
	}}
	server.StartTLS() // with tls.NewListener
	defer server.Close()
	dial(t, server.Listener) // a silent peer, which must hold nobody up

	// Each client keeps its connection, and whatever the name, it dials the test's server.
	visit := func(host string) (*http.Client, *http.Request) {
		transport := server.Client().Transport.(*http.Transport).Clone()
		transport.Proxy, transport.TLSClientConfig.ServerName = nil, host
		transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
			c, err := net.Dial("tcp", server.Listener.Addr().String())
			return fragments{c}, err
		}
		t.Cleanup(transport.CloseIdleConnections)
		req, _ := http.NewRequest(http.MethodGet, server.URL, nil)
		return &http.Client{Transport: transport, Timeout: patience / 2}, req
	}
	for _, host := range []string{"a.example.com", "b.example.com"} {
		client, req := visit(host)
		if got := string(fetch(t, client, req)); got != "HTTP/2.0 tls "+host {
			t.Errorf("the handler saw %q", got)
		}
	}
	client, req := visit("A.example.com")
	if _, err := client.Do(req); err == nil || g.Gate().Stats().Limits[0].Refused != 1 {
		t.Errorf("a second connection to one site: %v, %+v", err, g.Gate().Stats().Limits[0])
	}
}

// The race detector and TestMain's check for goroutines do half of this test.
func TestEveryEndingFreesItsSlotAndSocket(t *testing.T) {
	c := tcpguard.Config{
		Policy: limits(perAddress(12)), TrustedProxies: []string{"127.0.0.1"},
		PeekTimeout: 3 * time.Millisecond, MaxPending: 3, IdleTimeout: 2 * time.Millisecond,
	}
	g := newGuard(t, c, withBrake(t))
	ln := g.Wrap(listen(t))
	var all sync.WaitGroup
	for range 2 {
		all.Go(func() {
			for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
				all.Go(func() {
					_, _ = io.CopyN(c, c, 2)
					c.Close()
				})
			}
		})
	}
	var dialled atomic.Int64
	var clients sync.WaitGroup
	for seed := range uint64(8) {
		clients.Go(func() {
			for random := rand.New(rand.NewPCG(seed, 0)); ; {
				switch n := dialled.Add(1); {
				case n > 400:
					return
				case n%40 < 2:
					mode := [...]admission.BrakeMode{admission.BrakeStopNow, admission.BrakeReleased}[n%40]
					_ = g.Gate().Brake().Set(t.Context(), admission.BrakeChange{Mode: mode, Actor: "test", Reason: "drill"})
					_ = g.Update(c)
				}
				client, err := net.Dial("tcp", ln.Addr().String())
				if err != nil {
					continue // reset by the guard already
				}
				_ = client.SetDeadline(time.Now().Add(patience))
				fmt.Fprint(client, headerV1+"xy"[:random.IntN(3)])
				if _, err := io.ReadAll(client); errors.Is(err, os.ErrDeadlineExceeded) {
					t.Error("a socket was left open")
				}
				client.Close()
			}
		})
	}
	clients.Wait()
	must(t, ln.Close())
	all.Wait()
	if stats := g.Gate().Stats(); stats.Routes[0].InFlight != 0 || stats.Limits[0].InFlight != 0 || stats.Limits[0].Charged == 0 {
		t.Errorf("in the end: %+v", stats)
	}
}
