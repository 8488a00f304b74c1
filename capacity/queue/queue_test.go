package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/capacity/run"
	"github.com/weir/weir/internal/testkit/testdb"
)

func TestABadConfigFailsStartup(t *testing.T) {
	db := testdb.SQLite(t).Open(t)
	for want, edit := range map[string]func(*Config){
		"Ceilings.Version: 0":       func(c *Config) { c.Ceilings = Ceilings{} },
		"Ceilings.Running: 0":       slots(0, 1),
		"Ceilings.TenantRunning: 3": slots(2, 3),
		"Ceilings.Queued: -1":       func(c *Config) { c.Ceilings.Queued = -1 },
		"Ceilings.TenantQueued":     func(c *Config) { c.Ceilings.Queued = 1 },
		"Ceilings.Wait: 60ns":       func(c *Config) { c.Ceilings.Wait = 60 },
		"Ceilings.Payload":          func(c *Config) { c.Ceilings.Payload = 1 << 30 },
		"Config.Lease: 30ns":        func(c *Config) { c.Lease = 30 },
		"Config.MaxAttempts":        func(c *Config) { c.MaxAttempts = -1 },
	} {
		if _, err := Open(t.Context(), db, testConfig(edit)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheLatestCeilingsWin(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		old := open(t, d)
		if _, err := Open(t.Context(), old.db, testConfig(slots(1, 1))); err == nil || !strings.Contains(err.Error(), "raise the version") {
			t.Fatalf("changing a ceiling but not the version gave %v", err)
		}
		open(t, d, slots(1, 1), func(c *Config) { c.Ceilings.Version = 2 })
		restarted := open(t, d)
		if c, err := restarted.Ceilings(t.Context()); err != nil || c.Version != 2 || c.Running != 1 {
			t.Fatalf("got %+v, %v", c, err)
		}
		first, second := old.submit("a", ""), old.submit("b", "")
		old.wantStart(first)
		old.wantNoStart()
		open(t, d, func(c *Config) { c.Ceilings.Version = 3 })
		if got := old.wantStart(second).CeilingsVersion; got != 2 {
			t.Errorf("accepted under version %d, want 2", got)
		}
	})
}

func TestOverflowIsRefusedExactly(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		small := func(c *Config) { c.Ceilings.Queued, c.Ceilings.TenantQueued = 7, 5 }
		instances := []rig{open(t, d, small), open(t, d, small)}
		q := instances[0]
		q.must(q.SetTenantCeilings(t.Context(), "modest", TenantCeilings{Queued: 1}))
		for _, step := range []struct {
			tenant   string
			accepted int
			refusal  CapacityError
		}{
			{"a", 5, CapacityError{true, 5, 10 * time.Second}},
			{"modest", 1, CapacityError{true, 1, 10 * time.Second}},
			{"b", 1, CapacityError{false, 7, 10 * time.Second}},
		} {
			var wg sync.WaitGroup
			for i := range 12 {
				wg.Go(func() {
					_, err := instances[i%2].Submit(t.Context(), Request{Tenant: step.tenant})
					if full, ok := errors.AsType[*CapacityError](err); err != nil && (!ok || *full != step.refusal) {
						t.Errorf("%s: %v", step.tenant, err)
					}
				})
			}
			wg.Wait()
			if got, err := q.Tenant(t.Context(), step.tenant); err != nil || got.Queued != step.accepted {
				t.Errorf("%s: %+v, %v; want %d queued", step.tenant, got, err, step.accepted)
			}
		}
		q.advance(25 * time.Hour)
		q.submit("a", "") // expiry made room, with no worker running
	})
}

func TestAnIdempotencyKeyNamesOneJob(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		one := func(c *Config) { c.Ceilings.TenantQueued = 1 }
		instances := []rig{open(t, d, one), open(t, d, one)}
		q := instances[0]
		req := Request{Tenant: "a", IdempotencyKey: "k'; --", Payload: []byte{0, 0xff}}
		var wg sync.WaitGroup
		for i := range 8 {
			wg.Go(func() {
				if job, err := instances[i%2].Submit(t.Context(), req); err != nil || job.ID != 1 {
					t.Errorf("job %d, %v", job.ID, err)
				}
			})
		}
		wg.Wait()
		started := q.start()
		if !slices.Equal(started.Payload, req.Payload) || !slices.Equal(q.get(started.Job).Payload, req.Payload) {
			t.Errorf("payload %q", started.Payload)
		}
		q.finish(started, nil)
		q.setBrake("a", admission.BrakeDrain)
		if job, err := q.Submit(t.Context(), req); err != nil || job.State != Succeeded {
			t.Errorf("a late repeat gave %+v, %v", job, err)
		}
		req.Payload = []byte("other")
		_, err := q.Submit(t.Context(), req)
		wantError(t, err, ErrConflict)
		req.Tenant = "b"
		if job, err := q.Submit(t.Context(), req); err != nil || job.ID == 1 {
			t.Errorf("another tenant got job %d, %v", job.ID, err)
		}
	})
}

