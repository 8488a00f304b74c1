package tcpguard

import (
	"container/list"
	"errors"
	"net"
	"sync"

	"github.com/weir/weir/admission"
)

// A listener takes sockets from the inner listener on one goroutine, the pump,
// and gives each connection that has to wait for bytes a goroutine of its own.
// The pump takes a socket only when an Accept has nothing to return, so an
// application that stops accepting leaves the queueing to the kernel.
type listener struct {
	inner net.Listener
	guard *Guard

	wanted chan struct{} // from Accept to the pump
	ready  chan accepted // to Accept
	closed chan struct{}

	mu      sync.Mutex // also orders workers.Go before workers.Wait
	pumping bool
	pending list.List // of *conn that wait for bytes, oldest first
	workers sync.WaitGroup
}

type accepted struct {
	conn *conn
	err  error
}

func newListener(g *Guard, inner net.Listener) *listener {
	return &listener{
		inner: inner, guard: g,
		wanted: make(chan struct{}), ready: make(chan accepted), closed: make(chan struct{}),
	}
}

func (l *listener) Addr() net.Addr { return l.inner.Addr() }

func (l *listener) Accept() (net.Conn, error) {
	l.startPump()
	for {
		c, err := l.next()
		if err != nil {
			return nil, err
		}
		if !l.guard.pace.wait(l.closed) {
			c.drop(admission.Unavailable)
			return nil, l.errClosed()
		}
		// The brake may have been set while the connection waited.
		if l.guard.gate.Brake().Engaged("") {
			c.drop(admission.Braked)
		} else if c.open() {
			return c, nil
		}
	}
}

// next returns an admitted connection, or the inner listener's error.
func (l *listener) next() (*conn, error) {
	for !l.isClosed() {
		select {
		case a := <-l.ready:
			return a.conn, a.err
		default:
		}
		select {
		case a := <-l.ready:
			return a.conn, a.err
		case l.wanted <- struct{}{}:
		case <-l.closed:
		}
	}
	return nil, l.errClosed()
}

func (l *listener) startPump() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.pumping && !l.isClosed() {
		l.pumping = true
		l.workers.Go(l.pump)
	}
}

func (l *listener) pump() {
	for {
		select {
		case <-l.wanted:
		case <-l.closed:
			return
		}
		socket, err := l.inner.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			l.shut() // somebody may have closed the inner listener itself
		case err != nil:
			l.deliver(accepted{err: err})
		default:
			l.screen(socket)
		}
	}
}

// screen decides all that it can without reading, before anything is allocated
// for the connection.
func (l *listener) screen(socket net.Conn) {
	r := l.guard.rules.Load()
	peer := socket.RemoteAddr()
	if r.trusts(peer) {
		c := newConn(socket, r)
		l.await(c, func() bool { return c.readHeader() && c.admit() && c.peek(l.guard.gate.Sniffs()) })
		return
	}
	ticket, decision := r.admit(peer)
	if !decision.Admitted() {
		socket.Close()
		return
	}
	c := newConn(socket, r)
	switch {
	case !c.hold(ticket):
	case r.PeekTimeout > 0:
		l.await(c, func() bool { return c.peek(l.guard.gate.Sniffs()) })
	default:
		l.deliver(accepted{conn: c})
	}
}

// await runs steps, which wait for the peer, on a new goroutine, and delivers
// the connection if they pass it. Steps that do not pass it close it.
func (l *listener) await(c *conn, steps func() bool) {
	l.mu.Lock()
	if l.isClosed() {
		l.mu.Unlock()
		c.drop(admission.Unavailable)
		return
	}
	displaced := l.takePending(c.rules.MaxPending - 1)
	place := l.pending.PushBack(c)
	l.workers.Go(func() {
		passed := steps()
		l.mu.Lock()
		if passed = passed && place.Value != nil; place.Value != nil {
			l.pending.Remove(place)
		}
		l.mu.Unlock()
		if passed {
			l.deliver(accepted{conn: c})
		}
	})
	l.mu.Unlock()
	for _, old := range displaced {
		old.drop(admission.SessionLimit)
	}
}

// takePending removes the oldest pending connections until keep are left. The
// caller must hold l.mu, and drop them once it does not: that calls observers.
func (l *listener) takePending(keep int) (taken []*conn) {
	for l.pending.Len() > keep {
		place := l.pending.Front()
		taken = append(taken, l.pending.Remove(place).(*conn))
		place.Value = nil // tells its goroutine not to deliver it
	}
	return taken
}

func (l *listener) deliver(a accepted) {
	select {
	case l.ready <- a:
	case <-l.closed:
		if a.conn != nil {
			a.conn.drop(admission.Unavailable)
		}
	}
}

func (l *listener) Close() error {
	l.shut()
	err := l.inner.Close()
	l.workers.Wait()
	return err
}

// shut makes every goroutine of the listener end, except a pump that is inside
// the inner listener's Accept.
func (l *listener) shut() {
	l.mu.Lock()
	if !l.isClosed() {
		close(l.closed)
	}
	pending := l.takePending(0)
	l.mu.Unlock()
	for _, c := range pending {
		c.drop(admission.Unavailable)
	}
}

func (l *listener) isClosed() bool {
	select {
	case <-l.closed:
		return true
	default:
		return false
	}
}

func (l *listener) errClosed() error {
	addr := l.Addr()
	return &net.OpError{Op: "accept", Net: addr.Network(), Addr: addr, Err: net.ErrClosed}
}
