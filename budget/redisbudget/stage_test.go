package redisbudget_test

import (
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/budget/redisbudget"
	"github.com/weir/weir/internal/request"
	"github.com/weir/weir/internal/testkit/testredis"
	"github.com/weir/weir/keying"
)

func local(n int) admission.Limit {
	return admission.Limit{Name: "local", By: admission.ByAddress, Window: budget.PerHour(n)}
}

func global(n int) admission.Limit {
	return shared(admission.Limit{Name: "global", By: admission.ByGlobal, Window: budget.PerHour(n)})
}

func TestASharedLimitNeedsAStore(t *testing.T) {
	p := admission.Policy{NoDefaults: true, Limits: []admission.Limit{local(1), hourly(1)}}
	resolved, err := admission.Protocol{}.Resolve(p)
	if err != nil || resolved.Limits[0].Scope != admission.Local || resolved.Limits[1].Outage != admission.FailLocal {
		t.Fatalf("Resolve: %+v, %v", resolved.Limits, err)
	}
	gate, _ := admission.New(admission.Policy{})
	_, err = admission.New(p)
	_, nilErr := admission.New(p, admission.WithStore((*redisbudget.Store)(nil)))
	for _, err := range []error{err, nilErr, gate.Update(p)} {
		if err == nil || !strings.HasPrefix(err.Error(), "limits[1].scope: ") || !strings.Contains(err.Error(), "WithStore") {
			t.Errorf("error: %v", err)
		}
	}
	p.Limits[0].Outage, p.Limits[1].Outage = admission.FailOpen, "ajar"
	if _, err = (admission.Protocol{}).Resolve(p); err == nil || strings.Count(err.Error(), ".outage: ") != 2 {
		t.Errorf("error: %v", err)
	}
}

func TestALocalRefusalNeverReachesTheServer(t *testing.T) {
	t.Parallel()
	a, b, _ := setup{}.pair(t, hourly(10), local(3))
	a.admits(3, 1000, alice)
	if a.calls() != 3 {
		t.Errorf("%d calls, want 3", a.calls())
	}
	b.hasLeft(7, "limit", alice)
	if s := a.Stats().Limits; s[0].Charged != 3 || s[0].Refused != 0 || s[1].Charged != 3 || s[1].Refused != 997 {
		t.Errorf("%+v", s)
	}
}

func TestASharedRefusalIsRememberedAndSpendsNothingLocally(t *testing.T) {
	t.Parallel()
	a, _, server := setup{}.pair(t, local(10), hourly(3))
	a.admits(3, 4, alice)
	before := server.Info("stats", "total_commands_processed")
	a.admits(0, 10_000, alice)
	if n := server.Info("stats", "total_commands_processed") - before; n != 1 { // the INFO itself
		t.Errorf("the flood cost %v commands", n-1)
	}
	a.hasLeft(7, "local", alice)
	if s := a.Stats().Limits[1]; s.Charged != 3 || s.Refused != 10_001 {
		t.Errorf("%+v", s)
	}
}

func TestRequestsThatLoseALocalRaceGiveTheirTokensBack(t *testing.T) {
	t.Parallel()
	proxy := testredis.Start(t).Proxy()
	proxy.Delay.Store(int64(20 * time.Millisecond)) // all pass the first look at the local limit
	a := setup{}.at(t, proxy.Addr, local(3), hourly(60))
	if got := atOnce(50, func(int) bool { return a.from(alice).Admitted() }); got != 3 {
		t.Fatalf("admitted %d, want 3", got)
	}
	setup{}.at(t, proxy.Addr, hourly(60)).awaitLeft(57, "limit")
}

func (in *instance) awaitLeft(want int, limit string) {
	in.t.Helper()
	eventually(in.t, "the server has the right count", func() bool { return in.left(limit, alice) == want })
}

func TestANoisySourceCannotDrainTheGlobalBudget(t *testing.T) {
	t.Parallel()
	a, b, _ := setup{}.pair(t, global(10), hourly(1))
	if got := atOnce(20, func(int) bool { return a.from(alice).Admitted() }); got != 1 {
		t.Fatalf("admitted %d, want 1", got)
	}
	b.admits(1, 1, bob)
	b.hasLeft(8, "global", bob)
}

func TestARefusalByOneSharedLimitSpendsNothingOfAnother(t *testing.T) {
	t.Parallel()
	a, b, _ := setup{}.pair(t, hourly(5), global(2))
	b.admits(2, 2, bob)
	a.admits(0, 1, alice)
	b.awaitLeft(5, "limit")
	before := a.calls()
	for i := range 1000 {
		a.admits(0, 1, client(100+i))
	}
	if n := a.calls() - before; n != 0 {
		t.Errorf("new keys cost %d calls after the global budget was spent", n)
	}
}

