package udpguard

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
)

// A table holds a guard's sessions. Nothing under its lock calls out.
type table struct {
	mu       sync.Mutex
	config   Sessions          // zero while sessions are off
	now      admission.Instant // never goes back, which keeps the queues in order
	openings *rate.Limiter
	peers    map[netip.AddrPort]*session
	tags     map[tag]*session
	verified int
	expiry
}

type session struct {
	peer    netip.AddrPort
	expires admission.Instant
	queue   *queue // nil once the session has ended
	links   [threads]link

	idle     time.Duration // of its latest operation
	credit   int64         // the bytes that it may be sent as a stranger
	local    netip.Addr    // where it sends to, on a wildcard socket
	verified bool
	tag      tag
	guest    netip.AddrPort // the other address that its tag last vouched for
	hint     admission.Hint
}

// A tag is a keyed hash of the application's, so that the table holds no
// credential. Zero means none.
type tag uint64

var tagSeed = maphash.MakeSeed()

func digest(b []byte) tag {
	if len(b) < shortestTag {
		return 0
	}
	return tag(max(maphash.Bytes(tagSeed, b), 1))
}

// A standing says how far a datagram is trusted.
type standing uint8

const (
	stranger standing = iota
	vouched           // it has a verified peer's tag, but comes from elsewhere
	proved
)

// A visit is one datagram's way through the table.
type visit struct {
	*datagram
	operation *operation
	now       admission.Instant
	tag       tag

	session  *session // nil if the datagram would open one
	standing standing
	untagged bool // its session is verified, but it lacks the tag
	hint     admission.Hint
}

// configure applies c, or with nil ends every session. A table that is over a
// lowered cap takes no newcomers until it has drained.
func (t *table) configure(c *Sessions, clock func() admission.Instant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c == nil {
		for _, s := range t.peers {
			s.queue = nil
		}
		t.config, t.openings, t.peers, t.tags, t.verified, t.expiry = Sessions{}, nil, nil, nil, 0, expiry{}
		return
	}
	t.config = *c
	perSecond := rate.Limit(float64(c.Rate.Count) / c.Rate.Per.Seconds())
	if t.openings == nil {
		t.openings = rate.NewLimiter(perSecond, c.Rate.Count)
		t.peers, t.tags, t.expiry = map[netip.AddrPort]*session{}, map[tag]*session{}, newExpiry()
		return
	}
	t.now = max(t.now, clock())
	t.openings.SetLimitAt(t.time(), perSecond)
	t.openings.SetBurstAt(t.time(), c.Rate.Count)
}

func (t *table) lock(now admission.Instant) {
	t.mu.Lock()
	t.now = max(t.now, now)
}

func (t *table) time() time.Time { return time.Unix(0, int64(t.now)) }

// live returns s, or nil if it is nil or has expired.
func (t *table) live(s *session) *session {
	if s != nil && s.expires <= t.now {
		t.remove(s)
		return nil
	}
	return s
}

// look finds the visit's session and standing, and says why the datagram cannot
// go on, if it cannot. It makes no state.
func (t *table) look(v *visit) admission.Reason {
	t.lock(v.now)
	defer t.mu.Unlock()
	s := t.live(t.peers[v.peer])
	v.session = s
	if s != nil && s.verified {
		if s.tag == 0 || s.tag == v.tag {
			v.standing = proved
		}
	} else if owner := t.voucher(v); owner != nil {
		v.standing, v.hint = vouched, owner.hint
	}
	switch {
	case v.standing == stranger && v.operation.needsProof:
		return admission.Malformed
	case s != nil:
		return 0
	case !v.peer.IsValid() || v.standing == stranger && !v.operation.opens(v.data):
		return admission.Malformed
	case t.openings == nil || v.standing == stranger && t.openings.TokensAt(t.time()) < 1 || !t.hasRoom(v.peer.Addr()):
		return admission.SessionLimit
	}
	return 0
}

// voucher returns the session whose tag vouches for the visit, or nil. One
// guest at a time keeps a peer from lending its tag to a forged flood.
func (t *table) voucher(v *visit) *session {
	if v.tag == 0 {
		return nil
	}
	owner := t.live(t.tags[v.tag])
	if owner == nil || owner.guest != v.peer && t.live(t.peers[owner.guest]) != nil {
		return nil
	}
	return owner
}

