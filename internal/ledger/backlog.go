package ledger

import (
	"time"

	"github.com/weir/weir/internal/tracker"
)

// This file has what an account keeps for a server that does not answer, so that
// the server is told it exactly once when it does.

const (
	// receiptLife is how long the server must remember a holder's last op, beyond its lease.
	receiptLife = time.Hour

	// longPeriod is the period beyond which a limit is a quota. An outage gives each
	// instance the whole of a shorter limit, but only a ration of a quota.
	longPeriod = time.Hour
)

// A debit is the tokens that were charged without the server's say and go to it in one
// op. The account's debit is open. The one in its flight is on its way.
type debit struct {
	tokens int64
	refund int64 // given back while it was on its way

	landed bool  // the server has it
	window int64 // in which, once it has
}

func (d *debit) owed() int64 {
	if d == nil {
		return 0
	}
	return max(d.tokens-d.refund, 0)
}

// A doubt is an op that failed. It may have been applied, and may yet be. It is
// repeated until the server says which, and no other op goes before that.
type doubt struct {
	op    Op
	debit *debit
	sent  time.Duration
}

// owe adds tokens to the open debit.
func (a *account) owe(tokens int64, now time.Duration) {
	a.dropLapsed(now)
	if a.debit == nil {
		a.debit = new(debit)
	}
	a.debit.tokens = min(a.debit.tokens+tokens, MaxDebt)
	a.view.spend(&a.numbers, tokens, now)
}

// takeOff gives back n of a debit's tokens.
func (a *account) takeOff(d *debit, n int64, now time.Duration) {
	n = min(n, d.owed())
	switch {
	case n == 0:
	case d == a.debit:
		d.tokens -= n
		a.view.spend(&a.numbers, -n, now)
	case d.landed:
		d.tokens -= n
		a.giveBack(Refund{n, d.window}, now)
	default:
		d.refund += n
	}
}

// land notes that the server has charged a debit, which may be nil, to a window.
func (a *account) land(d *debit, window int64, now time.Duration) {
	if d != nil {
		refund := d.refund
		d.landed, d.window, d.refund = true, window, 0
		a.takeOff(d, refund, now)
	}
}

// stall notes that the server could not be reached.
func (a *account) stall(now time.Duration) {
	if !a.stalled {
		a.stalled, a.stalledAt = true, now
	}
}

// dropLapsed takes off the debits what has stopped counting while they waited, as when
// its window has ended. The view has counted all of it, so no more than the view's
// debt can still count, and the newest charges last longest. A slow bucket is charged
// in full, since what it has regained may have paid for other instances' tokens.
func (a *account) dropLapsed(now time.Duration) {
	if !a.stalled || a.numbers.Kind == tracker.Bucket && isQuota(&a.numbers) {
		return
	}
	counting := a.view.debt.Owed(int64(now))
	if open := a.debit; open != nil {
		open.tokens = min(open.tokens, counting)
		counting -= open.tokens
		if open.tokens == 0 {
			a.debit = nil
		}
	}
	if d := a.doubt; d != nil && d.debit != nil {
		d.debit.tokens = min(d.debit.tokens, counting)
	}
}

// isQuota reports whether a budget takes long to come back.
func isQuota(n *tracker.Numbers) bool {
	if n.Kind == tracker.Bucket {
		return float64(n.Size)/float64(n.Count)*float64(n.Period) > float64(longPeriod)
	}
	return n.Period > longPeriod
}

