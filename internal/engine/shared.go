package engine

import (
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/tracker"
)

func (c *charge) budget(critical bool) ledger.Budget {
	return ledger.Budget{Limit: c.limit.storedAs, Key: c.key, Numbers: c.spec().Numbers(critical), Estimates: c.limit.Unit != ""}
}

func (st *Stage) request(c *charge) ledger.Request {
	return ledger.Request{Budget: c.budget(st.critical), Cost: c.cost, MayBan: st.mayBan && !c.shadow && !st.isGuess(c), NoWait: st.engine.Datagrams, FailOpen: c.limit.FailOpen}
}

// askStore takes from the shared limits, if the local ones could all afford the
// request just now. Those are judged again afterwards.
func (st *Stage) askStore() {
	for i := range st.charges {
		if c := &st.charges[i]; c.store != notAsked {
			c.role = sitsOut
		}
	}
	judged := st.judge()
	for i := len(judged) - 1; i >= 0; i-- {
		if c := &judged[i]; c.role != sitsOut {
			st.unlock(c, c.verdict == tracker.Admit)
			if c.verdict != tracker.Admit {
				c.role = sitsOut // its refusal is counted, and must not be again
			}
		}
	}
	if !st.Admitted() || st.blocked != nil {
		return
	}
	if st.engine.Datagrams {
		st.take() // never waits
	} else {
		st.unlocked(st.take)
	}
	for i := range st.charges {
		c := &st.charges[i]
		if a := &c.answer; c.store != notAsked && a.Verdict != tracker.Admit {
			c.verdict, c.wait = a.Verdict, int64(a.Wait)
			if st.doubts(c) {
				st.blocked = c
				continue
			}
			c.limit.Tracker.CountRefusal(c.key, c.shadow)
			if st.refuse(c, a.Verdict, int64(a.Wait)) {
				st.describe(c, a.Level)
			}
		}
	}
}

// take asks one limit after another, global ones last, and stops at a refusal:
// a key over its own limit never touches everybody's. It looks for remembered
// refusals first, so that a flood stopped by the last limit costs the others
// no calls. Once any limit has refused, the shadowed ones are not asked.
func (st *Stage) take() {
	var shared int
	for i := range st.charges {
		if st.charges[i].store != notAsked {
			shared++
		}
	}
	refusedInShadow, refused := st.Shadow, false
	note := func(c *charge) {
		if c.answer.Verdict != tracker.Admit {
			refusedInShadow, refused = true, refused || !c.shadow
		}
	}
	for i := range st.charges {
		if c := &st.charges[i]; c.store != notAsked && (shared > 1 || st.Shadow) {
			request := st.request(c)
			c.answer = st.engine.Store.Recall(&request)
			note(c)
		}
	}
	var stage ledger.Stage
	for i := range st.charges {
		c := &st.charges[i]
		if pointless := refused || c.shadow && refusedInShadow; c.store != notAsked && !pointless {
			request := st.request(c)
			answer := st.engine.Store.Take(&request, &stage)
			if answer.Err != nil {
				c.limit.Fallbacks.Add(1)
			}
			c.hear(answer)
			note(c)
		}
	}
}

// hear notes the store's answer, and what that leaves to the limit's tracker.
func (c *charge) hear(a ledger.Answer) {
	if a.Err != nil {
		if c.limit.FailClosed {
			a.Undo()
			a = ledger.Answer{Verdict: tracker.Unavailable}
		}
	}
	c.answer = a
	if a.Verdict != tracker.Admit {
		return
	}
	c.store, c.role = taken, mirrors
	if onItsOwn := a.Err != nil && !c.limit.FailOpen; a.Credit || onItsOwn {
		c.role = decides
	}
}

// keepOrUndo gives back what was taken from the store for charges that do not
// stand.
func (st *Stage) keepOrUndo() {
	for i := range st.charges {
		switch c := &st.charges[i]; {
		case c.store != taken:
		case !st.stands(c) || c.role == sitsOut:
			c.answer.Undo()
			c.store = asked
		default:
			if c.spec().Kind() != tracker.NoTokens && !c.spec().Failures() {
				c.paid = c.cost
				if c.answer.Untracked() {
					st.engine.Store.CountLoss()
				}
			}
			if c.answer.Hold != (ledger.Hold{}) {
				c.store, st.holds = takenAndHeld, true
			}
			if st.describes(c) {
				st.account.tighten(c.limit, c.answer.Level, st.now)
			}
		}
	}
}
