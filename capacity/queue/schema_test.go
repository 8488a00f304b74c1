package queue

import (
	"reflect"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/capacity/run"
	"github.com/weir/weir/internal/testkit/testdb"
)

const year = 365 * 24 * time.Hour

func TestADatabaseFromVersion1CarriesOn(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		d.Restore(t, "v1")
		wantTheStoredJobs(t, open(t, d, func(c *Config) { c.Ceilings.Wait = 200 * year }))
	})
}

func TestADatabaseFromVersion2CarriesOn(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		d.Restore(t, "v2")
		q := open(t, d) // its ceilings are older than the stored ones

		platform := testConfig().Ceilings
		platform.Version, platform.Wait = 2, 200*year
		platform.Run = &run.Limits{
			WallTime: time.Hour, StepTime: time.Minute, Counters: map[string]int64{"turns": 9},
			Output: 1 << 20, Memory: 1 << 30, CPUTime: 2 * time.Minute, Processes: 8, Threads: 64,
		}
		if got, err := q.Ceilings(t.Context()); err != nil || !reflect.DeepEqual(got, platform) {
			t.Errorf("the platform has %+v with %+v, %v", got, got.Run, err)
		}
		tenant := TenantCeilings{
			Running: 1, Queued: 5, Wait: 150 * year, Payload: 8,
			Run: &run.Limits{WallTime: time.Minute, Counters: map[string]int64{"turns": 2}},
		}
		if got, err := q.Tenant(t.Context(), "b"); err != nil || !reflect.DeepEqual(got.Ceilings, tenant) {
			t.Errorf("tenant b has %+v with %+v, %v", got, got.Ceilings.Run, err)
		}
		wantTheStoredJobs(t, q)
	})
}

// wantTheStoredJobs checks the six jobs and the brake that every fixture has.
func wantTheStoredJobs(t *testing.T, q rig) {
	stored := func(tenant string, id int64, state State) Job {
		t.Helper()
		return q.want(Job{ID: id, Request: Request{Tenant: tenant}}, state)
	}

	if day := stored("a", 1, Succeeded).Ended.Format(time.DateOnly); day != "2025-01-01" {
		t.Errorf("ended on %s", day)
	}
	breach := run.Breach{Kind: run.LimitExceeded, Dimension: run.Counter, Name: "turns", Limit: 2, Observed: 3}
	if got := stored("a", 2, LimitExceeded).Breach; *got != breach {
		t.Errorf("breach %+v", got)
	}
	stored("a", 3, Interrupted) // it was running
	if got := stored("a", 5, Withdrawn); got.Actor != "user" || got.Reason != "mistake" {
		t.Errorf("got %+v", got)
	}

	repeat, err := q.Submit(t.Context(), Request{
		Tenant: "a", Initiator: "user", Kind: "export", ExclusiveKey: "site", IdempotencyKey: "once", Payload: []byte("input"),
	})
	q.must(err)
	if started := q.wantStart(repeat); started.ID != 4 || string(started.Payload) != "input" {
		t.Errorf("started %+v", started)
	}

	if b, err := q.Tenant(t.Context(), "b"); err != nil || b.Ceilings.Running != 1 || !q.Brake().Engaged("b") {
		t.Errorf("tenant b: %+v, %v, brake %+v", b, err, q.Brake().Status())
	}
	q.wantNoStart()
	q.setBrake("b", admission.BrakeReleased)
	if retried := q.wantStart(stored("b", 6, Queued)); retried.Attempts != 2 {
		t.Errorf("started %+v", retried)
	}
	if job := q.submit("a", ""); job.ID != 7 {
		t.Errorf("a new job got ID %d", job.ID)
	}
	q.checkBooks()
}
