package ledger

import (
	"cmp"

	"github.com/weir/weir/internal/tracker"
)

// Standing asks the server what a request would meet, and takes nothing.
func (l *Ledger) Standing(r *Request) (tracker.Standing, error) {
	level, err := l.Peek(r.Budget)
	sh := l.lock(&r.Budget)
	defer sh.mu.Unlock()
	a, ok := sh.accounts.Get(r.Budget)
	if !ok { // there was no room, or it has been evicted since the answer
		return tracker.Standing{Verdict: untracked(r, errNoRoom).Verdict}, cmp.Or(err, errNoRoom)
	}
	if err != nil {
		var st tracker.Standing
		if cost, _ := r.price(); a.isPastRation(r, cost, l.now()) {
			st.Verdict = tracker.Unavailable
		}
		return st, err
	}
	now, busy := l.now(), a.view.others+a.held
	st := tracker.Standing{Level: level, InFlight: int(busy)}
	if cost, ok := r.price(); !ok {
		st.Verdict = tracker.TooCostly
	} else if !a.hasGrant(cost, now) {
		verdict, wait := a.view.judge(&a.numbers, cost, busy, now)
		st.Verdict, st.Wait = verdict, int64(wait)
	}
	return st, nil
}
