package quota_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/capacity/quota"
	"github.com/weir/weir/internal/testkit/testdb"
)

const documents quota.Resource = "documents"

var (
	acme     = quota.Scope{Tenant: "acme"}
	site     = quota.Scope{Tenant: "acme", Project: "site"}
	shop     = quota.Scope{Tenant: "acme", Project: "shop"}
	other    = quota.Scope{Tenant: "o'ther", Project: "site"}
	ceilings = quota.Ceilings{quota.Storage: {Tenant: 100, Project: 60}, documents: {Tenant: 3}}
)

func open(t *testing.T, d testdb.Database, c quota.Ceilings) *quota.Ledger {
	t.Helper()
	l, err := quota.Open(t.Context(), d.Open(t), c)
	ok(t, err)
	return l
}

func size(n int64) quota.Amounts { return quota.Amounts{quota.Storage: n} }

func wantStorage(t *testing.T, l *quota.Ledger, scope quota.Scope, used, ceiling, room int64) {
	t.Helper()
	got, err := l.Balance(t.Context(), scope, quota.Storage)
	if want := (quota.Balance{Used: used, Ceiling: ceiling, Room: room}); err != nil || got != want {
		t.Errorf("%v: got %+v, %v; want %+v", scope, got, err, want)
	}
}

func TestGrowthStopsAtEitherCeiling(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		l, ctx := open(t, d, ceilings), t.Context()
		for range 2 { // the second time is a retry
			ok(t, l.Put(ctx, site, "a", size(60)))
		}
		if e := exceeded(t, l.Put(ctx, site, "b", size(1)), quota.Storage); *e != (quota.ExceededError{quota.Storage, site, 60, 61}) {
			t.Errorf("got %+v", e)
		}
		if e := exceeded(t, l.Put(ctx, shop, "a", size(41)), quota.Storage); *e != (quota.ExceededError{quota.Storage, acme, 100, 101}) {
			t.Errorf("got %+v", e)
		}
		_ = exceeded(t, l.Put(ctx, site, "a", size(math.MaxInt64)), quota.Storage)
		ok(t, l.Put(ctx, other, "a", size(60)))
		ok(t, l.Put(ctx, acme, "a", size(5)))

		l = open(t, d, ceilings) // a restart
		wantStorage(t, l, site, 60, 60, 0)
		wantStorage(t, l, shop, 0, 60, 35)
		wantStorage(t, l, acme, 65, 100, 35)
	})
}

func TestARefusalChargesNoResource(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		l := open(t, d, ceilings)
		_ = exceeded(t, l.Put(t.Context(), site, "a", quota.Amounts{documents: 3, quota.Storage: 61}), quota.Storage)
		ok(t, l.Put(t.Context(), site, "b", quota.Amounts{documents: 3}))
		_ = exceeded(t, l.Put(t.Context(), shop, "c", quota.Amounts{documents: 1, quota.Storage: 1}), documents)
		wantStorage(t, l, acme, 0, 100, 100)
	})
}

func TestAboveTheCeilingOnlyGrowthIsRefused(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		l, ctx := open(t, d, ceilings), t.Context()
		ok(t, l.Put(ctx, site, "a", size(30)))
		ok(t, l.Put(ctx, site, "b", quota.Amounts{quota.Storage: 30, documents: 1}))
		ok(t, l.SetCeiling(ctx, acme, quota.Storage, 0))

		l = open(t, d, quota.Ceilings{quota.Storage: ceilings[quota.Storage]}) // documents are no longer counted
		wantStorage(t, l, site, 60, 0, 0)
		ok(t, l.Put(ctx, site, "a", size(30)))
		ok(t, l.Put(ctx, site, "a", size(20)))
		_ = exceeded(t, l.Put(ctx, site, "a", size(21)), quota.Storage)
		for range 2 {
			ok(t, l.Delete(ctx, site, "b"))
		}
		for _, ceiling := range []int64{1000, quota.Unlimited} { // neither passes the platform's
			ok(t, l.SetCeiling(ctx, acme, quota.Storage, ceiling))
			wantStorage(t, l, acme, 20, 100, 80)
		}
	})
}

