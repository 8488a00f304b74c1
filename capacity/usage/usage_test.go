package usage_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/capacity/usage"
	"github.com/weir/weir/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

var (
	march = time.Date(2030, time.March, 1, 0, 0, 0, 0, time.UTC)
	april = march.AddDate(0, 1, 0)

	hosted = usage.Labels{Tenant: "acme", Project: "site", Run: "1", Model: "large", Connection: "house", Payer: usage.Platform}
	ownKey = usage.Labels{Tenant: "acme", Project: "shop", Run: "2", Model: "small", Connection: "theirs", Payer: usage.Tenant}
	rival  = usage.Labels{Tenant: "o'ther", Project: "site", Run: "1", Model: "large", Connection: "house", Payer: usage.Platform}
)

// An instance is one process's ledger, with a clock that stands still.
type instance struct {
	*usage.Ledger
	tb testing.TB
}

func open(tb testing.TB, d testdb.Database, now time.Time) instance {
	tb.Helper()
	l, err := usage.Open(tb.Context(), d.Open(tb))
	if err != nil {
		tb.Fatal(err)
	}
	l.SetClock(func() time.Time { return now })
	return instance{l, tb}
}

func (l instance) ok(err error) {
	l.tb.Helper()
	if err != nil {
		l.tb.Error(err)
	}
}

func (l instance) record(records ...usage.Record) {
	l.tb.Helper()
	for _, r := range records {
		l.ok(l.Record(l.tb.Context(), r))
	}
}

func (l instance) wantSum(q usage.Query, want ...usage.Total) {
	l.tb.Helper()
	q.AllTenants = q.Filter.Tenant == ""
	if got, err := l.Sum(l.tb.Context(), q); err != nil || !slices.Equal(got, want) {
		l.tb.Errorf("%+v:\n got %+v, %v\nwant %+v", q, got, err, want)
	}
}

// call is a record of 10 units and one second.
func call(id string, labels usage.Labels, cost int64) usage.Record {
	return usage.Record{ID: id, Labels: labels, Units: 10, Duration: time.Second, Cost: usage.Known(cost)}
}

func unpriced(r usage.Record) usage.Record { r.Cost = usage.Cost{}; return r }

func at(t time.Time, r usage.Record) usage.Record { r.Time = t; return r }

// calls is the total of n calls.
func calls(labels usage.Labels, n, runs, cost int64) usage.Total {
	return usage.Total{Labels: labels, Records: n, Runs: runs, Units: 10 * n, Milliseconds: 1000 * n, Cost: usage.Known(cost), CostAtLeast: cost}
}

func TestSumsByEveryDimension(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		type labels = usage.Labels
		by := func(d ...usage.Group) usage.Query { return usage.Query{By: d} }
		l := open(t, d, march)
		l.wantSum(by(), calls(labels{}, 0, 0, 0))
		l.wantSum(by(usage.ByModel))
		l.record(call("a", hosted, 1), call("b", hosted, 2), at(april, call("c", ownKey, 4)), call("a", rival, 8))

		l.wantSum(by(), calls(labels{}, 4, 3, 15))
		l.wantSum(by(usage.ByTenant), calls(labels{Tenant: "acme"}, 3, 2, 7), calls(labels{Tenant: "o'ther"}, 1, 1, 8))
		l.wantSum(by(usage.ByModel), calls(labels{Model: "large"}, 3, 2, 11), calls(labels{Model: "small"}, 1, 1, 4))
		l.wantSum(by(usage.ByConnection, usage.ByPayer),
			calls(labels{Connection: "house", Payer: usage.Platform}, 3, 2, 11), calls(labels{Connection: "theirs", Payer: usage.Tenant}, 1, 1, 4))
		l.wantSum(usage.Query{By: []usage.Group{usage.ByRun}, Filter: labels{Run: "1"}},
			calls(labels{Tenant: "acme", Run: "1"}, 2, 1, 3), calls(labels{Tenant: "o'ther", Run: "1"}, 1, 1, 8))
		l.wantSum(usage.Query{From: march, To: april, Filter: labels{Tenant: "acme"}}, calls(labels{}, 2, 1, 3))
		l.wantSum(usage.Query{From: april}, calls(labels{}, 1, 1, 4))

		pages := usage.Query{By: []usage.Group{usage.ByProject}, Limit: 1}
		for _, want := range []usage.Total{
			calls(labels{Tenant: "acme", Project: "shop"}, 1, 1, 4),
			calls(labels{Tenant: "acme", Project: "site"}, 2, 1, 3),
			calls(labels{Tenant: "o'ther", Project: "site"}, 1, 1, 8),
		} {
			l.wantSum(pages, want)
			pages.After = &want.Labels
		}
		l.wantSum(pages)

		if n, err := l.Prune(t.Context(), april); n != 3 || err != nil {
			t.Errorf("pruned %d, %v", n, err)
		}
		l.wantSum(by(), calls(labels{}, 1, 1, 4))
	})
}

