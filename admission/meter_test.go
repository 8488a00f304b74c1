package admission_test

import (
	"context"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
)

var acme = keying.ID("org", "acme")

func tokensPer(rate budget.Rate) admission.Limit {
	return admission.Limit{Name: "tokens", By: admission.ByIdentity("org"), Rate: rate, Unit: "tokens"}
}

func tokensIn(window budget.Rate, kind admission.Kind) admission.Limit {
	return admission.Limit{Name: "tokens", By: admission.ByIdentity("org"), Window: window, Kind: kind, Unit: "tokens"}
}

// call starts a request of acme's.
func (r *rig) call() admission.Ticket {
	r.t.Helper()
	req := from(alice)
	req.Keep = true
	ticket := r.start(req)
	if d := ticket.Identify(acme); !d.Admitted() {
		r.t.Fatalf("refused: %+v", d)
	}
	return ticket
}

// spends reports whether a request may spend n tokens, which it never settles.
func (r *rig) spends(n int) bool {
	req := from(alice)
	ticket := r.start(req)
	defer ticket.Done()
	return ticket.Identify(acme).Admitted() && ticket.Spend("tokens", n).Admitted()
}

// wantLeft checks that acme has exactly n tokens, by spending them.
func (r *rig) wantLeft(n int) {
	r.t.Helper()
	if r.spends(n+1) || n > 0 && !r.spends(n) {
		r.t.Errorf("acme does not have exactly %d tokens", n)
	}
}

func eachKind(t *testing.T, count int, test func(*testing.T, *rig)) {
	day := budget.Rate{Count: count, Per: 24 * time.Hour}
	for name, l := range map[string]admission.Limit{
		"bucket": tokensPer(day), "fixed": tokensIn(day, admission.Fixed),
		"sliding": tokensIn(day, admission.Sliding), "calendar": tokensIn(day, admission.Calendar),
	} {
		t.Run(name, func(t *testing.T) { test(t, newRig(t, limits(l))) })
	}
}

func TestSettleCorrectsAnEstimateOnce(t *testing.T) {
	for name, c := range map[string]struct {
		run  func(admission.Ticket)
		left int
	}{
		"requests are free": {func(admission.Ticket) {}, 1000},
		"never settled":     {func(t admission.Ticket) { t.Spend("tokens", 300) }, 700},
		"less":              {func(t admission.Ticket) { t.Spend("tokens", 300); t.Settle("tokens", 100) }, 900},
		"more":              {func(t admission.Ticket) { t.Spend("tokens", 300); t.Settle("tokens", 450) }, 550},
		"nothing":           {func(t admission.Ticket) { t.Spend("tokens", 300); t.Settle("tokens", 0) }, 1000},
		"unknown":           {func(t admission.Ticket) { t.Spend("tokens", 300); t.Settle("tokens", -1) }, 700},
		"no estimate":       {func(t admission.Ticket) { t.Settle("tokens", 40) }, 960},
		"estimates add up":  {func(t admission.Ticket) { t.Spend("tokens", 300); t.Spend("tokens", 200); t.Settle("tokens", 50) }, 950},
		"twice":             {func(t admission.Ticket) { t.Spend("tokens", 300); t.Settle("tokens", 100); t.Settle("tokens", 700) }, 900},
		"after Done":        {func(t admission.Ticket) { t.Spend("tokens", 300); t.Done(); t.Settle("tokens", 100) }, 900},
		"refused":           {func(t admission.Ticket) { t.Spend("tokens", 1001); t.Settle("tokens", 0) }, 1000},
		"negative estimate": {func(t admission.Ticket) { t.Spend("tokens", 300); t.Spend("tokens", -200) }, 700},
		"two rounds": {func(t admission.Ticket) {
			t.Spend("tokens", 300)
			t.Settle("tokens", 100)
			t.Spend("tokens", 300)
			t.Settle("tokens", 20)
		}, 880},
		"from many goroutines": {func(t admission.Ticket) {
			t.Spend("tokens", 300)
			var all sync.WaitGroup
			for range 4 {
				all.Go(func() { t.Settle("tokens", 100) })
				all.Go(t.Done)
			}
			all.Wait()
		}, 900},
	} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, 1000, func(_ *testing.T, r *rig) {
				ticket := r.call()
				c.run(ticket)
				ticket.Done()
				r.wantLeft(c.left)
			})
		})
	}
}

