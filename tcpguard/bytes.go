package tcpguard

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/plan"
	"github.com/weir/weir/internal/request"
)

// ErrOverLimit is what a read or a write fails with when a limit of bytes has
// refused it. The connection is closed, and this is the cause of its [Context],
// as it is after a second [Fail].
var ErrOverLimit = errors.New("tcpguard: the connection is over a limit")

// meterPiece returns the most bytes to charge at once, or 0 if no limit counts
// them. Many connections can each wait for a piece within a limit's wait.
func meterPiece(limits []*engine.Limit) (size int) {
	const largest, waiters = 32 << 10, 64
	for _, l := range limits {
		if l.Unit != plan.Bytes {
			continue
		}
		size = min(cmp.Or(size, largest), max(l.Spec.MaxCost(false), 1))
		if rate := l.Terms.Rate; l.Wait > 0 && rate.Count > 0 {
			inWait := float64(rate.Count) * l.Wait.Seconds() / rate.Per.Seconds()
			size = int(min(float64(size), max(inWait/waiters, 1)))
		}
	}
	return size
}

// A flow is one direction of a connection. Its deadline ends a wait for a limit,
// as it would a wait for the socket.
type flow struct {
	mu        sync.Mutex
	deadline  time.Time
	interrupt *time.Timer // of the wait in progress, or nil
}

func (f *flow) isPastDeadline() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return !f.deadline.IsZero() && time.Until(f.deadline) <= 0
}

func (f *flow) setDeadline(t time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.deadline = t
	f.arm()
}

func (f *flow) arm() {
	switch {
	case f.interrupt == nil:
	case f.deadline.IsZero():
		f.interrupt.Stop()
	default:
		f.interrupt.Reset(time.Until(f.deadline))
	}
}

// watch has cancel called at the deadline, until stop is.
func (f *flow) watch(cancel func()) (stop func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.interrupt = time.AfterFunc(time.Hour, cancel)
	f.arm()
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.interrupt.Stop()
		f.interrupt = nil
	}
}

// pay charges n bytes, and waits if the limits allow that. Calls for one flow
// must not overlap.
func (c *conn) pay(op string, f *flow, n int) error {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	defer f.watch(cancel)()
	var err error
	switch decision := request.Ticket(c.ticket).Pass(ctx, n); {
	case decision.Admitted():
		return nil
	case c.ctx.Err() != nil:
		err = net.ErrClosed
	case ctx.Err() != nil:
		err = os.ErrDeadlineExceeded
	case admission.Reason(decision.Reason) == admission.Braked:
		return nil // the brake is closing the connection, with a cause of its own
	default:
		err = ErrOverLimit
		_ = c.end(cause{}, err) // the gate has counted it
	}
	return c.opError(op, err)
}

func (c *conn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: c.LocalAddr().Network(), Source: c.LocalAddr(), Err: err}
}

func (c *conn) metered() bool { return c.rules.meterPiece > 0 }

// readMetered pays for bytes once they have come, since only then is their number known.
func (c *conn) readMetered(p []byte) (int, error) {
	c.metering.Lock()
	defer c.metering.Unlock()
	if c.unpaid > 0 {
		if err := c.pay("read", &c.in, c.unpaid); err != nil {
			return 0, err
		}
		c.unpaid = 0
	}
	n, err := c.read(p[:min(len(p), c.rules.meterPiece)])
	if n == 0 {
		return 0, err
	}
	if refusal := c.pay("read", &c.in, n); errors.Is(refusal, os.ErrDeadlineExceeded) {
		c.unpaid = n
	} else if refusal != nil {
		return 0, refusal
	}
	return n, err
}
