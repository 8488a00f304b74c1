package main

import (
	"encoding/binary"
	"net/netip"
	"slices"
)

// The datagrams. Each starts with four letters, and has a fixed size.
//
//	peer    HELO  padding, so that the answer is no larger
//	server  COOK  cookie
//	peer    BIND  lease, role, cookie, private address, MAC of all that under the capability
//	server  MEET  lease, the other's public address, the other's private address
//
// A cookie is a time and the server's MAC of it and the peer's address, so
// returning one proves that address. An address is 16 bytes and a port, and all
// zeros if there is none. The capability itself never travels.
//
// BIND is not acknowledged: a peer repeats both steps until it hears MEET. If
// MEET is lost, the pair needs a new lease.
const (
	macSize    = 16
	addrSize   = 16 + 2
	cookieSize = 8 + macSize
	helloSize  = 4 + cookieSize
	bindSize   = 4 + len(leaseID{}) + 1 + cookieSize + addrSize + macSize
)

type bindRequest struct {
	lease       leaseID
	role        role
	cookie      []byte
	private     netip.AddrPort
	signed, mac []byte
}

func parseBind(b []byte) (r bindRequest, ok bool) {
	if len(b) != bindSize {
		return r, false
	}
	r.signed, r.mac = b[:bindSize-macSize], b[bindSize-macSize:]
	take := func(n int) (field []byte) {
		field, b = b[:n], b[n:]
		return field
	}
	magic := string(take(4))
	r.lease = leaseID(take(len(r.lease)))
	r.role = role(take(1)[0])
	r.cookie = take(cookieSize)
	r.private = decodeAddr(take(addrSize))
	return r, magic == "BIND" && (r.role == host || r.role == guest)
}

// meet tells one peer where the other is. A private address is of use only
// behind the same NAT, and is nobody else's business.
func meet(id leaseID, to, other binding) []byte {
	if to.public.Addr() != other.public.Addr() || !other.private.Addr().IsPrivate() {
		other.private = netip.AddrPort{}
	}
	return slices.Concat([]byte("MEET"), id[:], encodeAddr(other.public), encodeAddr(other.private))
}

func encodeAddr(a netip.AddrPort) []byte {
	ip := a.Addr().As16()
	return binary.BigEndian.AppendUint16(ip[:], a.Port())
}

func decodeAddr(b []byte) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(b)).Unmap(), binary.BigEndian.Uint16(b[16:]))
}
