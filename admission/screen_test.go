package admission_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
)

func (r *rig) wantReasons(reasons map[string]Reason) {
	r.t.Helper()
	for addr, reason := range reasons {
		want(r.t, addr, r.ask(from(addr)), Decision{Reason: reason})
	}
}

func TestDenyWinsAndAnAllowListRefusesTheRest(t *testing.T) {
	newRig(t, Policy{Allow: []string{"192.0.2.0/24"}, Deny: []string{"192.0.2.9"}}).wantReasons(map[string]Reason{
		"192.0.2.1": 0, "::ffff:192.0.2.1": 0, "192.0.2.9": Denied, alice: Denied, "64:ff9b::c000:201": Denied,
	})
	r := newRig(t, Policy{Deny: []string{"192.0.2.1", "fe80::/10"}})
	r.wantReasons(map[string]Reason{alice: 0, "64:ff9b::c000:201": Denied, "2002:c000:201::1": Denied, "fe80::1%eth0": Denied})
	want(t, "charges", r.limit("address").Charged, 1)
}

func TestListsChangeWhileTheGateRuns(t *testing.T) {
	p := limits(perAddress(budget.PerHour(100)))
	r := newRig(t, p)
	if err := r.SetLists(Lists{Deny: []string{alice}}); err != nil {
		t.Fatal(err)
	}
	if r.SetLists(Lists{Deny: []string{"nonsense"}}) == nil {
		t.Error("a bad entry was taken")
	}
	r.update(p)
	r.wantReasons(map[string]Reason{alice: Denied, bob: 0})
	want(t, "error", r.SetLists(Lists{}), nil)
	r.wantReasons(map[string]Reason{alice: 0})
}

type atlas map[string]string

func (a atlas) Country(addr netip.Addr) (string, bool) { return a[addr.String()], a != nil }

func TestCountries(t *testing.T) {
	const sixToFour = "2002:cb00:7107::1" // carries alice
	geo := WithGeo(atlas{alice: "SE", bob: "BT", sixToFour: "SE"})
	rules := func(c Countries) Policy {
		return Policy{Countries: c, Routes: []Route{{Name: "health", Class: Isolated}}}
	}
	newRig(t, rules(Countries{Deny: []string{"bt"}}), geo).wantReasons(map[string]Reason{
		alice: 0, bob: DeniedCountry, "64:ff9b::198.51.100.1": DeniedCountry, "192.0.2.1": 0, "10.0.0.1": 0,
	})
	newRig(t, rules(Countries{Allow: []string{"SE", "BT"}, Deny: []string{"BT"}}), geo).wantReasons(map[string]Reason{
		alice: 0, bob: DeniedCountry, "192.0.2.1": DeniedCountry, "10.0.0.1": DeniedCountry, sixToFour: DeniedCountry,
	})
	newRig(t, rules(Countries{Allow: []string{"SE"}, Private: Allow}), geo).wantReasons(map[string]Reason{"192.0.2.1": DeniedCountry, "10.0.0.1": 0})
	newRig(t, rules(Countries{Allow: []string{"SE"}, Unknown: Allow}), geo).wantReasons(map[string]Reason{"192.0.2.1": 0, "10.0.0.1": DeniedCountry})

	r := newRig(t, rules(Countries{Deny: []string{"BT"}}), WithGeo(atlas(nil)))
	r.wantReasons(map[string]Reason{alice: DeniedCountry})
	want(t, "an isolated route with no database", r.ask(on("health", alice)), Decision{})
}

func TestShadowModePredictsEnforcementAndAdmits(t *testing.T) {
	p := Policy{
		Mode: Shadow, Allow: []string{"192.0.0.0/4"}, Deny: []string{"192.0.2.1", "10.0.0.1"},
		Limits: []Limit{perAddress(budget.PerHour(2)), {Name: "all", By: ByGlobal, Rate: budget.PerHour(3)}},
	}
	r := newRig(t, p)
	want(t, "denied", r.ask(from("192.0.2.1")), Decision{Reason: Denied, Shadow: true})
	want(t, "not allowed", r.ask(from("10.0.0.1")), Decision{Reason: Denied})
	want(t, "alice", r.admits(10, from(alice)), 10)
	want(t, "bob", r.ask(from(bob)), Decision{})
	stats := r.Stats().Routes[0]
	want(t, "ok", stats.OK, 3)
	want(t, "would be limited", stats.WouldRefuse[RateLimited], 8)
	want(t, "would be denied", stats.WouldRefuse[Denied], 1)
	want(t, "by the address limit", r.limit("address").WouldRefuse, 8)
}