func TestUnlimitedNeverWraps(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		l := open(t, d, quota.Ceilings{quota.Storage: {Tenant: quota.Unlimited}})
		ok(t, l.Put(t.Context(), site, "a", size(math.MaxInt64)))
		if l.Put(t.Context(), shop, "b", size(1)) == nil {
			t.Error("the tenant's use wrapped")
		}
		wantStorage(t, l, acme, math.MaxInt64, quota.Unlimited, quota.Unlimited)
	})
}

func TestDeleteAll(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		l, ctx := open(t, d, ceilings), t.Context()
		for _, scope := range []quota.Scope{site, shop, other} {
			ok(t, l.Put(ctx, scope, "a", size(10)))
		}
		ok(t, l.DeleteAll(ctx, site))
		ok(t, l.Delete(ctx, site, "a"))
		wantStorage(t, l, acme, 10, 100, 90)
		for _, err := range []error{l.DeleteAll(ctx, acme), l.DeleteTenant(ctx, "")} {
			if !errors.Is(err, quota.ErrInvalid) {
				t.Errorf("an empty name gave %v", err)
			}
		}
		wantStorage(t, l, acme, 10, 100, 90)
		ok(t, l.DeleteTenant(ctx, "acme"))
		ok(t, l.Put(ctx, shop, "a", size(1)))
		wantStorage(t, l, acme, 1, 100, 99)
		wantStorage(t, l, other, 10, 60, 50)
	})
}

// together runs work on several instances at once.
func together(t *testing.T, d testdb.Database, work func(l *quota.Ledger, instance int)) {
	var wg sync.WaitGroup
	ledgers := []*quota.Ledger{open(t, d, ceilings), open(t, d, ceilings), open(t, d, ceilings)}
	for i := range 6 {
		wg.Go(func() { work(ledgers[i%len(ledgers)], i) })
	}
	wg.Wait()
}

func TestInstancesNeverPassACeilingTogether(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		var accepted atomic.Int64
		together(t, d, func(l *quota.Ledger, instance int) {
			for i := range 10 {
				if l.Put(t.Context(), quota.Scope{Tenant: "acme", Project: fmt.Sprint(instance)}, fmt.Sprint(i), size(3)) == nil {
					accepted.Add(1)
				}
			}
		})
		if accepted.Load() != 33 {
			t.Errorf("%d items of 3 bytes were accepted under a ceiling of 100", accepted.Load())
		}
	})
}

func TestUseAlwaysEqualsTheItems(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		scopes := []quota.Scope{site, shop, acme}
		together(t, d, func(l *quota.Ledger, instance int) {
			random := rand.New(rand.NewPCG(1, uint64(instance)))
			for range 25 {
				scope, id := scopes[random.IntN(3)], fmt.Sprint(random.IntN(3))
				err := l.Put(t.Context(), scope, id, size(random.Int64N(40)))
				if random.IntN(4) == 0 {
					err = l.Delete(t.Context(), scope, id)
				}
				if _, refused := errors.AsType[*quota.ExceededError](err); err != nil && !refused {
					t.Error(err)
				}
			}
		})
		l := open(t, d, ceilings)
		var held int64
		for _, scope := range scopes {
			items, err := l.Items(t.Context(), scope, "")
			ok(t, err)
			for _, item := range items {
				held += item.Amounts[quota.Storage]
			}
		}
		wantStorage(t, l, acme, held, 100, 100-held)
	})
}

