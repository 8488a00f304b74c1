package redisbudget_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
)

const day = 24 * time.Hour

var customer = keying.ID("key", "k")

// kinds returns a limit of each kind, with n tokens a day for each customer.
func kinds(n int) map[string]admission.Limit {
	daily, by := budget.Rate{Count: n, Per: day}, admission.ByIdentity("key")
	return map[string]admission.Limit{
		"bucket":   {Name: "limit", By: by, Rate: daily},
		"fixed":    {Name: "limit", By: by, Window: daily},
		"sliding":  {Name: "limit", By: by, Window: daily, Kind: admission.Sliding},
		"calendar": {Name: "limit", By: by, Window: daily, Kind: admission.Calendar, Timezone: "America/Santiago"},
	}
}

func eachKindInWorld(t *testing.T, n int, test func(*testing.T, *world, admission.Limit)) {
	t.Parallel()
	for name, l := range kinds(n) {
		t.Run(name, func(t *testing.T) { inWorld(t, func(t *testing.T, w *world) { test(t, w, shared(l)) }) })
	}
}

func planOf(l admission.Limit, n int) admission.Plan {
	daily := budget.Rate{Count: n, Per: day}
	if n == budget.None {
		daily.Per = 0
	}
	if l.Rate.Count != 0 {
		return admission.Plan{Rate: daily}
	}
	return admission.Plan{Window: daily}
}

// spend makes a request that spends an estimate, and leaves that to be settled.
func spend(g *admission.Gate, id keying.Identity, n int) (admission.Ticket, admission.Decision) {
	ticket, _ := g.Admit(admission.Request{Addr: alice})
	defer ticket.Done()
	if d := ticket.Identify(id); !d.Admitted() {
		return ticket, d
	}
	return ticket, ticket.Spend("tokens", n)
}

func (in *instance) spends(n int) admission.Ticket {
	in.t.Helper()
	ticket, d := spend(in.Gate, customer, n)
	if !d.Admitted() {
		in.t.Fatalf("%d tokens were refused: %+v", n, d)
	}
	return ticket
}

func (in *instance) cannotSpend(n int) admission.Decision {
	in.t.Helper()
	_, d := spend(in.Gate, customer, n)
	if d.Reason != admission.RateLimited {
		in.t.Fatalf("decision on %d tokens: %+v, want a refusal", n, d)
	}
	return d
}

// The run lasts over a year, and so passes both of the zone's changes of the clocks.
func TestTwoInstancesMeterAsOneLocalGate(t *testing.T) {
	for _, scale := range []int{1, 1001, min(1<<33+1, math.MaxInt/1000)} {
		t.Run(fmt.Sprint(scale), func(t *testing.T) {
			eachKindInWorld(t, 20*scale, func(t *testing.T, w *world, l admission.Limit) {
				l.Unit, l.Ceiling = "tokens", planOf(l, 50*scale)
				l.Plans = map[string]admission.Plan{"pro": planOf(l, 40*scale), "all": planOf(l, budget.None)}
				meterBesideOracle(t, w, l, scale)
			})
		})
	}
}

func meterBesideOracle(t *testing.T, w *world, l admission.Limit, scale int) {
	fleet := []*instance{w.instance(l), w.instance(l)}
	l.Scope = admission.Local
	oracle, err := admission.New(admission.Policy{NoDefaults: true, Limits: []admission.Limit{l}}, admission.WithLogger(discard))
	if err != nil {
		t.Fatal(err)
	}
	// A local limit rounds a bucket's large rate.
	slack, margin := 0, time.Millisecond
	if l.Rate.Count != 0 {
		slack, margin = 1+scale>>10, 5*time.Second
	}
	ids := []keying.Identity{
		customer, customer, customer.WithPlan("pro"), customer.WithPlan("all"),
		customer.WithRaised(keying.Raised{Count: 99 * scale}), customer.WithLowered(keying.Lowered{Count: 15 * scale}),
	}
	rng := rand.New(rand.NewPCG(uint64(scale), 1))
	var unsettled [][2]admission.Ticket
	outcomes := map[admission.Reason]int{}
	for step := range 400 {
		id, cost := ids[rng.IntN(len(ids))], rng.IntN(12)*scale
		ticket, got := spend(fleet[rng.IntN(2)].Gate, id, cost)
		twin, want := spend(oracle, id, cost)
		if got.Reason != want.Reason || (got.RetryAfter-want.RetryAfter).Abs() > margin {
			t.Fatalf("step %d, cost %d: %+v, want %+v", step, cost, got, want)
		}
		if outcomes[got.Reason]++; got.Admitted() && cost > 0 && id.Plan() != "all" {
			for unsettled = append(unsettled, [2]admission.Ticket{ticket, twin}); len(unsettled) > rng.IntN(3); unsettled = unsettled[1:] {
				actual := (1 + rng.IntN(20)) * scale
				unsettled[0][0].Settle("tokens", actual)
				unsettled[0][1].Settle("tokens", actual)
				pass(0)
			}
		}
		q, _ := oracle.Peek("limit", alice, id)
		if left := fleet[rng.IntN(2)].left("limit", alice, id); max(left-q.Remaining, q.Remaining-left) > slack {
			t.Fatalf("step %d: %d left, want %d", step, left, q.Remaining)
		}
		gap := []time.Duration{time.Minute, time.Hour, 8 * time.Hour, day, 12 * day}[rng.IntN(5)]
		pass(time.Second + time.Duration(rng.Int64N(gap.Milliseconds()))*time.Millisecond)
	}
	if outcomes[0] < 100 || outcomes[admission.RateLimited] < 20 || time.Since(epoch) < 366*day {
		t.Errorf("the run tried too little: %v in %v", outcomes, time.Since(epoch))
	}
}

