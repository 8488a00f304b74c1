package redisbudget_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/testkit/testredis"
	"github.com/weir/weir/keying"
)

// Small limits are exact, so two instances that share one must decide as one
// gate does that keeps it to itself.
func TestTwoInstancesDecideAsOneLocalGate(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	daily := func(n int) budget.Rate { return budget.Rate{Count: n, Per: 24 * time.Hour} }
	for seed := range uint64(12) {
		rng := rand.New(rand.NewPCG(seed, 0))
		size := 4 + rng.IntN(20)
		l := admission.Limit{
			Name: fmt.Sprint("limit", seed), By: admission.ByIdentity("key"), Reserve: budget.Reserve{Count: rng.IntN(3)},
			Window: daily(size), Plans: map[string]admission.Plan{"pro": {Window: daily(2 * size)}},
		}
		if seed&1 != 0 {
			l.Rate, l.Window, l.Plans["pro"] = l.Window, budget.Rate{}, admission.Plan{Burst: 2 * size}
		}
		if seed&2 != 0 {
			l.Charge = admission.ChargeFailure
		}
		oracle, err := admission.New(admission.Policy{NoDefaults: true, Limits: []admission.Limit{l}}, admission.WithLogger(discard))
		if err != nil {
			t.Fatal(err)
		}
		fleet := []*instance{setup{}.at(t, server.Addr, shared(l)), setup{}.at(t, server.Addr, shared(l))}

		for step := range 60 {
			id := keying.ID("key", fmt.Sprint(rng.IntN(2))).WithPlan([]string{"", "pro"}[rng.IntN(2)]).WithCost(rng.IntN(5))
			class, fails := []admission.Class{admission.Normal, admission.Critical}[rng.IntN(2)], rng.IntN(4) > 0
			decide := func(g *admission.Gate) (admission.Reason, int) {
				var q admission.Quota
				ticket, _ := g.Admit(admission.Request{Class: class, Quota: &q})
				defer ticket.Done()
				d := ticket.Identify(id)
				if !fails {
					ticket.Succeed()
				}
				if !d.Admitted() {
					return d.Reason, 0 // what a remembered refusal says is left may be out of date
				}
				return d.Reason, q.Remaining
			}
			in := fleet[rng.IntN(2)]
			got, gotLeft := decide(in.Gate)
			if want, wantLeft := decide(oracle); got != want || gotLeft != wantLeft {
				t.Fatalf("seed %d, step %d: %v with %d left, want %v with %d", seed, step, got, gotLeft, want, wantLeft)
			}
			eventually(t, "the verdict has reached the server", func() bool { return !holdsAny(t, server) })
		}
		server.Do("FLUSHALL")
	}
}

// holdsAny reports whether any key's state has a slot in use.
func holdsAny(t *testing.T, server *testredis.Server) bool {
	return slices.ContainsFunc(server.Keys(), func(key string) bool {
		return unpacked[state](t, server.Admin.HGet(t.Context(), key, "s").Val()).Busy > 0
	})
}