func TestAShadowedLimitDoesNotWeakenTheOthers(t *testing.T) {
	r := newRig(t, limits(Limit{Name: "trial", By: ByAddress, Rate: budget.PerHour(1), Mode: Shadow}, perAddress(budget.PerHour(3))))
	want(t, "admitted", r.admits(10, from(alice)), 3)
	want(t, "refuser", r.ask(from(alice)).Limit, "address")
}

func TestABanBegunInShadowModeIsNeverEnforced(t *testing.T) {
	l := perAddress(budget.PerSecond(1))
	l.Ban = time.Hour
	r := newRig(t, limits(l), WithShadow(true))
	r.admits(2, from(alice))
	r.clock.Advance(time.Minute)
	want(t, "predicted", r.ask(from(alice)).Reason, Banned)
	want(t, "error", r.SetShadow("", false), nil)
	want(t, "enforced", r.ask(from(alice)), Decision{})
}

func TestAPanickingObserverLeaksNoSlot(t *testing.T) {
	r := newRig(t, limits(Limit{Name: "trial", By: ByAddress, Rate: budget.PerHour(1), Mode: Shadow}, Limit{Name: "slots", By: ByGlobal, Concurrency: 2}),
		WithObserver(func(Event) { panic("observer") }))
	defer func() {
		want(t, "panic", recover(), "observer")
		want(t, "in flight", r.limit("slots").InFlight, 0)
	}()
	r.admits(2, from(alice))
}

func TestTheKillSwitchOutlivesUpdates(t *testing.T) {
	p := limits(perAddress(budget.PerHour(1)))
	r := newRig(t, p, WithShadow(true))
	r.update(p)
	want(t, "killed", r.admits(5, from(alice)), 5)
	want(t, "error", r.SetShadow("", false), nil)
	want(t, "enforced", r.admits(5, from(alice)), 0)
	want(t, "error", r.SetShadow("address", true), nil)
	want(t, "switches", [2]bool{r.Shadowed(""), r.Shadowed("address")}, [2]bool{false, true})
	want(t, "one limit shadowed", r.admits(5, from(alice)), 5)
	want(t, "an unknown limit", r.SetShadow("nobody", true) != nil, true)
}

func TestTheBrakeRefusesNewWorkAndStopsActiveWork(t *testing.T) {
	brake := new(Brake)
	set := func(tenant string, mode BrakeMode) {
		if err := brake.Set(t.Context(), BrakeChange{Tenant: tenant, Mode: mode, Actor: "ops", Reason: "drill"}); err != nil {
			t.Fatal(err)
		}
	}
	r := newRig(t, Policy{Mode: Shadow, Routes: []Route{{Name: "export", StayOpen: true}, {Name: "health", Class: Isolated}}}, WithBrake(brake))
	acme, other := r.start(from(alice)), r.start(from(alice))
	acmeCtx, otherCtx := acme.Context(t.Context()), other.Context(t.Context())
	acme.Identify(keying.ID("tenant", "acme"))

	set("acme", BrakeStopNow)
	<-acmeCtx.Done()
	if cause, ok := errors.AsType[*BrakeError](context.Cause(acmeCtx)); !ok || cause.Change.Reason != "drill" {
		t.Errorf("cause = %v", context.Cause(acmeCtx))
	}
	want(t, "acme", r.ask(from(bob), keying.ID("tenant", "acme")), Decision{Reason: Braked})
	want(t, "acme's export", r.ask(on("export", bob), keying.ID("tenant", "acme")), Decision{})
	want(t, "another tenant", r.ask(from(bob), keying.ID("tenant", "other")), Decision{})

	set("", BrakeDrain)
	want(t, "draining", r.ask(from(bob)), Decision{Reason: Braked})
	want(t, "a verified peer", r.ask(Request{Verified: true}), Decision{})
	want(t, "health", r.ask(on("health", bob)), Decision{})
	want(t, "active work", otherCtx.Err(), nil)
	set("", BrakeStopNow)
	<-otherCtx.Done()
	want(t, "a verified peer, stopped", r.ask(Request{Verified: true}).Reason, Braked)
}

