package udpguard

import (
	"net/netip"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
)

// These are the table's methods for a peer that has no session yet.

// lookAtStranger is look for a stranger without a session.
func (t *table) lookAtStranger(v *visit) cause {
	stateless := t.config.Open == OnVerify
	if !stateless {
		if entry := t.newcomers.find(v.peer, t.now); entry != nil {
			v.returning, v.hint = true, entry.hint
			v.sessionless = t.config.Open == OnFirst // under Auto it tries for a session again
			return 0
		}
	}
	if c := v.operation.gate(v.data); c != 0 {
		return c
	}
	switch {
	case t.sniffedUntil-t.now > sniffBurst:
		return overSniffTime
	case stateless:
		v.sessionless = true
		return 0
	case !t.waitsForProof() && t.openings.TokensAt(t.time()) < 1:
		return overSessionRate
	}
	if full, unproved := t.room(v.peer.Addr()); unproved == nil || !t.verifies {
		return full
	}
	return 0
}

// waitsForProof reports whether a stranger beyond the rate of new sessions is
// admitted without one. A server that neither verifies peers nor bounds what it
// sends them has nothing but sessions to hold them to.
func (t *table) waitsForProof() bool {
	return t.config.Open == Auto && (t.verifies || t.config.Amplification != budget.None)
}

// sniffBurst is how far the sniffer may run ahead of its share of the time.
const sniffBurst = admission.Instant(200 * time.Millisecond)

// chargeSniffer takes the time that the sniffer has run for in all.
func (t *table) chargeSniffer(total time.Duration, now admission.Instant) {
	t.lock(now)
	defer t.mu.Unlock()
	if took := total - t.sniffed; took > 0 && t.config.SniffTime > 0 {
		t.sniffedUntil = max(t.sniffedUntil, t.now) + admission.Instant(float64(took)/t.config.SniffTime.Seconds())
	}
	t.sniffed = max(t.sniffed, total)
}

// room frees what has expired, a little at a time, and checks the caps. If one
// is full it also returns the oldest unverified session under it, or nil. The
// narrowest cap comes first, since ending a session there makes room in all.
func (t *table) room(addr netip.Addr) (full cause, unproved *session) {
	swept := t.sweep()
	isFull := func(g *group, on thread, most int) bool {
		if g == nil || most == budget.None {
			return false
		}
		if g.len() >= most && !swept {
			t.sweepGroup(g, on)
		}
		return g.len() >= most
	}
	if g := t.groups[byAddress][keying.Address(addr)]; isFull(g, byAddress, t.config.PerAddress) {
		return atPerAddress, g.displaceable(t.config.PerAddress)
	}
	if g := t.groups[byNetwork][keying.Network(addr)]; isFull(g, byNetwork, t.config.PerNetwork) {
		return atPerNetwork, g.displaceable(t.config.PerNetwork)
	}
	if len(t.peers) >= t.config.Max {
		return atMax, t.everybody.displaceable(t.config.Max)
	}
	return 0, nil
}

// open gives the visit a session, or marks it sessionless. It checks the caps
// again, since the readers of other sockets may have taken the room.
func (t *table) open(v *visit) cause {
	t.lock(v.now)
	defer t.mu.Unlock()
	if t.openings == nil {
		return atMax // sessions have just been turned off
	}
	v.session = t.live(t.peers[v.peer])
	if v.session == nil && !v.sessionless {
		full, unproved := t.room(v.peer.Addr())
		mayDisplace := unproved != nil && t.verifies
		switch {
		case full != 0 && !mayDisplace:
			return full
		case v.standing == vouched:
			v.session = t.insert(v.peer, v.hint, unproved)
		case !t.openings.AllowN(t.time(), 1):
			if !t.waitsForProof() {
				return overSessionRate
			}
			v.sessionless = true
		case full != 0:
			v.sessionless = true // until it has proved itself
		default:
			v.session = t.insert(v.peer, v.hint, nil)
		}
	}
	if v.session != nil {
		v.sessionless = false
		t.credit(v)
		return 0
	}
	entry := newcomer{peer: v.peer, local: v.local(), hint: v.hint, idle: v.operation.idle}
	switch {
	case !v.keepsCredit:
		entry.credit = t.earned(v.data)
	case t.config.Amplification == budget.None:
		v.credit = maxCredit
	default:
		v.credit = t.earned(v.data)
	}
	t.remember(entry)
	return 0
}

// insert adds a session in place of displaced, if that is not nil.
func (t *table) insert(peer netip.AddrPort, hint admission.Hint, displaced *session) *session {
	if displaced != nil {
		t.remove(displaced, EndDisplaced)
	}
	s := &session{peer: peer, hint: hint, key: sessionKey(peer)}
	if entry := t.newcomers.find(peer, t.now); entry != nil {
		s.credit = entry.credit
		t.newcomers.forget(peer, t.now)
	}
	t.peers[peer] = s
	t.join(s)
	return s
}

func (t *table) remember(entry newcomer) {
	entry.expires = t.now + admission.Instant(t.config.UnverifiedIdle)
	t.newcomers.add(entry, t.now)
}

// deposit makes a packet's credit available to every write.
func (t *table) deposit(entry newcomer, now admission.Instant) {
	t.lock(now)
	defer t.mu.Unlock()
	if t.openings != nil {
		t.remember(entry)
	}
}

// openProved opens a session for a peer that has proved its address. The entry is
// its packet's, or nil. Without a cause, a nil session means that the peer is unknown.
func (t *table) openProved(peer netip.AddrPort, entry *newcomer) (*session, cause) {
	if entry == nil {
		entry = t.newcomers.find(peer, t.now)
	}
	stateless := t.config.Open == OnVerify
	if entry == nil && stateless {
		entry = &newcomer{idle: t.config.Idle}
	}
	if entry == nil || t.openings == nil || !peer.IsValid() {
		return nil, 0
	}
	full, unproved := t.room(peer.Addr())
	switch {
	case full != 0 && unproved == nil:
		return nil, full
	case t.config.Open != OnFirst && !t.proofs.AllowN(t.time(), 1): // under OnFirst its first datagram has paid
		return nil, overSessionRate
	}
	idle, local := entry.idle, entry.local // insert may clear the entry
	s := t.insert(peer, entry.hint, unproved)
	s.idle, s.local = idle, local
	return s, 0
}
