package quota_test

import (
	"errors"
	"io/fs"
	"strings"
	"testing"

	"github.com/weir/weir/capacity/quota"
	"github.com/weir/weir/internal/testkit/testdb"
)

// received returns a ledger's transfer that has one file.
func received(t *testing.T, l *quota.Ledger, dir, name, text string) *quota.Transfer {
	t.Helper()
	transfer, err := l.Begin(t.Context(), site, dir, quota.Limits{})
	ok(t, err)
	t.Cleanup(func() { ok(t, transfer.Close()) })
	ok(t, transfer.Save(t.Context(), name, strings.NewReader(text)))
	return transfer
}

func TestATakenNameOrIDChangesNeitherLedgerNorDisk(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		l, ctx, dir := open(t, d, ceilings), t.Context(), t.TempDir()
		sameBoth, sameName, sameID := received(t, l, dir, "a", "1"), received(t, l, dir, "a/b", "22"), received(t, l, dir, "b", "333")
		ok(t, l.Commit(ctx, received(t, l, dir, "a", "first"), "a", quota.Amounts{documents: 1}))
		late, err := l.Begin(ctx, site, dir, quota.Limits{})
		ok(t, err)
		for i, err := range []error{
			l.Commit(ctx, sameBoth, "a", nil), l.Commit(ctx, sameName, "b", nil), l.Commit(ctx, sameID, "a", nil),
			late.Save(ctx, "a", strings.NewReader("x")),
		} {
			if !errors.Is(err, fs.ErrExist) || !errors.Is(err, quota.ErrInvalid) {
				t.Errorf("%d: got %v", i, err)
			}
		}
		_ = exceeded(t, l.Commit(ctx, received(t, l, dir, "c", "x"), "c", quota.Amounts{documents: 3}), documents)
		wantContents(t, dir, map[string]string{"a": "first"})
		wantStorage(t, l, site, 5, 60, 55)

		for range 2 {
			ok(t, l.Remove(ctx, site, dir, "a"))
		}
		wantContents(t, dir, nil)
		wantStorage(t, l, site, 0, 60, 60)
	})
}

func TestCommitAndRemoveRefuseMisuse(t *testing.T) {
	l, ctx, dir := open(t, testdb.SQLite(t), ceilings), t.Context(), t.TempDir()
	ok(t, l.Put(ctx, site, "put", size(1)))
	for want, err := range map[string]error{
		"from Ledger.Begin":     l.Commit(ctx, begin(t, dir, quota.Limits{}), "a", nil),
		"counts the bytes":      l.Commit(ctx, received(t, l, dir, "a", "x"), "a", size(0)),
		"ID is empty":           l.Remove(ctx, site, dir, ""),
		"then call Delete":      l.Remove(ctx, site, dir, "put"),
		"Scope.Tenant is empty": l.Remove(ctx, quota.Scope{}, dir, "a"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	wantContents(t, dir, nil)
}
