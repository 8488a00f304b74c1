package queue

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/capacity/internal/sqlstore"
)

// A change of the brake is kept for auditAge, and for as long as it is in force or
// among the last auditLength, which are those that an instance loads.
const auditAge, auditLength = 400 * 24 * time.Hour, 1000

// Brake returns the brake that is stored with the queue; hand it to the guards
// too. While it is engaged, jobs are neither accepted nor started, and those
// that wait do not age. Stop-now also ends the runs as [Cancelled].
//
// The queue itself obeys a change from any instance as soon as it is saved.
// The returned value, which guards consult, learns of other instances' changes
// while [Queue.Work] or [admission.Brake.Watch] is running.
func (q *Queue) Brake() *admission.Brake { return q.brake }

// brakeStore implements [admission.BrakeStore].
type brakeStore struct{ q *Queue }

func (b brakeStore) SaveBrake(ctx context.Context, c admission.BrakeChange) error {
	engaged := c.Mode != admission.BrakeReleased
	return b.q.change(ctx, func(s *session) error {
		if _, err := s.tx.Exec(`UPDATE weir_queue_brake SET in_force = FALSE WHERE in_force AND tenant = $1`, c.Tenant); err != nil {
			return err
		}
		if err := s.tx.Row(`SELECT coalesce(max(seq), 0) + 1 FROM weir_queue_brake`).Scan(&c.Seq); err != nil {
			return err
		}
		_, err := s.tx.Exec(`INSERT INTO weir_queue_brake (seq, tenant, mode, actor, reason, changed_at, in_force)
			VALUES ($1, $2, $3, $4, $5, $6, $7)`, c.Seq, c.Tenant, c.Mode.String(), c.Actor, c.Reason, micros(c.Time), engaged)
		if err != nil {
			return err
		}
		_, err = s.tx.Exec(`DELETE FROM weir_queue_brake WHERE changed_at < $1 AND seq + $2 <= $3 AND NOT in_force`,
			micros(s.now.Add(-auditAge)), auditLength, c.Seq)
		if err != nil {
			return err
		}
		if err := s.setBraked(c.Tenant, engaged); err != nil || c.Mode != admission.BrakeStopNow {
			return err
		}
		// Marking the runs makes the stop stick, however soon it is released.
		runs, err := s.findAll(`WHERE state = $1 AND (tenant = $2 OR $2 = '')`, Running, c.Tenant)
		for i := 0; i < len(runs) && err == nil; i++ {
			err = s.requestStop(runs[i], stopBrake, c.Actor, c.Reason)
		}
		return err
	})
}

// setBraked copies the brake to where dispatch looks anyway, and stops or starts
// the clock by which jobs expire.
func (s *session) setBraked(tenant string, braked bool) error {
	if tenant == "" {
		s.braked, s.clock = braked, s.clock.under(braked, micros(s.now))
		return nil
	}
	w, err := s.tenantWait(tenant)
	if err != nil {
		return err
	}
	clock := w.clock.under(braked, s.clock.read(micros(s.now)))
	_, err = s.tx.Exec(`INSERT INTO weir_queue_tenants (tenant, braked, clock_stopped, clock_lost) VALUES ($1, $2, $3, $4)
		ON CONFLICT (tenant) DO UPDATE SET braked = $2, clock_stopped = $3, clock_lost = $4`, tenant, braked, clock.stopped, clock.lost)
	if err != nil {
		return err
	}
	return s.forgetIfIdle(tenant)
}

func (b brakeStore) LoadBrake(ctx context.Context, after int64) (engaged, trail []admission.BrakeChange, err error) {
	err = b.q.store.Read(ctx, func(tx *sqlstore.Tx) error {
		engaged, err = sqlstore.Collect(tx, scanBrake, selectBrake+`WHERE in_force`)
		if err != nil {
			return err
		}
		trail, err = sqlstore.Collect(tx, scanBrake, selectBrake+`WHERE seq > $1 ORDER BY seq DESC LIMIT $2`, after, auditLength)
		slices.Reverse(trail)
		return err
	})
	return engaged, trail, err
}

// brakeError returns the refusal for a tenant that is known to be braked.
func (s *session) brakeError(tenant string) (refusal, err error) {
	c, err := scanBrake(s.tx.Row(selectBrake+`WHERE in_force AND tenant IN ('', $1)
		ORDER BY mode = 'stop-now' DESC, tenant LIMIT 1`, tenant))
	return &admission.BrakeError{Change: c}, err
}

// stopCause returns the error for the handler of a job that was told to stop.
func (s *session) stopCause(r *record) (cause, err error) {
	if r.stop != stopBrake {
		return fmt.Errorf("%w by %s: %s", ErrCancelled, r.Actor, r.Reason), nil
	}
	changes, err := sqlstore.Collect(s.tx, scanBrake, selectBrake+`WHERE mode = 'stop-now' AND tenant IN ('', $1)
		AND actor = $2 AND reason = $3 ORDER BY seq DESC LIMIT 1`, r.Tenant, r.Actor, r.Reason)
	// Should the trail have moved on, the job's own copy has what matters.
	changes = append(changes, admission.BrakeChange{Mode: admission.BrakeStopNow, Actor: r.Actor, Reason: r.Reason})
	return &admission.BrakeError{Change: changes[0]}, err
}

const selectBrake = `SELECT seq, tenant, mode, actor, reason, changed_at FROM weir_queue_brake `

func scanBrake(row sqlstore.Scanner) (c admission.BrakeChange, err error) {
	var mode []byte
	if err := row.Scan(&c.Seq, &c.Tenant, &mode, &c.Actor, &c.Reason, stamp{&c.Time}); err != nil {
		return c, err
	}
	err = c.Mode.UnmarshalText(mode)
	return c, err
}
