package overload

import (
	"sync"
	"sync/atomic"

	"github.com/weir/weir/keying"
)

// Turns are the lines for one tracker's keys. In each, one waiter has the turn.
// It alone asks the tracker again, until it is admitted or gives up, so a large
// cost is not starved by small ones. The zero Turns is empty.
type Turns struct {
	waiting atomic.Int64

	mu      sync.Mutex
	queues  map[keying.Key]*queue
	longest *queue // as far as is known
	usage   usage
}

type queue struct {
	line
	turn *Waiter

	// The rank of each caller's latest waiter. A later one must not rank better,
	// or it would pass the earlier.
	latest map[keying.Key]*Waiter
}

// Waiting returns the number of waiters.
func (t *Turns) Waiting() int { return int(t.waiting.Load()) }

// Ahead ranks a request for key, and returns the total cost of the waiters who
// go before it. If there are any, the request must join them or be refused.
func (t *Turns) Ahead(key keying.Key, c *Caller, cost int, now int64) (_ Rank, ahead int64) {
	rank := c.Rank()
	if t.waiting.Load() == 0 {
		return rank, 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues[key]
	if q == nil {
		return rank, 0
	}
	if c.NGroups > 0 {
		t.usage.age(now, 0)
		rank = t.usage.rank(c, float32(cost))
	}
	return q.ahead(c, rank)
}

func (q *queue) ahead(c *Caller, rank Rank) (_ Rank, ahead int64) {
	if w := q.latest[c.narrowest()]; c.NGroups > 0 && w != nil && w.rank.class() == c.Class {
		rank = max(rank, w.rank)
	}
	ahead = q.before(rank + 1)
	if !q.yieldsTo(rank) {
		ahead += q.turn.cost
	}
	return rank, ahead
}

// yieldsTo reports whether the waiter that has the turn must give it up.
// Critical work may have tokens in reserve that it cannot use.
func (q *queue) yieldsTo(r Rank) bool {
	return r.class() == Critical && q.turn.rank.class() != Critical
}

// Join puts a request in key's line. If most are waiting already, it takes the
// place of a less deserving one, or else returns nil.
func (t *Turns) Join(key keying.Key, c *Caller, rank Rank, cost, most int, now int64) *Waiter {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues[key]
	if t.Waiting() >= most {
		from := t.loserTo(q, rank)
		if from == nil {
			return nil
		}
		t.dismissLast(from)
	}
	w := newWaiter(rank, int64(max(cost, 1)), now)
	t.waiting.Add(1)
	switch {
	case q == nil:
		q = new(queue)
		if t.queues == nil {
			t.queues = map[keying.Key]*queue{}
		}
		t.queues[key] = q
		q.giveTurn(w)
	case q.yieldsTo(rank):
		q.add(q.turn, true)
		q.turn.set(Waiting)
		q.giveTurn(w)
	default:
		q.add(w, false)
	}
	if c.NGroups > 0 {
		w.caller = c.narrowest()
		if q.latest == nil {
			q.latest = map[keying.Key]*Waiter{}
		}
		q.latest[w.caller] = w
	}
	if t.longest == nil || q.len > t.longest.len {
		t.longest = q
	}
	return w
}

func (q *queue) giveTurn(w *Waiter) {
	q.turn = w
	w.set(Called)
}

// loserTo returns the line whose last waiter is to make room for a newcomer to own, which
// may be nil: one that is much longer, or else its own. It returns nil if there is none.
func (t *Turns) loserTo(own *queue, rank Rank) *queue {
	from, ownLen := t.longest, -1
	if own != nil {
		ownLen = own.len
	}
	tries := 4
	for _, q := range t.queues { // in random order
		if from == nil || q.len > from.len {
			from = q
		}
		tries--
		if tries == 0 {
			break
		}
	}
	switch {
	case from != nil && from.len > ownLen+1 && from.last().rank.class() >= rank.class():
		return from
	case ownLen > 0 && own.last().rank > rank:
		return own
	}
	return nil
}

func (t *Turns) dismissLast(q *queue) {
	loser := q.last().newest
	q.remove(loser)
	t.forget(q, loser)
	loser.set(Dismissed)
}

func (t *Turns) forget(q *queue, w *Waiter) {
	t.waiting.Add(-1)
	if q.latest[w.caller] == w {
		delete(q.latest, w.caller)
	}
}

// Leave takes a waiter out of key's line, and passes its turn on.
func (t *Turns) Leave(key keying.Key, w *Waiter) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.State() == Dismissed {
		return
	}
	q := t.queues[key]
	t.forget(q, w)
	switch {
	case w != q.turn:
		q.remove(w)
	case q.len == 0:
		delete(t.queues, key)
	default:
		next := q.next().oldest
		q.remove(next)
		q.giveTurn(next)
	}
}

// Nudge has the waiter whose turn it is ask again, since key has got something
// back.
func (t *Turns) Nudge(key keying.Key) {
	if t.waiting.Load() == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if q := t.queues[key]; q != nil {
		q.turn.set(Called)
	}
}
