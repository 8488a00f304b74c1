//go:build !linux

package udpguard

import (
	"net/netip"
	"syscall"
)

func newReceiver(c *Conn) receiver { return &portable{pc: c.pc} }

func askForDestinations(syscall.RawConn)         {}
func stopCoalescing(syscall.RawConn)             {}
func attachFilter(syscall.RawConn, *rules) error { return nil }
func detachFilter(syscall.RawConn)               {}
func receiveBuffer(syscall.RawConn) (int, bool)  { return 0, false }
func kernelDrops(syscall.RawConn) (uint32, bool) { return 0, false }

func (*datagram) local() netip.Addr { return netip.Addr{} }

// copyControl gives all of the control messages or none, never part of one.
func (d *datagram) copyControl(oob []byte) (n, flags int) {
	if len(oob) < len(d.oob) {
		return 0, d.flags
	}
	return copy(oob, d.oob), d.flags
}

type controlBuffer struct{}

func (*controlBuffer) source(netip.Addr) []byte { return nil }
