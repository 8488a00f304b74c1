package redisbudget_test

import (
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/testkit/testwindow"
)

func sliding(perMinute int) admission.Limit {
	return shared(admission.Limit{Window: budget.PerMinute(perMinute), Kind: admission.Sliding})
}

func TestASlidingWindowAgreesWithALogOfTimes(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		for seed := range uint64(10) {
			pass(time.Hour)
			testwindow.Check(t, seed, func(count int) testwindow.Subject {
				l := sliding(count)
				l.Unit = "tokens"
				// Another instance's Settle is seen only once a remembered refusal is forgotten.
				s := setup{}
				s.config.Recheck = time.Millisecond
				began := time.Now()
				return testwindow.Subject{
					Gates: []*admission.Gate{s.on(t, w.client, l).Gate, s.on(t, w.client, l).Gate},
					Pass:  func(d time.Duration) { pass(d + time.Millisecond) },
					Now:   func() time.Duration { return time.Since(began) }, Slack: 2 * (count / 32),
				}
			})
		}
	})
}

func TestASlidingWindowRefusesNobodyUnderItsCount(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		for i, c := range []struct {
			count, burst int
			every        time.Duration
		}{{1000, 150, 10100 * time.Millisecond}, {1000, 150, 10 * time.Second}, {2, 1, 31500 * time.Millisecond}} {
			fleet := []*instance{w.instance(sliding(c.count)), w.instance(sliding(c.count))}
			for round := range 40 {
				fleet[round%2].admits(c.burst, c.burst, client(i))
				pass(c.every)
			}
		}
	})
}

func TestASlidingWindowRefusesNobodyForAnotherInstancesGrant(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.instance(sliding(1000)), w.instance(sliding(1000))
		a.admits(100, 100, alice)
		if a.calls() > 30 {
			t.Errorf("%d calls for a busy key", a.calls())
		}
		began := time.Now()
		b.admits(900, 2000, alice)
		if waited := time.Since(began); waited == 0 || waited > 550*time.Millisecond {
			t.Errorf("waited %v for the grant", waited)
		}
	})
}
