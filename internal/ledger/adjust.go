package ledger

import (
	"slices"
	"time"

	"github.com/weir/weir/internal/tracker"
)

// MaxDebt is the most that a key can owe. The server's sums are exact up to twice that.
const MaxDebt = 1 << 52

// Owe charges a budget n tokens, whether or not it can afford them. The server is
// told in the background.
func (l *Ledger) Owe(b Budget, n int64) {
	sh := l.lock(&b)
	defer sh.mu.Unlock()
	a, ok := sh.accounts.Get(b)
	if !ok {
		name := l.backend.Name(b.Limit.Value(), b.Key)
		a = l.open(sh, &b, name)
		if a == nil {
			a = l.newAccount(sh, &b, name) // outside the full cache, until the server has this
		}
	}
	now := l.now()
	if now < a.expires {
		paid := min(n, a.tokens)
		a.tokens, n = a.tokens-paid, n-paid
	}
	if n > 0 {
		a.owe(min(n, MaxDebt), now)
		a.schedule()
	}
}

// A Receipt says where tokens were taken. Those with equal receipts can be given
// back together.
type Receipt struct {
	from   *account
	window int64
	debit  *debit // in place of the window, if they were taken without the server's say
}

// Receipt returns that of an answer which has admitted.
func (an *Answer) Receipt() Receipt { return an.receipt }

// Undo gives back all that the answer took. It does not wait.
func (an *Answer) Undo() {
	an.Hold.Settle(false)
	an.Receipt().GiveBack(an.tokens)
}

// GiveBack returns n of the tokens that r is for. It does not wait.
func (r Receipt) GiveBack(n int64) {
	a := r.from
	if a == nil || n <= 0 {
		return
	}
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	now := a.ledger.now()
	if r.debit != nil {
		a.takeOff(r.debit, n, now)
	} else {
		a.giveBack(Refund{n, r.window}, now)
	}
}

// giveBack adds unused tokens to the grant, or if they do not fit there, has them
// returned.
func (a *account) giveBack(r Refund, now time.Duration) {
	if r.Window == a.window {
		a.tokens += r.Tokens
		if now < a.expires && a.tokens <= maxGrant(&a.numbers) {
			return
		}
		a.expires = 0
	} else {
		a.keepLate(r)
		if len(a.late) == 0 {
			return
		}
	}
	a.remember = 0
	a.shard.returning[a.name] = a
	a.schedule()
}

// keepLate notes tokens of an earlier window. Only a sliding one still counts any.
func (a *account) keepLate(r Refund) {
	if a.numbers.Kind != tracker.Sliding || r.Tokens == 0 {
		return
	}
	if i := slices.IndexFunc(a.late, func(l Refund) bool { return l.Window == r.Window }); i >= 0 {
		a.late[i].Tokens += r.Tokens
	} else {
		a.late = append(a.late, r)
	}
}

// enter moves the account to another window, or with 0 to none. A grant does not
// come along.
func (a *account) enter(window int64) {
	if window == a.window {
		return
	}
	if a.window != 0 {
		a.keepLate(Refund{a.tokens, a.window})
	}
	a.window, a.tokens, a.expires = window, 0, 0
}

// returner returns another account of the same key that is giving something back.
func (a *account) returner() *account {
	if other := a.shard.returning[a.name]; other != a {
		return other
	}
	return nil
}

// awaitReturn lets what a key is giving back under other numbers reach the server
// first, so that a request whose plan came late is not refused for its own charge.
func (a *account) awaitReturn(s *Stage) {
	if other := a.returner(); other != nil {
		other.await(&waiter{inspects: true}, s)
		a.remember = 0
	}
}
