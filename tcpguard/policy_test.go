package tcpguard_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
	"github.com/weir/weir/tcpguard"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func TestListsRefuseBeforeAnyWait(t *testing.T) {
	file := filepath.Join(t.TempDir(), "drop.txt")
	must(t, os.WriteFile(file, []byte("192.0.2.128/25 ; SBL1\n"), 0o600))
	c := tcpguard.Config{Policy: admission.Policy{Allow: []string{"192.0.2.0/24"}, DenyFiles: []string{file}}, PeekTimeout: time.Second}
	simulate(t, c, func(s *server) {
		s.admit("192.0.2.1", "x")
		s.wantDropped(s.dial("192.0.2.200"))
		s.wantDropped(s.dial("198.51.100.1"))
		must(s, s.guard.Gate().SetLists(admission.Lists{Deny: []string{"192.0.2.1"}}))
		s.wantDropped(s.dial("192.0.2.1"))
		s.wantRefused(admission.Denied, 4) // with the connection that was open
	})
}

func TestShadowModeCountsAndAdmits(t *testing.T) {
	c := tcpguard.Config{Policy: limits(perAddress(1)), FirstBytes: []tcpguard.Prefix{"ok", "reject"}}
	c.Allow, c.Deny = []string{"192.0.2.0/24"}, []string{"192.0.2.9"}
	story := func(s *server) {
		served := []net.Conn{
			s.admit("192.0.2.1", "ok\n"), s.admit("192.0.2.1", "ok\n"), s.admit("192.0.2.9", "ok\n"),
			s.admit("192.0.2.2", "reject\n"), s.admit("192.0.2.3", "wrong\n"),
		}
		wantRead(s, served[4], "wrong\n")
		s.dial("192.0.2.4")
		sleep(5 * time.Second)
		served = append(served, s.served())
		s.wantDropped(s.dial("198.51.100.1", "ok\n"))
		for _, c := range served {
			c.Close()
		}
		for _, reason := range []admission.Reason{
			admission.ClientConcurrency, admission.Denied, admission.Sniffed, admission.Malformed, admission.TimedOut,
		} {
			if got := s.stats().WouldRefuse; got[reason] != 1 {
				s.Errorf("would refuse %v, want 1 for %v", got, reason)
			}
		}
	}
	simulate(t, c, story, sniffLines, admission.WithShadow(true))
	c.Mode = admission.Shadow
	simulate(t, c, story, sniffLines)
}

func setBrake(s *server, tenant string, mode admission.BrakeMode) {
	s.Helper()
	must(s, s.guard.Gate().Brake().Set(s.Context(), admission.BrakeChange{Tenant: tenant, Mode: mode, Actor: "test", Reason: "drill"}))
}

func withBrake(t *testing.T) admission.Option {
	brake, err := admission.NewBrake(t.Context(), admission.BrakeConfig{Logger: quiet})
	must(t, err)
	return admission.WithBrake(brake)
}

func TestDrainRefusesNewConnectionsAndStopNowClosesLiveOnes(t *testing.T) {
	simulate(t, tcpguard.Config{PeekTimeout: time.Minute}, func(s *server) {
		live := s.admit("192.0.2.1", "x")
		late, silent := s.dial("192.0.2.2"), s.dial("192.0.2.3")

		setBrake(s, "", admission.BrakeDrain)
		s.wantDropped(s.dial("192.0.2.4"))
		send(late, "x")
		s.wantDropped(late)
		wantRead(s, live, "x")

		setBrake(s, "", admission.BrakeStopNow)
		s.wantDropped(silent)
		s.wantDropped(live)
		s.wantLive(0)
		s.wantRefused(admission.Braked, 4)
		cause := context.Cause(tcpguard.Context(live))
		if stop, ok := errors.AsType[*admission.BrakeError](cause); !ok || stop.Change.Reason != "drill" {
			s.Errorf("cause: %v", cause)
		}

		setBrake(s, "", admission.BrakeReleased)
		s.admit("192.0.2.1", "x")
	}, withBrake(t))
}

func TestTenantBrakeClosesOnlyItsConnections(t *testing.T) {
	simulate(t, tcpguard.Config{}, func(s *server) {
		a, b := s.admit("192.0.2.1"), s.admit("192.0.2.1")
		tcpguard.Identify(a, keying.ID("tenant", "a"))
		tcpguard.Identify(b, keying.ID("tenant", "b"))
		setBrake(s, "a", admission.BrakeStopNow)
		if !isClosed(a) || isClosed(b) {
			s.Errorf("closed: a %t, b %t; want only a", isClosed(a), isClosed(b))
		}
		if d := tcpguard.Identify(s.admit("192.0.2.1"), keying.ID("tenant", "a")); d.Reason != admission.Braked {
			s.Errorf("a's next connection: %+v", d)
		}
	}, withBrake(t))
}

func guesses(by admission.By) admission.Limit {
	return admission.Limit{Name: "guesses", By: by, Window: budget.PerHour(2), Charge: admission.ChargeFailure}
}

func TestOnlyFailSpendsAFailureBudget(t *testing.T) {
	simulate(t, tcpguard.Config{Policy: limits(guesses(admission.ByAddress))}, func(s *server) {
		for range 3 {
			s.admit("192.0.2.1").Close()
			go drain(s.admit("192.0.2.1"))
			sleep(10 * time.Minute) // the watchdog closes it
		}
		for range 3 {
			tcpguard.Succeed(tls.Server(s.admit("192.0.2.1"), nil))
		}
		first, second := s.admit("192.0.2.1"), s.admit("192.0.2.1")
		s.wantDropped(s.dial("192.0.2.1")) // both tokens are held

		for _, c := range []net.Conn{first, second} {
			tcpguard.Fail(tls.Server(c, nil))
			c.Close()
		}
		s.wantDropped(s.dial("192.0.2.1"))
		s.wantRefused(admission.RateLimited, 1)
		sleep(time.Hour)
		s.admit("192.0.2.1")
	})
}

func TestIdentifyChargesAnAccountAcrossAddresses(t *testing.T) {
	simulate(t, tcpguard.Config{Policy: limits(guesses(admission.ByIdentity("user")))}, func(s *server) {
		guess := func(ip, user string) admission.Decision {
			c := s.admit(ip)
			defer c.Close()
			defer tcpguard.Fail(c)
			return tcpguard.Identify(tls.Server(c, nil), keying.ID("user", user))
		}
		if !guess("192.0.2.1", "root").Admitted() || !guess("192.0.2.2", "root").Admitted() || !guess("192.0.2.3", "other").Admitted() {
			s.Error("a guess within the budget was refused")
		}
		if d := guess("192.0.2.3", "root"); d.Limit != "guesses" || d.RetryAfter != time.Hour {
			s.Errorf("third guess: %+v", d)
		}
		closed := s.admit("192.0.2.4")
		closed.Close()
		if tcpguard.Identify(closed, keying.ID("user", "root")).Admitted() {
			s.Error("a closed connection got a free guess")
		}
	})
}

func TestUnguardedConnectionIsAdmitted(t *testing.T) {
	c, _ := net.Pipe()
	tcpguard.Fail(c)
	tcpguard.Succeed(c)
	if !tcpguard.Identify(c).Admitted() || tcpguard.Hint(c) != (admission.Hint{}) || tcpguard.Context(c).Done() != nil {
		t.Error("a connection with no guard was treated as guarded")
	}
}
