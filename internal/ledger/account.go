package ledger

import (
	"errors"
	"time"

	"github.com/weir/weir/internal/tracker"
)

// maxCosts bounds the requests in one op, and so the server's time on it.
const maxCosts = 1024

// maxRefusals is how often the server may refuse a request that could pass by the
// time the reply arrives, before the refusal stands.
const maxRefusals = 3

// An account is this instance's part in one budget. Its shard's lock guards it.
type account struct {
	ledger  *Ledger
	shard   *shard
	name    string
	numbers tracker.Numbers
	holder  uint64
	seq     uint64

	estimates bool // as in its Budget

	// The server's last word.
	hasHeard bool
	view     view
	window   int64
	heard    time.Duration
	remember time.Duration // until when the view's refusals stand; 0 unless the server ran short
	paused   time.Duration // until when everything is refused; see pause
	resets   uint64        // the shard's, when it was heard

	demand  demand
	tokens  int64         // paid for and unused
	expires time.Duration // until when they may be used
	held    int64
	leased  time.Duration // until when the server may count slots of ours
	timer   *time.Timer   // returns the grant, or renews the slots

	// What the next op is to carry.
	waiters []*waiter
	late    []Refund
	debit   *debit // or nil
	tried   attempt

	// What an outage has left.
	doubt     *doubt // or nil
	stalled   bool   // the server has not answered since it last failed to
	stalledAt time.Duration
	parkedIn  *lane // whose server it waits for, or nil

	flying bool // queued in a lane, or sent
	dirty  bool // there is news that no op carries yet
}

// An attempt is a NoWait request that the view refused.
type attempt struct {
	made   bool
	cost   int64
	mayBan bool
}

// A waiter is a caller that needs the server's answer.
type waiter struct {
	cost             int64
	mayBan           bool
	inspects, resets bool // it takes nothing

	refusals int
	answer   Answer
	done     chan struct{}
	over     bool // answered
}

func (w *waiter) finish(answer Answer) {
	if !w.over {
		w.answer, w.over = answer, true
		close(w.done)
	}
}

// inUse reports whether evicting the account would lose more than a memory.
func (a *account) inUse(now time.Duration) bool {
	return a.flying || a.held > 0 || now < a.leased || a.hasBacklog(now)
}

func (a *account) settled() bool {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	return !a.flying
}

// await has the next op answer w. It unlocks the shard while it waits. Only calls
// time out: to give up behind others that the server is answering would put a
// crowd on the outage setting, and so past the limit.
func (a *account) await(w *waiter, s *Stage) Answer {
	ln := a.ledger.lane(a.name)
	if err := ln.err(); err != nil {
		return Answer{Err: err}
	}
	if s.timedOut {
		return Answer{Err: errTimeout}
	}
	w.done = make(chan struct{})
	a.waiters = append(a.waiters, w)
	if !a.flying && !a.stalled && ln.enlist() {
		a.flying = true
		a.shard.mu.Unlock()
		ln.sendOwn(a)
	} else {
		a.schedule()
		a.shard.mu.Unlock()
	}
	<-w.done
	a.shard.mu.Lock()
	s.timedOut = errors.Is(w.answer.Err, errTimeout)
	return w.answer
}

// schedule sees to it that an op goes out with the account's news.
func (a *account) schedule() {
	a.dirty = true
	if a.flying {
		return
	}
	if a.ledger.stopped.Load() {
		a.failWaiters(errClosed)
		return
	}
	ln := a.ledger.lane(a.name)
	if a.parkedIn != ln {
		a.unpark()
	}
	switch ln.park(a) {
	case notDown:
		a.unpark()
		a.flying = true
		ln.add(a)
		return
	case parked:
		a.parkedIn = ln
	case noRoom:
		a.giveUp(a.ledger.now())
	}
	a.stall(a.ledger.now())
	a.failWaiters(errDown)
}

func (a *account) unpark() {
	if a.parkedIn != nil {
		a.parkedIn.forget(a)
		a.parkedIn = nil
	}
}

func (a *account) failWaiters(err error) {
	for _, w := range a.waiters {
		w.finish(Answer{Err: err})
	}
	a.waiters = nil
}

// turnBack takes a queued account out of a lane that has gone down.
func (a *account) turnBack() {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	a.flying = false
	a.schedule()
}

// resume sends what a parked account has kept.
func (a *account) resume() {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	a.unpark()
	if now := a.ledger.now(); a.inUse(now) {
		a.schedule()
	} else {
		a.stalled = false
		a.noteReturned(now)
	}
}

func (a *account) wakeIn(d time.Duration) {
	switch {
	case a.ledger.closed.Load():
	case a.timer == nil:
		a.timer = time.AfterFunc(d, a.wake)
	default:
		a.timer.Reset(d)
	}
}

func (a *account) wake() {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	if now := a.ledger.now(); a.tokens > 0 && now >= a.expires || a.held > 0 || now < a.leased || a.stalled {
		a.schedule()
	}
}