func TestAMissingCostIsUnknownUntilSupplied(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		l := open(t, d, march)
		late := call("late", hosted, 5)
		l.record(call("free", hosted, 0), call("paid", hosted, 2), unpriced(late))
		want := calls(usage.Labels{}, 3, 1, 2)
		want.Cost, want.Unpriced = usage.Cost{}, 1
		l.wantSum(usage.Query{}, want)

		l.record(late, unpriced(late), late)
		l.wantSum(usage.Query{}, calls(usage.Labels{}, 3, 1, 7))
	})
}

func TestAnIDNamesOneRecord(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		open(t, d, march).record(call("a", hosted, 1))
		l := open(t, d, april)
		l.record(call("a", hosted, 1))
		for _, r := range []usage.Record{call("a", hosted, 2), call("a", ownKey, 1), {ID: "a", Labels: hosted}} {
			if err := l.Record(t.Context(), r); !errors.Is(err, usage.ErrConflict) {
				t.Errorf("%+v: %v", r, err)
			}
		}
		l.wantSum(usage.Query{To: april}, calls(usage.Labels{}, 1, 1, 1))
	})
}

func TestLargeSumsAreExact(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		l := open(t, d, march)
		const cost = 999_999_999_999_999 // eleven of them pass what a float64 holds exactly
		for i := range 11 {
			l.record(usage.Record{ID: fmt.Sprint(i), Labels: hosted, Cost: usage.Known(cost), Duration: math.MaxInt64})
		}
		l.wantSum(usage.Query{}, usage.Total{
			Records: 11, Runs: 1, Cost: usage.Known(11 * cost), CostAtLeast: 11 * cost, Milliseconds: math.MaxInt64 / 1000 * 11 / 1000,
		})
	})
}

func TestCostInJSON(t *testing.T) {
	costs := []usage.Cost{{}, usage.Known(0), usage.Known(7)}
	text, err := json.Marshal(costs)
	back := []usage.Cost{usage.Known(1)}
	if err := errors.Join(err, json.Unmarshal(text, &back)); err != nil || string(text) != "[null,0,7]" || !slices.Equal(back, costs) {
		t.Errorf("got %s, %v, %v", text, back, err)
	}
	if json.Unmarshal([]byte("0.5"), new(usage.Cost)) == nil {
		t.Error("a fraction was accepted")
	}
}

