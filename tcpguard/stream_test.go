package tcpguard_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/tcpguard"
)

func TestWatchdogClosesOnlyAfterAQuietSpell(t *testing.T) {
	simulate(t, tcpguard.Config{IdleTimeout: time.Minute}, func(s *server) {
		client := s.dial("192.0.2.1")
		c := s.served()
		for _, ends := range [][2]net.Conn{{client, c}, {client, c}, {c, client}, {c, client}} {
			sleep(59 * time.Second)
			send(ends[0], "x")
			wantRead(s, ends[1], "x")
		}
		start := time.Now()
		if _, err := c.Write([]byte("never read")); err == nil || time.Since(start) != time.Minute {
			s.Errorf("a stalled Write returned %v after %v", err, time.Since(start))
		}
		if cause := context.Cause(tcpguard.Context(c)); !errors.Is(cause, tcpguard.ErrIdle) {
			s.Errorf("cause: %v", cause)
		}
		s.wantLive(0)
		s.wantRefused(admission.TimedOut, 1)
	})
}

func TestWatchdogSeesProgressInsideOneLongCall(t *testing.T) {
	simulate(t, tcpguard.Config{IdleTimeout: time.Minute}, func(s *server) {
		client := s.dial("192.0.2.1")
		c := s.served()
		go func() { _, _ = c.Write(make([]byte, 4<<20)) }()
		for range 8 {
			sleep(50 * time.Second)
			_, err := io.CopyN(io.Discard, client, 512<<10)
			must(s, err)
		}

		trickle, source := io.Pipe()
		defer source.Close()
		go func() { _, _ = io.Copy(c, trickle) }()
		for range 8 {
			sleep(50 * time.Second)
			_, _ = source.Write([]byte("x"))
			wantRead(s, client, "x")
		}
	})
}

func TestIdleTimeoutCanBeOff(t *testing.T) {
	simulate(t, tcpguard.Config{IdleTimeout: budget.None}, func(s *server) {
		client := s.dial("192.0.2.1")
		c := s.served()
		sleep(1000 * time.Hour)
		send(c, "x")
		wantRead(s, client, "x")
	})
}

func TestClosedConnectionYieldsNoPeekedBytes(t *testing.T) {
	simulate(t, tcpguard.Config{PeekTimeout: time.Second}, func(s *server) {
		c := s.admit("192.0.2.1", "x")
		c.Close()
		synctest.Wait()
		if n, err := c.Read(make([]byte, 1)); n != 0 || err == nil {
			s.Errorf("Read after Close: %d, %v", n, err)
		}
	})
}

func TestReadDeadlineAppliesToPeekedBytes(t *testing.T) {
	simulate(t, tcpguard.Config{PeekTimeout: time.Second}, func(s *server) {
		c := s.admit("192.0.2.1", "abc")
		for i, set := range []func(time.Time) error{c.SetReadDeadline, c.SetDeadline} {
			must(s, set(time.Now().Add(time.Second)))
			wantRead(s, c, "ab"[i:i+1])
			sleep(time.Second)
			if n, err := c.Read(make([]byte, 1)); n != 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
				s.Fatalf("Read after the deadline: %d, %v", n, err)
			}
		}
		must(s, c.SetDeadline(time.Time{}))
		wantRead(s, c, "c")
	})
}

// A resetSocket reports a reset once and then the end, as a kernel does.
type resetSocket struct {
	net.Conn
	reported bool
}

func (r *resetSocket) Read(p []byte) (int, error) {
	n, err := r.Conn.Read(p)
	if errors.Is(err, io.EOF) && !r.reported {
		r.reported = true
		return n, syscall.ECONNRESET
	}
	return n, err
}

func TestResetWhileSniffingIsNotServedAsACleanEnd(t *testing.T) {
	undecided := admission.SnifferFunc(func([]byte) (admission.Hint, error) { return admission.Hint{}, nil })
	simulate(t, tcpguard.Config{}, func(s *server) {
		near, far := net.Pipe()
		s.backlog.queue <- &resetSocket{Conn: far}
		send(near, "half a message")
		near.Close()
		s.wantDropped(far)
		s.wantRefused(admission.Malformed, 1)
	}, admission.WithSniffer(undecided))
}

func TestTimeThatTheServerSpendsWorkingIsNotIdle(t *testing.T) {
	simulate(t, tcpguard.Config{}, func(s *server) {
		client := s.dial("192.0.2.1", "query")
		c := s.served()
		wantRead(s, c, "query")
		sleep(15 * time.Minute)
		send(c, "answer")
		wantRead(s, client, "answer")

		sleep(15 * time.Minute)
		start := time.Now()
		drain(c)
		if waited := time.Since(start); waited != 10*time.Minute {
			s.Errorf("the silent client was waited for for %v", waited)
		}
		s.wantEnd(c, tcpguard.ErrIdle)
	})
}

func TestShortWaitsForASilentPeerAddUp(t *testing.T) {
	simulate(t, tcpguard.Config{IdleTimeout: time.Minute}, func(s *server) {
		c := s.admit("192.0.2.1")
		for i := range 9 {
			s.wantEnd(c, nil)
			must(s, c.SetReadDeadline(time.Now().Add(7*time.Second)))
			drain(c)
			sleep(time.Duration(i) * time.Second)
		}
		s.wantEnd(c, tcpguard.ErrIdle)
	})
}
