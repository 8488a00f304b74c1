package tcpguard_test

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
	"github.com/weir/weir/tcpguard"
)

// wantEnd checks why c has been closed, or with nil that it has not.
func (s *server) wantEnd(c net.Conn, want error) {
	s.Helper()
	if closed, got := isClosed(c), context.Cause(tcpguard.Context(c)); closed != (want != nil) || !errors.Is(got, want) {
		s.Errorf("%v: closed %t, because %v; want %v", c.RemoteAddr(), closed, got, want)
	}
}

func (s *server) wantDrops(want map[admission.Cause]uint64) {
	s.Helper()
	if got := s.guard.Gate().Stats().Drops; !maps.Equal(got, want) {
		s.Errorf("drops: %v, want %v", got, want)
	}
}

func (s *server) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func TestADeniedClientsConnectionsAreEnded(t *testing.T) {
	c := behindProxy(tcpguard.Config{KeepDenied: true})
	simulate(t, c, func(s *server) {
		first, proxied, other := s.admit("192.0.2.1"), s.admit(proxy, headerV1), s.admit("192.0.2.2")
		c.Deny = []string{"192.0.2.1"}
		s.must(s.guard.Update(c))
		s.wantEnd(first, nil)
		c.KeepDenied, c.Mode = false, admission.Shadow
		s.must(s.guard.Update(c))
		s.wantEnd(first, nil)
		c.Mode = admission.Enforce
		s.must(s.guard.Update(c))
		s.wantEnd(first, tcpguard.ErrDenied)
		s.must(s.guard.Gate().SetLists(admission.Lists{Deny: []string{"203.0.113.7"}}))
		s.wantEnd(proxied, tcpguard.ErrDenied)
		s.wantEnd(other, nil)
		s.wantRefused(admission.Denied, 2)
		s.wantLive(1)
	})
}

func TestABannedClientsConnectionsCanBeEnded(t *testing.T) {
	c := tcpguard.Config{EndBanned: true, Policy: limits(
		admission.Limit{Name: "address", By: admission.ByAddress, Rate: budget.PerHour(1), Ban: time.Hour},
		admission.Limit{Name: "user", By: admission.ByIdentity("user"), Rate: budget.PerHour(1), Ban: time.Hour},
	)}
	simulate(t, c, func(s *server) {
		byAddress, byUser, other := s.admit("192.0.2.1"), s.admit("192.0.2.2"), s.admit("192.0.2.3")
		tcpguard.Identify(byUser, keying.ID("user", "mallory"))
		tcpguard.Identify(other, keying.ID("user", "alice"))
		s.wantDropped(s.dial("192.0.2.1"))
		tcpguard.Identify(s.admit("192.0.2.4"), keying.ID("user", "mallory"))
		sleep(time.Second)
		s.wantEnd(byAddress, tcpguard.ErrBanned)
		s.wantEnd(byUser, tcpguard.ErrBanned)
		s.wantEnd(other, nil)
		s.wantDrops(map[admission.Cause]uint64{"end_banned": 2})
	})
}

func TestUnrecognisedDenyMakesTheSnifferAGate(t *testing.T) {
	c := tcpguard.Config{Policy: admission.Policy{Unrecognised: admission.Deny}}
	simulate(t, c, func(s *server) {
		lone := s.dial("192.0.2.1", "x")
		s.wantWaiting(lone)
		wantRead(s, s.admit("192.0.2.1", "hel", "lo"), "hello")
		sleep(5 * time.Second)
		s.wantDropped(lone)
		s.wantRefused(admission.Sniffed, 1)
	}, admission.WithSniffer(admission.SnifferFunc(func(first []byte) (hint admission.Hint, _ error) {
		if string(first) == "hello" {
			hint.Verdict = admission.Recognised
		}
		return hint, nil
	})))
}

func TestEachCauseOfADropIsCountedApart(t *testing.T) {
	c := behindProxy(tcpguard.Config{FirstBytes: []tcpguard.Prefix{"hello"}, MaxPending: 2, IdleTimeout: time.Minute})
	simulate(t, c, func(s *server) {
		go drain(s.admit("192.0.2.1", "hello"))
		s.dial("192.0.2.1", "junk")
		s.dial(proxy, "junk")
		s.dial("192.0.2.1")
		sleep(time.Second)
		s.dial("192.0.2.1")
		s.dial(proxy)
		sleep(time.Minute)
		s.wantDrops(map[admission.Cause]uint64{
			"first_bytes": 1, "proxy_header": 1, "max_pending": 1, "peek_timeout": 1, "proxy_timeout": 1, "idle_timeout": 1,
		})
	})
}

func bytesLimit(wait time.Duration) tcpguard.Config {
	return tcpguard.Config{Policy: limits(admission.Limit{Name: "bytes", By: admission.ByAddress, Rate: budget.PerSecond(10_000), Unit: "bytes", Wait: wait})}
}

func TestALimitOfBytesClosesAConnectionThatPassesIt(t *testing.T) {
	simulate(t, bytesLimit(0), func(s *server) {
		client := s.dial("192.0.2.1", string(make([]byte, 6000)))
		c := s.served()
		go func() { _, _ = io.Copy(io.Discard, client) }()
		wantRead(s, c, string(make([]byte, 6000)))
		_, err := c.Write(make([]byte, 4000))
		s.must(err)
		if _, err := c.Write([]byte("x")); !errors.Is(err, tcpguard.ErrOverLimit) {
			s.Errorf("Write: %v, want ErrOverLimit", err)
		}
		s.wantEnd(c, tcpguard.ErrOverLimit)
		s.wantRefused(admission.RateLimited, 1)
	})
}

func TestALimitOfBytesThatWaitsPacesAnAddressesConnections(t *testing.T) {
	simulate(t, bytesLimit(time.Second), func(s *server) {
		start, done := time.Now(), make(chan error)
		for i := range 10 { // the later ones come while the earlier ones are waiting
			client := s.dial("192.0.2.1")
			from, to := s.served(), client
			if i%2 == 0 {
				from, to = to, from
			}
			go func() { _, _ = io.Copy(from, io.LimitReader(zeros{}, 11_000)) }()
			go func() {
				_, err := io.CopyN(io.Discard, to, 11_000)
				done <- err
			}()
		}
		for range 10 {
			s.must(<-done)
		}
		if took := time.Since(start); took < 9900*time.Millisecond || took > 10100*time.Millisecond {
			s.Errorf("100,000 bytes beyond the burst took %v, want 10s", took)
		}
	})
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestADeadlineEndsAWaitForBytesAndLosesNone(t *testing.T) {
	c := bytesLimit(time.Minute)
	c.Limits[0].Rate = budget.PerSecond(1)
	simulate(t, c, func(s *server) {
		c, start := s.admit("192.0.2.1", "abc"), time.Now()
		s.must(c.SetDeadline(start.Add(time.Millisecond)))
		wantRead(s, c, "ab")
		if _, err := c.Write([]byte("x")); !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(start) != time.Millisecond {
			s.Errorf("Write: %v after %v, want the deadline", err, time.Since(start))
		}
		s.must(c.SetDeadline(time.Time{}))
		if wantRead(s, c, "c"); time.Since(start) != 2*time.Second {
			s.Errorf("three bytes took %v, want 2s", time.Since(start))
		}
	})
}
