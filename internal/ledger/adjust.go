package ledger

import (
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
			a = l.newAccount(sh, &b, name) // outside the full cache, for this one op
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

func (a *account) owe(tokens int64, now time.Duration) {
	a.owed = min(a.owed+tokens, MaxDebt)
	a.view.spend(&a.numbers, tokens, now)
}

// A Receipt says where tokens were taken. Those with equal receipts can be given
// back together.
type Receipt struct {
	from *account

	// Tokens taken on credit have yet to learn their window, and so go by the
	// account's count of the windows that it has seen end.
	window int64
	credit bool
}

// Receipt returns that of an answer which has admitted.
func (an *Answer) Receipt() Receipt { return Receipt{an.from, an.window, an.Credit} }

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
	if !r.credit {
		a.giveBack(Refund{n, r.window}, now)
		return
	}
	a.closeWindow(now)
	if r.window == a.windowsEnded {
		a.owe(-n, now)
		a.schedule()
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
		if a.late.Tokens == 0 {
			return
		}
	}
	a.remember = 0
	a.shard.returning[a.name] = a
	a.schedule()
}

// keepLate notes tokens of a window that has ended. Only a sliding window still
// counts any, and only those of the latest.
func (a *account) keepLate(r Refund) {
	switch {
	case a.numbers.Kind != tracker.Sliding:
	case r.Window == a.late.Window:
		a.late.Tokens += r.Tokens
	case r.Window > a.late.Window:
		a.late = r
	}
}

// enter moves the account to another window, or with 0 to none. A grant does not
// come along.
func (a *account) enter(window int64) {
	if window == a.window {
		return
	}
	if a.window != 0 {
		a.windowsEnded++
		a.keepLate(Refund{a.tokens, a.window})
	}
	a.window, a.tokens, a.expires = window, 0, 0
}

// closeWindow leaves a window that the view says has ended.
func (a *account) closeWindow(now time.Duration) {
	if a.window != 0 && a.view.debt.WindowEnded(int64(now)) {
		a.enter(0)
	}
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
