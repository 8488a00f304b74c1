package engine

import (
	"context"
	"slices"
	"time"

	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// DryRun judges a request that is not made, as a stage with these limits would. It
// returns the decision, which admits if the request would wait, and what each limit
// that applies would say. It charges and counts nothing.
func (rt *Route) DryRun(in *Input, limits *List, ids []keying.Identity) (Decision, []Standing) {
	var a Account
	a.Open(rt, in)
	st := Stage{Ctx: context.Background(), Purpose: DryRun, limits: limits, ids: ids}
	st.First(&a, rt.Engine().Clock.Now())
	st.wouldBeRefused = false // the operator is to see shadowed limits too
	st.list()
	standings := make([]Standing, len(st.charges))
	for i := range st.charges {
		if c := &st.charges[i]; c.store == asked {
			st.askWithoutTaking(c, &standings[i])
		}
	}
	st.judge()
	for i := range slices.Backward(st.charges) {
		st.inspect(&st.charges[i], &standings[i])
	}
	for i := range st.charges {
		if l, s := st.charges[i].limit, &standings[i]; l.Slots != nil {
			pool := l.Pool.Stats()
			s.InFlight, s.Slots = pool.Busy, pool.Cap
		}
	}
	return st.Decision, standings
}

func (st *Stage) askWithoutTaking(c *charge, s *Standing) {
	request := st.request(c)
	met, err := st.engine.Store.Standing(&request)
	s.Err, s.InFlight, s.Quota = err, met.InFlight, quotaOf(c.limit, met.Level)
	c.role = sitsOut
	c.hear(ledger.Answer{Verdict: met.Verdict, Wait: time.Duration(met.Wait), Err: err})
	if a := &c.answer; a.Verdict != tracker.Admit {
		c.verdict, c.wait = a.Verdict, int64(a.Wait)
		st.refuse(c, c.verdict, c.wait)
	}
}

// inspect describes a judged charge, and unlocks it.
func (st *Stage) inspect(c *charge, s *Standing) {
	l, spec := c.limit, c.spec()
	s.Limit, s.Shadow, s.Waits = l.Name, c.shadow, c.waits
	s.Unlimited = !spec.Limits() && l.Slots == nil
	s.Slots = int(spec.Numbers(st.critical).Slots)
	if c.role != sitsOut && l.Slots != nil {
		l.Pool.Unlock()
	}
	if c.role != sitsOut && st.tracks(l) {
		if c.role == decides {
			s.Quota, s.InFlight, s.Overflowed = quotaOf(l, c.claim.Level(spec)), c.claim.InFlight(), c.claim.Overflowed()
		}
		c.claim.Unlock()
	}
	if c.verdict == tracker.Admit || c.role == mirrors {
		return
	}
	s.Reason, s.RetryAfter = l.refusal(c.verdict, c.wait).Reason, time.Duration(c.wait)
	if wantsTokens := s.Reason == RateLimited || s.Reason == TooCostly; wantsTokens && !l.Spec.Failures() {
		s.Cost = c.cost
	}
}
