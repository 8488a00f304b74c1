package redisbudget_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

// In these tests a released script, from testdata, stores what today's then opens.

func TestTheDebtsOfTheFirstReleaseOpen(t *testing.T) {
	eachKindInWorld(t, 24, func(t *testing.T, w *world, l admission.Limit) {
		before := l
		before.Kind, before.Timezone = "", "" // it had only buckets and fixed windows
		setup{}.on(t, w.firstRelease, before).admits(10, 10, alice, customer)
		pass(time.Minute)
		w.instance(l).admits(14, 30, alice, customer)
	})
}

func TestTheDebtsOfTheSecondReleaseOpen(t *testing.T) {
	eachKindInWorld(t, 24, func(t *testing.T, w *world, l admission.Limit) {
		setup{}.on(t, w.secondRelease, l).admits(10, 10, alice, customer)
		pass(time.Minute)
		w.instance(l).admits(14, 30, alice, customer)
	})
}

func TestAReleasedSlidingWindowKeepsItsPast(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		l := hourly(60)
		l.Kind = admission.Sliding
		old := setup{}.on(t, w.secondRelease, l)
		old.admits(60, 60, alice)
		pass(70 * time.Minute)
		old.admits(1, 1, alice)
		pass(5 * time.Minute)
		w.instance(l).admits(14, 60, alice) // a quarter of the first hour has slid out
	})
}

func TestTheSlotsAndBansOfReleasesOpen(t *testing.T) {
	t.Parallel()
	for name, release := range map[string]func(*world) *redis.Client{
		"first":  func(w *world) *redis.Client { return w.firstRelease },
		"second": func(w *world) *redis.Client { return w.secondRelease },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				l := shared(admission.Limit{Window: budget.PerHour(2), Concurrency: 1, Ban: 3 * time.Hour})
				old, current := setup{}.on(t, release(w), l), w.instance(l)
				ticket := old.enter(alice)
				current.refuses(alice, admission.ClientConcurrency)
				ticket.Done()
				for range 2 {
					old.admits(1, 1, bob)
					pass(time.Second)
				}
				old.admits(0, 1, bob)
				pass(2 * time.Hour)
				current.refuses(bob, admission.Banned)
			})
		})
	}
}
