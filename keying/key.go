package keying

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/netip"
)

// A Key stands for a client, a network or an identity in a tracker. Keys are
// comparable and print redacted.
type Key struct {
	// An address is held as IPv6, with IPv4 in its mapped form. No client has
	// a multicast address, so identities take that range, ff00::/8, and the
	// type stays two words that hash in one step.
	hi, lo uint64
}

const (
	mapped4      = 0xffff << 32
	identityMark = 0xff << 56
)

// noAddress is shared by all peers that have no usable address.
var noAddress = Key{hi: identityMark}

// Host returns the key of exactly one address: that of [Origin](addr). The
// zero Addr, as for the peer of a Unix socket, has one key of its own.
func Host(addr netip.Addr) Key {
	if addr.Is4() {
		b := addr.As4()
		return Key{lo: mapped4 | uint64(binary.BigEndian.Uint32(b[:]))}
	}
	if !addr.IsValid() {
		return noAddress
	}
	b := addr.As16()
	k := Key{binary.BigEndian.Uint64(b[:8]), binary.BigEndian.Uint64(b[8:])}
	if v4, ok := k.carried(); ok {
		return Key{lo: mapped4 | uint64(v4)}
	}
	if k.hi >= identityMark {
		return noAddress
	}
	return k
}

// Address returns the key of the client at addr: its IPv4 address, or its IPv6
// /64, since one IPv6 subscriber can send from all of that.
func Address(addr netip.Addr) Key { return Host(addr).Mask(32, 64) }

// Network returns the key of addr's IPv4 /24 or IPv6 /56.
func Network(addr netip.Addr) Key { return Host(addr).Mask(24, 56) }

// Mask returns the key of the network that k lies in, given a prefix length
// for each family. An identity's key is returned as it is.
func (k Key) Mask(ipv4Bits, ipv6Bits int) Key {
	const ones = ^uint64(0)
	switch {
	case k.hi == 0 && k.lo>>32 == mapped4>>32:
		k.lo &= ones << uint(32-min(max(ipv4Bits, 0), 32))
	case k.hi < identityMark:
		k.hi &^= ones >> uint(max(ipv6Bits, 0))
		k.lo &^= ones >> uint(max(ipv6Bits, 64)-64)
	}
	return k
}

// Is6 reports whether k is the key of an IPv6 client or network.
func (k Key) Is6() bool {
	return k.hi < identityMark && (k.hi != 0 || k.lo>>32 != mapped4>>32)
}

// Bits returns a form of k that is the same in every process and release. It
// reveals the address, so hash it with a secret before storing it.
func (k Key) Bits() (hi, lo uint64) { return k.hi, k.lo }

// Format implements [fmt.Formatter]. Every verb prints a placeholder.
func (Key) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// Origin returns the address that a client is limited and denied as. That is
// addr without its zone, or the IPv4 address inside it when addr is one of the
// IPv6 forms that carry an IPv4 client: mapped, compatible, translated, NAT64,
// 6to4 or Teredo.
//
// Never trust or allow a peer because of its origin: most of these forms can
// be sent from anywhere.
func Origin(addr netip.Addr) netip.Addr {
	if !addr.Is6() {
		return addr
	}
	if k := Host(addr); k != noAddress && !k.Is6() {
		return netip.AddrFrom4([4]byte{byte(k.lo >> 24), byte(k.lo >> 16), byte(k.lo >> 8), byte(k.lo)})
	}
	return addr.WithZone("")
}

// carried returns the IPv4 client inside an IPv6 address.
func (k Key) carried() (v4 uint32, ok bool) {
	middle, last := uint32(k.lo>>32), uint32(k.lo)
	switch {
	case k.hi == 0 && (middle == 0xffff || middle == 0xffff<<16): // mapped, translated
		return last, true
	case k.hi == 0 && middle == 0: // compatible, but not :: or ::1
		return last, last>>24 != 0
	case k.hi == 0x0064_ff9b<<32, k.hi>>16 == 0x0064_ff9b_0001: // NAT64 with a /96
		return last, middle == 0
	case k.hi>>48 == 0x2002: // 6to4
		return uint32(k.hi >> 16), true
	case k.hi>>32 == 0x2001_0000: // Teredo
		return ^last, true
	}
	return 0, false
}
