package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"runtime"
	"sync"
	"weak"

	"golang.org/x/sync/semaphore"
)

// A deferred transaction that reads and then writes can fail halfway.
const beginSQLiteWrite = `BEGIN IMMEDIATE`

// writers maps a weak pointer to a *sql.DB to its turn to write. SQLite has no
// waiting line for its lock, so stores that share a handle form one here
// rather than poll against each other.
var writers sync.Map

func writerOf(db *sql.DB) *semaphore.Weighted {
	key := weak.Make(db)
	turn, loaded := writers.LoadOrStore(key, semaphore.NewWeighted(1))
	if !loaded {
		runtime.AddCleanup(db, func(key weak.Pointer[sql.DB]) { writers.Delete(key) }, key)
	}
	return turn.(*semaphore.Weighted)
}

// prepareSQLite refuses a database that the pool would split into several, and
// gives a new file a write-ahead log, so that readers and the writer do not
// block each other. A file that is already in use keeps its owner's choice.
func prepareSQLite(ctx context.Context, db *sql.DB) error {
	var file string
	var objects int
	err := db.QueryRowContext(ctx, `SELECT file, (SELECT count(*) FROM sqlite_master)
		FROM pragma_database_list WHERE name = 'main'`).Scan(&file, &objects)
	switch {
	case err != nil:
		return err
	case file == "" && db.Stats().MaxOpenConnections != 1:
		return errors.New("each connection to an in-memory SQLite database may see a different one: use a file, or call db.SetMaxOpenConns(1)")
	case objects == 0:
		_, err = db.ExecContext(ctx, `PRAGMA journal_mode = WAL`)
	}
	return err
}

// syncCommits makes the connection wait for the disk at a commit, until restore is
// called. Some drivers default to NORMAL, under which a power cut can undo a commit.
// OFF is nobody's default, and so is left as the owner's choice.
func (tx *Tx) syncCommits() (restore func(), err error) {
	const normal = 1
	var level int
	if err := tx.Row(`PRAGMA synchronous`).Scan(&level); err != nil || level != normal {
		return func() {}, err
	}
	_, err = tx.Exec(`PRAGMA synchronous = FULL`)
	return func() { _ = tx.end(`PRAGMA synchronous = NORMAL`) }, err // to stay FULL is only slower
}