func TestSniffing(t *testing.T) {
	sniffer := WithSniffer(SnifferFunc(func(first []byte) (Hint, error) {
		switch s := string(first); {
		case s == "trap":
			return Hint{}, errors.New("trap")
		case s == "bad":
			return Hint{Verdict: Rejected}, nil
		case strings.HasSuffix(s, ".example"):
			return Hint{Verdict: Recognised, Host: s}, nil
		}
		return Hint{}, nil
	}))
	p := limits(Limit{Name: "host", By: ByIdentity("host"), Rate: budget.PerHour(1)})
	r := newRig(t, p, sniffer)
	sniff := func(first string, more bool) Reason {
		ticket := r.start(Request{Keep: true})
		defer ticket.Done()
		_, d := ticket.Sniff([]byte(first), more)
		return d.Reason
	}
	for i, step := range []struct {
		first  string
		more   bool
		reason Reason
	}{
		{"a.example", true, 0}, {"a.example", true, RateLimited}, {"b.example", false, 0},
		{"a.ex", true, 0}, {"a.ex", false, 0}, {"junk", false, RateLimited}, {"bad", true, Sniffed}, {"trap", true, Sniffed},
	} {
		want(t, fmt.Sprint(i, step.first), sniff(step.first, step.more), step.reason)
	}
	want(t, "stats", r.Stats().Sniffs, SniffStats{Unrecognised: 2, Recognised: 3, Rejected: 1, Errors: 1})
	r.clock.Advance(time.Hour)
	ticket := r.start(Request{Keep: true})
	ticket.Sniff([]byte("c.example"), false)
	ticket.Identify(keying.ID("host", "a.example"))
	want(t, "a host that the application supplied", sniff("a.example", false), RateLimited)
	r.update(Policy{SniffErrors: Allow})
	want(t, "a trap, allowed", sniff("trap", true), 0)
}

func TestAMillionRefusalsMakeAFewLines(t *testing.T) {
	if testing.Short() {
		t.Skip("slow, and on one goroutine")
	}
	r := newRig(t, Policy{Deny: []string{bob}, Limits: []Limit{perAddress(budget.PerHour(1))}})
	a, b := from(alice), from(bob)
	for range 500_000 {
		r.Admit(a)
		r.Admit(b)
		r.clock.Advance(200 * time.Microsecond)
	}
	r.clock.Advance(time.Minute)
	r.Admit(a)
	var lines, limited int
	for line := range strings.Lines(r.log.String()) {
		var n int
		if _, count, ok := strings.Cut(line, "reason=rate_limited limit=address "); ok {
			_, _ = fmt.Sscanf(count, "count=%d", &n)
		}
		lines, limited = lines+1, limited+n
	}
	if log := r.log.String(); lines > 16 || limited != 500_000 || !strings.Contains(log, "reason=denied") || strings.Contains(log, "203.0.") {
		t.Errorf("%d lines account for %d refusals:\n%s", lines, limited, log)
	}
}

func TestOverflowAndAMissingIdentityAreLoggedOnce(t *testing.T) {
	r := newRig(t, Policy{NoDefaults: true, Keys: budget.Keys{Max: 2}, Limits: []Limit{perAddress(budget.PerHour(100))}, Routes: []Route{
		{Name: "api", Limits: []Limit{{Name: "key", By: ByIdentity("key"), Rate: budget.PerHour(100)}}},
	}})
	for i := range 6 {
		ticket := r.start(on("api", fmt.Sprint("192.0.2.", i)))
		if i < 2 {
			ticket.Identify(keying.Secret("key", "k"))
		}
		ticket.Report(Outcome(i % 2))
		ticket.Done()
	}
	api := r.Stats().Routes[1]
	want(t, "ok, client errors, unidentified", [3]uint64{api.OK, api.ClientError, api.Unidentified}, [3]uint64{3, 3, 2})
	for _, text := range []string{"key table is full", "without its route's identity"} {
		want(t, text, strings.Count(r.log.String(), text), 1)
	}
}

func TestAnObserverSeesNetworksAndMayCallTheGate(t *testing.T) {
	var r *rig
	var events []Event
	r = newRig(t, limits(perAddress(budget.PerHour(1))), WithName("chat"), WithObserver(func(e Event) {
		r.Stats() // would deadlock under a shard's lock
		events = append(events, e)
	}))
	r.admits(2, from(alice))
	r.admits(2, from("2001:db8:1:2::3"))
	event := func(network string) Event {
		return Event{Gate: "chat", Reason: RateLimited, Limit: "address", Network: netip.MustParsePrefix(network)}
	}
	if !slices.Equal(events, []Event{event("203.0.113.0/24"), event("2001:db8:1::/48")}) {
		t.Errorf("%+v", events)
	}
}
