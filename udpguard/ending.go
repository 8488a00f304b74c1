package udpguard

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/keying"
)

// An End says why a session ended.
type End string

// The ends of a session.
const (
	EndIdle      End = "idle"      // the peer fell silent
	EndRequested End = "requested" // by [Guard.EndSession]
	EndDisplaced End = "displaced" // it was unverified, and a proved peer needed the room
	EndMoved     End = "moved"     // its tag was verified at another address
	EndDenied    End = "denied"    // see [Sessions.KeepDenied]
	EndBanned    End = "banned"    // see [Sessions.EndBanned]
	EndClosed    End = "closed"    // sessions were turned off, or the guard's last socket has gone
)

// ErrAttached is what [Guard.Attach] returns for a session that has a value.
var ErrAttached = errors.New("udpguard: the session has a value already")

// Attach gives peer's session a value, which [Packet.Value] and [Session.Value]
// then hold. Unless onEnd is nil it is called once, on a goroutine of its own,
// when the session ends; handlers that have the value may still be running.
//
// A session takes one value, so of two handlers that race, one gets [ErrAttached].
// After that or [ErrNoSession], onEnd is never called. When [Guard.VerifyTag] moves a
// peer, the value and onEnd move with it, unless its new session has its own.
//
// A session that has a value ends when the guard's last socket does: when its
// [Conn] is closed, or [Guard.Serve] returns.
func (g *Guard) Attach(peer netip.AddrPort, value any, onEnd func(End)) error {
	return g.sessions.attach(unmap(peer), &attachment{value: value, onEnd: onEnd}, g.Gate().Now)
}

// An attachment is what the application has given a session.
type attachment struct {
	value   any
	onEnd   func(End)
	session *session
	timer   *time.Timer // finds the end of a session on a socket that has gone quiet
}

func (s *session) value() any {
	if s.attached == nil {
		return nil
	}
	return s.attached.value
}

func (t *table) attach(peer netip.AddrPort, a *attachment, clock func() admission.Instant) error {
	t.lock(clock())
	defer t.mu.Unlock()
	a.session = t.live(t.peers[peer])
	switch {
	case a.session == nil:
		return ErrNoSession
	case a.session.attached != nil:
		return ErrAttached
	}
	a.session.attached = a
	a.timer = time.AfterFunc(t.timeLeft(a.session), func() {
		t.lock(clock())
		defer t.mu.Unlock()
		if s := a.session; s.queue != nil && t.live(s) != nil {
			a.timer.Reset(t.timeLeft(s))
		}
	})
	return nil
}

func (t *table) timeLeft(s *session) time.Duration {
	return max(time.Duration(s.expires-t.now), time.Millisecond)
}

func (t *table) remove(s *session, why End) {
	t.leave(s)
	delete(t.peers, s.peer)
	delete(t.tags, s.tag)
	t.ends.Count(admission.Cause(why))
	if a := s.attached; a != nil {
		a.timer.Stop()
		if a.onEnd != nil {
			go a.onEnd(why)
		}
	}
}

func (t *table) end(peer netip.AddrPort, why End, now admission.Instant) {
	t.lock(now)
	defer t.mu.Unlock()
	t.newcomers.forget(peer, t.now)
	if s := t.live(t.peers[peer]); s != nil {
		t.remove(s, why)
	}
}

// endAttached ends the sessions that hold something of the application's.
func (t *table) endAttached() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.peers {
		if s.attached != nil {
			t.remove(s, EndClosed)
		}
	}
}

// unwelcome says why c wants a peer's session ended, or returns "".
func (c *Sessions) unwelcome(policy *engine.Snapshot, peer netip.AddrPort, key keying.Key) End {
	switch {
	case !c.KeepDenied && policy.Denies(peer.Addr()) != 0:
		return EndDenied
	case c.EndBanned && policy.Bans(peer.Addr(), key):
		return EndBanned
	}
	return ""
}

// endUnwelcome is a round of the patrol. It judges with the table unlocked.
func (g *Guard) endUnwelcome(policy *engine.Snapshot) {
	g.mu.Lock()
	g.forgetClosed() // or the patrol would outlive them
	g.mu.Unlock()
	t := &g.sessions
	t.mu.Lock()
	config, all := t.config, slices.AppendSeq(make([]*session, 0, len(t.peers)), maps.Values(t.peers))
	t.mu.Unlock()
	for _, s := range all {
		if why := config.unwelcome(policy, s.peer, s.key); why != "" {
			t.end(s.peer, why, 0)
		}
	}
}

// setPatrol needs g.mu.
func (g *Guard) setPatrol(r *rules) {
	c := r.config.Sessions
	endsSome := c != nil && (!c.KeepDenied || c.EndBanned)
	g.patrol.Set(len(g.conns) > 0 && endsSome, g.Gate())
}
