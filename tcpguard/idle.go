package tcpguard

import (
	"errors"
	"sync"
	"time"
)

// ErrIdle is the cause of a connection's [Context] when the idle timeout has
// closed it.
var ErrIdle = errors.New("tcpguard: the connection made no progress within idle_timeout")

// A stall measures how long the peer has kept the application waiting: the time
// spent in reads and writes since a byte last moved. Time that the application
// spends on anything else is not the peer's fault.
type stall struct {
	mu     sync.Mutex
	calls  int           // in progress
	since  time.Time     // when waited was brought up to date
	waited time.Duration // before since
}

func (s *stall) update() {
	now := time.Now()
	if s.calls > 0 {
		s.waited += now.Sub(s.since)
	}
	s.since = now
}

func (s *stall) length() (waited time.Duration, growing bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.update()
	return s.waited, s.calls > 0
}

func (c *conn) watched() bool { return c.rules.IdleTimeout > 0 }

// beginCall and endCall surround each read from the socket and each write to it.
func (c *conn) beginCall() {
	if s := &c.stall; c.watched() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.update()
		s.calls++
	}
}

func (c *conn) endCall(moved int) {
	if s := &c.stall; c.watched() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.update()
		s.calls--
		if moved > 0 {
			s.waited = 0
		}
	}
}

// checkProgress runs when the connection may have been idle for too long. Reads
// and writes only note the time, which costs less than moving a timer.
func (c *conn) checkProgress() {
	waited, growing := c.stall.length()
	left := c.rules.IdleTimeout - waited
	if left <= 0 {
		_ = c.end(idle, ErrIdle)
		return
	}
	if !growing {
		left = max(left, c.rules.IdleTimeout/100) // or a sliver that is left would keep the timer busy
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended {
		c.watchdog.Reset(left)
	}
}
