package tcpguard_test

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/tcpguard"
)

func TestZeroConfigCapsAnAddressAndWaitsForNoBytes(t *testing.T) {
	simulate(t, tcpguard.Config{}, func(s *server) {
		for range 1024 {
			s.admit("192.0.2.1")
		}
		s.wantDropped(s.dial("192.0.2.1"))
		s.admit("192.0.2.2")
	})
}

func TestCapsCloseNewcomersAndLeaveOthersAlone(t *testing.T) {
	c := tcpguard.Config{Policy: limits(
		perAddress(1),
		admission.Limit{Name: "network", By: admission.ByNetwork, Concurrency: 2},
		admission.Limit{Name: "server", By: admission.ByGlobal, Concurrency: 3},
	)}
	simulate(t, c, func(s *server) {
		first := s.admit("192.0.2.1")
		s.wantDropped(s.dial("::ffff:192.0.2.1"))
		s.admit("192.0.2.2")
		s.wantDropped(s.dial("192.0.2.3"))
		s.admit("2001:db8::1")
		s.wantDropped(s.dial("198.51.100.1"))
		s.wantRefused(admission.ClientConcurrency, 2)
		s.wantRefused(admission.GroupConcurrency, 1)
		s.wantLive(3)

		if isClosed(first) {
			s.Fatal("a live connection was closed to make room")
		}
		first.Close()
		s.admit("192.0.2.1")
	})
}

func TestRateCountsNewConnections(t *testing.T) {
	c := tcpguard.Config{Policy: limits(admission.Limit{Name: "rate", By: admission.ByAddress, Rate: budget.PerMinute(2)})}
	simulate(t, c, func(s *server) {
		s.admit("192.0.2.1").Close()
		s.admit("192.0.2.1").Close()
		s.wantDropped(s.dial("192.0.2.1"))
		sleep(30 * time.Second)
		s.admit("192.0.2.1")
	})
}

func TestSlotIsFreedOnceHoweverOftenItIsClosed(t *testing.T) {
	simulate(t, tcpguard.Config{Policy: limits(perAddress(2))}, func(s *server) {
		s.admit("192.0.2.1")
		c := s.admit("192.0.2.1")
		var closers sync.WaitGroup
		for range 8 {
			closers.Go(func() { c.Close() })
		}
		closers.Wait()
		s.admit("192.0.2.1")
		c.Close()
		s.wantDropped(s.dial("192.0.2.1"))
		s.wantLive(2)
	})
}

func TestUpdateKeepsLiveConnectionsAndRejectsFaults(t *testing.T) {
	simulate(t, tcpguard.Config{Policy: limits(perAddress(5))}, func(s *server) {
		s.admit("192.0.2.1")
		s.admit("192.0.2.1")
		if err := s.guard.Update(tcpguard.Config{Policy: limits(perAddress(2)), PeekTimeout: time.Second}); err != nil {
			s.Fatal(err)
		}
		for _, bad := range []tcpguard.Config{{Policy: limits(perAddress(9)), MaxPending: -1}, {Policy: limits(perAddress(-9))}} {
			if s.guard.Update(bad) == nil {
				s.Fatalf("Update accepted %+v", bad)
			}
		}
		s.wantDropped(s.dial("192.0.2.1"))
		s.wantWaiting(s.dial("192.0.2.2"))
		s.wantLive(3)
	})
}

func TestPrepareChangesNothingUntilCommit(t *testing.T) {
	simulate(t, tcpguard.Config{}, func(s *server) {
		commit, err := s.guard.Prepare(tcpguard.Config{Policy: limits(perAddress(2)), PeekTimeout: time.Second})
		must(s, err)
		for range 3 {
			s.admit("192.0.2.1")
		}
		commit()
		s.wantDropped(s.dial("192.0.2.1"))

		// A connection that is still waiting outlives the rule that made it wait.
		slow := s.dial("192.0.2.2")
		must(s, s.guard.Update(tcpguard.Config{}))
		commit()
		s.admit("192.0.2.3")
		send(slow, "x")
		wantRead(s, s.served(), "x")
	})
}

func TestAcceptRateDelaysAndRefusalsDoNotSpendIt(t *testing.T) {
	c := tcpguard.Config{Policy: admission.Policy{Deny: []string{"203.0.113.0/24"}}, AcceptRate: budget.PerSecond(10), AcceptBurst: 2}
	simulate(t, c, func(s *server) {
		for range 50 {
			s.wantDropped(s.dial("203.0.113.9"))
		}
		for range 10 {
			s.dial("192.0.2.1")
		}
		if len(s.accepted) != 2 || len(s.backlog.queue) != 7 {
			s.Fatalf("%d accepted and %d in the backlog, want 2 and 7", len(s.accepted), len(s.backlog.queue))
		}
		sleep(350 * time.Millisecond)
		if len(s.accepted) != 5 {
			s.Fatalf("%d accepted after 350 ms, want 5", len(s.accepted))
		}
		if err := s.guard.Update(tcpguard.Config{}); err != nil {
			s.Fatal(err)
		}
		if sleep(time.Millisecond); len(s.accepted) != 10 {
			s.Fatalf("%d accepted after the rate was raised, want 10", len(s.accepted))
		}
	})
}

