package tcpguard

import (
	"net"
	"reflect"
	"sync"
)

var (
	byAddr sync.Map // each live *conn of any guard, by the pointer that its RemoteAddr returns
	busy   sync.Map // has a key for each *Guard with live connections
)

// find returns the guarded connection beneath c, or nil. It looks through the
// wrappers that have a NetConn method, as a tls.Conn does. Other wrappers pass
// on RemoteAddr, and each live connection is known by the pointer that it
// returns from that.
//
// Failing that, hidden says that c is of a type that could have one inside.
func find(c net.Conn) (guarded *conn, hidden bool) {
	for {
		switch layer := c.(type) {
		case nil:
			return nil, false
		case *conn:
			return layer, false
		case interface{ NetConn() net.Conn }:
			c = layer.NetConn()
			continue
		}
		if a := c.RemoteAddr(); isHandle(a) {
			if guarded, ok := byAddr.Load(a); ok {
				return guarded.(*conn), false
			}
		}
		return nil, !isBare(c)
	}
}

// isBare reports whether c is a socket or a pipe of package net, and so wraps nothing.
func isBare(c net.Conn) bool {
	t := reflect.TypeOf(c)
	return t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "net"
}

// isHandle reports whether a can stand for its connection.
func isHandle(a net.Addr) bool {
	switch a := a.(type) {
	case *net.TCPAddr:
		return a != nil
	case *net.UnixAddr:
		return a != nil
	}
	return false
}

// ownAddr returns the socket's remote address as a pointer that no other
// connection has. Package net sees to that for its own sockets.
func ownAddr(socket net.Conn) net.Addr {
	a := socket.RemoteAddr()
	if isBare(socket) || !isHandle(a) {
		return a
	}
	if tcp, ok := a.(*net.TCPAddr); ok {
		return new(*tcp)
	}
	return new(*a.(*net.UnixAddr))
}

// escapesCharge reports whether a call on a hidden connection may have got past
// some guard's limits, and logs that once for each such guard.
func escapesCharge(c net.Conn) (escapes bool) {
	for key := range busy.Range {
		g := key.(*Guard)
		if r := g.core.Rules.Load(); r.enforces(byIdentity) || r.enforces(ofFailures) {
			escapes = true
			g.hiddenWarning.Do(func() {
				g.Gate().Logger().Error("weir: tcpguard cannot find the guarded connection, so Identify refuses and Fail charges nothing; "+
					"it is closed, or its wrapper changes RemoteAddr and needs a method NetConn() net.Conn", "type", reflect.TypeOf(c).String())
			})
		}
	}
	return escapes
}
