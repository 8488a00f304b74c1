package admission_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	. "github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

func TestAReloadKeepsWhatWasSpent(t *testing.T) {
	kinds := map[string]func(n int) Limit{
		"bucket":      func(n int) Limit { return perAddress(budget.PerMinute(n)) },
		"fast bucket": func(n int) Limit { return perAddress(budget.PerSecond(n)) },
		"window":      func(n int) Limit { return Limit{Name: "address", By: ByAddress, Window: budget.PerHour(n)} },
	}
	for before, old := range kinds {
		for after, next := range kinds {
			for size, left := range map[int]int{3: 0, 5: 0, 7: 2} {
				for _, keys := range []int{1, 100} { // with 1, alice is on an overflow row
					policy := func(l Limit) Policy {
						return Policy{NoDefaults: true, Keys: budget.Keys{Max: keys}, Limits: []Limit{l}}
					}
					r := newRig(t, policy(old(10)))
					r.ask(from(bob))
					r.admits(5, from(alice))
					r.update(policy(next(size)))
					want(t, fmt.Sprint(before, " to ", after, " of ", size, ", keys ", keys), r.admits(10, from(alice)), left)
				}
			}
		}
	}
}

func TestAReloadRoundsAPartTokenAgainstTheDebtor(t *testing.T) {
	r := newRig(t, limits(perAddress(budget.PerSecond(1))))
	r.ask(from(alice))
	r.clock.Advance(time.Second / 4)
	r.update(limits(perAddress(budget.PerHour(1))))
	if wait := r.ask(from(alice)).RetryAfter; wait < 45*time.Minute || wait > 45*time.Minute+1 {
		t.Errorf("wait = %v, want three quarters of an hour", wait)
	}
}

func TestAHugeDebtSaturatesAtASlowRate(t *testing.T) {
	r := newRig(t, limits(perAddress(budget.PerSecond(2e9))))
	r.ask(Request{Cost: 2e9})
	r.update(limits(perAddress(budget.Rate{Count: 1, Per: 365 * 24 * time.Hour})))
	if d := r.ask(Request{}); d.RetryAfter < 99*365*24*time.Hour {
		t.Errorf("%+v", d)
	}
}

func TestAShrunkTableEvictsNobodyAndTakesNoKeysUntilItDrains(t *testing.T) {
	policy := func(keys int) Policy {
		return Policy{NoDefaults: true, Keys: budget.Keys{Max: keys, Reserve: budget.None, WhenFull: budget.Refuse}, Limits: []Limit{perAddress(budget.PerHour(1))}}
	}
	flood := func(r *rig, network, n int) (admitted int) {
		for i := range n {
			admitted += r.admits(1, from(fmt.Sprintf("10.%d.0.%d", network, i)))
		}
		return admitted
	}
	r := newRig(t, policy(400))
	want(t, "debtors", flood(r, 1, 100), 100)
	r.update(policy(16))
	want(t, "the debtors again", flood(r, 1, 100), 0)
	want(t, "newcomers", flood(r, 2, 100), 0)
	want(t, "keys", r.limit("address").Keys, 100)
	r.clock.Advance(time.Hour)
	want(t, "the old keys, once drained", flood(r, 1, 100), 16)
	r.update(policy(400))
	want(t, "newcomers, once grown", flood(r, 2, 100), 100)
}

func TestChangingTheRowsForgivesNobody(t *testing.T) {
	policy := func(rows int) Policy {
		return Policy{NoDefaults: true, Keys: budget.Keys{Max: 1, OverflowRows: rows}, Limits: []Limit{perAddress(budget.PerMinute(3))}}
	}
	r := newRig(t, policy(1))
	r.ask(from(bob))
	want(t, "on the row", r.admits(5, from(alice)), 3)
	r.update(policy(1 << 16))
	want(t, "after the change", r.admits(5, from(alice)), 0)
	r.clock.Advance(time.Minute)
	r.ask(from(bob))
	admitted := 0
	for i := range 10 {
		admitted += r.admits(1, from(fmt.Sprintf("10.%d.0.1", i)))
	}
	want(t, "ten networks, once the old row is idle", admitted, 10)
}

func TestATicketOutlivesItsLimit(t *testing.T) {
	r := newRig(t, limits(Limit{Name: "slots", By: ByAddress, Concurrency: 1}))
	old := r.start(from(alice))
	r.update(limits(Limit{Name: "slots", By: ByNetwork, Concurrency: 1}))
	r.start(from(alice))
	old.Done()
	want(t, "in flight on the new key", r.limit("slots").InFlight, 1)
}

func TestABadUpdateChangesNothing(t *testing.T) {
	r := newRig(t, limits(perAddress(budget.PerHour(2))))
	if r.Update(limits(perAddress(budget.PerHour(100)), Limit{})) == nil {
		t.Fatal("no error")
	}
	want(t, "admitted", r.admits(10, from(alice)), 2)
}

func wantFaults(t *testing.T, p Policy, settings ...string) {
	t.Helper()
	_, err := New(p)
	if err == nil {
		t.Fatal("no error")
	}
	lines := strings.Split(err.Error(), "\n")
	for _, setting := range settings {
		if !strings.Contains("\n"+err.Error(), "\n"+setting+": ") {
			t.Errorf("no fault of %s", setting)
		}
	}
	if len(lines) != len(settings) || t.Failed() {
		t.Errorf("want %d faults, got:\n%v", len(settings), err)
	}
}