func TestASlidingWindowHasNoDoubleBurst(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		l := shared(admission.Limit{Window: budget.PerMinute(60), Kind: admission.Sliding, Ban: time.Second})
		a, b := w.instance(l), w.instance(l)
		a.admits(1, 1, alice)
		pass(59 * time.Second)
		a.admits(59, 59, alice)
		pass(3 * time.Second)
		b.admits(1, 60, alice)
		if d := a.refuses(alice, admission.Banned); d.RetryAfter != 57*time.Second {
			t.Errorf("%+v, want the time until the 59 stop counting", d)
		}
		pass(57 * time.Second)
		a.admits(59, 60, alice)
	})
}

func TestACalendarWindowEndsAtMidnightOnTheServersClock(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		zone     string
		per      time.Duration
		from, to string
	}{
		{"Europe/Berlin", day, "2080-03-31T00:00:00+01:00", "2080-04-01T00:00:00+02:00"},
		{"Europe/Berlin", day, "2080-10-27T00:00:00+02:00", "2080-10-28T00:00:00+01:00"},
		{"America/Havana", day, "2080-03-09T12:00:00-05:00", "2080-03-10T01:00:00-04:00"}, // it skips midnight
		{"Asia/Kathmandu", 7 * day, "2080-02-07T09:00:00+05:45", "2080-02-12T00:00:00+05:45"},
		{"", budget.Month, "2080-02-01T00:00:00Z", "2080-03-01T00:00:00Z"},
	} {
		for _, skew := range []time.Duration{0, 5 * time.Hour, -40 * day} {
			inWorld(t, func(t *testing.T, w *world) {
				from, _ := time.Parse(time.RFC3339, c.from)
				to, _ := time.Parse(time.RFC3339, c.to)
				w.skew = skew
				pass(time.Until(from) - skew)
				l := shared(admission.Limit{Window: budget.Rate{Count: 3, Per: c.per}, Kind: admission.Calendar, Timezone: c.zone})
				a, b := w.instance(l), w.instance(l)
				a.admits(3, 4, alice)
				if q, err := b.Peek("limit", alice); q.Reset != to.Sub(from) {
					t.Errorf("%+v, skew %v: %+v, %v", c, skew, q, err)
				}
				pass(to.Sub(from) - time.Millisecond)
				b.refuses(alice, admission.RateLimited)
				pass(time.Millisecond)
				b.admits(3, 4, alice)
			})
		}
	}
}

func TestTheLargestCountIsExact(t *testing.T) {
	const most = min(1<<39, math.MaxInt) // of a bucket
	eachKindInWorld(t, most, func(t *testing.T, w *world, l admission.Limit) {
		n := most
		if l.Unit = "tokens"; l.Rate.Count == 0 {
			n = min(1<<50, math.MaxInt)
			l.Window.Count = n
		}
		a, b := w.instance(l), w.instance(l)
		a.spends(n - 3)
		b.cannotSpend(4)
		b.spends(2)
		a.spends(0)
		a.spends(1)
		b.cannotSpend(0)
	})
}

func TestSettleGivesBackOrRunsIntoDebtOnEveryInstance(t *testing.T) {
	eachKindInWorld(t, 1000, func(t *testing.T, w *world, l admission.Limit) {
		l.Unit = "tokens"
		a, b := w.instance(l), w.instance(l)
		ticket := a.spends(1000)
		b.cannotSpend(1)
		ticket.Settle("tokens", 0)
		ticket.Settle("tokens", 500)
		pass(time.Second)
		b.spends(1000).Settle("tokens", math.MaxInt)
		pass(time.Second)
		a.cannotSpend(0)
		if n := a.Stats().Store.Errors + b.Stats().Store.Errors; n != 0 {
			t.Errorf("%d errors", n)
		}
	})
}

