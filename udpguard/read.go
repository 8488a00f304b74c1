package udpguard

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/net/ipv4"

	"github.com/weir/weir/internal/guard"
)

// ReadFrom waits for an admitted datagram. On a UDP socket addr is a
// [*net.UDPAddr]. If the socket is bound to a wildcard on Linux, a write to that
// very addr leaves from the address that the datagram was sent to.
func (c *Conn) ReadFrom(b []byte) (n int, addr net.Addr, err error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	d, err := c.read(intake{size: len(b)})
	if err != nil {
		return 0, nil, err
	}
	return copy(b, d.data), d.addr(), nil
}

// ReadFromUDPAddrPort is like ReadFrom, and allocates nothing unless the
// datagram opens a session.
func (c *Conn) ReadFromUDPAddrPort(b []byte) (n int, addr netip.AddrPort, err error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	d, err := c.read(intake{size: len(b)})
	if err != nil {
		return 0, addr, err
	}
	return copy(b, d.data), d.peer, nil
}

// ReadMsgUDP is like ReadFrom, and also returns the datagram's control
// messages, as [net.UDPConn.ReadMsgUDP] does.
func (c *Conn) ReadMsgUDP(b, oob []byte) (n, oobn, flags int, addr *net.UDPAddr, err error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	d, err := c.read(intake{size: len(b)})
	if err != nil {
		return 0, 0, 0, nil, err
	}
	oobn, flags = d.copyControl(oob)
	return copy(b, d.data), oobn, flags, newUDPAddr(d.peer, d.local()), nil
}

// ReadBatch waits for an admitted datagram, adds as many others as have been
// received with it, and returns how many of ms it filled. It is like
// [ipv4.PacketConn.ReadBatch] for both families, but flags must be 0.
func (c *Conn) ReadBatch(ms []ipv4.Message, flags int) (int, error) {
	if flags != 0 {
		return 0, c.opError("read", errors.New("udpguard: ReadBatch takes no flags; pass 0"))
	}
	c.reading.Lock()
	defer c.reading.Unlock()
	for i := range ms {
		m, room := &ms[i], 0
		for _, b := range m.Buffers {
			room += len(b)
		}
		d, err := c.read(intake{size: room, noWait: i > 0})
		if d == nil && i > 0 {
			return i, nil // the next call meets the error, if there was one
		} else if err != nil {
			return 0, err
		}
		m.N, m.Addr = 0, d.addr()
		for _, b := range m.Buffers {
			m.N += copy(b, d.data[m.N:])
		}
		m.NN, m.Flags = d.copyControl(m.OOB)
	}
	return len(ms), nil
}

// read is next for callers that have no use for a ticket.
func (c *Conn) read(in intake) (*datagram, error) {
	var p pass
	d, err := c.next(&in, &p)
	p.ticket.Done()
	return d, err
}

// next returns the next admitted datagram, which is good until c.reading is
// unlocked.
//
// A datagram is screened when its turn comes, not when its batch arrives, so it
// meets whatever the application made of the one before.
func (c *Conn) next(in *intake, p *pass) (*datagram, error) {
	for {
		if err := c.interrupted(); err != nil {
			return nil, c.opError("read", err)
		}
		if len(c.pending) == 0 {
			if in.noWait {
				return nil, nil
			}
			var err error
			c.pending, err = c.receiver.receive()
			if err != nil {
				if errors.Is(err, net.ErrClosed) {
					c.guard.detach(c)
				}
				return nil, err
			}
		}
		now, batch := c.guard.Gate().Now(), c.pending
		c.pending = nil // if a callback panics, the datagram is not met again
		for i := range batch {
			if d := &batch[i]; c.guard.screen(d, in, now, p) {
				c.pending = batch[i+1:]
				return d, nil
			}
		}
	}
}

// interrupted returns what the socket would, were the pending datagrams still in it.
func (c *Conn) interrupted() error {
	if c.closed.Load() {
		return net.ErrClosed
	}
	if t := c.deadline.Load(); t != nil && time.Until(*t) <= 0 {
		return os.ErrDeadlineExceeded
	}
	return nil
}

// A receiver takes datagrams from a socket.
type receiver interface {
	// receive waits for one or more. They are good until the next call.
	receive() ([]datagram, error)
}

// controlRoom holds the control messages that servers ask for: packet
// information in both families, traffic class, hop limit and a timestamp.
const controlRoom = 192

// A portable receiver takes one datagram at a time, into a buffer that none can
// overflow, since systems differ in how they report that.
type portable struct {
	pc  net.PacketConn
	one [1]datagram
	oob [controlRoom]byte
	buf [largestDatagram + 1]byte
}

func (r *portable) receive() ([]datagram, error) {
	if udp, ok := r.pc.(*net.UDPConn); ok {
		n, oobn, flags, peer, err := udp.ReadMsgUDPAddrPort(r.buf[:], r.oob[:])
		if err != nil {
			return nil, err
		}
		r.one[0] = datagram{data: r.buf[:n], oob: r.oob[:oobn], flags: flags, peer: unmap(peer)}
		return r.one[:], nil
	}
	n, from, err := r.pc.ReadFrom(r.buf[:])
	if err != nil {
		return nil, err
	}
	r.one[0] = datagram{data: r.buf[:n], peer: guard.AddrPort(from), from: from}
	return r.one[:], nil
}