func TestLaterStagesChargeEachSharedLimitOnce(t *testing.T) {
	t.Parallel()
	perKey, own := hourly(5), hourly(5)
	perKey.Name, perKey.By, own.Name = "key", admission.ByIdentity("key"), "own"
	s := setup{routes: []admission.Route{{Name: "api", Limits: []admission.Limit{perKey, own}}}}
	a, b, _ := s.pair(t, hourly(5))
	key := keying.ID("key", "k")

	ticket, _ := a.Admit(admission.Request{Addr: alice, Keep: true})
	defer ticket.Done()
	for range 2 {
		if _, d := request.Ticket(ticket).Enter("api"); !d.Admitted() {
			t.Fatalf("%+v", d)
		}
	}
	if got := atOnce(4, func(int) bool { return ticket.Identify(key).Admitted() }); got != 4 {
		t.Fatalf("%d of 4 calls admitted", got)
	}
	b.hasLeft(4, "limit", alice)
	b.hasLeft(4, "own", alice)
	eventually(t, "one charge stands", func() bool { return b.left("key", alice, key) == 4 })
}

func TestATicketIsNotLockedWhileItWaits(t *testing.T) {
	t.Parallel()
	l := shared(admission.Limit{By: admission.ByIdentity("key"), Window: budget.PerHour(5), Concurrency: 1})
	a, b, server := setup{}.pair(t, l)
	key := keying.ID("key", "k")
	ticket := a.enter(alice)
	server.Freeze()
	identified := make(chan admission.Decision)
	go func() { identified <- ticket.Identify(key) }()
	eventually(t, "the call is out", func() bool { return a.calls() == 1 })
	ticket.Done()
	server.Thaw()
	<-identified
	eventually(t, "the token is back", func() bool { return b.left("limit", alice, key) == 5 })
	eventually(t, "the slot is back", func() bool { return b.visit(admission.Request{Addr: alice}, key).Admitted() })
	if s := a.Stats(); s.Store.Errors != 0 || s.Limits[0].InFlight != 0 || s.Routes[0].InFlight != 0 {
		t.Errorf("%+v", s)
	}
}

func TestSlotsAreSharedAndComeBack(t *testing.T) {
	t.Parallel()
	l := shared(admission.Limit{By: admission.ByGlobal, Concurrency: 3, Reserve: budget.Reserve{Count: 1}})
	a, b, _ := setup{}.pair(t, l)
	first, second := a.enter(alice), b.enter(bob)
	a.refuses(alice, admission.GroupConcurrency)
	critical, d := a.Admit(admission.Request{Addr: alice, Class: admission.Critical})
	if !d.Admitted() || b.visit(admission.Request{Class: admission.Critical}).Admitted() {
		t.Fatal("want exactly one critical request admitted")
	}
	critical.Done()
	second.Release()
	eventually(t, "a released slot is free", func() bool { return a.from(alice).Admitted() })
	for range 2 {
		first.Done()
		second.Done()
	}
	a.left("limit", alice)
	b.left("limit", alice)
	b.enter(bob)
	b.enter(bob)
	b.refuses(bob, admission.GroupConcurrency)
	if n := a.Stats().Limits[0].InFlight; n != 0 {
		t.Errorf("%d in flight", n)
	}
}

func TestALiveInstanceRenewsItsSlotsAndACrashedOneLosesThem(t *testing.T) {
	t.Parallel()
	const lease = 1200 * time.Millisecond
	server, l := testredis.Start(t), shared(admission.Limit{Concurrency: 1})
	s, doomed := setup{}, testredis.Client(t, server.Addr)
	s.config.Lease, s.config.Timeout = lease, lease/4
	a, b := s.on(t, doomed, l), setup{}.at(t, server.Addr, l)
	a.enter(alice)
	time.Sleep(2 * lease)
	// A starved instance may be late, but one that does not renew never gets there.
	eventually(t, "the slot outlives its first lease", func() bool { return b.from(alice).Reason == admission.ClientConcurrency })
	doomed.Close()
	eventually(t, "the slot lapses", func() bool { return b.from(alice).Admitted() })
}

func TestCloseHandsEverythingBack(t *testing.T) {
	t.Parallel()
	a, b, _ := setup{}.pair(t, hourly(6400), shared(admission.Limit{Name: "slots", Concurrency: 1}))
	a.admits(100, 100, alice)
	a.enter(alice)
	a.store.Close()
	b.hasLeft(6299, "limit", alice)
	b.admits(1, 1, alice)
	if _, err := a.Peek("limit", alice); err == nil || !a.down() {
		t.Error("a closed store still answers")
	}
}
