package queue

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/capacity/run"
	"github.com/weir/weir/internal/testkit/testdb"
)

func TestATenantCanOnlyLowerItsWaitAndPayload(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q, ctx := open(t, d), t.Context()
		q.must(q.SetTenantCeilings(ctx, "low", TenantCeilings{Wait: time.Hour, Payload: 4}))
		q.must(q.SetTenantCeilings(ctx, "high", TenantCeilings{Wait: 48 * time.Hour, Payload: 100}))
		jobs := map[string]Job{}
		for tenant, most := range map[string]int{"low": 4, "high": 64} {
			if _, err := q.Submit(ctx, Request{Tenant: tenant, Payload: make([]byte, most+1)}); !errors.Is(err, ErrTooLarge) {
				t.Errorf("%s: %v", tenant, err)
			}
			job, err := q.Submit(ctx, Request{Tenant: tenant, Payload: make([]byte, most)})
			q.must(err)
			jobs[tenant] = job
		}
		q.advance(time.Hour)
		q.want(jobs["low"], Expired)
		q.want(jobs["high"], Queued)
		q.advance(23 * time.Hour)
		q.want(jobs["high"], Expired)
	})
}

func TestEndedJobsAreBounded(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q, ctx := open(t, d, func(c *Config) { c.MaxEnded = 3 }), t.Context()
		waiting := q.submit("b", "")
		q.preload(5, func(int) Request { return Request{Tenant: "a"} })
		_, err := q.Cancel(ctx, Scope{Tenant: "a", AllJobs: true}, "ops", "drill")
		q.must(err)
		if _, err := q.Submit(ctx, Request{Tenant: "a"}); !errors.As(err, new(*CapacityError)) {
			t.Errorf("with 5 endings unsent: %v", err)
		}
		var answers []answer
		for range 3 { // lease, answer, prune
			due, _, err := q.exchange(ctx, answers, 10)
			q.must(err)
			for _, r := range due {
				answers = append(answers, answer{r.ID, true})
			}
		}
		page, err := q.List(ctx, Query{Scope: Scope{Tenant: "a"}})
		if err != nil || len(page.Jobs) != 3 {
			t.Errorf("%d ended jobs are left, %v", len(page.Jobs), err)
		}
		q.want(waiting, Queued)
		q.submit("a", "")
	})
}

func TestTheBrakesAuditIsPrunedOnlyByAge(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d)
		q.must(q.write(t.Context(), func(s *session) (err error) {
			for seq := 1; seq <= auditLength && err == nil; seq++ {
				_, err = s.tx.Exec(`INSERT INTO weir_queue_brake VALUES ($1, '', $2, 'ops', 'drill', $3, FALSE)`, seq, admission.BrakeReleased.String(), micros(s.now))
			}
			return err
		}))
		for _, want := range []int{auditLength + 2, auditLength} {
			q.setBrake("a", admission.BrakeDrain)
			q.setBrake("a", admission.BrakeReleased)
			var stored int
			if q.must(q.db.QueryRow(`SELECT count(*) FROM weir_queue_brake`).Scan(&stored)); stored != want {
				t.Errorf("%d changes are stored, want %d", stored, want)
			}
			q.advance(auditAge + time.Hour)
		}
	})
}

// BenchmarkFindAFew looks for a few jobs beside a large backlog.
func BenchmarkFindAFew(b *testing.B) {
	for _, depth := range []int{1000, 30000} {
		b.Run(fmt.Sprint(depth), func(b *testing.B) {
			testdb.Run(b, func(b *testing.B, d testdb.Database) {
				q := open(b, d)
				q.preload(10, func(int) Request { return Request{Tenant: "small"} })
				q.preload(depth, func(i int) Request { return Request{Tenant: "large", ExclusiveKey: fmt.Sprint(i)} })
				for b.Loop() {
					_, err := q.List(b.Context(), Query{Scope: Scope{Tenant: "small"}, State: Queued})
					q.must(err)
					_, err = q.Cancel(b.Context(), Scope{Tenant: "large", ExclusiveKey: "gone"}, "ops", "drill")
					q.must(err)
				}
			})
		})
	}
}

func TestRunBudgetsAreVersionedAndCanOnlyBeLowered(t *testing.T) {
	budgets := func(version int, turns int64) func(*Config) {
		return func(c *Config) {
			const none = run.Unlimited
			c.Ceilings.Version, c.Ceilings.Run = version, &run.Limits{
				WallTime: 2 * time.Hour, StepTime: none, Output: none, Memory: none, CPUTime: none, Processes: none, Threads: none,
				Counters: map[string]int64{"turns": turns},
			}
		}
	}
	turns := func(n int64) *run.Limits { return &run.Limits{Counters: map[string]int64{"turns": n}} }
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		ctx := t.Context()
		open(t, d, budgets(2, 10))
		q := open(t, d, budgets(1, 1000)) // an old instance restarts
		if c, err := q.Ceilings(ctx); err != nil || c.Run.Counters["turns"] != 10 || c.Run.WallTime != 2*time.Hour {
			t.Errorf("in force: %+v, %v", c.Run, err)
		}
		for want, edit := range map[string]func(*Config){
			"raise the version": budgets(2, 11),
			"Memory":            func(c *Config) { c.Ceilings.Run = turns(1) },
			"Worker.Limits":     func(c *Config) { c.Ceilings.Run = &run.Limits{Cgroup: "/x"} },
		} {
			if _, err := Open(ctx, q.db, testConfig(edit)); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("want an error with %q, got %v", want, err)
			}
		}
		wantError(t, q.SetTenantCeilings(ctx, "low", TenantCeilings{Run: turns(-2)}), ErrInvalid)
		q.must(q.SetTenantCeilings(ctx, "low", TenantCeilings{Run: turns(3)}))
		q.must(q.SetTenantCeilings(ctx, "high", TenantCeilings{Run: turns(99)}))
		stop := q.work(Worker{
			Limits: func(job Job) run.Limits {
				return map[string]run.Limits{"modest": *turns(5), "greedy": *turns(99)}[job.Tenant]
			},
			Handle: func(_ context.Context, task *Task) (err error) {
				for err == nil {
					err = task.Run.Count("turns", 1)
				}
				return err
			},
		})
		for tenant, want := range map[string]int64{"plain": 10, "low": 3, "high": 10, "modest": 5, "greedy": 10} {
			if job := q.await(q.submit(tenant, ""), LimitExceeded); job.Breach.Limit != want {
				t.Errorf("%s: %+v, want a limit of %d", tenant, job.Breach, want)
			}
		}
		q.must(stop())
		if status, err := q.Tenant(ctx, "low"); err != nil || status.Ceilings.Run.Counters["turns"] != 3 {
			t.Errorf("an idle tenant's budgets: %+v, %v", status, err)
		}
	})
}
