package engine

import (
	"slices"

	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// Estimates are what a request has spent of the limits with a unit, and not yet settled.
// They do not depend on its account, since they may be settled after that is closed.
type Estimates struct{ charges []charge }

// Add adds what a stage has charged.
func (es *Estimates) Add(st *Stage) {
	for i := range st.charges {
		c := &st.charges[i]
		if estimate := es.find(c); estimate != nil {
			estimate.paid += c.paid
		} else {
			es.charges = append(es.charges, *c)
		}
	}
}

// find returns the estimate that c is given back together with, or nil.
func (es *Estimates) find(c *charge) *charge {
	for i := range es.charges {
		e := &es.charges[i]
		if e.sameBudget(c) && e.receipt == c.receipt && e.answer.Receipt() == c.answer.Receipt() && e.chargeState == c.chargeState {
			return e
		}
	}
	return nil
}

// TakeBack undoes the account's latest estimate of a unit.
func (es *Estimates) TakeBack(a *Account, unit string) {
	for i := range a.charges {
		if c := &a.charges[i]; c.limit.Unit == unit {
			if estimate := es.find(c); estimate != nil {
				estimate.giveBack(a.Route.Engine(), min(c.paid, estimate.paid))
				c.paid = 0
			}
		}
	}
}

// OweTheRest puts a limit in debt for what a stage that is Passing could not ask of it.
func (st *Stage) OweTheRest() {
	for i := range st.charges {
		if c := &st.charges[i]; c.paid > 0 && c.paid < st.Amount {
			c.owe(st.engine, st.Amount-c.paid)
		}
	}
}

// Settle replaces the estimates of a unit with the actual amount. If that is negative
// it is not known, and they stand.
func (es *Estimates) Settle(rt *Route, in *Input, ids []keying.Identity, unit string, actual int) {
	if e := rt.Engine(); actual >= 0 {
		var a Account
		a.Open(rt, in)
		// The limits may have been updated during a long request.
		st := Stage{Purpose: Estimating, Amount: actual, engine: e, account: &a, limits: e.Current().latest(rt.ByUnit[unit]), ids: ids}
		st.list()
		for i := range st.charges {
			es.correct(e, &st.charges[i])
		}
	}
	es.charges = slices.DeleteFunc(es.charges, func(c charge) bool { return c.limit.Unit == unit })
}

// correct makes the estimates for c's budget add up to its cost.
func (es *Estimates) correct(e *Engine, c *charge) {
	missing := c.cost
	for i := range es.charges {
		if estimate := &es.charges[i]; estimate.sameBudget(c) {
			if estimate.wouldRefuse() != tracker.Admit {
				return // if the limit were enforced, the work would not have been done
			}
			missing -= estimate.paid
		}
	}
	if missing > 0 {
		c.owe(e, missing)
	}
	for i := len(es.charges) - 1; i >= 0 && missing < 0; i-- {
		if estimate := &es.charges[i]; estimate.sameBudget(c) {
			n := min(-missing, estimate.paid)
			estimate.giveBack(e, n)
			missing += n
		}
	}
}
