package udpguard

import (
	"context"
	"net"
	"net/netip"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/request"
)

// A datagram is one that has been received. Its bytes belong to the receiver.
type datagram struct {
	data, oob []byte
	peer      netip.AddrPort // unmapped; zero if the socket's addresses are not IP
	from      net.Addr       // as a socket other than a *net.UDPConn gave it
	flags     int
	truncated bool
}

// A pass is what screening learns about a datagram that it admits. The reader
// owns it, so that a refusal does not pay for clearing one.
type pass struct {
	visit
	ticket admission.Ticket
	class  overload.Class // in the backlog

	// An undecided datagram, which only Serve can get, needs finishScreening. It
	// has either a ticket or a place in a line.
	undecided bool
	pending   *request.Pending
}

// An intake is what the reader can accept. A plain read has no ctx or workers.
type intake struct {
	size    int             // the room in its buffer
	noWait  bool            // it would rather have nil than ask the socket for more
	ctx     context.Context // ends the waits for limits
	workers *workers
}

// screen runs every check on d, cheapest first, and never waits. Unless it
// refuses d and reports false, it has filled p, whose ticket is the caller's to end.
func (g *Guard) screen(d *datagram, in *intake, now admission.Instant, p *pass) bool {
	r := g.core.Rules.Load()
	var input engine.Input
	input.Addr, input.At, input.Keep = d.peer.Addr(), int64(now), in.workers != nil
	input.Bytes = len(d.data)
	op, refusal := g.classify(r, d, in.size)
	if op != nil {
		input.Route = op.name
	}
	sessions := r.config.Sessions != nil
	if refusal == 0 && sessions {
		p.visit = visit{datagram: d, operation: op, now: now, keepsCredit: in.workers != nil}
		refusal = g.recognise(&p.visit)
		r.describe(&p.visit, &input)
	}
	if refusal == 0 && in.workers != nil {
		var backlog int
		p.class, backlog = r.place(op, p.standing)
		if !in.workers.hasRoom(backlog) {
			refusal = fullBacklog
		}
	}
	if refusal != 0 {
		r.snapshot.Refuse(&input, engine.Reason(g.drops.count(refusal)))
		return false
	}

	t, decision, pending := request.Start(in.ctx, r.snapshot, &input)
	ticket := admission.Ticket(t)
	switch {
	case !decision.Admitted():
		g.noteRefusal(r, d.peer, input.Verified, decision)
		return false
	case pending != nil, r.sniffingWaits && in.workers != nil && sessions && p.needsSniffing():
		p.operation, p.undecided, p.pending = op, true, pending
	case !sessions:
		p.visit = visit{operation: op}
	case !g.enter(r, &p.visit, ticket):
		ticket.Done()
		return false
	}
	p.ticket = ticket
	return true
}

// describe tells the gate how far a visit is trusted.
func (r *rules) describe(v *visit, input *engine.Input) {
	input.Verified = v.standing == proved
	input.Class = engine.AsNormal // anybody can forge a critical operation
	if r.hasReserves(v.operation, v.standing) {
		input.Class = engine.AsCritical
	}
	if v.session != nil {
		input.Session = v.session.key
	} else {
		input.Keep = true // for the sniffer, and a late refusal
	}
}

// hasReserves reports whether a datagram may use the reserves, with sessions on.
func (r *rules) hasReserves(op *operation, s standing) bool {
	return s != stranger && (op.critical || !r.hasCritical)
}

// place returns a datagram's class in the backlog, and how much of that it may fill.
func (r *rules) place(op *operation, s standing) (overload.Class, int) {
	all, sessions := r.config.Backlog, r.config.Sessions != nil
	switch {
	case !sessions && op.class == overload.Critical, sessions && r.hasReserves(op, s):
		return overload.Critical, all
	case sessions && s != stranger:
		return overload.Critical, all - all/8
	case op.class == overload.Critical && !op.critical: // isolated
		return overload.High, all - all/8
	}
	return max(op.class, overload.High), all - all/4
}

// noteRefusal ends a banned peer's session, if the policy says so. The patrol
// would be later, and sees no ban by an identity.
func (g *Guard) noteRefusal(r *rules, peer netip.AddrPort, verified bool, d engine.Decision) {
	if verified && d.Reason == engine.Banned && r.config.Sessions != nil && r.config.Sessions.EndBanned {
		g.sessions.end(peer, EndBanned, g.Gate().Now())
	}
}

// finishScreening waits until an undecided datagram is admitted or refused. It
// looks for the session afresh, which may have opened or ended meanwhile.
func (g *Guard) finishScreening(d *datagram, p *pass) bool {
	if p.pending != nil {
		ticket, decision := p.pending.Wait()
		if !decision.Admitted() {
			return false
		}
		p.ticket = admission.Ticket(ticket)
	}
	p.visit = visit{datagram: d, operation: p.operation, now: g.Gate().Now(), keepsCredit: true}
	r := g.core.Rules.Load()
	if r.config.Sessions == nil {
		return true
	}
	if refusal := g.recognise(&p.visit); refusal != 0 {
		p.ticket.Refuse(g.drops.count(refusal))
	} else if g.enter(r, &p.visit, p.ticket) {
		return true
	}
	p.ticket.Done()
	return false
}

// recognise finds the visit's session and standing.
func (g *Guard) recognise(v *visit) cause {
	if g.tag != nil {
		v.tag = digest(g.tag(v.data))
	}
	return g.sessions.look(v)
}

// classify checks d's size and finds its operation.
func (g *Guard) classify(r *rules, d *datagram, room int) (*operation, cause) {
	size := len(d.data)
	switch {
	case d.truncated || size > r.config.MaxDatagram:
		return nil, overMaxDatagram
	case size > room:
		return nil, overReadBuffer
	case size < r.config.MinDatagram:
		return nil, underMinDatagram
	}
	var op *operation
	switch {
	case r.byName == nil:
		return &r.operations[0], 0
	case g.operation != nil:
		op = r.byName[g.operation(d.data)]
	default:
		op = r.find(d.data)
	}
	switch {
	case op == nil:
		return nil, noOperation
	case size > op.maxSize:
		return op, overMaxDatagram
	case size < op.minSize:
		return op, underMinDatagram
	}
	return op, 0
}

// needsSniffing is false for a peer that a tag vouches for, which is in
// mid-conversation and keeps the hint that it has.
func (v *visit) needsSniffing() bool {
	return v.session == nil && v.standing == stranger && !v.returning
}

// enter credits an admitted datagram to its peer. The sniffer comes first, so
// that what it refuses spends nothing of the rate of new sessions.
func (g *Guard) enter(r *rules, v *visit, ticket admission.Ticket) bool {
	if v.session != nil {
		g.sessions.touch(v)
		return true
	}
	if v.needsSniffing() && g.core.Sniffs() {
		var decision admission.Decision
		v.hint, decision = ticket.Sniff(v.data, false)
		g.sessions.chargeSniffer(r.snapshot.SniffTime(), g.Gate().Now())
		if !decision.Admitted() {
			return false
		}
	}
	if refusal := g.sessions.open(v); refusal != 0 {
		ticket.Refuse(g.drops.count(refusal))
		return false
	}
	return true
}