// hasRoom frees what has expired, a little at a time, and checks the caps.
func (t *table) hasRoom(addr netip.Addr) bool {
	swept := t.sweep()
	under := func(g *list, thread thread, most int) bool {
		if g == nil || most == budget.None {
			return true
		}
		if g.len >= most && !swept {
			t.sweepGroup(g, thread)
		}
		return g.len < most
	}
	return len(t.peers) < t.config.Max &&
		under(t.groups[byAddress][keying.Address(addr)], byAddress, t.config.PerAddress) &&
		under(t.groups[byNetwork][keying.Network(addr)], byNetwork, t.config.PerNetwork)
}

func (t *table) spendOpening(now admission.Instant) bool {
	t.lock(now)
	defer t.mu.Unlock()
	return t.openings != nil && t.openings.AllowN(t.time(), 1)
}

// open gives the visit a session. It checks the caps again, since the readers
// of other sockets may have taken the room.
func (t *table) open(v *visit) bool {
	t.lock(v.now)
	defer t.mu.Unlock()
	if v.session = t.live(t.peers[v.peer]); v.session == nil {
		if !t.hasRoom(v.peer.Addr()) {
			return false
		}
		v.session = &session{peer: v.peer, hint: v.hint}
		t.peers[v.peer] = v.session
		t.join(v.session)
	}
	t.credit(v)
	return true
}

func (t *table) touch(v *visit) {
	t.lock(v.now)
	if v.session.queue != nil {
		t.credit(v)
	}
	t.mu.Unlock()
}

// credit records an admitted datagram in its session.
func (t *table) credit(v *visit) {
	s := v.session
	v.hint = s.hint
	if v.standing != proved {
		const plenty = 1 << 60
		s.credit = min(s.credit+int64(len(v.data))*int64(max(t.config.Amplification, 0)), plenty)
		if s.verified {
			v.untagged = s.tag != 0 && s.tag != v.tag
			return // it may be forged
		}
	}
	if v.standing == vouched {
		if owner := t.voucher(v); owner != nil {
			owner.guest = s.peer
		}
	}
	s.idle, s.local = v.operation.idle, v.local()
	t.prolong(s)
}

func (t *table) prolong(s *session) {
	idle := s.idle
	if !s.verified {
		idle = min(idle, t.config.UnverifiedIdle)
	}
	if expires := t.now + admission.Instant(idle); expires > s.expires {
		s.expires = expires
		t.enqueue(s, idle)
	}
}

func (t *table) remove(s *session) {
	t.leave(s)
	delete(t.peers, s.peer)
	delete(t.tags, s.tag)
	if s.verified {
		t.verified--
	}
}

// spend charges a write to its peer's session, and returns the address that
// the peer expects it from. An answer to an untagged datagram is a stranger's.
func (t *table) spend(peer netip.AddrPort, size int, untagged bool, now admission.Instant) (local netip.Addr, err error) {
	t.lock(now)
	defer t.mu.Unlock()
	s := t.live(t.peers[peer])
	switch {
	case s == nil:
		return local, ErrNoSession
	case s.verified && !untagged || t.config.Amplification == budget.None:
	case s.credit < int64(max(size, 1)):
		return local, ErrAmplification
	default:
		s.credit -= int64(max(size, 1)) // or empty datagrams would be free
	}
	return s.local, nil
}

func (t *table) verify(peer netip.AddrPort, tag tag, now admission.Instant) error {
	t.lock(now)
	defer t.mu.Unlock()
	s := t.live(t.peers[peer])
	if s == nil {
		return ErrNoSession
	}
	if tag != 0 && tag != s.tag {
		if old := t.tags[tag]; old != nil {
			t.remove(old)
		}
		delete(t.tags, s.tag)
		s.tag, t.tags[tag] = tag, s
	}
	if !s.verified {
		s.verified, s.credit = true, 0
		t.verified++
	}
	t.prolong(s)
	return nil
}

func (t *table) describe(peer netip.AddrPort, now admission.Instant) (Session, bool) {
	t.lock(now)
	defer t.mu.Unlock()
	if s := t.live(t.peers[peer]); s != nil {
		return Session{s.verified, s.hint}, true
	}
	return Session{}, false
}

func (t *table) end(peer netip.AddrPort) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.peers[peer]; s != nil {
		t.remove(s)
	}
}

// count lets go of the lock between sweeps, so that readers never wait long.
func (t *table) count(now admission.Instant) (live, verified, most int) {
	for swept := false; !swept; {
		t.lock(now)
		swept = t.sweep()
		live, verified, most = len(t.peers), t.verified, t.config.Max
		t.mu.Unlock()
	}
	return live, verified, most
}
