package udpguard

import (
	"errors"
	"net"
	"net/netip"

	"github.com/weir/weir/internal/guard"
)

// WriteTo sends a datagram. With sessions on it fails with [ErrNoSession] or
// [ErrAmplification] rather than send what the peer has not earned, as do the
// other writes.
func (c *Conn) WriteTo(b []byte, addr net.Addr) (int, error) {
	udpAddr, _ := addr.(*net.UDPAddr)
	if c.udp != nil && udpAddr != nil && udpAddr.IP != nil {
		return c.send(b, guard.AddrPort(addr), localOf(udpAddr))
	}
	if _, err := c.permit(len(b), guard.AddrPort(addr), proved); err != nil {
		return 0, err
	}
	return c.pc.WriteTo(b, addr)
}

// WriteToUDPAddrPort is like WriteTo, and allocates nothing.
func (c *Conn) WriteToUDPAddrPort(b []byte, addr netip.AddrPort) (int, error) {
	return c.send(b, unmap(addr), netip.Addr{})
}

// WriteMsgUDP is like WriteTo with control messages, as
// [net.UDPConn.WriteMsgUDP] is. They alone choose the source address.
func (c *Conn) WriteMsgUDP(b, oob []byte, addr *net.UDPAddr) (n, oobn int, err error) {
	if c.udp == nil {
		return 0, 0, c.opError("write", errNotUDP)
	}
	c.warnOfQUIC(b)
	if _, err := c.permit(len(b), guard.AddrPort(addr), proved); err != nil {
		return 0, 0, err
	}
	return c.udp.WriteMsgUDP(b, oob, addr)
}

// permit charges a write to the peer's session, if sessions are on, and returns
// the address that the session sends to. The peer is trusted no further than atMost.
func (c *Conn) permit(size int, peer netip.AddrPort, atMost standing) (local netip.Addr, err error) {
	g := c.guard
	if g.core.Rules.Load().config.Sessions == nil {
		return local, nil
	}
	local, err = g.sessions.spend(peer, size, atMost, g.Gate().Now())
	switch {
	case err == nil:
		return local, nil
	case errors.Is(err, ErrNoSession):
		g.refusedWrites.Count("no_session")
	default:
		g.refusedWrites.Count("amplification")
	}
	return local, c.opError("write", err)
}

// send writes from local, or failing that from where the peer's session sends to.
func (c *Conn) send(b []byte, peer netip.AddrPort, local netip.Addr) (int, error) {
	known, err := c.permit(len(b), peer, proved)
	if err != nil {
		return 0, err
	}
	if !local.IsValid() {
		local = known
	}
	return c.transmit(b, peer, local)
}

// transmit writes what has been permitted.
func (c *Conn) transmit(b []byte, peer netip.AddrPort, local netip.Addr) (int, error) {
	switch {
	case c.udp == nil:
		return c.pc.WriteTo(b, net.UDPAddrFromAddrPort(peer))
	case !c.wildcard || !local.IsValid():
		return c.udp.WriteToUDPAddrPort(b, peer)
	}
	var room controlBuffer
	n, _, err := c.udp.WriteMsgUDPAddrPort(b, room.source(local), peer)
	return n, err
}