func TestOverloadLeavesConnectionsInTheBacklog(t *testing.T) {
	simulate(t, tcpguard.Config{}, func(s *server) {
		s.guard.SetOverloaded(true)
		for range 5 {
			s.wantWaiting(s.dial("192.0.2.1"))
		}
		if sleep(time.Hour); len(s.backlog.queue) != 4 {
			s.Fatalf("%d in the backlog, want all but one", len(s.backlog.queue))
		}
		s.guard.SetOverloaded(false)
		if synctest.Wait(); len(s.accepted) != 5 {
			s.Fatalf("%d accepted, want 5", len(s.accepted))
		}
	})
}

func TestSilentPeersAreBoundedAndDelayNobody(t *testing.T) {
	simulate(t, tcpguard.Config{PeekTimeout: time.Minute, MaxPending: 3}, func(s *server) {
		var silent []net.Conn
		for i := range 10 {
			silent = append(silent, s.dial(fmt.Sprint("192.0.2.", i)))
			sleep(time.Second)
		}
		s.wantLive(3)
		wantRead(s, s.admit("198.51.100.1", "hello"), "hello")
		for i, c := range silent {
			if isClosed(c) != (i < 8) {
				s.Errorf("silent peer %d: closed is %t; the oldest 8 should be", i, isClosed(c))
			}
		}
		s.wantRefused(admission.SessionLimit, 8)
	})
}

func TestBurstDisplacesOnlyPeersThatHadTimeToSpeak(t *testing.T) {
	simulate(t, tcpguard.Config{PeekTimeout: time.Minute, MaxPending: 2}, func(s *server) {
		var burst []net.Conn
		for range 50 {
			near, far := net.Pipe()
			send(near, "x")
			burst = append(burst, far)
		}
		for _, c := range burst {
			s.backlog.queue <- c
		}
		for range burst {
			<-s.accepted
		}

		first := s.dial("192.0.2.1")
		s.dial("192.0.2.2")
		s.dial("192.0.2.3", "x")
		s.wantWaiting(first)
		sleep(50 * time.Millisecond)
		s.served()
		s.wantDropped(first)
	})
}

func TestCloseDropsWhatAcceptHasNotReturned(t *testing.T) {
	c := tcpguard.Config{PeekTimeout: time.Hour, TrustedProxies: []string{"10.0.0.1"}, ProxyTimeout: time.Hour}
	simulate(t, c, func(s *server) {
		live := s.admit("192.0.2.1", "x")
		silent, headless, queued := s.dial("192.0.2.2"), s.dial("10.0.0.1"), s.dial("192.0.2.3")
		s.guard.SetOverloaded(true)
		paced := s.dial("192.0.2.4", "x")
		send(queued, "x")

		start := time.Now()
		if err := s.listener.Close(); err != nil || time.Since(start) > 0 {
			s.Fatalf("Close took %v and returned %v", time.Since(start), err)
		}
		for _, c := range []net.Conn{silent, headless, queued, paced} {
			s.wantDropped(c)
		}
		s.wantLive(1)
		wantRead(s, live, "x")
		if _, err := s.listener.Accept(); !errors.Is(err, net.ErrClosed) {
			s.Errorf("Accept after Close: %v", err)
		}
	})
}

func TestClosingTheInnerListenerEndsTheWrapper(t *testing.T) {
	simulate(t, tcpguard.Config{PeekTimeout: time.Hour}, func(s *server) {
		silent := s.dial("192.0.2.1")
		s.backlog.Close()
		s.wantDropped(silent)
	})
}

func TestInnerErrorsReachAcceptAndAreNotFinal(t *testing.T) {
	inner := &backlog{make(chan net.Conn, 1), make(chan error, 1), make(chan struct{})}
	ln := newGuard(t, tcpguard.Config{}).Wrap(inner)
	defer ln.Close()
	inner.errs <- syscall.EMFILE
	if _, err := ln.Accept(); !errors.Is(err, syscall.EMFILE) {
		t.Fatalf("Accept: %v, want EMFILE", err)
	}
	_, far := net.Pipe()
	inner.queue <- far
	c, err := ln.Accept()
	if err != nil {
		t.Fatal(err)
	}
	c.Close()
}
