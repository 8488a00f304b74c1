package queue

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/testkit/testdb"
)

func TestANewcomerPassesABacklogOf10000(t *testing.T) {
	backlog := 10000
	if testing.Short() {
		backlog = 300
	}
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		t.Parallel()
		q := open(t, d, slots(2, 2))
		q.preload(backlog, func(int) Request { return Request{Tenant: "busy"} })
		tasks, _ := q.hold(Worker{})
		first, _ := receive(t, tasks), receive(t, tasks)
		newcomer := q.submit("quiet", "")
		first.release <- nil
		if next := receive(t, tasks); next.Job.ID != newcomer.ID {
			t.Fatalf("the next free slot went to %+v", next.Job)
		}
	})
}

func TestTenantsTakeTurnsAndKeepTheirOwnOrder(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d, slots(1, 1))
		c1, c2, c3 := q.submit("c", ""), q.submit("c", ""), q.submit("c", "")
		a1, a2, b1 := q.submit("a", ""), q.submit("a", ""), q.submit("b", "")
		for _, job := range []Job{c1, a1, b1, c2, a2, c3} {
			started := q.wantStart(job)
			q.wantNoStart()
			q.finish(started, nil)
		}
	})
}

func TestLongRunsDoNotCrowdOutShortOnes(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d, slots(2, 2))
		long := q.submit("slow", "")
		q.submit("slow", "")
		short := []Job{q.submit("fast", ""), q.submit("fast", ""), q.submit("fast", "")}
		q.wantStart(long)
		for _, job := range short {
			q.finish(q.wantStart(job), nil)
		}
	})
}

func TestABusyKeyBlocksOnlyItsOwnJobs(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d)
		first, second, third := q.submit("a", "site"), q.submit("a", "site"), q.submit("a", "site")
		otherKey, otherTenant := q.submit("a", "app"), q.submit("b", "site")
		started := q.wantStart(first)
		q.wantStart(otherTenant)
		q.wantStart(otherKey)
		q.wantNoStart()
		_, err := q.Withdraw(t.Context(), "a", second.ID, "user", "obsolete")
		q.must(err)
		q.wantNoStart()
		q.finish(started, errors.New("broken"))
		q.wantStart(third)
	})
}

func TestATenantCanOnlyLowerItsCap(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d, slots(10, 2))
		q.must(q.SetTenantCeilings(t.Context(), "lower", TenantCeilings{Running: 1}))
		q.must(q.SetTenantCeilings(t.Context(), "higher", TenantCeilings{Running: 5}))
		wantError(t, q.SetTenantCeilings(t.Context(), "a", TenantCeilings{Running: -1}), ErrInvalid)
		for tenant, want := range map[string]int{"lower": 1, "higher": 2, "absent": 2} {
			q.preload(5, func(int) Request { return Request{Tenant: tenant} })
			for q.start() != nil {
			}
			got, err := q.Tenant(t.Context(), tenant)
			if err != nil || got.Running != want || got.Ceilings.Running != want || got.Queued != 5-want {
				t.Errorf("%s: %+v, %v; want %d running", tenant, got, err, want)
			}
		}
	})
}

func TestWaitingTooLongExpiresForGood(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d)
		q.preload(2*batch+1, func(i int) Request { return Request{Tenant: "a", ExclusiveKey: fmt.Sprint(i % 3)} })
		last := q.submit("a", "")
		q.advance(23 * time.Hour)
		q.want(last, Queued)
		q.advance(2 * time.Hour)
		q.wantNoStart() // with more overdue than one sweep takes
		q.want(last, Expired)
		q.advance(-25 * time.Hour)
		q.wantNoStart()
		q.checkBooks()
	})
}

func TestALapsedLeaseEndsTheRunAndFencesItsWorker(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d)
		first, second := q.submit("a", "site"), q.submit("a", "site")
		frozen := q.wantStart(first)
		q.advance(59 * time.Minute)
		q.wantNoStart()
		q.advance(2 * time.Minute)
		if next := q.wantStart(second); next.fence <= frozen.fence {
			t.Errorf("fence %d follows %d", next.fence, frozen.fence)
		}
		if q.finish(frozen, nil) {
			t.Error("the frozen worker's result was recorded")
		}
		q.want(first, Interrupted)
		q.checkBooks()
	})
}

func TestRetriesAreBoundedAndKeepTheirKey(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d)
		job, follower := q.submit("a", "site"), q.submit("a", "site")
		flaky := Retryable(errors.New("flaky"))
		for _, pause := range []time.Duration{10 * time.Minute, 20 * time.Minute} {
			started := q.wantStart(job)
			q.finish(started, flaky)
			q.advance(pause - time.Minute)
			q.wantNoStart()
			q.advance(time.Minute)
		}
		q.finish(q.wantStart(job), flaky)
		if got := q.want(job, Failed); got.Attempts != 3 || got.Error != "flaky" {
			t.Errorf("got %+v", got)
		}
		q.wantStart(follower)
	})
}

func TestTheBooksBalanceUnderRandomOperations(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		t.Parallel()
		q := open(t, d, slots(4, 2), func(c *Config) { c.Ceilings.Wait, c.Retention = 3*time.Hour, time.Hour })
		random := rand.New(rand.NewPCG(1, 2))
		var runs []*record
		accepted := 0
		for range 400 {
			tenant, key := fmt.Sprint(random.IntN(3)), []string{"", "x", "y"}[random.IntN(3)]
			var err error
			switch n := random.IntN(20); {
			case n < 7:
				if !q.brake.Engaged(tenant) {
					q.submit(tenant, key)
					accepted++
				}
			case n < 12:
				if r := q.start(); r != nil {
					runs = append(runs, r)
				}
			case n < 15 && len(runs) > 0:
				// An old attempt may report again, and must be ignored.
				q.finish(runs[len(runs)-1-random.IntN(min(4, len(runs)))], []error{nil, Retryable(errors.New("flaky"))}[n%2])
			case n == 15:
				_, err = q.Cancel(t.Context(), Scope{Tenant: tenant, ExclusiveKey: key, AllJobs: key == ""}, "admin", "test")
			case n == 16:
				q.setBrake(tenant, admission.BrakeMode(random.IntN(6)%4%3))
			case n == 17:
				err = q.deliver(t.Context())
			default:
				q.advance(time.Duration(random.IntN(60)) * time.Minute)
			}
			q.must(err)
			q.checkBooks()
		}
		stats, err := q.Stats(t.Context())
		q.must(err)
		accounted := int64(stats.Queued + stats.Running)
		for _, n := range stats.Ended {
			accounted += n
		}
		if accounted != int64(accepted) {
			t.Errorf("%d accepted, but %+v", accepted, stats)
		}
		for _, state := range []State{Succeeded, Expired, Cancelled, Interrupted} {
			if stats.Ended[string(state)] == 0 {
				t.Errorf("the walk never reached %s", state)
			}
		}
	})
}
