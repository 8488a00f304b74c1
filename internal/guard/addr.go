package guard

import (
	"net"
	"net/netip"
)

// AddrPort returns a socket's peer, with an IPv4 one never in its IPv6 form. It
// returns the zero AddrPort for an address that is not IP.
func AddrPort(addr net.Addr) netip.AddrPort {
	var peer netip.AddrPort
	switch addr := addr.(type) {
	case nil:
	case *net.UnixAddr: // the peer chooses its own name
	case *net.TCPAddr:
		peer = addr.AddrPort()
	case *net.UDPAddr:
		peer = addr.AddrPort()
	default:
		peer, _ = netip.ParseAddrPort(addr.String())
	}
	return netip.AddrPortFrom(peer.Addr().Unmap(), peer.Port())
}
