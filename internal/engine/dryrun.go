package engine

import (
	"context"
	"slices"
	"time"

	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// A Standing is what a request would meet at one limit.
type Standing struct {
	Limit      string
	Reason     Reason // 0 if it would pass at once
	RetryAfter time.Duration
	Shadow     bool
	Cost       int // the tokens that it needs, if it is those that are lacking

	// Waits says that it would wait its turn, and not be refused. Wait is about how
	// long, or 0 if that cannot be told, and MaxWait is when it would be refused after all.
	Waits         bool
	Wait, MaxWait time.Duration

	Shed     float64 // the part of such requests that a pool refuses
	Endpoint string  // the strained one that it is taken for

	Quota           Quota
	InFlight, Slots int
	Overflowed      bool
	Unlimited       bool // by its plan

	Plan     string // if the limit has it
	Adjusted bool   // raised or lowered
	Assumed  bool   // the limit has variants, and the client's terms are not known

	// Err says why the store could not be asked. The rest then follows the limit's
	// outage setting, as a request would.
	Err error
}

// StoreAnswers keeps the dry runs of one look-up from asking the store the same twice.
type StoreAnswers map[ledger.Request]storeAnswer

type storeAnswer struct {
	tracker.Standing
	err error
}

// DryRun judges a request that is not made, as a stage with these limits would, but
// does not screen it. It returns the decision, which admits if the request would wait,
// and what each limit that applies would say. It charges and counts nothing.
func (rt *Route) DryRun(in *Input, limits *List, ids []keying.Identity, known StoreAnswers) (Decision, []Standing) {
	var a Account
	a.Open(rt, in)
	a.endpoint.Route = rt.Name
	st := Stage{Purpose: DryRun, limits: limits, ids: ids}
	if !rt.Engine().Datagrams {
		st.Ctx = context.Background()
	}
	st.begin(&a, nil, rt.Engine().Clock.Now())
	if st.critical && a.class == AsUnchecked {
		st.rationFavour()
	}
	st.list()
	standings := make([]Standing, len(st.charges))
	for i := range st.charges {
		if c := &st.charges[i]; c.store == asked {
			st.askWithoutTaking(c, &standings[i], known)
		}
	}
	st.judge()
	st.forecastWaits(standings)
	for i := range slices.Backward(st.charges) {
		st.inspect(&st.charges[i], &standings[i])
		standings[i].describeTerms(st.charges[i].limit, ids)
	}
	return st.Decision, standings
}

func (st *Stage) askWithoutTaking(c *charge, s *Standing, known StoreAnswers) {
	request := st.request(c)
	met, ok := known[request]
	if !ok {
		met.Standing, met.err = st.engine.Store.Standing(&request)
		known[request] = met
	}
	s.Err, s.InFlight, s.Quota = met.err, met.InFlight, quotaOf(c.limit, met.Level)
	c.role = sitsOut
	c.hear(ledger.Answer{Verdict: met.Verdict, Wait: time.Duration(met.Wait), Err: met.err})
	if a := &c.answer; a.Verdict != tracker.Admit {
		c.verdict, c.wait = a.Verdict, int64(a.Wait)
		st.refuse(c, c.verdict, c.wait)
	}
}

// forecastWaits takes the lines in the order in which the request would come to them.
func (st *Stage) forecastWaits(standings []Standing) {
	var waiting []int
	for i := range st.charges {
		if st.charges[i].waits {
			waiting = append(waiting, i)
		}
	}
	slices.SortFunc(waiting, func(i, j int) int { return st.charges[i].blockingLine().compare(st.charges[j].blockingLine()) })
	var waited time.Duration
	for _, i := range waiting {
		st.forecastWait(&st.charges[i], &standings[i], waited)
		waited = max(waited, standings[i].Wait)
	}
}

// forecastWait follows a locked charge into its line. It refuses if that has no place
// for it, or is more likely than not to let its time run out.
func (st *Stage) forecastWait(c *charge, s *Standing, waited time.Duration) {
	l := c.limit
	f := overload.Forecast{Wait: time.Duration(c.wait), Patience: st.patience(l)}
	if c.line == poolLine {
		f = l.Pool.Forecast(new(c.caller), int64(f.Patience), st.now)
		if f.Wait > f.Patience && f.Wait <= waited { // the slot comes while it is in an earlier line
			f.Shed = 0
		}
		s.Shed, c.waits = f.Shed, f.Shed < 0.5
	} else {
		c.waits = l.Turns.HasPlace(c.key, c.rank, l.MaxWaiting)
	}
	if c.waits {
		s.Wait, s.MaxWait = f.Wait, f.Patience
	} else if st.Admitted() {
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
		s.Endpoint = c.caller.Endpoint.StrainedName()
		s.InFlight, s.Slots = l.Pool.Use(&c.caller)
		l.Pool.Unlock()
	}
	if c.role != sitsOut && st.tracks(l) {
		if c.role == decides {
			s.Quota, s.Overflowed = quotaOf(l, c.claim.Level(spec)), c.claim.Overflowed()
			if l.Slots == nil {
				s.InFlight = c.claim.InFlight()
			}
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

func (s *Standing) describeTerms(l *Limit, ids []keying.Identity) {
	if l.Key.Identity == "" {
		return
	}
	id := l.IdentityIn(ids)
	if l.Specs[id.Plan()] != nil {
		s.Plan = id.Plan()
	}
	s.Adjusted = *l.SpecFor(id) != *l.SpecFor(new(keying.Identity{}.WithPlan(s.Plan)))
	s.Assumed = l.HasVariants() && !id.HasTerms()
}