func TestBadInput(t *testing.T) {
	l, ctx := open(t, testdb.SQLite(t), march), t.Context()
	sum := func(q usage.Query) error { q.AllTenants = true; _, err := l.Sum(ctx, q); return err }
	for want, err := range map[string]error{
		"Record.ID is empty":       l.Record(ctx, call("", hosted, 1)),
		"Tenant is empty: name":    l.Record(ctx, call("a", usage.Labels{Payer: usage.Tenant}, 1)),
		"Record.Labels.Payer":      l.Record(ctx, call("a", usage.Labels{Tenant: "a"}, 1)),
		"model label is not text":  l.Record(ctx, call("a", usage.Labels{Tenant: "a", Payer: usage.Tenant, Model: "\xff"}, 1)),
		"Record.Cost: -1":          l.Record(ctx, call("a", hosted, -1)),
		"Record.Time":              l.Record(ctx, at(march.AddDate(300_000, 0, 0), call("a", hosted, 1))),
		"Query.By: 9":              sum(usage.Query{By: []usage.Group{9}}),
		"Query.Limit":              sum(usage.Query{Limit: -1}),
		"Query.To":                 sum(usage.Query{From: april, To: march}),
		"Threshold.Audience":       l.SetThreshold(ctx, usage.Threshold{Name: "a", Metric: usage.Runs, Level: 1}),
		"who is to be told":        l.SetThreshold(ctx, usage.Threshold{Name: "a", Audience: usage.Tenant, Metric: usage.Runs, Level: 1}),
		"Threshold.Metric":         l.SetThreshold(ctx, usage.Threshold{Name: "a", Audience: usage.Platform, Level: 1}),
		"Threshold.Level: 0":       l.SetThreshold(ctx, usage.Threshold{Name: "a", Audience: usage.Platform, Metric: usage.Runs}),
		"alerted to what tenants ": l.SetThreshold(ctx, usage.Threshold{Name: "a", Audience: usage.Platform, Filter: ownKey, Metric: usage.Spend, Level: 1}),
	} {
		if !errors.Is(err, usage.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestVersion1StaysReadable(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		d.Restore(t, "v1")
		l := open(t, d, march)
		l.wantAlerts("platform bill 60")
		l.set(bill)
		l.record(call("a", hosted, 60), call("b", ownKey, 40))
		l.wantAlerts("tenant budget 100")
		l.wantSum(usage.Query{From: march, To: april}, calls(usage.Labels{}, 2, 2, 100))
	})
}

func TestVersion2StaysReadable(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		d.Restore(t, "v2")
		l := open(t, d, march)
		l.wantSum(usage.Query{Filter: hosted}, calls(usage.Labels{}, 1, 1, 60))
		l.wantAlerts("platform bill 60", "platform surge 60")

		l.set(bill)
		l.ok(l.RaiseSurges(t.Context(), usage.Surge{Name: "surge", Audience: usage.Platform, Metric: usage.Spend, Floor: 50}))
		l.wantAlerts() // neither is raised again

		l.record(call("a", hosted, 60), call("b", ownKey, 40)) // a repeat, and a price that was missing
		l.wantAlerts("tenant budget 100")
		l.wantSum(usage.Query{From: march, To: april}, calls(usage.Labels{}, 2, 2, 100))
	})
}

func BenchmarkRecord(b *testing.B) {
	testdb.Run(b, func(b *testing.B, d testdb.Database) {
		l := open(b, d, march)
		l.set(bill, budget)
		for i := 0; b.Loop(); i++ {
			l.record(call(fmt.Sprint(i), hosted, 0))
		}
	})
}

func TestPagingAnUngroupedSumEnds(t *testing.T) {
	l := open(t, testdb.SQLite(t), march)
	l.record(call("a", hosted, 1))
	l.wantSum(usage.Query{After: &usage.Labels{}})
}

func TestAnEmptyTenantIsNeitherEverybodyNorThePlatform(t *testing.T) {
	l, ctx := open(t, testdb.SQLite(t), march), t.Context()
	l.set(bill, budget)
	for _, q := range []usage.Query{{}, {By: []usage.Group{usage.ByTenant}}, {Filter: hosted, AllTenants: true}} {
		if _, err := l.Sum(ctx, q); !errors.Is(err, usage.ErrInvalid) {
			t.Errorf("%+v: %v", q, err)
		}
	}
	if _, err := l.Thresholds(ctx, ""); !errors.Is(err, usage.ErrInvalid) {
		t.Errorf("got %v", err)
	}
	if got, err := l.PlatformThresholds(ctx); err != nil || len(got) != 1 || got[0].Name != bill.Name {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestASumIsWholeOrAnError(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		l, query := open(t, d, march), usage.Query{AllTenants: true, By: []usage.Group{usage.ByTenant}}
		_, err := d.Open(t).Exec(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
			INSERT INTO weir_usage_record SELECT 't' || i, 'id', 1, '', '', '', '', 'tenant', 1, 1, 1 FROM n`)
		l.ok(err)
		if totals, err := l.Sum(t.Context(), query); len(totals) != 10_000 || err != nil {
			t.Errorf("got %d totals, %v", len(totals), err)
		}
		l.record(call("a", hosted, 1))
		if totals, err := l.Sum(t.Context(), query); totals != nil || !errors.Is(err, usage.ErrTooMany) {
			t.Errorf("got %d totals, %v", len(totals), err)
		}
	})
}
