package ledger

import (
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/internal/tracker"
)

// A flight is what an account must know of an op to make sense of its reply.
type flight struct {
	account    *account
	takers     []*waiter // one for each of the op's costs
	inspectors []*waiter
	tried      attempt
	debit      *debit
	sent       time.Duration
}

// depart moves the account's news into an op.
func (a *account) depart(op *Op) flight {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	now := a.ledger.now()
	a.dropLapsed(now)
	if a.doubt != nil {
		return a.repeat(op, now)
	}
	f := flight{account: a, tried: a.tried, debit: a.debit, sent: now}
	a.seq++
	*op = Op{
		Name: a.name, Numbers: a.numbers, Holder: a.holder, Seq: a.seq,
		Late: a.late, Owed: a.debit.owed(), Capped: a.capsCharges(), Held: a.held,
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
	a.late, a.debit, a.tried, a.dirty = nil, nil, attempt{}, false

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
	if r.Err != nil {
		a.fail(f, op, r.Err, now)
		return
	}
	a.hear(f, op, r, now)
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
		a.wakeIn(a.ledger.config.Lease / 3)
	}
	a.noteReturned(now)
	a.flying = false
	if a.hasNews(now) {
		a.schedule()
	}
}

// fail ends a flight that got no reply, and puts its op in doubt.
func (a *account) fail(f *flight, op *Op, err error, now time.Duration) {
	for _, w := range slices.Concat(f.takers, f.inspectors) {
		w.finish(Answer{Err: err})
	}
	if op.Repeat || errors.Is(err, errTimeout) { // those behind have waited long enough
		a.failWaiters(err)
	}
	changes := len(op.Costs)+len(op.Late) > 0 || op.Owed+op.Return.Tokens > 0
	if changes && !op.Repeat {
		a.doubt = &doubt{*op, f.debit, f.sent}
	}
	if a.ledger.stopped.Load() {
		a.giveUp(now)
	}
	a.stall(now)
	a.flying = false
	a.noteReturned(now)
	if len(a.waiters) > 0 {
		a.schedule()
	} else {
		a.wakeIn(probeEvery)
	}
}

// noteReturned lets the key's other accounts stop waiting for this one.
func (a *account) noteReturned(now time.Duration) {
	if a.shard.returning[a.name] == a && !a.returns(now) {
		delete(a.shard.returning, a.name)
	}
}

// hasNews reports whether anything that arose during a flight is still to be sent.
func (a *account) hasNews(now time.Duration) bool {
	return len(a.waiters) > 0 || a.debit.owed() > 0 || a.tried.made || a.returns(now)
}

// returns reports whether the next op may free a slot or tokens.
func (a *account) returns(now time.Duration) bool {
	return a.dirty && a.numbers.Holds() || a.hasRefund(now)
}

func (a *account) hasRefund(now time.Duration) bool {
	return len(a.late) > 0 || a.tokens > 0 && now >= a.expires
}

func (a *account) hear(f *flight, op *Op, r *Reply, now time.Duration) {
	n, config := &a.numbers, &a.ledger.config
	if op.Reset {
		a.shard.resets++
	}
	a.dropLapsed(now)
	a.enter(r.Window)
	a.view, a.heard, a.hasHeard, a.resets = viewOf(n, r, now), now, true, a.shard.resets
	if owed := a.debit.owed(); owed > 0 {
		a.view.spend(n, owed, now)
	}
	if op.Repeat {
		a.land(f.debit, r.Window, now)
		a.hearRepeat(op, r, now)
		return
	}
	a.stalled = false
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
	a.land(f.debit, r.Window, now)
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
