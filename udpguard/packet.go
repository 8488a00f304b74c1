package udpguard

import (
	"context"
	"net"
	"net/netip"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/keying"
)

// A Packet is an admitted datagram and its ticket. It and its Data are reused
// once the handler returns, and are not safe for concurrent use.
type Packet struct {
	Data []byte
	Addr netip.AddrPort

	// Operation is empty if the Config has none.
	Operation string

	// Verified says that the datagram came from a peer that had proved its
	// address, with that peer's tag if it has one.
	Verified bool

	// Hint is what the sniffer made of the session's first datagram, or of this
	// one if the peer has no session.
	Hint admission.Hint

	// Value is what the peer's session had from [Guard.Attach] when the datagram
	// came. It is nil for a datagram that lacks its peer's tag.
	Value any

	server *server
	ticket admission.Ticket
	ctx    context.Context
	local  netip.Addr
	from   net.Addr
	buffer []byte
	place  *overload.Waiter // in the backlog; nil if a worker was free
	run    func()           // bound once, so that starting it allocates nothing

	newcomer newcomer // zero if the peer has a session

	untagged, refused, failed, replied bool
}

// Identify charges the limits of the identities given, all or none. Call it
// after validating the packet and before changing any state. If it reports
// false the handler must return, and the peer hears nothing.
//
// It waits if a limit allows that. Unless there is only one worker, another
// packet has this one's meanwhile.
func (p *Packet) Identify(ids ...keying.Identity) bool {
	if !p.refused {
		g, decision := p.guard(), p.server.identify(p.ticket, ids)
		p.refused = !decision.Admitted()
		if p.refused {
			g.noteRefusal(g.core.Rules.Load(), p.Addr, p.Verified, decision)
		}
	}
	return !p.refused
}

// Fail charges the packet's failure budgets, as a panic does. A handler that
// returns without calling it has succeeded.
func (p *Packet) Fail() {
	p.ticket.Fail()
	p.ticket.Report(admission.ClientError)
	p.failed = true
}

// Verify is [Guard.Verify] for the packet's sender.
func (p *Packet) Verify() error { return p.proved(p.guard().verify(p.Addr, 0, p.entry())) }

// VerifyTag is [Guard.VerifyTag] for the packet's sender.
func (p *Packet) VerifyTag(tag []byte) error {
	return p.proved(p.guard().verifyTag(p.Addr, tag, p.entry()))
}

// Attach is [Guard.Attach] for the packet's sender.
func (p *Packet) Attach(value any, onEnd func(End)) error {
	err := p.guard().Attach(p.Addr, value, onEnd)
	if err == nil {
		p.Value = value
	}
	return err
}

func (p *Packet) guard() *Guard { return p.server.conn.guard }

// entry returns nil if the packet came with a session.
func (p *Packet) entry() *newcomer {
	if !p.newcomer.peer.IsValid() {
		return nil
	}
	return &p.newcomer
}

func (p *Packet) proved(err error) error {
	p.untagged = p.untagged && err != nil
	return err
}

// Reply sends b to the packet's sender, within the bounds of [Conn.WriteTo]. On
// Linux it leaves from the address that the packet was sent to. If the packet
// lacks the tag of the verified peer that it claims to come from, the reply is
// bounded like one to a stranger.
func (p *Packet) Reply(b []byte) (err error) {
	conn := p.server.conn
	if p.refused {
		conn.guard.refusedWrites.Count("refused")
		return ErrRefused
	}
	switch {
	case afford(&p.newcomer.credit, len(b)):
	case p.untagged: // or whoever forged it could aim unbounded answers at the peer
		_, err = conn.permit(len(b), p.Addr, stranger)
	default:
		_, err = conn.permit(len(b), p.Addr, proved)
	}
	switch {
	case err != nil:
	case p.from != nil:
		_, err = conn.pc.WriteTo(b, p.from)
	default:
		_, err = conn.transmit(b, p.Addr, p.local)
	}
	p.replied = p.replied || err == nil
	return err
}

// Conn returns the guarded socket, for writing to other peers or after the
// handler has returned. Reading is Serve's business.
func (p *Packet) Conn() *Conn {
	if p.newcomer.credit > 0 { // the Conn must know what the sender has earned
		p.guard().sessions.deposit(p.newcomer, p.guard().Gate().Now())
		p.newcomer.credit = 0
	}
	return p.server.conn
}

// Context returns a context that ends with Serve's, or when the brake stops
// this packet's work. It is for use until the handler returns.
func (p *Packet) Context() context.Context {
	if p.ctx == nil {
		p.ctx = p.ticket.Context(p.server.ctx)
	}
	return p.ctx
}
