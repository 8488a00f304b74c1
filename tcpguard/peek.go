package tcpguard

import (
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/request"
)

// A peer that dribbles its bytes could have the sniffer run for each of them.
// After eagerReads, bytes are left to gather for readGap between reads.
const (
	eagerReads = 16
	readGap    = 50 * time.Millisecond
)

// fill reads from the socket once, and adds to the unread bytes. The buffer
// starts small, so that a silent peer costs little.
func (c *conn) fill() error {
	if len(c.unread) == cap(c.unread) {
		c.unread = slices.Grow(c.unread, max(512, 3*len(c.unread)))
	}
	n, err := c.Conn.Read(c.unread[len(c.unread):cap(c.unread)])
	c.unread = c.unread[:len(c.unread)+n]
	if n > 0 {
		return nil // the next read meets the error again
	}
	return err
}

// allow gives the reads that follow d in all, and returns the function that
// lifts the deadline. Without it a peer could wait for ever, so a socket that
// takes no deadline is closed, and the reads fail.
func (c *conn) allow(d time.Duration) (lift func()) {
	if c.SetReadDeadline(time.Now().Add(d)) != nil {
		c.drop(unavailable)
	}
	return func() { _ = c.SetReadDeadline(time.Time{}) } // fails only on a closed socket
}

// refuseSoftly refuses a connection, unless shadow mode relaxes that.
func (c *conn) refuseSoftly(why cause) admission.Decision {
	decision := admission.Decision{Reason: why.reason, Shadow: request.Ticket(c.ticket).RefuseSoftly(engine.Reason(why.reason)).Shadow}
	if !decision.Admitted() && c.ctx.Err() == nil { // or it has been counted already
		c.rules.guard.drops.Count(why.name)
	}
	return decision
}

// peek waits for the first bytes, if the rules ask for them, and judges them.
// It closes a connection that does not pass.
func (c *conn) peek(sniff bool) bool {
	if c.rules.PeekTimeout <= 0 {
		return true
	}
	defer c.allow(c.rules.PeekTimeout)()
	decision := c.checkPrefix()
	if sniff && decision.Admitted() && len(c.unread) > 0 {
		decision = c.sniff()
	}
	if !decision.Admitted() {
		c.Close()
	}
	return decision.Admitted()
}

func (c *conn) checkPrefix() admission.Decision {
	for {
		switch matched, possible := matchPrefix(c.rules.FirstBytes, c.unread); {
		case matched:
			return admission.Decision{}
		case !possible:
			return c.refuseSoftly(badFirstBytes)
		}
		if err := c.fill(); err != nil {
			return c.refuseSoftly(blame(err, lateFirstBytes, badFirstBytes))
		}
	}
}

// sniff asks the sniffer until it knows the bytes, or no more can come.
func (c *conn) sniff() (decision admission.Decision) {
	more := true
	for reads := 0; ; reads++ {
		more = more && len(c.unread) < admission.MaxSniff
		c.hint, decision = c.ticket.Sniff(c.unread, more)
		if !more || c.hint.Verdict != admission.Unrecognised {
			return decision
		}
		if reads >= eagerReads {
			select {
			case <-time.After(readGap):
			case <-c.ctx.Done():
			}
		}
		err := c.fill()
		more = err == nil
		if !more && !errors.Is(err, io.EOF) && !errors.Is(err, os.ErrDeadlineExceeded) {
			// A socket reports a reset only once, so the application would
			// take what it had read for a whole message.
			c.drop(badFirstBytes)
			return admission.Decision{Reason: admission.Malformed}
		}
	}
}
