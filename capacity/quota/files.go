package quota

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/weir/weir/capacity/internal/sqlstore"
)

// The ledger and the disk share no transaction. So while an item's files come or go,
// it is charged and pending, and its row in weir_quota_files names their stage.
// Whatever fails then, [Ledger.settle] takes the files back and frees the item.

// ErrBusy is the error of [Ledger.Remove] for an item that is being committed or
// removed. After a crash, the item is busy until [Ledger.Sweep].
var ErrBusy = errors.New("quota: the item is being committed or removed; try again")

var errDeleted = errors.New("the item was deleted while it was being committed")

// Commit is [Transfer.Commit] for a transfer from [Ledger.Begin]. It also charges the
// transfer's scope for a new item that holds the transfer's bytes as [Storage], and
// the other amounts, which may be nil.
//
// It stores both the files and the item, or neither. If the ID or a name is taken,
// its error wraps [fs.ErrExist]. After a crash or an outage of the database, the item
// may stay charged until [Ledger.Sweep], but no file is ever in place uncharged.
func (l *Ledger) Commit(ctx context.Context, t *Transfer, id string, other Amounts) error {
	return t.try(func() error {
		if t.scope == (Scope{}) {
			return errors.New("quota: Ledger.Commit needs a transfer from Ledger.Begin")
		}
		if _, stated := other[Storage]; stated {
			return invalid("Amounts[%q]: leave it out, since Commit counts the bytes", Storage)
		}
		amounts := Amounts{Storage: t.bytes}
		maps.Copy(amounts, other)
		if err := l.checkItem(id, amounts); err != nil {
			return err
		}
		entries, err := t.prepare()
		if err != nil {
			return err
		}
		if err := markCharged(t.dest, t.stageName); err != nil {
			return wrap(err)
		}
		failure := l.chargeAndPublish(ctx, t, id, amounts, entries)
		if failure == nil {
			_ = unmarkCharged(t.dest, t.stageName) // the item is stored, and Sweep removes what is left
			_ = t.Close()
			return nil
		}
		if errors.Is(failure, errDeleted) { // so the ledger no longer knows the names
			failure = errors.Join(failure, unpublish(t.dest, t.stageName, namesOf(entries)))
		}
		stored, err := l.settle(context.WithoutCancel(ctx), t.scope, id, t.dest, t.stageName)
		if !stored {
			return errors.Join(failure, err)
		}
		_ = t.Close() // only the database's answer was lost
		return nil
	})
}

func (l *Ledger) chargeAndPublish(ctx context.Context, t *Transfer, id string, amounts Amounts, entries []fs.DirEntry) error {
	err := l.write(ctx, t.scope, func(tx *sqlstore.Tx) error {
		taken, err := itemExists(tx, t.scope, id)
		if err != nil {
			return err
		}
		if taken {
			return invalid("item %.80q: %w; remove it, or use another ID", id, fs.ErrExist)
		}
		if err := l.put(tx, t.scope, id, amounts); err != nil {
			return err
		}
		_, err = tx.Exec(`INSERT INTO weir_quota_files (tenant, project, id, names, stage, pending) VALUES ($1, $2, $3, $4, $5, TRUE)`,
			t.scope.Tenant, t.scope.Project, id, strings.Join(namesOf(entries), "/"), t.stageName)
		return err
	})
	if err != nil {
		return err
	}
	if err := t.publishAll(entries); err != nil {
		return err
	}
	return l.write(ctx, t.scope, func(tx *sqlstore.Tx) error {
		n, err := tx.Exec(`UPDATE weir_quota_files SET pending = FALSE`+whereItem+` AND stage = $4`,
			t.scope.Tenant, t.scope.Project, id, t.stageName)
		if err == nil && n == 0 {
			return errDeleted
		}
		return err
	})
}

