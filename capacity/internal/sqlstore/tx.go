package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"hash/fnv"
	"strings"
)

// A Tx is a transaction in progress. It carries the context of the call that
// began it.
type Tx struct {
	ctx     context.Context
	conn    *sql.Conn
	dialect Dialect
}

// transact drives the transaction by hand, because database/sql can neither
// ask for SQLite's BEGIN IMMEDIATE nor try a busy COMMIT again.
func (s *Store) transact(ctx context.Context, begin string, fn func(*Tx) error) error {
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	tx := &Tx{ctx: ctx, conn: conn, dialect: s.dialect}
	if s.dialect == SQLite {
		// An interrupt costs the connection, and with it an in-memory
		// database. Tx checks for cancellation between statements instead.
		tx.ctx = uninterrupted{ctx}
	}
	if begin == beginSQLiteWrite {
		restore, err := tx.syncCommits()
		if err != nil {
			return err
		}
		defer restore()
	}
	if _, err := tx.Exec(begin); err != nil {
		if s.dialect == Postgres {
			tx.rollback() // the first of its statements may have run
		}
		return err
	}
	committed := false
	defer func() {
		if !committed {
			tx.rollback()
		}
	}()
	if err := fn(tx); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.dialect == SQLite {
		// Without a write-ahead log, a commit has to wait for readers.
		err = retry(ctx, func() error { return tx.end(`COMMIT`) })
	} else {
		err = tx.end(`COMMIT`)
	}
	committed = err == nil
	return err
}

// uninterrupted is a context that never signals the driver.
type uninterrupted struct{ context.Context }

func (uninterrupted) Done() <-chan struct{} { return nil }

// end runs COMMIT or ROLLBACK to completion even if the caller has gone, so
// that a cancellation does not leave the outcome in doubt.
func (tx *Tx) end(statement string) error {
	ctx := context.WithoutCancel(tx.ctx)
	if tx.dialect == Postgres {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	_, err := tx.conn.ExecContext(ctx, statement)
	return err
}

func (tx *Tx) rollback() {
	if tx.end(`ROLLBACK`) != nil {
		// Keep a connection in an unknown state out of the pool.
		_ = tx.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
}

// Dialect reports which database tx is on.
func (tx *Tx) Dialect() Dialect { return tx.dialect }

// bind respells $1 as ?1 for SQLite, where some drivers number $ parameters by
// first appearance. Queries therefore use $ for nothing else.
func (tx *Tx) bind(query string) string {
	if tx.dialect == SQLite {
		return strings.ReplaceAll(query, "$", "?")
	}
	return query
}

// Exec runs a statement and returns the number of rows that it changed.
func (tx *Tx) Exec(query string, args ...any) (int64, error) {
	if err := tx.ctx.Err(); err != nil {
		return 0, err
	}
	result, err := tx.conn.ExecContext(tx.ctx, tx.bind(query), args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// Row runs a query for at most one row.
func (tx *Tx) Row(query string, args ...any) *sql.Row {
	return tx.conn.QueryRowContext(tx.ctx, tx.bind(query), args...)
}

// A Scanner is a row: a *sql.Row, or the current one of a *sql.Rows.
type Scanner interface {
	Scan(dest ...any) error
}

// RowIfAny is Row for a row that may be absent, and then scans nothing.
func (tx *Tx) RowIfAny(query string, args ...any) Scanner { return rowIfAny{tx.Row(query, args...)} }

type rowIfAny struct{ row *sql.Row }

func (r rowIfAny) Scan(dest ...any) error {
	if err := r.row.Scan(dest...); !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	return nil
}

// Collect runs a query and returns what scan makes of each row.
func Collect[T any](tx *Tx, scan func(Scanner) (T, error), query string, args ...any) ([]T, error) {
	rows, err := tx.conn.QueryContext(tx.ctx, tx.bind(query), args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		v, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, v)
	}
	return all, rows.Err()
}

// Select is [Collect] in a read transaction of its own.
func Select[T any](ctx context.Context, s *Store, scan func(Scanner) (T, error), query string, args ...any) (all []T, err error) {
	err = s.Read(ctx, func(tx *Tx) error {
		all, err = Collect(tx, scan, query, args...)
		return err
	})
	return all, err
}

// Lock makes a write transaction wait for every other that has locked the same
// name, and holds the name until tx ends. Later statements see all that the
// earlier holders committed. On SQLite, writers already exclude each other.
func (tx *Tx) Lock(name string) error {
	if tx.dialect == SQLite {
		return nil
	}
	h := fnv.New64a()
	h.Write([]byte("weir:" + name))
	_, err := tx.Exec(`SELECT pg_advisory_xact_lock($1)`, int64(h.Sum64()))
	return err
}