// isPastRation reports whether a quota must refuse a request for want of the server. The
// ration is one grant, plus the quota's share of the time that the server has been
// away. Where the server is known to have had enough, the last request may go past it,
// since an estimate is often far more than the work will use.
func (a *account) isPastRation(r *Request, cost int64, now time.Duration) bool {
	n := &a.numbers
	if r.FailOpen || !isQuota(n) {
		return false
	}
	perPeriod := n.Size
	if n.Kind == tracker.Bucket {
		perPeriod = int64(n.Count)
	}
	a.dropLapsed(now)
	left := float64(max(n.Size/grantShare, 1) - a.debit.owed())
	if a.stalled {
		left += float64(perPeriod) * float64(now-a.stalledAt) / float64(n.Period)
	}
	returning := a.tokens
	if d := a.doubt; d != nil {
		left -= float64(d.debit.owed())
		returning += d.op.Return.Tokens
	}
	cost = max(cost, 1)
	if !a.hasHeard {
		return left < float64(cost)
	}
	return left < 1 || a.view.wait(n, n.Size+returning-cost, now) > 0
}

// fallBack answers a request that the server could not be asked about. What it admits
// is a debit, and its slot is held, for the server to count when it is back.
func (a *account) fallBack(r *Request, cost int64, err error, now time.Duration) Answer {
	a.stall(now)
	defer a.schedule()
	if a.isPastRation(r, cost, now) {
		return Answer{Verdict: tracker.Unavailable, Err: err}
	}
	answer := a.admitAsDebit(cost, now)
	answer.Level, answer.Err = tracker.Level{}, err
	return answer
}

// untracked answers a request for which there is no account, and so no ration.
func untracked(r *Request, err error) Answer {
	if !r.FailOpen && isQuota(&r.Numbers) {
		return Answer{Verdict: tracker.Unavailable, Err: err}
	}
	return Answer{Err: err}
}

// repeat makes op the repeat of the one in doubt.
func (a *account) repeat(op *Op, now time.Duration) flight {
	d := a.doubt
	carries := d.debit.owed() > 0 || d.op.Return.Tokens > 0 || len(d.op.Late) > 0
	if carries && now-d.sent > receiptLife { // the server may take it for a new one
		a.ledger.lost.Add(1)
		d.op.Return, d.op.Late = Refund{}, nil
		if d.debit != nil {
			d.debit.tokens = 0
		}
	}
	*op = d.op
	op.Repeat, op.Held, op.Capped = true, a.held, a.capsCharges()
	if d.debit != nil {
		op.Owed = d.debit.tokens
	}
	return flight{account: a, debit: d.debit, sent: now}
}

// capsCharges reports whether an outage's charges are to do no more than empty the
// bucket. Each instance has had the whole rate, and to repay the sum would shut
// everybody out for a second outage. Quotas and units are charged in full.
func (a *account) capsCharges() bool {
	n := &a.numbers
	return a.stalled && n.Kind == tracker.Bucket && !isQuota(n) && !a.estimates && !n.Failures
}

// hearRepeat takes in what became of the op in doubt. Its requests have long had
// other answers, so what the server gave them goes back.
func (a *account) hearRepeat(op *Op, r *Reply, now time.Duration) {
	unused := r.Granted
	if !a.numbers.Failures {
		for _, cost := range op.Costs[:r.Admitted] {
			unused += cost
		}
	}
	if unused > 0 {
		a.giveBack(Refund{unused, r.Window}, now)
	}
	a.doubt, a.remember, a.dirty = nil, 0, true
}

// hasBacklog reports whether there are tokens of which the server has yet to hear.
func (a *account) hasBacklog(now time.Duration) bool {
	a.dropLapsed(now)
	return a.doubt != nil || a.debit.owed() > 0 || a.tokens > 0 || len(a.late) > 0
}

// giveUp drops the backlog, and counts that.
func (a *account) giveUp(now time.Duration) {
	if !a.hasBacklog(now) {
		return
	}
	a.ledger.lost.Add(1)
	if a.debit != nil {
		a.debit.tokens = 0
	}
	a.doubt, a.debit, a.tokens, a.late = nil, nil, 0, nil
}

// CountLoss notes that a request stands although its answer was [Answer.Untracked].
func (l *Ledger) CountLoss() { l.lost.Add(1) }
