package ledger

import (
	"time"

	"github.com/weir/weir/internal/tracker"
)

// A view is a key's state as the server last gave it, carried forward on the
// ledger's clock. Other instances mostly add to the debt, so a request that the
// view refuses need not be put to the server.
type view struct {
	debt   tracker.Debt
	banned time.Duration // when the ban ends
	lent   time.Duration // when the last grant is back, if any is out
	others int64         // the slots of other holders
}

func viewOf(n *tracker.Numbers, r *Reply, now time.Duration) view {
	v := view{debt: n.Owing(r.Debt, r.Entries, int64(r.Left), int64(now)), others: r.Others}
	if n.Ban != 0 && n.Kind != tracker.NoTokens {
		v.banned = now + r.Banned
	}
	if r.Lent > 0 {
		v.lent = now + r.Lent + busyMemory
	}
	return v
}

func (v *view) spend(n *tracker.Numbers, tokens int64, now time.Duration) {
	if n.Kind == tracker.Calendar && tokens > 0 && v.debt.Owed(int64(now)) == 0 {
		wall := time.Now()
		v.debt = n.Owing(float64(tokens), nil, int64(n.Days.After(wall).Sub(wall)), int64(now))
		return
	}
	v.debt.Spend(n, tokens, int64(now))
}

// wait returns how long it is until the key owes at most room tokens.
func (v *view) wait(n *tracker.Numbers, room int64, now time.Duration) time.Duration {
	return time.Duration(v.debt.Wait(n, room, int64(now)))
}

// judge is [tracker.Claim.Judge], with busy slots in use.
func (v *view) judge(n *tracker.Numbers, cost, busy int64, now time.Duration) (tracker.Verdict, time.Duration) {
	if n.Kind != tracker.NoTokens {
		room := n.Size - max(cost, 1)
		switch wait := v.wait(n, room, now); {
		case now < v.banned:
			return tracker.Banned, max(v.banned-now, wait)
		case wait > 0 && now < v.lent: // what is left of a grant may be enough
			return tracker.Spent, min(wait, v.lent-now)
		case wait > 0:
			return tracker.Spent, wait
		case n.Failures && (busy > room || v.wait(n, room-busy, now) > 0):
			return tracker.Busy, 0
		}
	}
	if n.Slots != 0 && busy >= int64(n.Slots) {
		return tracker.Busy, 0
	}
	return tracker.Admit, 0
}

// level describes what the key has left, counting the unused tokens of a grant.
func (v *view) level(n *tracker.Numbers, unused int64, now time.Duration) tracker.Level {
	seen := *v
	if unused > 0 {
		seen.debt = v.debt.Clone()
		seen.spend(n, -unused, now)
	}
	l := seen.debt.Level(n, int64(now))
	if now < v.banned {
		l.Remaining, l.Reset = 0, max(l.Reset, int64(v.banned-now))
	}
	return l
}
