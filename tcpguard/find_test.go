package tcpguard_test

import (
	"bytes"
	"log/slog"
	"net"
	"strings"
	"testing"

	"golang.org/x/net/netutil"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
	"github.com/weir/weir/tcpguard"
)

// A plainWrapper passes everything on, and a renamer gives the peer another address.
type (
	plainWrapper struct{ net.Conn }
	renamer      struct{ net.Conn }
	openRenamer  struct{ renamer }
)

func (renamer) RemoteAddr() net.Addr    { return tcpAddr("203.0.113.9:9") }
func (o openRenamer) NetConn() net.Conn { return o.Conn }

// guess makes a wrong guess, and reports whether it was checked.
func guess(c net.Conn) bool {
	if !tcpguard.Identify(c, keying.ID("user", "root")).Admitted() {
		return false
	}
	tcpguard.Fail(c)
	return true
}

func TestGuessesBehindAWrapperAreChargedOrRefused(t *testing.T) {
	for name, tc := range map[string]struct {
		wrap          func(net.Conn) net.Conn
		checked, logs int
	}{
		"LimitListener alone":      {func(c net.Conn) net.Conn { return c }, 2, 0},
		"another wrapper":          {func(c net.Conn) net.Conn { return plainWrapper{c} }, 2, 0},
		"new address, and NetConn": {func(c net.Conn) net.Conn { return openRenamer{renamer{c}} }, 2, 0},
		"new address":              {func(c net.Conn) net.Conn { return renamer{c} }, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			var log bytes.Buffer
			g, err := tcpguard.New(tcpguard.Config{Policy: limits(guesses(admission.ByIdentity("user")))},
				admission.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
			must(t, err)
			socket, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			ln := netutil.LimitListener(g.Wrap(socket), 100)
			defer ln.Close()
			checked := 0
			for range 20 {
				client, err := net.Dial("tcp", ln.Addr().String())
				must(t, err)
				c, err := ln.Accept()
				must(t, err)
				if guess(tc.wrap(c)) {
					checked++
				}
				if !guess(client) {
					t.Error("a socket with no guard was refused")
				}
				c.Close()
				client.Close()
			}
			if logs := strings.Count(log.String(), "NetConn"); checked != tc.checked || logs != tc.logs {
				t.Errorf("%d guesses and %d log lines, want %d and %d", checked, logs, tc.checked, tc.logs)
			}
		})
	}
}

func TestPeersWithOneAddressAreToldApartBehindAWrapper(t *testing.T) {
	simulate(t, tcpguard.Config{}, func(s *server) {
		peer := &net.UnixAddr{Net: "unix"}
		s.dialFrom(peer)
		first := s.served()
		s.dialFrom(peer)
		for _, c := range []net.Conn{first, s.served()} {
			if tcpguard.Context(plainWrapper{c}) != tcpguard.Context(c) {
				s.Error("the wrapper led to another connection")
			}
		}
	})
}

func TestWhereNothingWouldBeChargedEveryGuessPasses(t *testing.T) {
	shadowed := limits(guesses(admission.ByIdentity("user")))
	shadowed.Mode = admission.Shadow
	for _, policy := range []admission.Policy{{}, shadowed} {
		simulate(t, tcpguard.Config{Policy: policy}, func(s *server) {
			c := s.admit("192.0.2.1")
			if !guess(renamer{c}) || !guess(c) || !guess(c) {
				s.Error("a guess was refused")
			}
			s.wantEnd(c, nil)
		})
	}
}

func TestAConnectionPaysForOneGuess(t *testing.T) {
	limit := guesses(admission.ByAddress)
	limit.Window = budget.PerHour(10)
	simulate(t, tcpguard.Config{Policy: limits(limit)}, func(s *server) {
		c := s.admit("192.0.2.1")
		if !guess(c) || guess(c) {
			s.Error("want the first guess checked, and the second refused")
		}
		s.wantEnd(c, nil)
		tcpguard.Fail(c)
		s.wantEnd(c, tcpguard.ErrOverLimit)
	})
}

func TestByDefaultAnOperatorsDenyClosesOpenConnections(t *testing.T) {
	simulate(t, tcpguard.Config{}, func(s *server) {
		denied, other := s.admit("192.0.2.1"), s.admit("192.0.2.2")
		s.must(s.guard.Gate().SetLists(admission.Lists{Deny: []string{"192.0.2.1"}}))
		s.wantEnd(denied, tcpguard.ErrDenied)
		s.wantEnd(other, nil)
	})
}
