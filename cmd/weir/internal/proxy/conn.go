package proxy

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"
)

// A roomListener accepts the connections for which the room has space.
type roomListener struct {
	net.Listener
	server *Server
}

func (l roomListener) Accept() (net.Conn, error) {
	for {
		socket, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		holder, trusted := l.server.peers.Load().peer(socket.RemoteAddr().String())
		if trusted {
			holder = netip.Addr{} // its requests are charged to their clients
		}
		c := &clientConn{Conn: socket, room: l.server.room}
		c.hold = hold{use: opening, cost: c.room.conn, end: c.closeNow}
		c.metered.Store(true)
		if c.room.enter(&c.hold, holder) {
			return c, nil
		}
		socket.Close()
	}
}

// A clientConn is a client's connection, under any TLS.
type clientConn struct {
	net.Conn
	room *room
	hold hold

	metered atomic.Bool // what it reads now takes more memory
	lingers atomic.Bool // the client may still be sending when it is closed
}

type connKey struct{}

// follow makes server tell each of its connections what it is used for.
func follow(server *http.Server) *http.Server {
	server.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, under[*clientConn](c))
	}
	server.ConnState = func(c net.Conn, state http.ConnState) {
		switch state {
		case http.StateActive:
			under[*clientConn](c).turn(carrying)
		case http.StateIdle:
			under[*clientConn](c).turn(idle)
		default: // Accept and Close see to the rest
		}
	}
	return server
}

// under returns the T that c is, or that its TLS runs over.
func under[T net.Conn](c net.Conn) T {
	for {
		if own, ok := c.(T); ok {
			return own
		}
		c = c.(interface{ NetConn() net.Conn }).NetConn()
	}
}

func (c *clientConn) turn(u use) {
	c.room.turn(&c.hold, u)
	c.metered.Store(true)
}

// beginHTTP1 notes that a request has been read, whose body is read only as it is used.
// net/http tells nothing of a request that was already in its buffer.
func (c *clientConn) beginHTTP1() {
	c.room.turn(&c.hold, carrying)
	c.metered.Store(false)
}

func (c *clientConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n == 0 || !c.metered.Load() {
		return n, err
	}
	if !c.room.receive(&c.hold, n) {
		c.closeNow()
		return 0, &net.OpError{Op: "read", Net: "tcp", Err: net.ErrClosed}
	}
	return n, err
}

func (c *clientConn) CloseWrite() error { return closeWrite(c.Conn) }

func closeWrite(c net.Conn) error { return c.(interface{ CloseWrite() error }).CloseWrite() }

func (c *clientConn) Close() error {
	c.room.turn(&c.hold, idle)
	if c.lingers.Swap(false) {
		go c.linger()
	} else {
		c.closeNow()
	}
	return nil
}

func (c *clientConn) closeNow() {
	c.room.leave(&c.hold)
	c.Conn.Close()
}

// linger discards the rest of a body. Closing with bytes unread resets the connection,
// and a client that writes all before it reads would never see its answer.
func (c *clientConn) linger() {
	const silence, most = 2 * time.Second, 30 * time.Second
	defer c.closeNow()
	buffer, err := make([]byte, 8<<10), c.CloseWrite()
	for began := time.Now(); err == nil && time.Since(began) < most; {
		_ = c.SetReadDeadline(time.Now().Add(silence)) // if it fails, so does the read
		_, err = c.Conn.Read(buffer)
	}
}