func TestAWindowTakesBackOnlyWhatWasSpentInIt(t *testing.T) {
	for name, s := range map[string]setup{"requests": {}, "datagrams": datagrams} {
		t.Run(name, func(t *testing.T) {
			eachKindInWorld(t, 60, func(t *testing.T, w *world, l admission.Limit) {
				if l.Unit = "tokens"; l.Rate.Count != 0 {
					return
				}
				a, b := s.on(t, w.client, l), w.instance(l)
				old := a.spends(50)
				pass(2 * day)
				b.spends(10)
				fresh := a.spends(30)
				pass(0)
				old.Settle("tokens", 1)
				fresh.Settle("tokens", 20)
				pass(0)
				b.hasLeft(30, "limit", alice, customer)
			})
		})
	}
}

func TestABusyMeteredKeyLosesNoTokens(t *testing.T) {
	const size = 1_000_000
	eachKindInWorld(t, size, func(t *testing.T, w *world, l admission.Limit) {
		if l.Unit = "tokens"; l.Rate.Count != 0 {
			l.Rate.Count, l.Burst = 1, 30_000
		}
		w.trip = time.Millisecond
		fleet, used := []*instance{w.instance(l), w.instance(l)}, 0
		for i := range 1000 {
			fleet[i%2].spends(20).Settle("tokens", i%41)
			used += i % 41
		}
		pass(time.Second)
		fleet[0].hasLeft(max(l.Window.Count, l.Burst)-used, "limit", alice, customer)
		if n := fleet[0].calls(); n > 250 {
			t.Errorf("%d calls for 500 requests", n)
		}
	})
}

func TestAPlanOrACostThatComesLate(t *testing.T) {
	eachKindInWorld(t, 10, func(t *testing.T, w *world, l admission.Limit) {
		w.trip = 2 * time.Millisecond
		l.Plans = map[string]admission.Plan{"pro": planOf(l, 30), "all": planOf(l, budget.None)}
		fleet := []*instance{w.instance(l), w.instance(l)}
		calls := func(n int, plan string, on func(i int) *instance) (admitted int) {
			id := keying.ID("key", plan)
			for i := range n {
				ticket, _ := on(i).Admit(admission.Request{Addr: alice})
				if ticket.Identify(id).Admitted() && ticket.Identify(id.WithPlan(plan).WithCost(2)).Admitted() {
					admitted++
				}
				ticket.Done()
				pass(100 * time.Millisecond)
			}
			return admitted
		}
		for plan, want := range map[string]int{"": 5, "pro": 15, "all": 40} {
			got := calls(10, plan, func(i int) *instance { return fleet[i%2] })
			fresh := w.instance(l) // by now a pro key has spent more than the limit's own numbers
			got += calls(30, plan, func(int) *instance { return fresh })
			if got != want {
				t.Errorf("plan %q: admitted %d, want %d", plan, got, want)
			}
		}
	})
}

func TestAChangeOfKindKeepsTheDebt(t *testing.T) {
	eachKindInWorld(t, 60, func(t *testing.T, w *world, l admission.Limit) {
		for name, next := range kinds(60) {
			id := keying.ID("key", name)
			w.instance(l).admits(1, 1, alice, id.WithCost(55))
			pass(time.Second)
			w.instance(shared(next)).admits(5, 9, alice, id)
		}
	})
}

func TestARefusalWhileGrantsAreOutNamesTheShortWait(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		l := shared(admission.Limit{Window: budget.Rate{Count: 300, Per: 30 * day}})
		a, b := w.instance(l), w.instance(l)
		a.admits(8, 8, alice)
		got := b.count(300, admission.Request{Addr: alice})
		d := b.refuses(alice, admission.RateLimited)
		if got == 292 || d.RetryAfter > time.Second {
			t.Fatalf("admitted %d, and then %+v", got, d)
		}
		pass(d.RetryAfter)
		b.admits(292-got, 300, alice)
		pass(time.Second)
		if d := b.refuses(alice, admission.RateLimited); d.RetryAfter < day {
			t.Errorf("%+v once every token is spent", d)
		}
	})
}

func TestALatePlanIsNotRefusedForItsOwnFirstCharge(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		w.jitter = 2 * time.Millisecond
		for name, l := range map[string]admission.Limit{
			"slot":  {Concurrency: 5, Plans: map[string]admission.Plan{"trial": {Concurrency: 1}}},
			"token": {Window: budget.PerHour(5), Plans: map[string]admission.Plan{"trial": {Window: budget.PerHour(1)}}},
		} {
			l.Name, l.By = name, admission.ByIdentity("key")
			a := w.instance(shared(l))
			for i := range 30 {
				id := keying.ID("key", fmt.Sprint(i))
				ticket, _ := a.Admit(admission.Request{Addr: alice})
				if ticket.Identify(id); !ticket.Identify(id.WithPlan("trial")).Admitted() {
					t.Errorf("the only %s of customer %d was refused", name, i)
				}
				ticket.Done()
			}
		}
	})
}
