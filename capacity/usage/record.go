package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/capacity/internal/sqlstore"
)

// maxAmount keeps one wild record from overflowing every sum that includes it.
const maxAmount int64 = 1e15

// A Record is one piece of usage, such as a call to a model.
type Record struct {
	// ID names the record within its tenant, and stays the same across retries.
	ID string `json:"id"`
	// Labels must include Tenant and Payer.
	Labels Labels `json:"labels"`
	// Time is when the usage arose. The default is now.
	Time time.Time `json:"time,omitzero"`
	// Units are whatever the provider counts, such as tokens.
	Units int64 `json:"units"`
	// Duration is kept to the microsecond.
	Duration time.Duration `json:"duration_ns"`
	// Cost is unknown unless set.
	Cost Cost `json:"cost"`
}

func (r Record) check() error {
	switch {
	case r.ID == "":
		return errors.New("Record.ID is empty: give each record one that is the same on every retry")
	case r.Labels.Tenant == "":
		return errors.New("Record.Labels.Tenant is empty: name the tenant")
	case r.Units < 0 || r.Units > maxAmount:
		return fmt.Errorf("Record.Units: %d: want 0 to %d", r.Units, maxAmount)
	case r.Cost.amount < 0 || r.Cost.amount > maxAmount:
		return fmt.Errorf("Record.Cost: %d: want 0 to %d", r.Cost.amount, maxAmount)
	case r.Duration < 0:
		return fmt.Errorf("Record.Duration: %v: want 0 or more", r.Duration)
	}
	return cmp.Or(r.Labels.Payer.check("Record.Labels.Payer"), r.Labels.check(),
		sqlstore.CheckText("Record.ID", r.ID, maxName), checkTime("Record.Time", r.Time))
}

func checkTime(setting string, t time.Time) error {
	if year := t.UTC().Year(); !t.IsZero() && (year < 1970 || year > 9999) {
		return fmt.Errorf("%s: %v: want a year from 1970 to 9999", setting, t)
	}
	return nil
}

// Record stores r and, in the same transaction, raises the alerts that it
// brings about. Passing a threshold is never an error.
//
// A repeat counts once, and keeps the first one's time. It may supply a cost
// that was unknown; any other difference is an [ErrConflict].
func (l *Ledger) Record(ctx context.Context, r Record) error {
	if err := r.check(); err != nil {
		return invalid(err)
	}
	if r.Time.IsZero() {
		r.Time = l.now()
	}
	return wrap(l.store.Write(ctx, func(tx *sqlstore.Tx) error {
		if err := lockThresholds(tx, shared); err != nil {
			return err
		}
		inserted, err := tx.Exec(`INSERT INTO weir_usage_record (`+labelColumns+`, id, at, units, duration, cost)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT DO NOTHING`,
			r.Labels.with(r.ID, r.Time.UnixMicro(), r.Units, r.Duration.Microseconds(), r.Cost.pointer())...)
		if err != nil {
			return err
		}
		if inserted == 0 {
			return l.repeat(tx, r)
		}
		return l.meter(tx, r, "")
	}))
}

func (l *Ledger) repeat(tx *sqlstore.Tx, r Record) error {
	if err := tx.Lock("usage:record:" + r.Labels.Tenant + ":" + r.ID); err != nil {
		return err
	}
	var labels Labels
	var at, units, duration int64
	var cost *int64
	err := tx.Row(`SELECT `+labelColumns+`, at, units, duration, cost FROM weir_usage_record WHERE tenant = $1 AND id = $2`,
		r.Labels.Tenant, r.ID).Scan(labels.with(&at, &units, &duration, &cost)...)
	switch {
	case err != nil:
		return err
	case labels != r.Labels || units != r.Units || duration != r.Duration.Microseconds():
		return ErrConflict
	case !r.Cost.known || r.Cost == costOf(cost):
		return nil
	case cost != nil:
		return ErrConflict
	}
	if _, err := tx.Exec(`UPDATE weir_usage_record SET cost = $3 WHERE tenant = $1 AND id = $2`, r.Labels.Tenant, r.ID, r.Cost.amount); err != nil {
		return err
	}
	r.Time = time.UnixMicro(at)
	return l.meter(tx, r, Spend)
}

// Prune deletes the records from before a time and returns how many there
// were. They leave the sums, and their IDs are forgotten, so keep records for
// longer than anything is retried. What thresholds have counted stays counted.
func (l *Ledger) Prune(ctx context.Context, before time.Time) (int64, error) {
	if err := checkTime("before", before); err != nil {
		return 0, invalid(err)
	}
	const batch = 1000 // short transactions let recording go on meanwhile
	var total int64
	for {
		var n int64
		err := l.store.Write(ctx, func(tx *sqlstore.Tx) (err error) {
			n, err = tx.Exec(`DELETE FROM weir_usage_record WHERE (tenant, id) IN (
				SELECT tenant, id FROM weir_usage_record WHERE at < $1 LIMIT $2)`, before.UnixMicro(), batch)
			return err
		})
		if err != nil {
			return total, wrap(err)
		}
		total += n
		if n < batch {
			return total, nil
		}
	}
}
