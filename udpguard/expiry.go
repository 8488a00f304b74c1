package udpguard

import (
	"slices"
	"time"

	"github.com/weir/weir/keying"
)

// expiry finds the sessions that have expired without searching for them.
// Sessions with the same idle time expire in the order in which they were last
// heard, so each idle time has a queue, and only its head needs looking at.
type expiry struct {
	queues []*queue

	groups    [byTable]map[keying.Key]*group // the sessions of each address and network
	everybody group
}

// A group is the sessions under one cap, oldest first.
type group struct{ unverified, verified list }

func (g *group) len() int { return g.unverified.len + g.verified.len }

// displaceable returns the oldest unverified session, or nil. A group that is over
// a lowered cap has to drain first.
func (g *group) displaceable(most int) *session {
	if g.len() > most {
		return nil
	}
	return g.unverified.head
}

func (g *group) listFor(s *session) *list {
	if s.verified {
		return &g.verified
	}
	return &g.unverified
}

type queue struct {
	list
	idle time.Duration
}

// A thread is one of the lists that every session is on. The links are in the
// session, so moving it costs no look-up and no allocation.
type thread int

const (
	byAddress thread = iota
	byNetwork
	byTable
	byExpiry
	threads
)

type link struct{ prev, next *session }

type list struct {
	head, tail *session
	len        int
}

func (l *list) push(s *session, on thread) {
	s.links[on] = link{prev: l.tail}
	if l.tail != nil {
		l.tail.links[on].next = s
	} else {
		l.head = s
	}
	l.tail = s
	l.len++
}

func (l *list) unlink(s *session, on thread) {
	prev, next := s.links[on].prev, s.links[on].next
	if prev != nil {
		prev.links[on].next = next
	} else {
		l.head = next
	}
	if next != nil {
		next.links[on].prev = prev
	} else {
		l.tail = prev
	}
	l.len--
}

func newExpiry() expiry {
	return expiry{groups: [...]map[keying.Key]*group{byAddress: {}, byNetwork: {}}}
}

func (s *session) groupKeys() [byTable]keying.Key {
	return [...]keying.Key{byAddress: keying.Address(s.peer.Addr()), byNetwork: keying.Network(s.peer.Addr())}
}

func (e *expiry) join(s *session) {
	for on, key := range s.groupKeys() {
		g := e.groups[on][key]
		if g == nil {
			g = new(group)
			e.groups[on][key] = g
		}
		g.listFor(s).push(s, thread(on))
	}
	e.everybody.listFor(s).push(s, byTable)
}

func (e *expiry) leaveGroups(s *session) {
	for on, key := range s.groupKeys() {
		g := e.groups[on][key]
		g.listFor(s).unlink(s, thread(on))
		if g.len() == 0 {
			delete(e.groups[on], key)
		}
	}
	e.everybody.listFor(s).unlink(s, byTable)
}

func (e *expiry) leave(s *session) {
	e.leaveGroups(s)
	s.queue.unlink(s, byExpiry)
	s.queue = nil
}

// enqueue moves s to the back of the queue for idle.
func (e *expiry) enqueue(s *session, idle time.Duration) {
	if s.queue != nil {
		s.queue.unlink(s, byExpiry)
	}
	if s.queue == nil || s.queue.idle != idle {
		s.queue = e.queueFor(idle)
	}
	s.queue.push(s, byExpiry)
}

func (e *expiry) queueFor(idle time.Duration) *queue {
	for _, q := range e.queues {
		if q.idle == idle {
			return q
		}
	}
	q := &queue{idle: idle}
	e.queues = append(slices.DeleteFunc(e.queues, func(q *queue) bool { return q.len == 0 }), q)
	return q
}

// sweep removes a few expired sessions, and reports whether that was all of them.
func (t *table) sweep() (done bool) {
	left := 16
	for _, q := range t.queues {
		for q.head != nil && q.head.expires <= t.now {
			left--
			if left < 0 {
				return false
			}
			t.remove(q.head, EndIdle)
		}
	}
	return true
}

// sweepGroup removes a group's expired sessions ahead of their turn, so that
// they do not count against its cap. That cap bounds the work.
func (t *table) sweepGroup(g *group, on thread) {
	for _, s := range [...]*session{g.unverified.head, g.verified.head} {
		for s != nil {
			next := s.links[on].next
			t.live(s)
			s = next
		}
	}
}