func TestLedgerRefusesBadInput(t *testing.T) {
	d, ctx := testdb.SQLite(t), t.Context()
	l := open(t, d, ceilings)
	_, none := quota.Open(ctx, d.Open(t), nil)
	_, zero := quota.Open(ctx, d.Open(t), quota.Ceilings{documents: {Project: 1}})
	for want, err := range map[string]error{
		"no ceilings":                     none,
		`Ceilings["documents"].Tenant: 0`: zero,
		"Scope.Tenant is empty":           l.DeleteAll(ctx, quota.Scope{}),
		"ID is empty":                     l.Put(ctx, site, "", size(1)),
		"ID is not text":                  l.Put(ctx, site, "\x00", size(1)),
		"-1: want 0 or more":              l.Put(ctx, site, "a", size(-1)),
		`"seats" has no ceiling`:          l.Put(ctx, site, "a", quota.Amounts{"seats": 1}),
		"ceiling -2":                      l.SetCeiling(ctx, site, documents, -2),
	} {
		atStartup := errors.Is(err, none) || errors.Is(err, zero)
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, quota.ErrInvalid) == atStartup {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestVersion1StaysReadable(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		d.Restore(t, "v1")
		l, ctx := open(t, d, ceilings), t.Context()
		wantStorage(t, l, site, 30, 40, 10)
		for after, want := range map[string]string{
			"": "[{a map[documents:1 storage_bytes:10]} {b map[storage_bytes:20]}]", "a": "[{b map[storage_bytes:20]}]", "b": "[]",
		} {
			if items, err := l.Items(ctx, site, after); err != nil || fmt.Sprint(items) != want {
				t.Errorf("after %q: got %v, %v", after, items, err)
			}
		}
		ok(t, l.Put(ctx, site, "a", size(5)))
		wantStorage(t, l, acme, 25, 100, 75)
	})
}

func TestVersion2StaysReadable(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		d.Restore(t, "v2")
		ctx := t.Context()
		l, err := quota.OpenVersioned(ctx, d.Open(t), 2, ceilings) // version 3 is stored, and wins
		ok(t, err)
		wantStorage(t, l, site, 30, 40, 10)
		wantStorage(t, l, shop, 0, 70, 70)
		if got, err := l.Balance(ctx, acme, documents); err != nil || got != (quota.Balance{Used: 1, Ceiling: 5, Room: 4}) {
			t.Errorf("documents: got %+v, %v", got, err)
		}
		items, err := l.Items(ctx, site, "")
		if err != nil || fmt.Sprint(items) != "[{a map[documents:1 storage_bytes:10]} {b map[storage_bytes:20]}]" {
			t.Errorf("got %v, %v", items, err)
		}
		ok(t, l.Put(ctx, site, "a", size(5)))
		wantStorage(t, l, acme, 25, 200, 175)
	})
}

func TestAnEmptyScopeLeavesNoRowButKeepsItsCeiling(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		l, ctx := open(t, d, ceilings), t.Context()
		ok(t, l.SetCeiling(ctx, site, quota.Storage, 5))
		for _, scope := range []quota.Scope{site, shop, other} {
			ok(t, l.Put(ctx, scope, "a", size(1)))
			ok(t, l.Delete(ctx, scope, "a"))
		}
		wantStorage(t, l, site, 0, 5, 5)
		ok(t, l.SetCeiling(ctx, site, quota.Storage, quota.Unlimited))
		var rows int
		if ok(t, d.Open(t).QueryRow(`SELECT count(*) FROM weir_quota_scope`).Scan(&rows)); rows != 0 {
			t.Errorf("%d rows are left", rows)
		}
	})
}

func TestATransferStopsAsItPassesTheRoom(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		l, ctx, dir := open(t, d, ceilings), t.Context(), t.TempDir()
		save := func(want quota.Scope, limit int64, room int) {
			t.Helper()
			transfer, err := l.Begin(ctx, site, dir, quota.Limits{})
			ok(t, err)
			ok(t, transfer.Save(ctx, "fits", strings.NewReader(strings.Repeat("x", room))))
			rest := strings.NewReader(strings.Repeat("x", 1000))
			if e := exceeded(t, transfer.Save(ctx, "more", rest), quota.Storage); e.Scope != want || e.Limit != limit || rest.Len() != 999 {
				t.Errorf("got %+v, with %d bytes unread", e, rest.Len())
			}
		}
		save(site, 60, 60)
		ok(t, l.Put(ctx, shop, "a", size(55)))
		save(acme, 100, 45)
		ok(t, l.Put(ctx, site, "b", size(45)))
		save(acme, 100, 0)
		if left := contents(t, dir); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
}

