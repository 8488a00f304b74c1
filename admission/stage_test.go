package admission_test

import (
	"fmt"
	"math"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	. "github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/request"
	"github.com/weir/weir/keying"
)

func perAddress(rate budget.Rate) Limit { return Limit{Name: "address", By: ByAddress, Rate: rate} }

var guesses = Limit{Name: "guesses", By: ByAddress, Window: budget.PerMinute(5), Charge: ChargeFailure}

func TestTheZeroPolicyEnforcesTheDefaults(t *testing.T) {
	r := newRig(t, Policy{})
	l := DefaultLimits()[0]
	want(t, "admitted", r.admits(5000, from(alice)), usable(l.Burst, l.Reserve, false))
	want(t, "with no_defaults", newRig(t, Policy{NoDefaults: true}).admits(5000, from(alice)), 5000)
}

func TestANoisySourceCannotDrainTheGlobalBudget(t *testing.T) {
	r := newRig(t, limits(Limit{Name: "all", By: ByGlobal, Rate: budget.PerHour(10)}, perAddress(budget.PerHour(1))))
	want(t, "alice", r.admits(20, from(alice)), 1)
	want(t, "bob", r.admits(1, from(bob)), 1)
	q, _ := r.Peek("all", netip.Addr{})
	want(t, "global tokens left", q.Remaining, 8)
}

func TestARefusalNamesTheLongestWait(t *testing.T) {
	r := newRig(t, limits(perAddress(budget.PerSecond(1)),
		Limit{Name: "minute", By: ByNetwork, Window: budget.PerMinute(1)}, Limit{Name: "all", By: ByGlobal, Concurrency: 1}))
	ticket := r.start(from(alice))
	want(t, "alice", r.ask(from(alice)), Decision{Reason: RateLimited, Limit: "minute", RetryAfter: time.Minute})
	want(t, "bob", r.ask(from(bob)), Decision{Reason: GroupConcurrency, Limit: "all", RetryAfter: time.Second})
	ticket.Done()
	want(t, "a huge cost", r.ask(Request{Addr: from(bob).Addr, Cost: math.MaxInt}), Decision{Reason: TooCostly, Limit: "address"})
	want(t, "a negative cost", r.ask(Request{Cost: -1}).Reason, TooCostly)
	want(t, "an unknown route", r.ask(on("nowhere", bob)).Reason, UnknownRoute)
}

func TestAddressesShareKeysByPrefix(t *testing.T) {
	r := newRig(t, limits(perAddress(budget.PerHour(1)),
		Limit{Name: "site", By: ByNetwork, IPv4Prefix: budget.None, IPv6Prefix: 48, Rate: budget.PerHour(2)}))
	for i, step := range []struct{ addr, refuser string }{
		{"192.0.2.1", ""}, {"::ffff:192.0.2.1", "address"}, {"64:ff9b::c000:201", "address"},
		{"192.0.2.2", ""}, {"192.0.2.3", ""},
		{"2001:db8::1", ""}, {"2001:db8::2%eth0", "address"}, {"2001:db8:0:1::1", ""}, {"2001:db8:0:2::1", "site"},
	} {
		want(t, fmt.Sprint(i, step.addr), r.ask(from(step.addr)).Limit, step.refuser)
	}
	want(t, "clients with no address", r.admits(5, Request{}), 1)
}

func TestClassesAndReserves(t *testing.T) {
	r := newRig(t, Policy{
		Limits: []Limit{{Name: "all", By: ByGlobal, Rate: budget.PerHour(10), Reserve: budget.Reserve{Count: 3}}},
		Routes: []Route{{Name: "renew", Class: Critical}, {Name: "health", Class: Isolated}},
	})
	want(t, "ordinary", r.admits(20, from(alice)), 7)
	want(t, "failed the critical check", r.admits(20, Request{Route: "renew", Class: Normal}), 0)
	want(t, "promoted", r.admits(1, Request{Class: Critical}), 1)
	want(t, "critical", r.admits(20, on("renew", alice)), 2)
	want(t, "isolated", r.admits(20, on("health", alice)), 20)
}

