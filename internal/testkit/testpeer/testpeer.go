// Package testpeer lets a test reach a UDP or TCP guard from any address. The
// addresses are only data: there is no socket.
package testpeer

import (
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"
)

var errDrained = errors.New("testpeer: nothing is waiting")

// UDP wraps a pretended socket with a guard's Wrap method. It returns a function
// that delivers one datagram, and reports whether the guard let it through.
func UDP[C net.PacketConn](tb testing.TB, wrap func(net.PacketConn) (C, error)) func(from netip.AddrPort) bool {
	inner, buf := new(socket), make([]byte, 2048)
	guarded, err := wrap(inner)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { guarded.Close() })
	return func(from netip.AddrPort) bool {
		inner.next = net.UDPAddrFromAddrPort(from)
		_, _, err := guarded.ReadFrom(buf)
		if err != nil && !errors.Is(err, errDrained) {
			tb.Fatal(err)
		}
		return err == nil
	}
}

type socket struct {
	net.PacketConn
	next net.Addr
}

func (s *socket) ReadFrom(b []byte) (int, net.Addr, error) {
	from := s.next
	s.next = nil
	if from == nil {
		return 0, nil, errDrained
	}
	return copy(b, "hello"), from, nil
}

func (*socket) LocalAddr() net.Addr             { return &net.UDPAddr{} }
func (*socket) SetReadDeadline(time.Time) error { return nil }
func (*socket) Close() error                    { return nil }

// TCP wraps a pretended listener with a guard's Wrap method. It returns a function
// that connects, and returns the server's side, or nil if the guard refused it.
// Such a connection can only be closed.
func TCP(tb testing.TB, wrap func(net.Listener) net.Listener) func(from netip.Addr) net.Conn {
	inner := new(listener)
	guarded := wrap(inner)
	tb.Cleanup(func() { guarded.Close() })
	return func(from netip.Addr) net.Conn {
		inner.next = &conn{from: net.TCPAddrFromAddrPort(netip.AddrPortFrom(from, 1024))}
		c, err := guarded.Accept()
		if err != nil && !errors.Is(err, errDrained) {
			tb.Fatal(err)
		}
		return c
	}
}

type listener struct{ next net.Conn }

func (l *listener) Accept() (net.Conn, error) {
	c := l.next
	l.next = nil
	if c == nil {
		return nil, errDrained
	}
	return c, nil
}

func (*listener) Addr() net.Addr { return &net.TCPAddr{} }
func (*listener) Close() error   { return nil }

type conn struct {
	net.Conn
	from net.Addr
}

func (c *conn) RemoteAddr() net.Addr { return c.from }
func (*conn) LocalAddr() net.Addr    { return &net.TCPAddr{} }
func (*conn) Close() error           { return nil }
