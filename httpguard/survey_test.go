package httpguard_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testload"
)

// missedFloors plays some drawn applications, which the controller was not tuned on,
// and returns the figures that fall short. The floors are under the goals, since one
// application weighs much in so few; "make overload" plays enough to judge those by.
func missedFloors(t *testing.T, apps uint64, newGuard func() testload.Middleware) (missed []string) {
	var survey testload.Survey
	for i := range apps {
		survey.Add(1_000_000+i, func(calls []*testload.Call, seed uint64) {
			synctest.Test(t, func(*testing.T) { testload.Play(calls, newGuard(), seed) })
		})
	}
	mean, tenth := testload.Summarise(survey.Rest)
	for _, f := range []struct {
		name       string
		got, floor float64
	}{
		{"healthy served", testload.Mean(survey.Healthy).Served, 0.995},
		{"bystanders served", mean.Bystanders.Served, 0.99},
		{"bystanders not held up", 1 - mean.Bystanders.Waited, 0.9},
		{"light endpoints served", mean.Light.Served, 0.85},
		{"mean goodput", mean.Goodput, 0.85},
		{"goodput at the tenth percentile", tenth, 0.5},
	} {
		t.Logf("%s: %.2f%%", f.name, 100*f.got)
		if reached := f.got >= f.floor; !reached { // NaN misses too
			missed = append(missed, fmt.Sprintf("%s is %.2f%%, want %v%%", f.name, 100*f.got, 100*f.floor))
		}
	}
	return missed
}

func TestAdaptiveHoldsOnDrawnApplications(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes hundreds of thousands of requests, and fewer applications say too little")
	}
	for _, miss := range missedFloors(t, 24, func() testload.Middleware { return httpguard.Adaptive(silent) }) {
		t.Error(miss)
	}
}

func TestAGuardThatDoesNothingFailsOnDrawnApplications(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes tens of thousands of requests")
	}
	if missed := missedFloors(t, 3, func() testload.Middleware { return testload.Unguarded }); len(missed) != 3 {
		t.Errorf("missed %q, want the light endpoints' floor and both of goodput", missed)
	}
}
