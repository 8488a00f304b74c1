package ledger

import (
	"errors"
	"time"

	"github.com/weir/weir/internal/tracker"
)

const (
	// busyMemory is how long a want of slots is remembered. It has no retry time.
	busyMemory = 50 * time.Millisecond

	// estimateMemory is how long a refusal is remembered if another instance's
	// Settle may end it.
	estimateMemory = 500 * time.Millisecond

	// othersMemory is how long a NoWait request believes in others' slots.
	othersMemory = time.Second
)

// A Request asks for a budget's tokens, and a slot if it has those.
type Request struct {
	Budget
	Cost   int
	MayBan bool

	// FailOpen lifts the ration that a quota has while the server is away.
	FailOpen bool

	// NoWait forbids waiting. With no grant at hand, the request is judged on
	// the server's last word and charged in the background.
	NoWait bool
}

// price returns the tokens that the request needs, if the budget can ever
// hold that many.
func (r *Request) price() (cost int64, ok bool) {
	switch n := &r.Numbers; {
	case r.Cost < 0:
		return 0, false
	case n.Kind == tracker.NoTokens:
		return 0, true
	case n.Failures:
		return 1, n.Size > 0
	default:
		return int64(r.Cost), int64(r.Cost) <= n.Size
	}
}

// An Answer is the ledger's word on a request. If it admits, the caller must
// either Undo it or in time settle its Hold.
type Answer struct {
	Verdict tracker.Verdict
	Wait    time.Duration
	Level   tracker.Level

	// Err says why the server could not be asked. The verdict is then Admit, and
	// the server is charged later, or Unavailable.
	Err error

	// Credit says that a NoWait request was admitted without the server's say.
	Credit bool

	// Hold is the request's slot. One is held even with Err, so that the server
	// counts it when it is back.
	Hold Hold

	tokens  int64
	receipt Receipt
}

// Untracked reports whether an answer that admits will never reach the server.
func (an *Answer) Untracked() bool {
	return an.Err != nil && (an.receipt.from == nil || errors.Is(an.Err, errClosed))
}

// A Stage is requests that are made one after another. Once one of them has waited
// in vain, the others do not wait.
type Stage struct{ timedOut bool }

// Recall returns the refusal that Take would give from memory, or else an
// answer that admits and holds nothing.
func (l *Ledger) Recall(r *Request) Answer {
	cost, ok := r.price()
	if !ok {
		return Answer{Verdict: tracker.TooCostly}
	}
	sh := l.lock(&r.Budget)
	defer sh.mu.Unlock()
	a, ok := sh.accounts.Get(r.Budget)
	if !ok || a.returner() != nil {
		return Answer{}
	}
	now := l.now()
	if a.hasGrant(cost, now) {
		return Answer{}
	}
	answer := a.recall(cost, r.MayBan, now)
	if a.untilGrantsAreBack(r, answer.Verdict, now) > 0 {
		return Answer{}
	}
	if answer.Verdict != tracker.Admit {
		a.demand.add(cost, now)
	}
	return answer
}

// Take judges a request, and charges it if it is admitted.
func (l *Ledger) Take(r *Request, s *Stage) Answer {
	cost, ok := r.price()
	if !ok {
		return Answer{Verdict: tracker.TooCostly}
	}
	sh := l.lock(&r.Budget)
	defer sh.mu.Unlock()
	a, ok := sh.accounts.Get(r.Budget)
	if !ok {
		name := l.backend.Name(r.Limit.Value(), r.Key)
		if r.NoWait && l.lane(name).queued() >= maxBacklog {
			return untracked(r, errBacklog)
		}
		a = l.open(sh, &r.Budget, name)
		if a == nil {
			return untracked(r, errNoRoom)
		}
	}
	if !r.NoWait {
		a.awaitReturn(s)
	}
	now := l.now()
	a.demand.add(cost, now)
	answer := a.take(r, cost, s, now)
	if answer.Verdict == tracker.Admit {
		return answer
	}
	if wait := a.untilGrantsAreBack(r, answer.Verdict, l.now()); wait > 0 {
		sh.mu.Unlock()
		time.Sleep(wait)
		sh.mu.Lock()
		answer = a.take(r, cost, s, l.now())
	}
	return answer
}