func TestAProbeIsAdmittedWhenBudgetAndTableAreFull(t *testing.T) {
	r := newRig(t, Policy{
		NoDefaults: true,
		Keys:       budget.Keys{Max: 64, WhenFull: budget.Refuse},
		Limits:     []Limit{perAddress(budget.PerHour(1)), {Name: "all", By: ByGlobal, Rate: budget.PerHour(31)}},
		Routes:     []Route{{Name: "health", Class: Isolated, Limits: []Limit{{Name: "probes", By: ByAddress, Rate: budget.PerSecond(5)}}}},
	})
	for i := range 1000 {
		r.ask(from(fmt.Sprintf("10.0.%d.%d", i/256, i%256)))
	}
	want(t, "keys", r.limit("address").Keys, 31)
	want(t, "a newcomer", r.ask(from(alice)).Admitted(), false)
	want(t, "a probe", r.ask(on("health", alice)), Decision{})
}

func TestRoutesShareBudgetsAndSetCosts(t *testing.T) {
	r := newRig(t, Policy{NoDefaults: true, Routes: []Route{
		{Name: "export", Cost: 4, Use: []string{"address", "address"}},
		{Name: "read", Limits: []Limit{perAddress(budget.PerHour(10))}},
	}})
	want(t, "exports", r.admits(5, on("export", alice)), 2)
	want(t, "reads", r.admits(5, on("read", alice)), 2)
}

func TestExemptAddressesSkipOnlyTheLimitsBySource(t *testing.T) {
	p := limits(perAddress(budget.PerHour(1)), Limit{Name: "all", By: ByGlobal, Rate: budget.PerHour(6)})
	p.Exempt = []string{"192.0.2.0/24"}
	r := newRig(t, p)
	want(t, "a client that only carries the address", r.admits(10, from("2002:c000:201::1")), 1)
	want(t, "exempt", r.admits(10, from("192.0.2.1")), 5)
}

func TestIdentifyChargesEachLimitOnce(t *testing.T) {
	r := newRig(t, limits(
		Limit{Name: "tenant", By: ByIdentity("tenant"), Rate: budget.PerHour(10)},
		Limit{Name: "key", By: ByIdentity("key"), Rate: budget.PerHour(1)}))
	acme, key := keying.ID("tenant", "acme"), keying.Secret("key", "k")
	ticket := r.start(from(alice))
	ticket.Identify(acme)
	want(t, "the second call", ticket.Identify(acme, key, keying.ID("unused", "x")), Decision{})
	ticket.Done()
	want(t, "with the key spent", r.ask(from(bob), acme, key).Limit, "key")
	q, _ := r.Peek("tenant", netip.Addr{}, acme)
	want(t, "the tenant's tokens", q.Remaining, 9)
	want(t, "at a cost of 4", r.admits(5, from(bob), acme.WithCost(4)), 2)
	want(t, "empty values", r.admits(5, from(bob), keying.ID("key", "")), 1)
}

func TestPlansAndLoweredLimits(t *testing.T) {
	bucket := Limit{Name: "l", By: ByIdentity("tenant"), Rate: budget.PerHour(10), Plans: map[string]Plan{"pro": {Rate: budget.PerHour(100)}}}
	window := Limit{Name: "l", By: ByIdentity("tenant"), Window: budget.PerHour(100)}
	id := keying.ID("tenant", "acme")
	for name, c := range map[string]struct {
		limit         Limit
		id            keying.Identity
		now, inAnHour int
	}{
		"plan":             {bucket, id.WithPlan("pro"), 100, 100},
		"unknown plan":     {bucket, id.WithPlan("gold"), 10, 10},
		"lowered":          {bucket, id.WithLowered(keying.Lowered{Count: 3}), 3, 3},
		"lowered plan":     {bucket, id.WithPlan("pro").WithLowered(keying.Lowered{Count: 30, Burst: 50}), 50, 30},
		"raised":           {bucket, id.WithLowered(keying.Lowered{Count: math.MaxInt, Per: 1, Burst: math.MaxInt}), 10, 10},
		"nonsense":         {bucket, id.WithLowered(keying.Lowered{Count: -1, Per: -1, Burst: -1, Concurrency: -1}), 10, 10},
		"another limit's":  {bucket, id.WithLowered(keying.Lowered{Limit: "other", Count: 1}), 10, 10},
		"glacial":          {bucket, id.WithLowered(keying.Lowered{Count: 1, Per: math.MaxInt64}), 1, 0},
		"a shorter window": {window, id.WithLowered(keying.Lowered{Count: 1, Per: time.Minute}), 60, 60},
		"a longer window":  {window, id.WithLowered(keying.Lowered{Count: 80, Per: 24 * time.Hour}), 80, 0},
		"a faster window":  {window, id.WithLowered(keying.Lowered{Count: 50, Per: time.Second}), 100, 100},
	} {
		r := newRig(t, limits(c.limit))
		want(t, name, r.admits(200, from(alice), c.id), c.now)
		r.clock.Advance(time.Hour)
		want(t, name+" an hour later", r.admits(200, from(alice), c.id), c.inAnHour)
	}
}