func TestBadInputIsRefused(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q, ctx := open(t, d), t.Context()
		for _, req := range []Request{{}, {Tenant: "a\x00"}, {Tenant: "a", Kind: "\xff"}, {Tenant: "a", ExclusiveKey: strings.Repeat("k", 257)}} {
			_, err := q.Submit(ctx, req)
			wantError(t, err, ErrInvalid)
		}
		_, err := q.Submit(ctx, Request{Tenant: "a", Payload: make([]byte, 65)})
		wantError(t, err, ErrTooLarge)
		all := Scope{AllTenants: true}
		for _, query := range []Query{{}, {Scope: Scope{Tenant: "a", AllTenants: true}}, {Scope: all, Limit: 1001}, {Scope: all, State: "queued"}} {
			_, err := q.List(ctx, query)
			wantError(t, err, ErrInvalid)
		}
		_, err = q.Cancel(ctx, Scope{}, "admin", "why")
		wantError(t, err, ErrInvalid)
		_, err = q.Cancel(ctx, Scope{AllTenants: true, AllJobs: true}, "admin", "")
		wantError(t, err, ErrInvalid)
		for _, w := range []Worker{{}, {Handle: func(context.Context, *Task) error { return nil }, Slots: -1}} {
			if q.Work(ctx, w) == nil {
				t.Errorf("Work accepted %+v", w)
			}
		}
	})
}

func TestListPages(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d)
		q.preload(8, func(i int) Request { return Request{Tenant: "ab"[i%2:][:1], ExclusiveKey: "xxyy"[i%4:][:1]} })
		q.start()
		for want, query := range map[string]Query{
			"[1 2 3][4 5 6][7 8]": {Scope: Scope{AllTenants: true}, Limit: 3},
			"[8 6][4 2]":          {Scope: Scope{Tenant: "b"}, Limit: 2, NewestFirst: true},
			"[3 5 7]":             {Scope: Scope{Tenant: "a"}, State: Queued},
			"[1 5]":               {Scope: Scope{Tenant: "a", ExclusiveKey: "x"}},
			"[]":                  {Scope: Scope{Tenant: "b", ID: 1}},
		} {
			got := ""
			for more := true; more; more = query.After != 0 {
				page, err := q.List(t.Context(), query)
				q.must(err)
				var ids []int64
				for _, job := range page.Jobs {
					ids = append(ids, job.ID)
				}
				got, query.After = got+fmt.Sprint(ids), page.Next
			}
			if got != want {
				t.Errorf("%+v: got %s, want %s", query, got, want)
			}
		}
		_, err := q.Get(t.Context(), "b", 1)
		wantError(t, err, ErrNotFound)
	})
}

func TestOnlyTheInitiatorWithdraws(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q, ctx := open(t, d), t.Context()
		done, job := q.submit("a", ""), q.submit("a", "")
		q.finish(q.start(), nil)
		_, err := q.Withdraw(ctx, "a", done.ID, "user", "late")
		wantError(t, err, ErrEnded)
		_, err = q.Withdraw(ctx, "b", job.ID, "user", "not theirs")
		wantError(t, err, ErrNotFound)
		_, err = q.Withdraw(ctx, "a", job.ID, "colleague", "not theirs")
		wantError(t, err, ErrNotInitiator)
		for _, reason := range []string{"mistake", "again"} {
			if got, err := q.Withdraw(ctx, "a", job.ID, "user", reason); err != nil || got.State != Withdrawn || got.Actor != "user" || got.Reason != "mistake" {
				t.Errorf("got %+v, %v", got, err)
			}
		}
		q.wantNoStart()
	})
}

func TestCancelStaysInScopeAndHoldsSlotsUntilRunsStop(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d, slots(1, 1))
		q.preload(2*batch, func(int) Request { return Request{Tenant: "a", ExclusiveKey: "site"} })
		started := q.start()
		otherTenant, otherKey := q.submit("b", "site"), q.submit("a", "app")
		if n, err := q.Cancel(t.Context(), Scope{Tenant: "a", ExclusiveKey: "site"}, "admin", "abuse"); n != 2*batch || err != nil {
			t.Fatalf("cancelled %d, %v", n, err)
		}
		q.wantNoStart()
		q.finish(started, nil)
		if got := q.want(started.Job, Cancelled); got.Actor != "admin" || got.Reason != "abuse" {
			t.Errorf("got %+v", got)
		}
		q.finish(q.wantStart(otherTenant), nil)
		q.wantStart(otherKey)
		q.checkBooks()
	})
}