func TestValidationReportsEveryFault(t *testing.T) {
	one := budget.PerSecond(1)
	wantFaults(t, Policy{
		Mode: "dry", Keys: budget.Keys{OverflowRows: -1}, Deny: []string{"192.0.2.0/24", "nonsense"},
		AllowFiles: []string{"no such file"}, Countries: Countries{Deny: []string{"UK"}},
		Limits: []Limit{
			{Name: "a", By: "ip", Rate: one},
			{Name: "a", By: ByGlobal, Rate: budget.PerSecond(0), Ban: time.Hour, IPv4Prefix: 8},
			{Name: "new\nline", By: ByNetwork, Rate: one, IPv6Prefix: 129, Reserve: budget.Reserve{Percent: 10}},
			{Name: "d", By: ByAddress, Rate: one, Plans: map[string]Plan{"pro": {}}, For: VerifiedPeers},
			{Name: "e", By: ByIdentity("key"), Rate: one, Plans: map[string]Plan{"pro": {Window: one}}},
			{Name: "f", By: ByAddress},
		},
		Routes: []Route{
			{Name: "r", Class: "urgent", Use: []string{"nobody"}},
			{Name: "r", Class: Isolated, Cost: 2, Limits: []Limit{{Name: "g", By: ByGlobal, Window: one}}},
		},
	},
		"mode", "keys.overflow_rows", "deny[1]", "allow_files[0]", "countries.deny[0]", "countries",
		"limits[0].by", "limits[1].name", "limits[1].rate", "limits[1].ban", "limits[1].ipv4_prefix",
		"limits[2].name", "limits[2].ipv6_prefix", "limits[2].reserve", "limits[3].plans", "limits[3].for",
		"limits[4].plans.pro", "limits[5]", "routes[0].class", "routes[0].use[0]", "routes[1].name", "routes[1].cost")
	wantFaults(t, Policy{Keys: budget.Keys{Max: 2}}, "keys.max")
}

func TestStrictLeavesNoCeilingToADefault(t *testing.T) {
	wantFaults(t, Policy{Strict: true}, "limits", "keys.max", "keys.reserve", "keys.overflow_rows")
	p := Policy{NoDefaults: true, Strict: true, Keys: budget.Keys{Max: 100, Reserve: budget.None, OverflowRows: 4}, Limits: []Limit{perAddress(budget.PerSecond(1))}}
	wantFaults(t, p, "limits[0].burst")
	p.Limits[0].Burst = 1
	newRig(t, p)
}

func TestAResolvedPolicyIsCompleteAndLeavesItsSourceAlone(t *testing.T) {
	plans := map[string]Plan{"pro": {Rate: budget.PerSecond(9)}}
	p := Policy{Routes: []Route{{Name: "api", Limits: []Limit{{Name: "key", By: ByIdentity("key"), Rate: budget.PerSecond(3), Plans: plans}}}}}
	resolved, err := Protocol{}.Resolve(p)
	if err != nil {
		t.Fatal(err)
	}
	resolved.Strict = true
	newRig(t, resolved)
	want(t, "the source's burst", p.Routes[0].Limits[0].Burst+plans["pro"].Burst, 0)
	if n := resolved.MaxBytes(); n < 42<<20 || n > 48<<20 {
		t.Errorf("MaxBytes = %d", n)
	}
}

func TestRaisingTheCeilingOfAFullTableMakesRoom(t *testing.T) {
	if testing.Short() {
		t.Skip("slow, and on one goroutine")
	}
	policy := func(keys int) Policy {
		return Policy{NoDefaults: true, Keys: budget.Keys{Max: keys, Reserve: budget.None, WhenFull: budget.Refuse}, Limits: []Limit{perAddress(budget.PerHour(1))}}
	}
	for _, raised := range []int{20_000, 34_000, 70_000} {
		r := newRig(t, policy(16_384))
		for i := range 200_000 {
			if i == 50_000 {
				r.update(policy(raised))
			}
			r.Admit(Request{Addr: netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})})
		}
		if keys := r.limit("address").Keys; keys < raised*95/100 {
			t.Errorf("%d keys under a ceiling of %d", keys, raised)
		}
	}
}

func TestLimitsFollowTheModeOfAnEditedPolicy(t *testing.T) {
	r := newRig(t, Policy{Mode: Shadow, Limits: []Limit{perAddress(budget.PerHour(1))}})
	p := r.Policy()
	p.Mode = Enforce
	r.update(p)
	want(t, "admitted", r.admits(5, from(alice)), 1)
}

func TestStatsSurviveJSON(t *testing.T) {
	r := newRig(t, limits(perAddress(budget.PerHour(1)), Limit{Name: "trial", By: ByGlobal, Rate: budget.PerHour(1), Mode: Shadow}))
	r.admits(2, from(alice))
	r.admits(1, from(bob))
	text, err := json.Marshal(r.Stats())
	var decoded Stats
	if err := errors.Join(err, json.Unmarshal(text, &decoded)); err != nil || !reflect.DeepEqual(decoded, r.Stats()) {
		t.Errorf("%s became %+v, %v", text, decoded, err)
	}
}

func TestEachReasonKeepsItsCode(t *testing.T) {
	want(t, "codes", fmt.Sprint(RateLimited, ClientConcurrency, GroupConcurrency, Banned, TableFull, TooCostly, Denied, DeniedCountry,
		Braked, TooLarge, Malformed, UnknownRoute, SessionLimit, Sniffed, TimedOut, Unavailable, Overloaded),
		"rate_limited client_concurrency group_concurrency banned table_full too_costly denied denied_country "+
			"braked too_large malformed unknown_route session_limit sniffed timed_out unavailable overloaded")
}
