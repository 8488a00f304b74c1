package tcpguard

import (
	"container/list"
	"errors"
	"net"
	"sync"

	"github.com/weir/weir/admission"
)

// A listener takes sockets only while an Accept has nothing to return, so an
// application that stops accepting leaves the queueing to the kernel. Accept
// does not take them itself, since it must also wake for a connection whose
// first bytes have come. Each such connection waits on a goroutine of its own.
type listener struct {
	inner net.Listener
	guard *Guard

	taking  chan struct{} // full while a goroutine takes sockets
	ready   chan accepted // to Accept
	vacated chan struct{} // signals that a connection has left pending
	closed  chan struct{}

	mu      sync.Mutex // also orders workers.Go before workers.Wait
	pending list.List  // of waiter, oldest first
	workers sync.WaitGroup
}

type accepted struct {
	conn *conn
	err  error
}

func newListener(g *Guard, inner net.Listener) *listener {
	return &listener{
		inner: inner, guard: g,
		taking: make(chan struct{}, 1), ready: make(chan accepted),
		vacated: make(chan struct{}, 1), closed: make(chan struct{}),
	}
}

func (l *listener) Addr() net.Addr { return l.inner.Addr() }

func (l *listener) Accept() (net.Conn, error) {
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
		case l.taking <- struct{}{}:
			l.startTaking()
		case <-l.closed:
		}
	}
	return nil, l.errClosed()
}

func (l *listener) startTaking() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.isClosed() {
		l.workers.Go(l.take)
	}
}

// take accepts sockets until one is not refused outright.
func (l *listener) take() {
	defer func() { <-l.taking }()
	for !l.isClosed() {
		switch socket, err := l.inner.Accept(); {
		case errors.Is(err, net.ErrClosed):
			l.shut() // somebody may have closed the inner listener itself
		case err != nil:
			l.deliver(accepted{err: err})
			return
		case l.screen(socket):
			return
		}
	}
}

// screen decides all that it can without reading, before anything is allocated
// for the connection, and reports whether that let the socket go on.
func (l *listener) screen(socket net.Conn) bool {
	r := l.guard.rules.Load()
	peer := socket.RemoteAddr()
	if r.trusts(peer) {
		c := newConn(socket, r)
		l.await(c, func() bool { return c.readHeader() && c.admit() && c.peek(l.guard.gate.Sniffs()) })
		return true
	}
	ticket, decision := r.admit(peer)
	if !decision.Admitted() {
		socket.Close()
		return false
	}
	c := newConn(socket, r)
	c.hold(ticket) // nobody else knows of c, so it has not ended
	if r.PeekTimeout > 0 {
		l.await(c, func() bool { return c.peek(l.guard.gate.Sniffs()) })
	} else {
		l.deliver(accepted{conn: c})
	}
	return true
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

// shut makes every goroutine of the listener end, except one that is inside the
// inner listener's Accept.
func (l *listener) shut() {
	l.mu.Lock()
	if !l.isClosed() {
		close(l.closed)
	}
	var pending []*conn
	for l.pending.Len() > 0 {
		pending = append(pending, l.takeOldest())
	}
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