func TestAChangeOfPlanKeepsTheDebtInTokens(t *testing.T) {
	r := newRig(t, limits(Limit{Name: "l", By: ByIdentity("tenant"), Rate: budget.PerHour(7), Plans: map[string]Plan{"pro": {Rate: budget.PerSecond(30)}}}))
	id := keying.ID("tenant", "acme")
	want(t, "on the base", r.admits(5, from(alice), id), 5)
	want(t, "upgraded", r.admits(100, from(alice), id.WithPlan("pro")), 25)
	want(t, "downgraded", r.admits(100, from(alice), id), 0)
	want(t, "upgraded again", r.admits(100, from(alice), id.WithPlan("pro")), 0)
	r.clock.Advance(time.Second)
	want(t, "a second later", r.admits(100, from(alice), id.WithPlan("pro")), 30)
}

func TestPeekingOnAnotherPlanForgivesNothing(t *testing.T) {
	r := newRig(t, limits(Limit{Name: "l", By: ByIdentity("tenant"), Rate: budget.PerSecond(100)}))
	id := keying.ID("tenant", "acme")
	slow := id.WithLowered(keying.Lowered{Count: 10, Per: time.Hour})
	r.admits(10, from(alice), slow)
	q, _ := r.Peek("l", netip.Addr{}, id)
	want(t, "tokens", q.Remaining, 90)
	r.clock.Advance(time.Second)
	want(t, "admitted", r.admits(10, from(alice), slow), 0)
}

func TestATenantsOwnLimitCannotPutARowInDebtForLong(t *testing.T) {
	for _, l := range []Limit{{Rate: budget.PerSecond(100)}, {Window: budget.PerSecond(100)}} {
		l.Name, l.By = "l", ByIdentity("tenant")
		r := newRig(t, Policy{NoDefaults: true, Keys: budget.Keys{Max: 1, OverflowRows: 1}, Limits: []Limit{l}})
		r.ask(from(alice), keying.ID("tenant", "first"))
		want(t, "on the row", r.admits(5, from(alice), keying.ID("tenant", "slow").WithLowered(keying.Lowered{Count: 1, Per: 1000 * time.Hour})), 1)
		r.clock.Advance(time.Second)
		want(t, "a stranger", r.admits(200, from(alice), keying.ID("tenant", "stranger")), 100)
	}
}

func TestAGoodLoginDoesNotEraseFailures(t *testing.T) {
	r := newRig(t, limits(guesses))
	good := r.start(from(alice))
	for range 4 {
		ticket := r.start(from(alice))
		ticket.Fail()
		ticket.Done()
	}
	want(t, "a guess while the last token is held", r.ask(from(alice)).Reason, ClientConcurrency)
	good.Succeed()
	good.Fail()
	good.Done()
	q, _ := r.Peek("guesses", from(alice).Addr)
	want(t, "tokens", q.Remaining, 1)
	want(t, "good logins", r.admits(50, from(alice)), 50)
}

