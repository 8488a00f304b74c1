// Package sqlstore lets the capacity packages keep their state in SQLite or
// PostgreSQL through one set of queries. It imports no driver.
//
// Queries number their parameters $1, $2 and so on for both databases.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/semaphore"
)

// A Dialect is a kind of database.
type Dialect int

// The supported databases.
const (
	SQLite Dialect = iota + 1
	Postgres
)

// patience bounds the wait for a database that somebody else keeps locked.
const patience = 30 * time.Second

// A Store runs transactions on a database. It is safe for concurrent use.
type Store struct {
	db      *sql.DB
	dialect Dialect
	writer  *semaphore.Weighted // SQLite's one turn to write; nil on PostgreSQL
}

// Open finds out what kind of database db is and brings schema up to date in
// it. Any number of processes may do so at once. The caller still owns db.
func Open(ctx context.Context, db *sql.DB, schema Schema) (*Store, error) {
	if db == nil {
		return nil, errors.New("the database is nil: pass a *sql.DB for SQLite or PostgreSQL")
	}
	s := &Store{db: db}
	var err error
	s.dialect, err = detect(ctx, db)
	if err != nil {
		return nil, err
	}
	if s.dialect == SQLite {
		s.writer = writerOf(db)
		if err := retry(ctx, func() error { return prepareSQLite(ctx, db) }); err != nil {
			return nil, err
		}
	}
	if err := s.migrate(ctx, schema); err != nil {
		return nil, err
	}
	return s, nil
}

func detect(ctx context.Context, db *sql.DB) (Dialect, error) {
	// PostgreSQL is asked first because it would log a failed probe.
	var version string
	pgErr := db.QueryRowContext(ctx, `SELECT version()`).Scan(&version)
	if pgErr == nil {
		if strings.HasPrefix(version, "PostgreSQL") {
			return Postgres, nil
		}
		return 0, fmt.Errorf("unsupported database %q: use SQLite or PostgreSQL", version)
	}
	err := retry(ctx, func() error { return db.QueryRowContext(ctx, `SELECT sqlite_version()`).Scan(&version) })
	if err != nil {
		return 0, fmt.Errorf("cannot reach a SQLite or PostgreSQL database: %w", err)
	}
	return SQLite, nil
}

// Write runs fn in a transaction, and commits it if fn returns nil.
//
// On SQLite, writers run one at a time. On PostgreSQL they run side by side at
// READ COMMITTED, so a check that guards a write needs [Tx.Lock] or a
// conditional UPDATE.
//
// After a busy error or a deadlock fn runs again: it must set its results
// afresh each time and have no effect outside tx. It must not use the database
// except through tx.
func (s *Store) Write(ctx context.Context, fn func(tx *Tx) error) error {
	// A client that freezes in mid-transaction must not keep its locks.
	begin := `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'`
	if s.dialect == SQLite {
		begin = beginSQLiteWrite
		if err := s.writer.Acquire(ctx, 1); err != nil {
			return err
		}
		defer s.writer.Release(1)
	}
	return retry(ctx, func() error { return s.transact(ctx, begin, fn) })
}

// Read runs fn on one consistent snapshot. Like [Store.Write], it may run fn
// more than once.
func (s *Store) Read(ctx context.Context, fn func(tx *Tx) error) error {
	begin := `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`
	if s.dialect == SQLite {
		begin = `BEGIN`
	}
	return retry(ctx, func() error { return s.transact(ctx, begin, fn) })
}

// retry calls try until it succeeds, fails for good or runs out of patience.
func retry(ctx context.Context, try func() error) error {
	start := time.Now()
	for pause := time.Millisecond; ; pause = min(2*pause, 8*time.Millisecond) {
		err := try()
		if err == nil || !transient(err) {
			return err
		}
		if time.Since(start) > patience {
			return fmt.Errorf("the database stayed locked for %v: %w", patience, err)
		}
		select {
		case <-time.After(rand.N(pause)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// transient reports whether err means only that another transaction was in
// the way.
func transient(err error) bool {
	var pg interface{ SQLState() string }
	if errors.As(err, &pg) {
		const serializationFailure, deadlock = "40001", "40P01"
		return pg.SQLState() == serializationFailure || pg.SQLState() == deadlock
	}
	// SQLite's drivers share no error type, but all pass on its own words.
	// Only the innermost error is read: the wrappers may quote users' text.
	for inner := err; inner != nil; inner = errors.Unwrap(err) {
		err = inner
	}
	return strings.Contains(err.Error(), "database is locked") || strings.Contains(err.Error(), "database table is locked")
}

// MaxName is the most bytes in a tenant, project, key or other name. It is one
// figure so that a name which one package accepts suits the others.
const MaxName = 256

// CheckText returns an error, naming the setting, unless both databases can
// store value as text and it is at most limit bytes long. The error does not
// quote the value.
func CheckText(setting, value string, limit int) error {
	switch {
	case len(value) > limit:
		return fmt.Errorf("%s is %d bytes long: use at most %d", setting, len(value), limit)
	case !utf8.ValidString(value) || strings.ContainsRune(value, 0):
		return fmt.Errorf("%s is not text: use UTF-8 without NUL bytes", setting)
	}
	return nil
}