func TestTheHighestVersionOfTheCeilingsAppliesToEveryLedger(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		versioned := func(version int, most int64) (*quota.Ledger, error) {
			return quota.OpenVersioned(t.Context(), d.Open(t), version, quota.Ceilings{quota.Storage: {Tenant: most}})
		}
		ledgers := []*quota.Ledger{open(t, d, ceilings)}
		for _, version := range []int{1, 2, 2, 1} {
			l, err := versioned(version, int64(version)*1000)
			ok(t, err)
			ledgers = append(ledgers, l)
		}
		if _, err := versioned(2, 5); err == nil || !strings.Contains(err.Error(), "raise the version") {
			t.Errorf("other values under one version: %v", err)
		}
		for _, l := range ledgers {
			wantStorage(t, l, site, 0, 2000, 2000)
		}
	})
}

func TestATransfersLimitsCanBeVersionedAndLowered(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		ctx := t.Context()
		opened := func(version int, fileBytes int64) *quota.Ledger {
			l, err := quota.OpenVersioned(ctx, d.Open(t), version, quota.Ceilings{
				quota.Storage: {Tenant: 1 << 20}, quota.FileBytes: {Tenant: fileBytes}, quota.Depth: {Tenant: 40},
			})
			if err != nil {
				t.Fatal(err)
			}
			return l
		}
		opened(2, 100)
		l := opened(1, 1000) // an old instance restarts
		for tenant, ceiling := range map[string]int64{"low": 10, "high": 500, "none": 0} {
			if err := l.SetCeiling(ctx, quota.Scope{Tenant: tenant}, quota.FileBytes, ceiling); err != nil {
				t.Fatal(err)
			}
		}
		deep := strings.Repeat("d/", 39) + "file" // past the default, within the ceiling
		for _, c := range []struct {
			tenant      string
			asked, want int64
		}{{"plain", 0, 100}, {"plain", 50, 50}, {"plain", quota.Unlimited, 100}, {"low", 50, 10}, {"high", 0, 100}, {"none", 0, 0}} {
			transfer, err := l.Begin(ctx, quota.Scope{Tenant: c.tenant, Project: "site"}, t.TempDir(), quota.Limits{FileBytes: c.asked})
			if err != nil {
				t.Fatal(err)
			}
			if err := transfer.Save(ctx, deep, bytes.NewReader(make([]byte, c.want))); err != nil {
				t.Errorf("%+v: %v", c, err)
			}
			err = transfer.Save(ctx, "large", bytes.NewReader(make([]byte, c.want+1)))
			if e, ok := errors.AsType[*quota.ExceededError](err); !ok || e.Resource != quota.FileBytes || e.Limit != c.want {
				t.Errorf("%+v: %v", c, err)
			}
		}
	})
}

func TestEveryLedgerObeysTheLatestOpen(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		var ledgers []*quota.Ledger
		for _, most := range []int64{100, 1000, 100} {
			ledgers = append(ledgers, open(t, d, quota.Ceilings{quota.Storage: {Tenant: most}}))
			open(t, d, quota.Ceilings{documents: {Tenant: 1}}) // which has no say in storage
			for _, l := range ledgers {
				wantStorage(t, l, site, 0, most, most)
			}
		}
	})
}

func TestAFullTenantsRoomAllowsNoBytes(t *testing.T) {
	l, ctx := open(t, testdb.SQLite(t), ceilings), t.Context()
	ok(t, l.Put(ctx, acme, "a", size(100)))
	balance, err := l.Balance(ctx, acme, quota.Storage)
	ok(t, err)
	transfer, err := quota.Begin(t.TempDir(), quota.Limits{TotalBytes: balance.Room})
	ok(t, err)
	_ = exceeded(t, transfer.Save(ctx, "a", strings.NewReader("x")), quota.TotalBytes)
}

func TestItemsAreNotCutShort(t *testing.T) {
	d := testdb.SQLite(t)
	l := open(t, d, ceilings)
	_, err := d.Open(t).Exec(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1200)
		INSERT INTO weir_quota_item SELECT 'acme', 'site', 'id' || i, 'storage_bytes', 0 FROM n`)
	ok(t, err)
	if items, err := l.Items(t.Context(), site, ""); len(items) != 1200 || err != nil {
		t.Errorf("got %d items, %v", len(items), err)
	}
}
