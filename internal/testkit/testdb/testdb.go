// Package testdb runs a test on both SQLite and a real PostgreSQL server.
//
// A package that uses it stops the server through its TestMain:
//
//	func TestMain(m *testing.M) { testdb.Main(m) }
package testdb

import (
	"database/sql"
	"os"
	"path/filepath"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	_ "modernc.org/sqlite"             // the driver "sqlite"
)

// A Database is an empty database that lasts as long as its test. Its fields
// are the arguments of sql.Open, so a child process can open it too.
type Database struct {
	Driver string
	DSN    string
}

// Open returns a new handle, as another instance of a program would have, and
// closes it when the test ends.
func (d Database) Open(tb testing.TB) *sql.DB {
	tb.Helper()
	db, err := sql.Open(d.Driver, d.DSN)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { db.Close() })
	return db
}

// Restore loads the dump that the package under test keeps of a version, such as "v1".
func (d Database) Restore(tb testing.TB, version string) {
	tb.Helper()
	dump, err := os.ReadFile(filepath.Join("testdata", version+"."+d.Driver+".sql"))
	if err != nil {
		tb.Fatal(err)
	}
	if _, err := d.Open(tb).Exec(string(dump)); err != nil {
		tb.Fatal(err)
	}
}

// Run runs test as the subtests or sub-benchmarks "sqlite" and "postgres".
func Run[T interface {
	testing.TB
	Run(string, func(T)) bool
}](t T, test func(T, Database)) {
	t.Helper()
	t.Run("sqlite", func(t T) { test(t, SQLite(t)) })
	t.Run("postgres", func(t T) { test(t, Postgres(t)) })
}

// SQLite returns a new SQLite file, named the plain way: with no busy timeout,
// journal mode or other option.
func SQLite(tb testing.TB) Database {
	return Database{Driver: "sqlite", DSN: filepath.Join(tb.TempDir(), "test.db")}
}

// Main runs the tests, stops the PostgreSQL server if one was started, and
// exits.
func Main(m *testing.M) {
	server.managed = true
	code := m.Run()
	server.stop()
	os.Exit(code)
}
