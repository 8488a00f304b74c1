package tcpguard

import (
	"container/list"
	"errors"
	"net"
	"sync"
	"sync/atomic"
)

// A listener takes sockets only while an Accept has nothing to return, so an
// application that stops accepting leaves the queueing to the kernel. Each
// connection that has to wait for bytes does so on a goroutine of its own. While
// there are any, Accept must be able to wake for them, and so leaves the taking
// to yet another goroutine.
type listener struct {
	inner net.Listener
	guard *Guard

	taking  chan struct{} // full while a goroutine takes sockets
	ready   chan accepted // to Accept
	vacated chan struct{} // signals that a connection has left pending
	closed  chan struct{}

	awaited atomic.Int64 // connections given to await, and not yet delivered or dropped

	mu      sync.Mutex // also orders workers.Go before workers.Wait
	pending list.List  // of waiter, oldest first
	workers sync.WaitGroup
}

// An accepted is something for Accept to return, unless it is zero.
type accepted struct {
	conn *conn
	err  error
}

func (a accepted) isZero() bool { return a.conn == nil && a.err == nil }

func (l *listener) Addr() net.Addr { return l.inner.Addr() }

func (l *listener) Accept() (net.Conn, error) {
	for {
		c, err := l.next()
		if err != nil {
			return nil, err
		}
		if !l.guard.pace.wait(l.closed) {
			c.drop(unavailable)
			return nil, l.errClosed()
		}
		// The brake may have been set while the connection waited.
		if l.guard.Gate().Brake().Engaged("") {
			c.drop(braked)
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
			if l.awaited.Load() > 0 {
				l.takeAside()
			} else if a := l.takeHere(); !a.isZero() {
				return a.conn, a.err
			}
		case <-l.closed:
		}
	}
	return nil, l.errClosed()
}

func (l *listener) takeHere() accepted {
	defer func() { <-l.taking }()
	return l.take()
}

func (l *listener) takeAside() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isClosed() {
		return
	}
	l.workers.Go(func() {
		if a := l.take(); !a.isZero() {
			l.deliver(a)
		}
		<-l.taking
	})
}

// take accepts sockets until one is not refused outright. It returns nothing if
// that one has to wait for bytes, or if the listener is closed.
func (l *listener) take() accepted {
	for !l.isClosed() {
		socket, err := l.inner.Accept()
		if errors.Is(err, net.ErrClosed) {
			l.shut() // somebody may have closed the inner listener itself
		} else if err != nil {
			return accepted{err: err}
		} else if c, refused := l.screen(socket); !refused {
			return accepted{conn: c}
		}
	}
	return accepted{}
}

// screen decides all that it can without reading, before anything is allocated
// for the connection. It returns the connection if nothing is left to wait for.
func (l *listener) screen(socket net.Conn) (_ *conn, refused bool) {
	r, sniff := l.guard.core.Rules.Load(), l.guard.core.Sniffs()
	peer := socket.RemoteAddr()
	if r.trusts(peer) {
		c := newConn(socket, r)
		l.await(c, func() bool { return c.readHeader() && c.admit() && c.peek(sniff) })
		return nil, false
	}
	if r.shares { // the store may have to be asked, and others must not wait for that
		c := newConn(socket, r)
		l.await(c, func() bool { return c.admit() && c.peek(sniff) })
		return nil, false
	}
	ticket, decision := r.admit(peer)
	if !decision.Admitted() {
		socket.Close()
		return nil, true
	}
	c := newConn(socket, r)
	c.hold(ticket) // nobody else knows of c, so it has not ended
	if r.PeekTimeout > 0 {
		l.await(c, func() bool { return c.peek(sniff) })
		return nil, false
	}
	return c, false
}

func (l *listener) deliver(a accepted) {
	select {
	case l.ready <- a:
	case <-l.closed:
		if a.conn != nil {
			a.conn.drop(unavailable)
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
		c.drop(unavailable)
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