func TestALateSettleDoesNotTouchTheNextRequest(t *testing.T) {
	r := newRig(t, limits(tokensPer(budget.PerHour(1000))))
	first := r.call()
	first.Spend("tokens", 300)
	first.Done()
	second := r.call()
	second.Spend("tokens", 500)
	first.Settle("tokens", 0)
	want(t, "spending after Done", first.Spend("tokens", 1).Admitted(), false)
	r.wantLeft(500)
}

func TestDebtIsRepaidBeforeAnythingElsePasses(t *testing.T) {
	r := newRig(t, limits(tokensPer(budget.PerMinute(600))))
	ticket := r.call()
	ticket.Settle("tokens", 1800)
	ticket.Done()
	ticket = r.start(from(alice))
	ticket.Identify(acme)
	d := ticket.Spend("tokens", 0)
	want(t, "reason", d.Reason, admission.RateLimited)
	want(t, "wait", d.RetryAfter, 2*time.Minute+100*time.Millisecond)
	r.clock.Advance(d.RetryAfter)
	r.wantLeft(1)
}

func TestCostsKnownOnlyAfterwardsStayWithinTheBudget(t *testing.T) {
	r := newRig(t, limits(tokensPer(budget.PerMinute(1000))))
	served := 0
	for range 6000 {
		ticket := r.start(from(alice))
		if ticket.Identify(acme).Admitted() && ticket.Spend("tokens", 50).Admitted() {
			ticket.Settle("tokens", 350)
			served += 350
		}
		ticket.Done()
		r.clock.Advance(100 * time.Millisecond)
	}
	if budget := 1000 + 10*1000; served < budget-350 || served > budget+300 {
		t.Errorf("served %d tokens of a budget of %d", served, budget)
	}
}

func TestSpendChargesAllOrNone(t *testing.T) {
	small := tokensPer(budget.PerHour(100))
	small.Name, small.By = "small", admission.ByAddress
	r := newRig(t, limits(tokensPer(budget.PerHour(1000)), small))
	want(t, "limit", r.call().Spend("tokens", 101).Limit, "small")
	r.update(limits(tokensPer(budget.PerHour(1000))))
	r.wantLeft(1000)
}

func TestAWindowTakesBackOnlyWhatWasSpentInIt(t *testing.T) {
	for _, kind := range []admission.Kind{admission.Fixed, admission.Calendar} {
		r := newRig(t, limits(tokensIn(budget.Rate{Count: 1000, Per: 24 * time.Hour}, kind)))
		old := r.call()
		old.Spend("tokens", 900)
		r.clock.Advance(24 * time.Hour)
		r.spends(600)
		old.Settle("tokens", 0)
		r.wantLeft(400)
	}
}

func TestSettleFollowsAnUpdate(t *testing.T) {
	r := newRig(t, limits(tokensIn(budget.PerHour(1000), "")))
	ticket := r.call()
	ticket.Spend("tokens", 300)
	r.update(limits(tokensIn(budget.PerHour(2000), "")))
	ticket.Settle("tokens", 500)
	r.wantLeft(1500)
}

func TestLargeCountsAreExact(t *testing.T) {
	const count = min(math.MaxInt/2, 300<<30)
	eachKind(t, count, func(_ *testing.T, r *rig) {
		ticket := r.call()
		ticket.Spend("tokens", count-1)
		ticket.Settle("tokens", count/2)
		r.wantLeft(count - count/2)
	})
}

