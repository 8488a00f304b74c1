package udpguard

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/keying"
)

// A table holds a guard's sessions. Nothing under its lock calls out.
type table struct {
	mu       sync.Mutex
	config   Sessions          // zero while sessions are off
	now      admission.Instant // never goes back, which keeps the queues in order
	openings *rate.Limiter     // of sessions for first datagrams
	proofs   *rate.Limiter     // of sessions for peers that prove their address
	peers    map[netip.AddrPort]*session
	tags     map[tag]*session
	expiry

	newcomers newcomers
	ends      guard.Causes

	// verifies says that the application is known to verify peers. For one that
	// does not, unverified sessions are all there is, and their caps must hold.
	verifies bool

	sniffed      time.Duration     // the sniffer's time that has been charged
	sniffedUntil admission.Instant // when it will have been paid for
}

type session struct {
	peer    netip.AddrPort
	key     keying.Key // in limits by session; like peer, it never changes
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
	attached *attachment // or nil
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

	keepsCredit bool // a Packet will hold what a sessionless datagram earns

	session  *session // nil if the peer has none
	standing standing
	untagged bool // its session is verified, but it lacks the tag
	hint     admission.Hint
	value    any

	sessionless bool // it is admitted as a newcomer, and opens no session
	returning   bool // it is not the newcomer's first datagram
	credit      int64
}

// configure applies c, or with nil ends every session. A table that is over a
// lowered cap takes no newcomers until it has drained.
func (t *table) configure(c *Sessions, verifies bool, clock func() admission.Instant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c == nil {
		for _, s := range t.peers {
			t.remove(s, EndClosed)
		}
		t.config, t.openings, t.peers, t.tags, t.expiry, t.newcomers = Sessions{}, nil, nil, nil, expiry{}, newcomers{}
		return
	}
	t.config, t.verifies = *c, t.verifies || verifies
	perSecond := rate.Limit(float64(c.Rate.Count) / c.Rate.Per.Seconds())
	if t.openings == nil {
		t.openings, t.proofs = rate.NewLimiter(perSecond, c.Rate.Count), rate.NewLimiter(perSecond, c.Rate.Count)
		t.peers, t.tags, t.expiry = map[netip.AddrPort]*session{}, map[tag]*session{}, newExpiry()
		return
	}
	t.now = max(t.now, clock())
	for _, l := range [...]*rate.Limiter{t.openings, t.proofs} {
		l.SetLimitAt(t.time(), perSecond)
		l.SetBurstAt(t.time(), c.Rate.Count)
	}
}

func (t *table) lock(now admission.Instant) {
	t.mu.Lock()
	t.now = max(t.now, now)
}

func (t *table) time() time.Time { return time.Unix(0, int64(t.now)) }

// live returns s, or nil if it is nil or has expired.
func (t *table) live(s *session) *session {
	if s != nil && s.expires <= t.now {
		t.remove(s, EndIdle)
		return nil
	}
	return s
}

// look finds the visit's session and standing, and says why the datagram cannot
// go on, if it cannot. It makes no state.
func (t *table) look(v *visit) cause {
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
	case v.standing == stranger && v.operation.needsProof, !v.peer.IsValid():
		return wrongSender
	case s != nil:
		return 0
	case t.openings == nil:
		return atMax // sessions have just been turned off
	case v.standing == stranger:
		return t.lookAtStranger(v)
	}
	if full, unproved := t.room(v.peer.Addr()); unproved == nil {
		return full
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
		s.credit = min(s.credit+t.earned(v.data), maxCredit)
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
	s.idle, s.local, v.value = v.operation.idle, v.local(), s.value()
	t.prolong(s)
}

// maxCredit is more bytes than a session can send, and far from overflow.
const maxCredit = 1 << 60

// earned returns the bytes that a stranger may be sent for data.
func (t *table) earned(data []byte) int64 {
	if t.config.Amplification == budget.None {
		return 0 // writes need no credit, and an update that bounds them starts from none
	}
	return int64(len(data)) * int64(t.config.Amplification)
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

// spend charges a write to its peer's session, and returns the address that
// the peer expects it from. The peer is trusted no further than atMost.
func (t *table) spend(peer netip.AddrPort, size int, atMost standing, now admission.Instant) (local netip.Addr, err error) {
	t.lock(now)
	defer t.mu.Unlock()
	var credit *int64
	if s := t.live(t.peers[peer]); s != nil {
		credit, local = &s.credit, s.local
		if s.verified && atMost == proved {
			return local, nil
		}
	} else if entry := t.newcomers.find(peer, t.now); entry != nil {
		credit, local = &entry.credit, entry.local
	} else {
		return local, ErrNoSession
	}
	if t.config.Amplification != budget.None && !afford(credit, size) {
		return local, ErrAmplification
	}
	return local, nil
}

// afford takes the cost of a write from credit, if that has enough.
func afford(credit *int64, size int) bool {
	cost := int64(max(size, 1)) // or empty datagrams would be free
	if *credit < cost {
		return false
	}
	*credit -= cost
	return true
}

// verify takes the entry of the peer's packet, or nil. If it reports false
// without a cause, the peer has no session and cannot be given one.
func (t *table) verify(peer netip.AddrPort, tag tag, entry *newcomer, now admission.Instant) (ok bool, refusal cause) {
	t.lock(now)
	defer t.mu.Unlock()
	s := t.live(t.peers[peer])
	if s == nil {
		s, refusal = t.openProved(peer, entry)
		if s == nil {
			return false, refusal
		}
	}
	t.verifies = true
	if !s.verified {
		t.leaveGroups(s)
		s.verified, s.credit = true, 0
		t.join(s)
	}
	t.prolong(s)
	if tag != 0 && tag != s.tag {
		if old := t.live(t.tags[tag]); old != nil {
			if a := old.attached; a != nil && s.attached == nil {
				s.attached, a.session, old.attached = a, s, nil
				a.timer.Reset(t.timeLeft(s))
			}
			t.remove(old, EndMoved)
		}
		delete(t.tags, s.tag)
		s.tag, t.tags[tag] = tag, s
	}
	return true, 0
}

// count lets go of the lock between sweeps, so that readers never wait long.
func (t *table) count(now admission.Instant) (live, verified, most int) {
	for swept := false; !swept; {
		t.lock(now)
		swept = t.sweep()
		live, verified, most = len(t.peers), t.everybody.verified.len, t.config.Max
		t.mu.Unlock()
	}
	return live, verified, most
}
