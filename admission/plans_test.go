package admission_test

import (
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
)

func planned() admission.Limit {
	return admission.Limit{
		Name: "calls", By: admission.ByIdentity("org"), Window: budget.PerMinute(60),
		Ceiling: admission.Plan{Window: budget.PerMinute(900)},
		Plans: map[string]admission.Plan{
			"trial": {Window: budget.PerMinute(5)}, "pro": {Window: budget.PerMinute(600)}, "enterprise": {Window: budget.Rate{Count: budget.None}},
		},
	}
}

// admitsInSteps is admits, with one Identify for each identity.
func (r *rig) admitsInSteps(n int, ids ...keying.Identity) (admitted int) {
	for range n {
		ticket, d := r.Admit(from(alice))
		for _, id := range ids {
			if d.Admitted() {
				d = ticket.Identify(id)
			}
		}
		if d.Admitted() {
			admitted++
			ticket.Report(admission.OK)
		}
		ticket.Done()
	}
	return admitted
}

func TestTermsCountWhetherTheyComeFirstOrLater(t *testing.T) {
	raise := func(n int) keying.Identity { return acme.WithRaised(keying.Raised{Limit: "calls", Count: n}) }
	for name, c := range map[string]struct {
		id   keying.Identity
		want int
	}{
		"no plan": {acme.WithPlan(""), 60}, "smaller": {acme.WithPlan("trial"), 5}, "larger": {acme.WithPlan("pro"), 600},
		"unlimited": {acme.WithPlan("enterprise"), 1000}, "unknown": {acme.WithPlan("Pro"), 60},
		"cost": {acme.WithPlan("").WithCost(8), 7}, "plan and cost": {acme.WithPlan("pro").WithCost(8), 75},
		"raised": {raise(700), 700}, "past the ceiling": {raise(5000), 900}, "a raise never lowers": {raise(100).WithPlan("pro"), 600},
	} {
		want(t, name+", at once", newRig(t, limits(planned())).admitsInSteps(1000, c.id), c.want)
		want(t, name+", later", newRig(t, limits(planned())).admitsInSteps(1000, acme, c.id), c.want)
		want(t, name+", repeated", newRig(t, limits(planned())).admitsInSteps(1000, acme, c.id, c.id, acme), c.want)
	}
}

func TestALaterCostReplacesTheFirst(t *testing.T) {
	r := newRig(t, limits(planned()))
	r.admitsInSteps(1, acme, acme.WithCost(8))
	want(t, "left", r.admitsInSteps(100, acme), 52)
}

func TestAPlanThatHasEndedIsForgotten(t *testing.T) {
	for _, ids := range [][]keying.Identity{{acme, acme.WithPlan("")}, {acme}} {
		r := newRig(t, limits(planned()))
		r.admitsInSteps(100, acme, acme.WithPlan("pro"))
		r.clock.Advance(time.Minute)
		want(t, "admitted", r.admitsInSteps(1000, ids...), 60)
	}
}

func TestAnUpgradeTakesEffectWhileTheKeyIsSpent(t *testing.T) {
	r := newRig(t, limits(planned()))
	r.admitsInSteps(100, acme, acme.WithPlan(""))
	want(t, "admitted", r.admitsInSteps(1000, acme, acme.WithPlan("pro")), 540)
}

func TestASuccessWithNoLookUpDoesNotLockAPlanOut(t *testing.T) {
	r := newRig(t, limits(planned()))
	r.admitsInSteps(100, acme, acme.WithPlan("pro"))
	r.admitsInSteps(5, acme)
	r.clock.Advance(time.Second)
	want(t, "admitted", r.admitsInSteps(100, acme, acme.WithPlan("pro")), 100)
}

func TestAKeyWithNoPlanIsHeldToTheLimitBesideKeysWithOne(t *testing.T) {
	r, other, admitted := newRig(t, limits(planned())), keying.ID("org", "other"), 0
	for range 50 {
		want(t, "with a plan", r.admitsInSteps(5, other, other.WithPlan("pro")), 5)
		admitted += r.admitsInSteps(5, acme)
		r.clock.Advance(time.Second)
	}
	want(t, "with none", admitted, 60)
}

func TestNamesThatMatchNothingAreCountedAndLoggedOnce(t *testing.T) {
	r := newRig(t, limits(planned()))
	r.admitsInSteps(3, acme.WithPlan("Pro"))
	r.admitsInSteps(3, keying.ID("organisation", "acme"))
	want(t, "warnings of the plan", strings.Count(r.log.String(), "plan=Pro"), 1)
	want(t, "warnings of the identity", strings.Count(r.log.String(), "identified as organisation"), 1)
	route := r.Stats().Routes[0]
	want(t, "unknown plans", route.UnknownPlans, 3)
	want(t, "unidentified", route.Unidentified, 3)
}

func TestALimitByTwoKeysCountsEachPair(t *testing.T) {
	user := func(name string) keying.Identity { return keying.ID("user", name) }
	r := newRig(t, limits(admission.Limit{Name: "pair", By: admission.ByAll(admission.ByIdentity("user"), admission.ByAddress), Window: budget.PerHour(3)}))
	for _, addr := range []string{alice, bob} {
		for _, name := range []string{"a", "b"} {
			want(t, name+" from "+addr, r.admits(5, from(addr), user(name)), 3)
		}
	}

	r = newRig(t, limits(admission.Limit{Name: "pair", By: "identity.org+identity.user", Window: budget.PerHour(3)}))
	want(t, "ab, c", r.admitsInSteps(5, keying.ID("org", "ab"), user("c")), 3)
	want(t, "a, bc", r.admitsInSteps(5, keying.ID("org", "a"), user("bc")), 3)
	want(t, "c, ab", r.admitsInSteps(5, keying.ID("org", "c"), user("ab")), 3)
	want(t, "in the other order", r.admitsInSteps(5, user("c"), keying.ID("org", "ab")), 0)
	want(t, "in one call", r.admits(5, from(bob), user("c"), keying.ID("org", "ab")), 0)
}

func TestBadMeteringNamesTheSetting(t *testing.T) {
	for setting, change := range map[string]func(*admission.Limit){
		"kind":     func(l *admission.Limit) { l.Kind = "rolling" },
		"timezone": func(l *admission.Limit) { l.Timezone = "UTC" },
		"IANA":     func(l *admission.Limit) { l.Kind, l.Timezone = admission.Calendar, "Berlin" },
		"window":   func(l *admission.Limit) { l.Kind = admission.Calendar },
		"by":       func(l *admission.Limit) { l.By = "identity.org+global" },
		"unit":     func(l *admission.Limit) { l.Unit = "two words" },
		"ceiling":  func(l *admission.Limit) { l.By, l.Plans = admission.ByAddress, nil },
	} {
		l := planned()
		change(&l)
		if _, err := admission.New(limits(l), quiet); err == nil || !strings.Contains(err.Error(), setting) {
			t.Errorf("%s: error = %v", setting, err)
		}
	}
}