func TestAJobIsPrunedOnlyAfterItsNotificationAndRetention(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		calls, answer := 0, errors.New("mail is down")
		q := open(t, d, func(c *Config) { c.Notify = func(context.Context, Job) error { calls++; return answer } })
		deliverAfter := func(wait time.Duration, wantCalls int) {
			t.Helper()
			q.advance(wait)
			if err := q.deliver(t.Context()); err != nil || calls != wantCalls {
				t.Fatalf("%d calls, %v; want %d", calls, err, wantCalls)
			}
		}
		end := func() Job {
			job, err := q.Submit(t.Context(), Request{Tenant: "a", Payload: []byte("input")})
			q.must(err)
			q.finish(q.start(), nil)
			return job
		}
		const day = 24 * time.Hour
		old := end()
		deliverAfter(0, 1)
		deliverAfter(time.Minute, 1) // backing off
		deliverAfter(8*day, 2)
		q.want(old, Succeeded)

		recent := end()
		answer = nil
		deliverAfter(0, 3)
		deliverAfter(day, 4)
		deliverAfter(5*day, 4)
		_, err := q.Get(t.Context(), "a", old.ID)
		wantError(t, err, ErrNotFound)
		q.want(recent, Succeeded)

		deliverAfter(2*day, 4)
		for _, table := range []string{"jobs", "payloads", "tenants"} {
			var n int
			if q.must(q.db.QueryRow(`SELECT count(*) FROM weir_queue_` + table).Scan(&n)); n != 0 {
				t.Errorf("%d rows left in %s", n, table)
			}
		}
	})
}

func TestStats(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d)
		q.preload(5, func(int) Request { return Request{Tenant: "a"} })
		q.advance(10 * time.Hour)
		q.finish(q.start(), errors.New("broken"))
		q.start()
		s, err := open(t, d).Stats(t.Context())
		q.must(err)
		if s.Queued != 3 || s.Running != 1 || s.Unsent != 1 || s.MaxRunning != 4 || s.Started != 2 ||
			int(s.WaitSeconds/3600) != 20 || s.Ended["FAILED"] != 1 || len(s.Ended) != 8 {
			t.Errorf("got %+v", s)
		}
		if s, _ := q.Stats(t.Context()); s.OldestWait.Truncate(time.Hour) != 10*time.Hour {
			t.Errorf("oldest wait %v", s.OldestWait)
		}
	})
}

func TestWriteError(t *testing.T) {
	for want, err := range map[string]error{
		"429 2 capacity_exhausted":    fmt.Errorf("wrapped: %w", &CapacityError{RetryAfter: 1001 * time.Millisecond}),
		"503  braked":                 &admission.BrakeError{Change: admission.BrakeChange{Reason: "secret"}},
		"413  payload_too_large":      ErrTooLarge,
		"404  not_found":              ErrNotFound,
		"422  idempotency_key_reused": ErrConflict,
		"500  internal_error":         errors.New("secret"),
	} {
		w := httptest.NewRecorder()
		status := WriteError(w, err)
		_, code, _ := strings.Cut(w.Body.String(), `"code":"`)
		code, _, _ = strings.Cut(code, `"`)
		got := fmt.Sprintf("%d %s %s", w.Code, w.Header().Get("Retry-After"), code)
		if got != want || status != w.Code || strings.Contains(w.Body.String(), "secret") {
			t.Errorf("got %q with body %s, want %q", got, w.Body, want)
		}
	}
}

func TestAJobsJSONIsStableAndLeavesOutThePayload(t *testing.T) {
	text, err := json.Marshal(Job{
		ID: 7, Request: Request{Tenant: "a", Payload: []byte("secret")}, State: LimitExceeded, Submitted: time.Unix(0, 0).UTC(),
		Breach: &run.Breach{Kind: run.LimitExceeded, Dimension: run.Counter, Name: "turns", Limit: 2, Observed: 3},
	})
	const want = `{"id":7,"tenant":"a","state":"LIMIT_EXCEEDED","ceilings_version":0,"submitted":"1970-01-01T00:00:00Z","attempts":0,` +
		`"breach":{"kind":"LIMIT_EXCEEDED","dimension":"counter","name":"turns","limit":2,"observed":3}}`
	if err != nil || string(text) != want {
		t.Errorf("got %s, %v", text, err)
	}
}
