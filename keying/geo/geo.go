// Package geo finds the country of an address in a MaxMind-format database
// (.mmdb) from MaxMind, DB-IP or IPinfo.
//
// A [DB] only answers look-ups. Hand it to a guard with admission.WithGeo, and
// say in the policy which countries are allowed or denied.
package geo

import (
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/wholefile"
)

const maxFileMiB = 512

// DB is a country database, safe for concurrent use. The file, of at most
// 512 MiB, is copied into memory rather than mapped, so it may be overwritten or
// removed at any time, and there is nothing to close.
type DB struct {
	path    string
	loading sync.Mutex // keeps a slow Reload from undoing a later one
	current atomic.Pointer[snapshot]
}

// Open reads and checks the database at path.
func Open(path string) (*DB, error) {
	db := New(path)
	if err := db.Reload(); err != nil {
		return nil, err
	}
	return db, nil
}

// New returns a DB that has nothing loaded until [DB.Reload] succeeds, for a
// program that must start before its database has been downloaded. Country rules
// fail closed until then.
func New(path string) *DB {
	return &DB{path: path}
}

// Reload reads the file again, checks the record of every network in it, and
// swaps it in without delaying a look-up. After an error, the database that was
// in use stays in use.
func (db *DB) Reload() error {
	db.loading.Lock()
	defer db.loading.Unlock()
	data, err := wholefile.Read(db.path, maxFileMiB)
	if err != nil {
		return fmt.Errorf("geo: %w", err)
	}
	next, err := newSnapshot(data)
	if err != nil {
		return fmt.Errorf("geo: %s: %w", db.path, err)
	}
	db.current.Store(next)
	return nil
}

// Country returns the upper-case ISO 3166-1 alpha-2 code of the country where
// addr is in use, or "" if the database names none. The country where its
// network is registered is never used instead. ok is false if db is nil or has
// nothing loaded. Country does not allocate.
func (db *DB) Country(addr netip.Addr) (code string, ok bool) {
	if db == nil {
		return "", false
	}
	s := db.current.Load()
	if s == nil {
		return "", false
	}
	return s.country(addr.Unmap()), true
}