func TestNoVerdictIsAFailureUnlessWeirRefused(t *testing.T) {
	r := newRig(t, limits(guesses, Limit{Name: "key", By: ByIdentity("key"), Rate: budget.PerHour(1)}))
	key := keying.Secret("key", "k")
	r.ask(from(alice), key)
	refused := r.start(from(alice))
	want(t, "the identity", refused.Identify(key).Reason, RateLimited)
	refused.Done()
	func() {
		defer func() { _ = recover() }()
		defer r.start(from(alice)).Done()
		panic("handler")
	}()
	q, _ := r.Peek("guesses", from(alice).Addr)
	want(t, "tokens", q.Remaining, 4)
	want(t, "in flight", r.limit("guesses").InFlight, 0)
}

func TestAStaleTicketCannotTouchAnotherRequest(t *testing.T) {
	r := newRig(t, limits(Limit{Name: "slots", By: ByAddress, Concurrency: 1}))
	stale := r.start(from(alice))
	stale.Done()
	fresh := r.start(from(alice))
	stale.Release()
	stale.Done()
	want(t, "in flight", r.limit("slots").InFlight, 1)
	fresh.Done()
	want(t, "in flight", r.limit("slots").InFlight, 0)
	want(t, "tickets", r.Stats().Routes[0].InFlight, 0)
}

func TestReleaseFreesOnlyTheGuardWideSlots(t *testing.T) {
	r := newRig(t, Policy{
		Limits: []Limit{{Name: "slots", By: ByAddress, Concurrency: 1}},
		Routes: []Route{{Name: "events", Limits: []Limit{{Name: "streams", By: ByAddress, Concurrency: 1}}}},
	})
	r.start(on("events", alice)).Release()
	want(t, "a request", r.ask(from(alice)), Decision{})
	want(t, "another stream", r.ask(on("events", alice)).Limit, "streams")
}

func TestEnterChargesTheGuardWideLimitsOnce(t *testing.T) {
	r := newRig(t, Policy{
		Limits: []Limit{perAddress(budget.PerHour(10))},
		Routes: []Route{{Name: "login", Limits: []Limit{guesses}}, {Name: "ops", Allow: []string{bob}}},
	})
	req := from(alice)
	req.Keep = true
	ticket, d := request.Ticket(r.start(req)).Enter("login")
	want(t, "decision", d, engine.Decision{})
	want(t, "needs a verdict", ticket.Needs(engine.NeedVerdict), true)
	want(t, "needs more", ticket.Needs(^engine.NeedVerdict), false)
	_, d = ticket.Enter("ops")
	want(t, "a closed route", d.Reason, engine.Denied)
	ticket.Done()
	want(t, "guard-wide charges", r.limit("address").Charged, 1)
	want(t, "the route's charges", r.limit("guesses").Charged, 1)
	for _, route := range r.Stats().Routes {
		want(t, route.Name+" in flight", route.InFlight, 0)
	}
}

func TestEnterKeepsTheIdentityLimitsOfTheRouteLeft(t *testing.T) {
	r := newRig(t, Policy{Routes: []Route{
		{Name: "api", Limits: []Limit{{Name: "key", By: ByIdentity("key"), Rate: budget.PerHour(1)}}}, {Name: "upload"},
	}})
	for _, refuser := range []string{"", "key"} {
		ticket, _ := request.Ticket(r.start(on("api", alice))).Enter("upload")
		want(t, "needs an identity", ticket.Needs(engine.NeedIdentity), true)
		want(t, "needs more", ticket.Needs(^engine.NeedIdentity), false)
		want(t, "refuser", Ticket(ticket).Identify(keying.Secret("key", "k")).Limit, refuser)
		ticket.Done()
	}
}

func TestQuotaDescribesTheTightestLimitOrTheRefuser(t *testing.T) {
	r := newRig(t, limits(perAddress(budget.PerSecond(100)), Limit{Name: "minute", By: ByAddress, Window: budget.PerMinute(2)}))
	for _, expected := range []Quota{{"minute", 2, 1, time.Minute, time.Minute}, {"minute", 2, 0, time.Minute, 40 * time.Second}, {"minute", 2, 0, time.Minute, 20 * time.Second}} {
		var q Quota
		r.ask(Request{Quota: &q})
		want(t, "quota", q, expected)
		r.clock.Advance(20 * time.Second)
	}
}

