package udpguard

import (
	"net"
	"net/netip"

	"github.com/weir/weir/admission"
)

// A datagram is one that has been received. Its bytes belong to the receiver.
type datagram struct {
	data, oob []byte
	peer      netip.AddrPort // unmapped; zero if the socket's addresses are not IP
	from      net.Addr       // as a socket other than a *net.UDPConn gave it
	flags     int
	truncated bool
}

// A pass is what screening learns about a datagram that it admits.
type pass struct {
	ticket    admission.Ticket
	operation *operation
	standing  standing
	urgent    bool // it may use the part of a backlog that is kept
	hint      admission.Hint
}

// An intake is what the reader can accept.
type intake struct {
	size    int      // the room in its buffer
	backlog *backlog // Serve's; nil for a plain read
}

// screen runs every check on d, cheapest first, and reports whether it is
// admitted. If so it has filled p, whose ticket is the caller's to end.
func (g *Guard) screen(d *datagram, in intake, now admission.Instant, p *pass) bool {
	r := g.rules.Load()
	request := admission.Request{Addr: d.peer.Addr(), At: now, Keep: in.backlog != nil}
	op, reason := g.classify(r, d, in.size)
	if op != nil {
		request.Route = op.name
	}
	var v visit
	if reason == 0 && r.config.Sessions != nil {
		v = visit{datagram: d, operation: op, now: now}
		if g.tag != nil {
			v.tag = digest(g.tag(d.data))
		}
		reason = g.sessions.look(&v)
		request.Verified = v.standing == proved
		request.Keep = request.Keep || v.session == nil
		if v.standing != stranger {
			request.Class = admission.Critical
		}
	}
	if reason == 0 && in.backlog != nil {
		if p.urgent = op.urgent || v.standing != stranger; !in.backlog.hasRoom(r.config.Backlog, p.urgent) {
			reason = admission.Unavailable
		}
	}
	if reason != 0 {
		r.snapshot.Refuse(request, reason)
		return false
	}

	ticket, decision := r.snapshot.Admit(request)
	if !decision.Admitted() {
		return false
	}
	if v.datagram != nil && !g.enter(&v, ticket) {
		ticket.Done()
		return false
	}
	p.ticket, p.operation, p.standing, p.hint = ticket, op, v.standing, v.hint
	return true
}

// classify checks d's size and finds its operation.
func (g *Guard) classify(r *rules, d *datagram, room int) (*operation, admission.Reason) {
	size := len(d.data)
	switch {
	case d.truncated || size > r.config.MaxDatagram || size > room:
		return nil, admission.TooLarge
	case size < r.config.MinDatagram:
		return nil, admission.Malformed
	}
	var op *operation
	if g.operation != nil {
		op = r.byName[g.operation(d.data)]
	} else {
		op = r.find(d.data)
	}
	switch {
	case op == nil:
		return nil, admission.UnknownRoute
	case size > op.maxSize:
		return op, admission.TooLarge
	case size < op.minSize:
		return op, admission.Malformed
	}
	return op, 0
}

// enter credits an admitted datagram to its session, or opens one. The sniffer
// comes after the rate of new sessions, which therefore bounds its work.
func (g *Guard) enter(v *visit, ticket admission.Ticket) bool {
	if v.session != nil {
		g.sessions.touch(v)
		return true
	}
	if v.standing == stranger && !g.sessions.spendOpening(v.now) {
		ticket.Refuse(admission.SessionLimit)
		return false
	}
	var decision admission.Decision
	if v.hint, decision = ticket.Sniff(v.data, false); !decision.Admitted() {
		return false
	}
	if !g.sessions.open(v) {
		ticket.Refuse(admission.SessionLimit)
		return false
	}
	return true
}
