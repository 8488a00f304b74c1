package udpguard

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"syscall"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/keying"
)

// The errors of writes that a peer has not earned, and of verifying it.
var (
	// ErrNoSession means that the peer has no live session.
	ErrNoSession = errors.New("udpguard: the peer has no session")

	// ErrSessionRefused means that [Guard.Verify] could not open a session. The
	// error that wraps it names the setting that stood in the way.
	ErrSessionRefused = errors.New("udpguard: the peer was refused a session")

	// ErrAmplification means that a write would send an unverified peer more
	// than [Sessions.Amplification] allows. It wraps the system's "message too
	// long", which QUIC stacks treat as a lost datagram and not as a broken socket.
	ErrAmplification = fmt.Errorf("udpguard: the unverified peer has not sent enough: %w", errMessageSize())

	// ErrRefused is what [Packet.Reply] returns after [Packet.Identify] has
	// refused the packet.
	ErrRefused = errors.New("udpguard: the packet was refused, so it gets no reply")
)

func errMessageSize() error {
	if runtime.GOOS == "windows" {
		return syscall.Errno(10040) // WSAEMSGSIZE
	}
	return syscall.EMSGSIZE
}

// A Session describes a peer's live session.
type Session struct {
	// Verified says that the peer has proved its address.
	Verified bool

	// Hint is what the sniffer made of the session's first datagram.
	Hint admission.Hint

	// Value is what was given to [Guard.Attach], or nil.
	Value any
}

// Session returns peer's session, if it has a live one.
func (g *Guard) Session(peer netip.AddrPort) (Session, bool) {
	t := &g.sessions
	t.lock(g.Gate().Now())
	defer t.mu.Unlock()
	if s := t.live(t.peers[unmap(peer)]); s != nil {
		return Session{s.verified, s.hint, s.value()}, true
	}
	return Session{}, false
}

// EndSession frees peer's session, if it has one, without waiting for it to
// fall idle.
func (g *Guard) EndSession(peer netip.AddrPort) {
	g.sessions.end(unmap(peer), EndRequested, g.Gate().Now())
}

// Verify records that peer has proved its address, by showing that it received
// something unguessable that was sent there. Until its session ends, datagrams
// from that address and port draw on the verified budgets and the reserves, and
// writes to it are unbounded.
//
// A peer that was admitted without a session gets one, at a cap in place of an
// unverified peer's, or else the error wraps [ErrSessionRefused]. With [OnVerify]
// that goes for any peer; otherwise the error for an unknown one is [ErrNoSession].
func (g *Guard) Verify(peer netip.AddrPort) error { return g.verify(unmap(peer), 0, nil) }

func (g *Guard) verify(peer netip.AddrPort, tag tag, entry *newcomer) error {
	r := g.core.Rules.Load()
	if c := r.config.Sessions; c != nil {
		// Or the peer could come back at once, until the patrol's next round.
		if why := c.unwelcome(r.snapshot, peer, sessionKey(peer)); why != "" {
			return g.refuseSession("sessions.end_" + admission.Cause(why))
		}
	}
	switch ok, refusal := g.sessions.verify(peer, tag, entry, g.Gate().Now()); {
	case refusal != 0:
		return g.refuseSession(causeInfo[refusal].name)
	case !ok:
		return ErrNoSession
	}
	if !g.keepsWorkers.Load() {
		g.keepWorkers()
	}
	return nil
}

func (g *Guard) refuseSession(setting admission.Cause) error {
	g.refusedSessions.Count(setting)
	return fmt.Errorf("%w: %s", ErrSessionRefused, setting)
}

const shortestTag = 8

// VerifyTag is [Guard.Verify] for a peer that puts tag, 8 or more unguessable
// bytes, in its datagrams, where the function given to [WithTag] finds it. A
// datagram without the tag is then a stranger's, even from the right address
// and port, and does not keep the session alive.
//
// The tag also vouches for one other address at a time, as after a NAT has
// rebound. Datagrams that bring it from there skip the first-packet gate and
// the sniffer, and may use the reserves, but that address is unverified until
// VerifyTag is called for it, which ends the old session.
func (g *Guard) VerifyTag(peer netip.AddrPort, tag []byte) error {
	return g.verifyTag(unmap(peer), tag, nil)
}

func (g *Guard) verifyTag(peer netip.AddrPort, tag []byte, entry *newcomer) error {
	switch {
	case g.tag == nil:
		return errors.New("udpguard: the guard cannot find tags in datagrams; pass WithTag to New")
	case len(tag) < shortestTag:
		return fmt.Errorf("udpguard: a tag of %d bytes can be guessed; want %d or more", len(tag), shortestTag)
	}
	return g.verify(peer, digest(tag), entry)
}

// sessionKey is a peer's key in the limits by session.
func sessionKey(peer netip.AddrPort) keying.Key { return keying.ID("session", peer.String()).Key() }

func unmap(peer netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(peer.Addr().Unmap(), peer.Port())
}
