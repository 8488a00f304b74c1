package udpguard

import (
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

func control(raw syscall.RawConn, f func(fd int) error) (err error) {
	if closed := raw.Control(func(fd uintptr) { err = f(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

func receiveBuffer(raw syscall.RawConn) (size int, known bool) {
	err := control(raw, func(fd int) (err error) {
		size, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
		return err
	})
	return size / 2, err == nil // Linux doubles what was asked for, to allow for its own overhead
}

func kernelDrops(raw syscall.RawConn) (drops uint32, known bool) {
	var info [unix.SK_MEMINFO_VARS]uint32
	err := control(raw, func(fd int) error {
		size := uint32(unsafe.Sizeof(info))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
			uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
		if errno != 0 {
			return errno
		}
		return nil
	})
	return info[unix.SK_MEMINFO_DROPS], err == nil
}

// askForDestinations has each datagram say where it was sent. A socket of one
// family refuses the other's option.
func askForDestinations(raw syscall.RawConn) {
	_ = raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
	})
}

// stopCoalescing turns UDP_GRO off, with which many datagrams would be read and
// charged as one. A kernel that refuses the option does not coalesce.
func stopCoalescing(raw syscall.RawConn) {
	_ = control(raw, func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_UDP, unix.UDP_GRO, 0) })
}

// local returns the address to answer d from, or the zero Addr to leave that to
// the kernel.
func (d *datagram) local() netip.Addr {
	for oob := d.oob; len(oob) >= unix.SizeofCmsghdr; {
		header, body, rest, err := unix.ParseOneSocketControlMessage(oob)
		var addr netip.Addr
		switch {
		case err != nil:
			return addr
		case header.Level == unix.IPPROTO_IP && header.Type == unix.IP_PKTINFO && len(body) >= unix.SizeofInet4Pktinfo:
			addr = netip.AddrFrom4([4]byte(body[4:])) // ipi_spec_dst, which is ours even for a broadcast
		case header.Level == unix.IPPROTO_IPV6 && header.Type == unix.IPV6_PKTINFO && len(body) >= unix.SizeofInet6Pktinfo:
			addr = netip.AddrFrom16([16]byte(body))
		}
		// A link-local source is good only with the interface, which a zone gives.
		if addr.IsValid() && !addr.Is4In6() && !addr.IsUnspecified() && !addr.IsMulticast() &&
			(addr.Is4() || !addr.IsLinkLocalUnicast() || d.peer.Addr().Zone() != "") {
			return addr
		}
		oob = rest
	}
	return netip.Addr{}
}

// copyControl copies the control messages that fit in oob whole.
func (d *datagram) copyControl(oob []byte) (n, flags int) {
	for left := d.oob; len(left) >= unix.SizeofCmsghdr; {
		_, _, rest, err := unix.ParseOneSocketControlMessage(left)
		size := len(left) - len(rest)
		if err != nil || size > len(oob)-n {
			return n, d.flags | unix.MSG_CTRUNC
		}
		n += copy(oob[n:], left[:size])
		left = rest
	}
	return n, d.flags
}

// A controlBuffer is room for one control message.
type controlBuffer struct {
	header unix.Cmsghdr
	body   [24]byte // the larger kind of packet information, padded
}

// source returns the control message that sends a datagram from local.
func (b *controlBuffer) source(local netip.Addr) []byte {
	size := unix.SizeofInet6Pktinfo
	if local.Is4() {
		b.header.Level, b.header.Type, size = unix.IPPROTO_IP, unix.IP_PKTINFO, unix.SizeofInet4Pktinfo
		*(*[4]byte)(b.body[4:]) = local.As4()
	} else {
		b.header.Level, b.header.Type = unix.IPPROTO_IPV6, unix.IPV6_PKTINFO
		*(*[16]byte)(b.body[:]) = local.As16()
	}
	b.header.SetLen(unix.CmsgLen(size))
	return unsafe.Slice((*byte)(unsafe.Pointer(b)), unix.CmsgSpace(size))
}
