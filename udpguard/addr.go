package udpguard

import (
	"crypto/rand"
	"net"
	"net/netip"
)

// A reply from a wildcard socket has to leave from the address that was asked.
// Servers hand WriteTo the net.Addr that ReadFrom gave them, so that is where
// the local address travels; but they also insist on a plain *net.UDPAddr. It
// therefore lies in the spare capacity of the IP slice, behind a mark that no
// peer can know. A copy of the address loses it, and is routed as usual.
const (
	markLen  = 8
	routeLen = markLen + net.IPv6len
)

var routeMark = rand.Text()[:markLen]

func newUDPAddr(peer netip.AddrPort, local netip.Addr) *net.UDPAddr {
	a := new(struct {
		net.UDPAddr
		bytes [net.IPv6len + routeLen]byte
	})
	a.Port, a.Zone = int(peer.Port()), peer.Addr().Zone()
	*(*[net.IPv6len]byte)(a.bytes[:]) = peer.Addr().As16()
	start, end := 0, net.IPv6len
	if peer.Addr().Is4() {
		start = net.IPv6len - net.IPv4len
	}
	if local.IsValid() {
		copy(a.bytes[end:], routeMark)
		*(*[net.IPv6len]byte)(a.bytes[end+markLen:]) = local.As16()
		end += routeLen
	}
	a.IP = a.bytes[start:net.IPv6len:end]
	return &a.UDPAddr
}

// localOf returns the address that newUDPAddr put behind addr, if it did.
func localOf(addr *net.UDPAddr) netip.Addr {
	if addr == nil {
		return netip.Addr{}
	}
	route := addr.IP[len(addr.IP):cap(addr.IP)]
	if len(route) != routeLen || string(route[:markLen]) != routeMark {
		return netip.Addr{}
	}
	return netip.AddrFrom16([net.IPv6len]byte(route[markLen:])).Unmap()
}

func (d *datagram) addr() net.Addr {
	if d.from != nil {
		return d.from
	}
	return newUDPAddr(d.peer, d.local())
}