func TestAnAbsurdAmountDoesNotWrap(t *testing.T) {
	eachKind(t, 1000, func(t *testing.T, r *rig) {
		want(t, "estimate", r.spends(math.MaxInt), false)
		tickets := []admission.Ticket{r.call(), r.call(), r.call()}
		for _, ticket := range tickets {
			ticket.Settle("tokens", math.MaxInt)
		}
		want(t, "next", r.spends(1), false)
	})
}

func TestSpendWaitsForItsTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := tokensPer(budget.PerSecond(100))
		l.Wait = time.Second
		g, err := admission.New(limits(l), quiet)
		if err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		for range 6 {
			ticket, _ := g.Wait(context.Background(), from(alice))
			ticket.Identify(acme)
			want(t, "decision", ticket.Spend("tokens", 50), admission.Decision{})
			ticket.Done()
		}
		want(t, "time", time.Since(start), 2*time.Second)
	})
}

func TestAMisspeltUnitIsLoggedOnce(t *testing.T) {
	r := newRig(t, limits(tokensPer(budget.PerHour(1000))))
	r.call().Spend("token", 1)
	r.call().Settle("token", 1)
	want(t, "warnings", strings.Count(r.log.String(), "unit=token\n"), 1)
}

func TestSettleWithoutSpendIsLoggedOnce(t *testing.T) {
	r := newRig(t, limits(tokensPer(budget.PerHour(1000))))
	ticket := r.call()
	ticket.Spend("tokens", 0)
	ticket.Settle("tokens", 1)
	want(t, "warnings with Spend", strings.Count(r.log.String(), "without Spend"), 0)
	r.call().Settle("tokens", 1)
	r.call().Settle("tokens", 1)
	want(t, "warnings", strings.Count(r.log.String(), "without Spend"), 1)
}

func TestRefundGivesBackWhatALaterRefusalWasted(t *testing.T) {
	r := newRig(t, limits(
		admission.Limit{Name: "address", By: admission.ByAddress, Window: budget.PerHour(30)},
		admission.Limit{Name: "key", By: admission.ByIdentity("key"), Window: budget.PerHour(10)},
		admission.Limit{Name: "org", By: admission.ByIdentity("org"), Window: budget.PerHour(1)},
	))
	key := keying.Secret("key", "k")
	for range 10 {
		ticket := r.start(from(alice))
		if ticket.Identify(key); !ticket.Identify(acme).Admitted() {
			ticket.Refund()
			ticket.Refund()
		}
		ticket.Done()
	}
	want(t, "left to the key", r.admits(20, from(bob), key), 9)
	want(t, "left to the address", r.admits(30, from(alice)), 20)
}

func TestARequestCanReadItsQuotasAndWhatShadowModeSpared(t *testing.T) {
	r := newRig(t, limits(
		admission.Limit{Name: "today", By: admission.ByIdentity("org"), Window: budget.PerHour(10)},
		admission.Limit{Name: "planned", By: admission.ByIdentity("org"), Window: budget.PerHour(1), Mode: admission.Shadow},
	))
	want(t, "refusals of the first", len(r.call().WouldRefuse()), 0)
	ticket := r.call()
	refusals, left := ticket.WouldRefuse(), map[string]int{}
	if len(refusals) != 1 || refusals[0].Limit != "planned" || refusals[0].RetryAfter != time.Hour {
		t.Errorf("refusals = %+v", refusals)
	}
	for _, q := range ticket.Quotas() {
		left[q.Limit] = q.Remaining
	}
	if len(left) != 2 || left["today"] != 8 || left["planned"] != 0 {
		t.Errorf("left = %v", left)
	}
}

func TestTheQuotaIsThatOfTheAdvertisedLimit(t *testing.T) {
	r := newRig(t, limits(
		admission.Limit{Name: "address", By: admission.ByAddress, Window: budget.PerHour(2)},
		admission.Limit{Name: "org", By: admission.ByIdentity("org"), Window: budget.PerHour(5000), Advertise: true},
	))
	for _, limit := range []string{"org", "org", "address"} {
		req := from(alice)
		req.Quota = new(admission.Quota)
		r.ask(req, acme)
		want(t, "limit", req.Quota.Limit, limit)
	}
}
