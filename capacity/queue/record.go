package queue

import (
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/capacity/internal/sqlstore"
	"github.com/weir/weir/capacity/run"
)

// A place says, more finely than a State, where a job is, and what happens to
// it when its record falls due.
//
// Of the live jobs that share an exclusive key, the oldest holds the key and
// the rest are blocked; all are while a [hold] has it. So any ready job can start, and dispatch never has to
// look past one that cannot.
type place string

const (
	ready   place = "ready"   // needs only a slot; may have expired when due
	blocked place = "blocked" // behind the holder of its key; may have expired when due
	delayed place = "delayed" // backing off, still holding its key; ready when due
	running place = "running" // its lease lapses when due
	unsent  place = "unsent"  // ended; announced when due
	kept    place = "kept"    // ended and announced; waits to be pruned
)

// A stop is a request to end a job.
type stop string

const (
	stopWithdraw stop = "withdraw"
	stopCancel   stop = "cancel"
	stopBrake    stop = "brake"
)

// A record is a job's row.
type record struct {
	Job
	fingerprint []byte
	place       place
	due         time.Time
	worker      string // who holds the lease
	fence       int64  // which lease it is
	stop        stop
	deliveries  int
	expires     int64 // when its wait is over, by its tenant's waitClock
	shutdowns   int   // attempts that a shutdown cut short

	ceilings runCeilings // read when a run starts
}

const selectRecord = `SELECT id, tenant, initiator, kind, exclusive_key, idempotency_key, fingerprint, ceilings_version,
	submitted_at, state, place, due, started_at, ended_at, attempts, worker, fence, side_effect, stop, actor, reason, error,
	breach_dimension, breach_name, breach_limit, breach_observed, deliveries, expires, shutdowns FROM weir_queue_jobs `

func scanRecord(row sqlstore.Scanner) (*record, error) {
	r := new(record)
	var b run.Breach
	err := row.Scan(&r.ID, &r.Tenant, &r.Initiator, &r.Kind, &r.ExclusiveKey, &r.IdempotencyKey, &r.fingerprint, &r.CeilingsVersion,
		stamp{&r.Submitted}, &r.State, &r.place, stamp{&r.due}, stamp{&r.Started}, stamp{&r.Ended},
		&r.Attempts, &r.worker, &r.fence, &r.SideEffect, &r.stop, &r.Actor, &r.Reason, &r.Error,
		&b.Dimension, &b.Name, &b.Limit, &b.Observed, &r.deliveries, &r.expires, &r.shutdowns)
	if r.State == TimedOut || r.State == LimitExceeded {
		b.Kind = run.Kind(r.State)
		r.Breach = &b
	}
	return r, err
}

// find returns the first record that the clauses select, or nil.
func (s *session) find(clauses string, args ...any) (*record, error) {
	r, err := scanRecord(s.tx.Row(selectRecord+clauses+` LIMIT 1`, args...))
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return r, err
}

func (s *session) findAll(clauses string, args ...any) ([]*record, error) {
	return sqlstore.Collect(s.tx, scanRecord, selectRecord+clauses, args...)
}

// job returns a tenant's job. Another tenant's is as good as absent.
func (s *session) job(tenant string, id int64) (*record, error) {
	r, err := s.find(`WHERE id = $1`, id)
	if err == nil && (r == nil || r.Tenant != tenant) {
		return nil, ErrNotFound
	}
	return r, err
}

// save writes all that can change in r. Only move may change its place.
func (s *session) save(r *record) error {
	var b run.Breach
	if r.Breach != nil {
		b = *r.Breach
	}
	_, err := s.tx.Exec(`UPDATE weir_queue_jobs SET state = $2, place = $3, due = $4, started_at = $5, ended_at = $6,
		attempts = $7, worker = $8, fence = $9, side_effect = $10, stop = $11, actor = $12, reason = $13, error = $14,
		breach_dimension = $15, breach_name = $16, breach_limit = $17, breach_observed = $18, deliveries = $19,
		expires = $20, shutdowns = $21 WHERE id = $1`,
		r.ID, r.State, r.place, micros(r.due), micros(r.Started), micros(r.Ended),
		r.Attempts, r.worker, r.fence, r.SideEffect, r.stop, r.Actor, r.Reason, r.Error,
		oneLine(string(b.Dimension)), oneLine(b.Name), b.Limit, b.Observed, r.deliveries, r.expires, r.shutdowns)
	return err
}

// loadPayload finds no row for an empty payload.
func (s *session) loadPayload(r *record) error {
	return s.tx.RowIfAny(`SELECT payload FROM weir_queue_payloads WHERE id = $1`, r.ID).Scan(&r.Payload)
}

func micros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

// A stamp scans what micros wrote.
type stamp struct{ into *time.Time }

func (s stamp) Scan(value any) error {
	n, ok := value.(int64)
	if !ok {
		return fmt.Errorf("a time is stored as %T, not as an integer", value)
	}
	if n != 0 {
		*s.into = time.UnixMicro(n).UTC()
	}
	return nil
}
