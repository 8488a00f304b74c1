package udpguard

import (
	"net"

	"github.com/weir/weir/budget"
)

// tuning is what the guard has done to a socket.
type tuning struct {
	wildcard bool   // it has no address of its own; set before the Conn is shared
	buffer   int    // the size last asked for
	filtered bool   // the guard's filter is attached
	drops    uint32 // the kernel's count when last read

	following *rules // the latest that it was fitted to
}

func (c *Conn) adopt() {
	if c.udp == nil {
		return
	}
	if addr, _ := c.LocalAddr().(*net.UDPAddr); addr != nil && addr.IP.IsUnspecified() {
		c.wildcard = true
		askForDestinations(c.raw)
	}
	stopCoalescing(c.raw)
	c.newDrops() // earlier ones are not the guard's
}

// tune fits the socket to r. The guard enforces r without the kernel's help, so
// a failure is only logged.
func (c *Conn) tune(r *rules) {
	if c.udp == nil {
		return
	}
	if want := r.config.ReceiveBuffer; want != c.buffer && want != budget.None {
		c.buffer = want
		c.raiseBuffer(want)
	}
	if r.config.NoSocketFilter {
		c.removeFilter()
	} else if err := attachFilter(c.raw, r); err != nil {
		c.removeFilter() // the old one may exclude what r admits
		c.guard.Gate().Logger().Warn("weir: the kernel refused the socket filter, so junk will take buffer space", "error", err)
	} else {
		c.filtered = true
	}
}

func (c *Conn) raiseBuffer(want int) {
	if size, known := receiveBuffer(c.raw); known && size >= want {
		return
	}
	log := c.guard.Gate().Logger()
	if err := c.udp.SetReadBuffer(want); err != nil {
		log.Warn("weir: the kernel refused the receive buffer; raise its limit, or lower receive_buffer", "asked", want, "error", err)
	} else if size, known := receiveBuffer(c.raw); known && size < want {
		log.Warn("weir: the kernel capped the receive buffer; raise net.core.rmem_max, or lower receive_buffer", "asked", want, "got", size)
	}
}

func (c *Conn) removeFilter() {
	if c.filtered {
		c.filtered = false
		detachFilter(c.raw)
	}
}

// newDrops returns how many datagrams the kernel has dropped since the last call.
func (c *Conn) newDrops() uint64 {
	if c.udp == nil {
		return 0
	}
	total, known := kernelDrops(c.raw)
	if !known {
		return 0
	}
	fresh := total - c.drops // right across a wrap, too
	c.drops = total
	return uint64(fresh)
}