// Remove deletes from dir the files that [Ledger.Commit] put there as an item, and
// frees the item. An unknown item is not an error. If it is cut short, the item
// stays charged until [Ledger.Sweep] finishes the work.
func (l *Ledger) Remove(ctx context.Context, scope Scope, dir, id string) error {
	if err := scope.check(); err != nil {
		return invalid("%w", err)
	}
	if err := l.checkItem(id, nil); err != nil {
		return err
	}
	dest, err := os.OpenRoot(dir)
	if err != nil {
		return wrap(err)
	}
	defer dest.Close()
	stage := stagePrefix + rand.Text()
	if err := cmp.Or(dest.Mkdir(stage, 0o700), markCharged(dest, stage)); err != nil {
		return wrap(err)
	}
	failure := l.write(ctx, scope, func(tx *sqlstore.Tx) error { return beginRemoval(tx, scope, id, stage) })
	_, err = l.settle(context.WithoutCancel(ctx), scope, id, dest, stage)
	return errors.Join(failure, err, removeUncharged(dest, stage))
}

// beginRemoval makes an item pending, as if its files had just left the stage.
func beginRemoval(tx *sqlstore.Tx, scope Scope, id, stage string) error {
	files, err := findFiles(tx, scope, id)
	if err != nil {
		return err
	}
	if files.pending {
		return ErrBusy
	}
	if files.stage == "" {
		exists, err := itemExists(tx, scope, id)
		if exists {
			return invalid("item %.80q did not come from Ledger.Commit: delete its data, then call Delete", id)
		}
		return err
	}
	_, err = tx.Exec(`UPDATE weir_quota_files SET pending = TRUE, stage = $4`+whereItem, scope.Tenant, scope.Project, id, stage)
	return err
}

// Sweep is [Sweep], and also undoes the commits and finishes the removals in dir that a
// crash or an outage of the database cut short. The ledger then agrees with the disk.
func (l *Ledger) Sweep(ctx context.Context, dir string, age time.Duration) error {
	return sweep(dir, age, func(dest *os.Root, stage string) error {
		var scope Scope
		var id string
		err := l.store.Read(ctx, func(tx *sqlstore.Tx) error {
			return tx.RowIfAny(`SELECT tenant, project, id FROM weir_quota_files WHERE pending AND stage = $1`, stage).
				Scan(&scope.Tenant, &scope.Project, &id)
		})
		if err != nil {
			return wrap(err)
		}
		if id != "" {
			if _, err := l.settle(ctx, scope, id, dest, stage); err != nil {
				return err
			}
		}
		return dest.RemoveAll(stage)
	})
}

// settle ends the work in a stage, and reports whether that had stored its item. If
// the item is still pending, it takes back the files and frees the item.
func (l *Ledger) settle(ctx context.Context, scope Scope, id string, dest *os.Root, stage string) (stored bool, err error) {
	// The files move under the tenant's lock, so that two sweeps cannot cross.
	err = l.write(ctx, scope, func(tx *sqlstore.Tx) error {
		files, err := findFiles(tx, scope, id)
		stored = files.stage == stage && !files.pending
		if err != nil || stored || files.stage != stage {
			return err
		}
		if err := unpublish(dest, stage, files.names); err != nil {
			return err
		}
		return l.put(tx, scope, id, nil)
	})
	if err != nil {
		return stored, err
	}
	return stored, unmarkCharged(dest, stage)
}

// itemFiles is an item's row in weir_quota_files. It is zero if there is none.
type itemFiles struct {
	names   []string // at the top level of the destination
	stage   string
	pending bool
}

func findFiles(tx *sqlstore.Tx, scope Scope, id string) (f itemFiles, err error) {
	var names string
	err = tx.RowIfAny(`SELECT names, stage, pending FROM weir_quota_files`+whereItem, scope.Tenant, scope.Project, id).
		Scan(&names, &f.stage, &f.pending)
	if names != "" {
		f.names = strings.Split(names, "/")
	}
	return f, err
}

func itemExists(tx *sqlstore.Tx, scope Scope, id string) (exists bool, err error) {
	err = tx.Row(`SELECT EXISTS (SELECT 1 FROM weir_quota_item`+whereItem+`)`, scope.Tenant, scope.Project, id).Scan(&exists)
	return exists, err
}
