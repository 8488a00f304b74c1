package engine

import (
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/tracker"
)

func (c *charge) budget(critical bool) ledger.Budget {
	return ledger.Budget{Limit: c.limit.storedAs, Key: c.key, Numbers: c.spec().Numbers(critical), Estimates: c.limit.Unit != ""}
}

func (st *stage) request(c *charge) ledger.Request {
	return ledger.Request{Budget: c.budget(st.critical), Cost: c.cost, MayBan: st.mayBan && !c.shadow, NoWait: st.engine.Datagrams}
}

// askStore takes from the shared limits, if the local ones could all afford the
// request just now. Those are judged again afterwards.
func (st *stage) askStore() {
	for i := range st.charges {
		if c := &st.charges[i]; c.asks {
			c.role = sitsOut
		}
	}
	judged := st.judge()
	for i := len(judged) - 1; i >= 0; i-- {
		if c := &judged[i]; c.role != sitsOut {
			if st.unlock(c, c.verdict == tracker.Admit); c.verdict != tracker.Admit {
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
		if a := &c.answer; c.asks && a.Verdict != tracker.Admit {
			c.verdict, c.wait = a.Verdict, int64(a.Wait)
			c.limit.Tracker.CountRefusal(c.key, c.shadow)
			if st.refuse(c, a.Verdict, int64(a.Wait)) {
				st.quota.set(c.limit, a.Level)
			}
		}
	}
}

// take asks one limit after another, global ones last, and stops at a refusal:
// a key over its own limit never touches everybody's. It looks for remembered
// refusals first, so that a flood stopped by the last limit costs the others
// no calls. Once any limit has refused, the shadowed ones are not asked.
func (st *stage) take() {
	var shared int
	for i := range st.charges {
		if st.charges[i].asks {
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
		if c := &st.charges[i]; c.asks && (shared > 1 || st.Shadow) {
			request := st.request(c)
			c.answer = st.engine.Store.Recall(&request)
			note(c)
		}
	}
	var stage ledger.Stage
	for i := range st.charges {
		c := &st.charges[i]
		if pointless := refused || c.shadow && refusedInShadow; c.asks && !pointless {
			request := st.request(c)
			c.hear(st.engine.Store.Take(&request, &stage))
			note(c)
		}
	}
}

// hear notes the store's answer, and what that leaves to the limit's tracker.
func (c *charge) hear(a ledger.Answer) {
	if a.Err != nil {
		if c.limit.Fallbacks.Add(1); c.limit.FailClosed {
			a.Undo()
			a = ledger.Answer{Verdict: tracker.Unavailable}
		}
	}
	if c.answer, c.taken = a, a.Verdict == tracker.Admit; !c.taken {
		return
	}
	c.role = mirrors
	if onItsOwn := a.Err != nil && !c.limit.FailOpen; a.Credit || onItsOwn {
		c.role = decides
	}
}

// keepOrUndo gives back what was taken from the store for charges that do not
// stand.
func (st *stage) keepOrUndo() {
	for i := range st.charges {
		switch c := &st.charges[i]; {
		case !c.taken:
		case !st.stands(c) || c.role == sitsOut:
			c.answer.Undo()
			c.taken = false
		default:
			if c.spec().Kind() != tracker.NoTokens && !c.spec().Failures() {
				c.paid = c.cost
			}
			if c.answer.Hold != (ledger.Hold{}) {
				c.heldShared, st.holds = true, true
			}
			if st.describes(c) {
				st.quota.tighten(c.limit, c.answer.Level)
			}
		}
	}
}
