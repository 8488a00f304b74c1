package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/tcpguard"
)

func guarded(t *testing.T, c tcpguard.Config) net.Listener {
	t.Helper()
	guard, err := tcpguard.New(c)
	if err != nil {
		t.Fatal(err)
	}
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ln = guard.Wrap(ln)
	t.Cleanup(func() { ln.Close() })
	return ln
}

func connect(t *testing.T, ln net.Listener) *net.TCPConn {
	t.Helper()
	c, err := net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	_ = c.SetDeadline(time.Now().Add(time.Minute))
	return c
}

func TestProxyForwardsAdmittedClientsUntilStopped(t *testing.T) {
	backend := guarded(t, tcpguard.Config{TrustedProxies: []string{"127.0.0.1"}})
	front := guarded(t, tcpguard.Config{Policy: admission.Policy{Limits: []admission.Limit{
		{Name: "address", By: admission.ByAddress, Concurrency: 2},
	}}})
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() {
		proxy{backend.Addr().String(), true}.serve(ctx, front)
		close(stopped)
	}()
	defer stop()

	open := func() (*net.TCPConn, net.Conn) {
		client := connect(t, front)
		served, err := backend.Accept()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { served.Close() })
		if got, want := served.RemoteAddr().String(), client.LocalAddr().String(); got != want {
			t.Errorf("the backend sees %s, want %s", got, want)
		}
		return client, served
	}
	drain := func(who string, c net.Conn, want string) {
		if got, err := io.ReadAll(c); string(got) != want || err != nil {
			t.Errorf("%s read %q, %v; want %q", who, got, err, want)
		}
	}
	client, served := open()
	idle, idleServed := open()
	drain("a client over the cap", connect(t, front), "")

	fmt.Fprint(client, "question")
	_ = client.CloseWrite()
	drain("the backend", served, "question")
	fmt.Fprint(served, "answer")
	served.Close()
	drain("the half-closed client", client, "answer")

	stop()
	<-stopped
	drain("after the stop, the client", idle, "")
	drain("after the stop, the backend", idleServed, "")
}

func TestBackendIsChecked(t *testing.T) {
	for _, backend := range []string{"", "127.0.0.1"} {
		if err := run(t.Context(), "127.0.0.1:0", "", proxy{backend: backend}); err == nil || !strings.Contains(err.Error(), "-backend") {
			t.Errorf("backend %q: %v", backend, err)
		}
	}
}

func TestPolicyFileIsEnforced(t *testing.T) {
	guard, err := newGuard("weir.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if limits := guard.Gate().Policy().Limits; limits[2].Name != "backend" {
		t.Errorf("limits: %+v", limits)
	}
	if _, err := newGuard("missing.yaml"); err == nil {
		t.Error("a missing policy was taken for the default one")
	}
}