func (a *account) take(r *Request, cost int64, s *Stage, now time.Duration) Answer {
	answer, ok := a.answer(cost, r.MayBan, now)
	switch {
	case ok:
	case r.NoWait:
		answer = a.credit(cost, r.MayBan, now)
	default:
		answer = a.await(&waiter{cost: cost, mayBan: r.MayBan}, s)
	}
	if answer.Err != nil {
		return a.fallBack(r, cost, answer.Err, a.ledger.now())
	}
	return answer
}

func (a *account) hasGrant(cost int64, now time.Duration) bool {
	return now < a.expires && a.tokens >= max(cost, 1)
}

// answer judges a request without the server, if that can be done.
func (a *account) answer(cost int64, mayBan bool, now time.Duration) (Answer, bool) {
	if a.hasGrant(cost, now) {
		a.tokens -= cost
		return a.admit(cost, now), true
	}
	answer := a.recall(cost, mayBan, now)
	return answer, answer.Verdict != tracker.Admit
}

// admit makes the answer for a request that has its tokens.
func (a *account) admit(cost int64, now time.Duration) Answer {
	answer := Answer{Level: a.level(now), receipt: Receipt{from: a, window: a.window}}
	if !a.numbers.Failures {
		answer.tokens = cost
	}
	if a.numbers.Holds() {
		a.held++
		answer.Hold = Hold{a}
	}
	return answer
}

func (a *account) level(now time.Duration) tracker.Level {
	return a.view.level(&a.numbers, a.tokens, now)
}

func (a *account) refuse(verdict tracker.Verdict, wait, now time.Duration) Answer {
	return Answer{Verdict: verdict, Wait: wait, Level: a.level(now)}
}

// refuseAgain upholds the server's refusal, although something has come back since.
func (a *account) refuseAgain(cost int64, now time.Duration) Answer {
	verdict, wait := a.view.judge(&a.numbers, cost, a.view.others+a.held, now)
	switch {
	case verdict != tracker.Admit:
	case a.numbers.Holds():
		verdict = tracker.Busy
	default:
		verdict, wait = tracker.Spent, busyMemory
	}
	return a.refuse(verdict, wait, now)
}

// recall repeats the server's refusal for as long as it stands.
func (a *account) recall(cost int64, mayBan bool, now time.Duration) Answer {
	if now >= a.remember || a.resets != a.shard.resets {
		return Answer{}
	}
	verdict, wait := a.view.judge(&a.numbers, cost, a.view.others+a.held, now)
	switch {
	case now < a.paused:
		verdict, wait = tracker.Spent, max(wait, a.paused-now)
	case verdict == tracker.Admit,
		verdict == tracker.Busy && now >= a.heard+busyMemory,
		verdict == tracker.Spent && mayBan && a.numbers.Ban != 0: // the server has a ban to start
		return Answer{}
	}
	return a.refuse(verdict, wait, now)
}

// credit judges a NoWait request on the view, and has the server told.
func (a *account) credit(cost int64, mayBan bool, now time.Duration) Answer {
	if err := a.ledger.lane(a.name).err(); err != nil {
		return Answer{Err: err}
	}
	if a.stalled && isQuota(&a.numbers) {
		return Answer{Err: errDown}
	}
	defer a.schedule()
	busy := a.held
	if now < a.heard+othersMemory {
		busy += a.view.others
	}
	if verdict, wait := a.view.judge(&a.numbers, cost, busy, now); verdict != tracker.Admit {
		a.tried = attempt{made: true, cost: cost, mayBan: mayBan || a.tried.mayBan}
		return a.refuse(verdict, wait, now)
	}
	answer := a.admitAsDebit(cost, now)
	answer.Credit = true
	return answer
}

// admitAsDebit admits a request, and leaves it to the next op to charge the server.
func (a *account) admitAsDebit(cost int64, now time.Duration) Answer {
	if !a.numbers.Failures {
		a.owe(cost, now)
	}
	answer := a.admit(cost, now)
	answer.receipt = Receipt{from: a, debit: a.debit}
	return answer
}

// A Hold is a slot in use, and for a failure budget a token held. The ledger
// renews it until it is settled. The zero Hold holds nothing.
type Hold struct{ account *account }

// Settle ends a hold; it must be called once for each. A failure spends one
// token. The server is told in the background.
func (h Hold) Settle(failed bool) {
	a := h.account
	if a == nil {
		return
	}
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	a.held--
	a.shard.returning[a.name] = a
	if failed {
		a.owe(1, a.ledger.now())
	}
	a.schedule()
}
