package ledger

import (
	"errors"
	"slices"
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

	estimates    bool  // as in its Budget
	windowsEnded int64 // see Receipt

	// The server's last word.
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
	late    Refund
	owed    int64
	tried   attempt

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
	return a.flying || a.tokens > 0 || a.held > 0 || now < a.leased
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
	if err := a.ledger.lane(a.name).err(); err != nil {
		return Answer{Err: err}
	}
	if s.timedOut {
		return Answer{Err: errTimeout}
	}
	w.done = make(chan struct{})
	a.waiters = append(a.waiters, w)
	a.schedule()
	a.shard.mu.Unlock()
	<-w.done
	a.shard.mu.Lock()
	s.timedOut = errors.Is(w.answer.Err, errTimeout)
	return w.answer
}

// schedule sees to it that an op goes out with the account's news.
func (a *account) schedule() {
	a.dirty = true
	if !a.flying {
		a.flying = true
		a.ledger.lane(a.name).add(a)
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
	if now := a.ledger.now(); a.tokens > 0 && now >= a.expires || a.held > 0 || now < a.leased {
		a.schedule()
	}
}

// A flight is what an account must know of an op to make sense of its reply.
type flight struct {
	account    *account
	takers     []*waiter // one for each of the op's costs
	inspectors []*waiter
	tried      attempt
	sent       time.Duration
}

// depart moves the account's news into an op.
func (a *account) depart(op *Op) flight {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	f := flight{account: a, tried: a.tried, sent: a.ledger.now()}
	a.seq++
	*op = Op{
		Name: a.name, Numbers: a.numbers, Holder: a.holder, Seq: a.seq,
		Late: a.late, Owed: a.owed, Held: a.held,
	}
	if a.tried.mayBan {
		op.Tried = max(a.tried.cost, 1)
	}
	boarding := min(len(a.waiters), maxCosts)
	for _, w := range a.waiters[:boarding] {
		if w.inspects {
			f.inspectors, op.Reset = append(f.inspectors, w), op.Reset || w.resets
		} else {
			f.takers, op.Costs = append(f.takers, w), append(op.Costs, w.cost)
			op.Lenient = op.Lenient || !w.mayBan // those that may ban then ask again
		}
	}
	a.waiters = slices.Delete(a.waiters, 0, boarding)
	a.late, a.owed, a.tried, a.dirty = Refund{}, 0, attempt{}, false

	if a.ledger.closed.Load() {
		op.Held = 0
	} else if len(op.Costs) > 0 || op.Owed > 0 {
		op.Ahead = a.demand.ahead(&a.numbers)
	}
	if len(op.Costs) > 0 || op.Ahead > 0 || op.Reset || f.sent >= a.expires {
		op.Return, a.tokens, a.expires = Refund{a.tokens, a.window}, 0, 0
	}
	if a.numbers.Holds() && op.Held+int64(len(op.Costs)) > 0 {
		a.leased = f.sent + a.ledger.config.Lease
	}
	return f
}

// arrive takes in the reply to a flight, and sends the next op if one is due.
func (f *flight) arrive(op *Op, r *Reply) {
	a := f.account
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	now := a.ledger.now()
	renewal := a.ledger.config.Lease / 3
	if r.Err == nil {
		a.hear(f, op, r, now)
	} else {
		// The op may have been applied, so what it owed or returned is never
		// sent again. Its slots are, being a total.
		for _, w := range slices.Concat(f.takers, f.inspectors) {
			w.finish(Answer{Err: r.Err})
		}
		if errors.Is(r.Err, errTimeout) { // those behind have waited long enough
			for _, w := range a.waiters {
				w.finish(Answer{Err: r.Err})
			}
		}
		renewal = min(renewal, probeEvery)
	}
	a.waiters = slices.DeleteFunc(a.waiters, func(w *waiter) bool {
		if !w.over && !w.inspects {
			if answer, ok := a.answer(w.cost, w.mayBan, now); ok {
				w.finish(answer)
			} else if w.refusals >= maxRefusals {
				w.finish(a.refuseAgain(w.cost, now))
			}
		}
		return w.over
	})
	if len(a.waiters) == 0 {
		a.waiters = nil // or every account would keep the array of its largest crowd
	}
	if a.tokens > 0 {
		a.wakeIn(a.expires - now)
	} else if a.held > 0 || now < a.leased {
		a.wakeIn(renewal)
	}
	if a.shard.returning[a.name] == a && !a.returns(now) {
		delete(a.shard.returning, a.name)
	}
	a.flying = false
	if a.hasNews(now) {
		a.schedule()
	}
}

// hasNews reports whether anything that arose during a flight is still to be sent.
func (a *account) hasNews(now time.Duration) bool {
	return len(a.waiters) > 0 || a.owed != 0 || a.tried.made || a.returns(now)
}

// returns reports whether the next op may free a slot or tokens.
func (a *account) returns(now time.Duration) bool {
	return a.dirty && a.numbers.Holds() || a.hasRefund(now)
}

func (a *account) hasRefund(now time.Duration) bool {
	return a.late.Tokens > 0 || a.tokens > 0 && now >= a.expires
}

func (a *account) hear(f *flight, op *Op, r *Reply, now time.Duration) {
	n, config := &a.numbers, &a.ledger.config
	if op.Reset {
		a.shard.resets++
	}
	a.enter(r.Window)
	a.view, a.heard, a.resets = viewOf(n, r, now), now, a.shard.resets
	if a.owed != 0 {
		a.view.spend(n, a.owed, now)
	}
	if op.Held == 0 && r.Admitted == 0 {
		a.leased = 0
	}
	if r.Granted > 0 {
		// Counted from the sending, a grant cannot outlast its window.
		a.tokens, a.expires = a.tokens+r.Granted, f.sent+GrantLife
		if n.Kind != tracker.Bucket {
			a.expires = f.sent + min(GrantLife, r.Left)
		}
		if a.tokens > maxGrant(n) { // with what was given back meanwhile
			a.expires = 0
		}
	}

	// Each request sees the level as it was after its own charge.
	var later int64
	for _, w := range slices.Backward(f.takers[:r.Admitted]) {
		answer := a.admit(w.cost, now)
		answer.Level = a.view.level(n, a.tokens+later, now)
		later += answer.tokens
		w.finish(answer)
	}
	for _, w := range f.inspectors {
		w.finish(Answer{Level: a.level(now)})
	}

	refused := f.takers[r.Admitted:]
	for _, w := range refused {
		if w.cost >= refused[0].cost { // the server stopped there, and a cheaper one may fit
			w.refusals++
		}
	}
	a.waiters = slices.Insert(a.waiters, 0, refused...)
	switch {
	case len(refused) > 0 || f.tried.made || n.Kind == tracker.Bucket && r.Granted < op.Ahead:
		a.remember, a.paused = now+config.Recheck, now+a.pause(now)
		if r.Lent > 0 { // some of a grant may come back
			a.remember = min(a.remember, a.view.lent)
		}
		if a.estimates {
			a.remember = min(a.remember, now+estimateMemory)
		}
	case r.Admitted > 0 || op.Reset:
		a.remember, a.paused = 0, 0
	}
	if a.hasRefund(now) { // the reply does not count it
		a.remember = 0
	}
}