func TestOnlyVerifiedDatagramsCauseBansAndHaveTheirOwnBudget(t *testing.T) {
	all := perAddress(budget.PerSecond(2))
	all.Ban = time.Hour
	r := newProtocolRig(t, Protocol{Datagrams: true}, limits(all, Limit{Name: "strangers", By: ByGlobal, For: UnverifiedPeers, Rate: budget.PerSecond(2)}))
	want(t, "a stranger", r.admits(10, from(alice)), 2)
	verified := from(bob)
	verified.Verified = true
	want(t, "a verified peer", r.admits(10, verified), 2)
	r.clock.Advance(time.Second)
	want(t, "the stranger", r.ask(from(alice)), Decision{})
	want(t, "the verified peer", r.ask(verified).Reason, Banned)
}

func TestCapsHoldWhileRequestsAndReloadsInterleave(t *testing.T) {
	policy := func(i int) Policy {
		p := limits(Limit{Name: "all", By: ByGlobal, Concurrency: 5}, Limit{Name: "slots", By: ByAddress, Concurrency: 2})
		p.Keys = budget.Keys{Max: 1 + i%3, OverflowRows: 1 + i%4}
		if i%2 == 0 {
			p.Limits[0], p.Limits[1] = p.Limits[1], p.Limits[0]
		}
		return p
	}
	g, err := New(policy(0), quiet)
	if err != nil {
		t.Fatal(err)
	}
	var all atomic.Int32
	var each [4]atomic.Int32
	var wg sync.WaitGroup
	for worker := range 16 {
		wg.Go(func() {
			for i := range 3000 {
				if worker == 0 && i%20 == 0 && g.Update(policy(i/20)) != nil {
					t.Error("update failed")
				}
				client := (worker + i) % len(each)
				ticket, d := g.Admit(Request{Addr: netip.AddrFrom4([4]byte{10, byte(client), 0, 1})})
				if d.Admitted() {
					if a, e := all.Add(1), each[client].Add(1); a > 5 || e > 2 {
						t.Errorf("%d in flight, %d of one client", a, e)
					}
					runtime.Gosched()
					all.Add(-1)
					each[client].Add(-1)
				}
				ticket.Done()
			}
		})
	}
	wg.Wait()
	for _, l := range g.Stats().Limits {
		if l.InFlight != 0 || l.Charged == 0 {
			t.Errorf("%+v", l)
		}
	}
}

func TestGatesLeaveNoGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	for range 1000 {
		newRig(t, Policy{}).ask(from(alice))
	}
}

func TestAdmitAndIdentifyDoNotAllocate(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector, which runs the short tests, makes pools allocate")
	}
	g, err := New(limits(append(DefaultLimits(), Limit{Name: "key", By: ByIdentity("key"), Rate: budget.PerHour(1e6)})...), quiet)
	if err != nil {
		t.Fatal(err)
	}
	req := from(alice)
	want(t, "allocations", testing.AllocsPerRun(100, func() {
		ticket, _ := g.Admit(req)
		ticket.Identify(keying.Secret("key", "k"))
		ticket.Done()
	}), 0)
}

func TestAFinishedTicketAdmitsNoFurtherStage(t *testing.T) {
	r := newRig(t, Policy{NoDefaults: true, Routes: []Route{{Name: "api", Limits: []Limit{{Name: "key", By: ByIdentity("key"), Rate: budget.PerHour(1)}}}}})
	ticket := r.start(on("api", alice))
	ticket.Done()
	want(t, "Identify", ticket.Identify(keying.ID("key", "k")).Reason, Unavailable)
	_, d := request.Ticket(ticket).Enter("api")
	want(t, "Enter", d.Reason, engine.Unavailable)
	want(t, "with nothing to charge", r.start(from(alice)).Identify(keying.ID("key", "k")), Decision{})
}
