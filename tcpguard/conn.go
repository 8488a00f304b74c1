package tcpguard

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/internal/request"
)

// A conn is a connection from the moment that it has to be remembered. One
// goroutine takes it through its header and its first bytes, and then hands it
// to the application; any goroutine may end it at any time.
type conn struct {
	net.Conn
	rules *rules

	// Fixed once Accept has returned.
	remote net.Addr
	local  net.Addr // from a PROXY header, or nil
	hint   admission.Hint

	reading  sync.Mutex
	unread   []byte      // taken from the socket, and still due to the application
	buffered atomic.Bool // unread is not empty
	writing  sync.Mutex  // keeps a write whole that is sent in pieces
	stall    stall

	in, out  flow
	metering sync.Mutex // held throughout a metered read
	unpaid   int        // bytes that were read, and whose wait a deadline cut short

	failed atomic.Bool // Fail has been called

	ctx      context.Context
	cancel   context.CancelCauseFunc
	released sync.Once

	mu       sync.Mutex
	ended    bool
	ticket   admission.Ticket
	unbrake  func() bool
	watchdog *time.Timer
}

func newConn(socket net.Conn, r *rules) *conn {
	c := &conn{Conn: socket, rules: r, remote: ownAddr(socket)}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c
}

// admit judges by the policy that came with r, so that a connection sees all of an update or none.
func (r *rules) admit(client net.Addr) (admission.Ticket, engine.Decision) {
	t, d := request.Admit(nil, r.gate, &engine.Input{Addr: ipOf(client), Keep: true}, nil) //nolint:staticcheck // nil is how a request says that it cannot wait
	return admission.Ticket(t), d
}

// ipOf returns the zero Addr for a peer that has none, such as a Unix socket's.
func ipOf(a net.Addr) netip.Addr { return guard.AddrPort(a).Addr().WithZone("") }

// admit asks for the ticket of a connection whose client has become known.
func (c *conn) admit() bool {
	ticket, decision := c.rules.admit(c.RemoteAddr())
	if !decision.Admitted() {
		c.Close()
		return false
	}
	return c.hold(ticket)
}

// hold makes the connection free the ticket when it ends, and end when the
// brake says so. It reports false if the connection has ended already.
func (c *conn) hold(ticket admission.Ticket) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		settle(ticket)
		return false
	}
	c.ticket = ticket
	c.rules.guard.add(c)
	if request.Ticket(ticket).Needs(engine.NeedContext) {
		stopped := ticket.Context(context.Background())
		c.unbrake = context.AfterFunc(stopped, func() { _ = c.end(braked, context.Cause(stopped)) })
	}
	return true
}

// settle frees a ticket. However a connection ends, only Fail makes it a failure.
func settle(ticket admission.Ticket) {
	ticket.Succeed()
	ticket.Done()
}

// open readies the connection for the application, unless it has ended.
func (c *conn) open() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return false
	}
	c.buffered.Store(len(c.unread) > 0)
	if c.watched() {
		c.watchdog = time.AfterFunc(c.rules.IdleTimeout, c.checkProgress)
	}
	return true
}

// drop refuses a connection that the application has not seen.
func (c *conn) drop(why cause) { _ = c.end(why, net.ErrClosed) }

func (c *conn) Close() error { return c.end(cause{}, net.ErrClosed) }

// end closes the socket. It frees the slots first, so that a client who sees
// the close and comes straight back finds them free.
func (c *conn) end(why cause, err error) error {
	c.released.Do(func() { c.release(why, err) })
	return c.Conn.Close()
}

// release counts the cause, unless it is zero, and frees all but the socket.
func (c *conn) release(why cause, err error) {
	c.mu.Lock()
	c.ended = true // from here on the fields under mu stay as they are
	c.mu.Unlock()
	if c.unbrake != nil {
		c.unbrake()
	}
	if c.watchdog != nil {
		c.watchdog.Stop()
	}
	c.rules.guard.remove(c)
	if why.name != "" {
		c.rules.guard.drops.Count(why.name)
	}
	switch reason := why.reason; {
	case reason == 0:
	case c.ticket == admission.Ticket{}: // a proxy that has not yet named the client
		c.rules.gate.Refuse(&engine.Input{Addr: ipOf(c.Conn.RemoteAddr())}, engine.Reason(reason))
	default:
		c.ticket.Refuse(reason)
	}
	settle(c.ticket)
	c.cancel(err)
}

func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) LocalAddr() net.Addr {
	if c.local != nil {
		return c.local
	}
	return c.Conn.LocalAddr()
}

// NetConn returns the socket. A conn has no SyscallConn of its own, because
// package os would then splice from it, past the unread bytes and the watchdog.
func (c *conn) NetConn() net.Conn { return c.Conn }
