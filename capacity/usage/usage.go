// Package usage records what runs consume and cost, sums it in SQLite or
// PostgreSQL, and raises alerts at thresholds.
//
// It only observes. Nothing here refuses work, whatever has been spent.
//
// Money is an integer in a unit of the application's choosing, one for the
// whole database; millionths of a dollar suit the prices of models. A cost that
// is missing is unknown, and so is any sum that includes it.
package usage

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/capacity/internal/sqlstore"
)

// Errors for a caller's mistake. Test for them with [errors.Is].
var (
	ErrInvalid  = errors.New("usage: invalid input")
	ErrConflict = errors.New("usage: the ID already names a different record; give each its own")
	ErrTooMany  = errors.New("usage: there are more than 10,000 totals; page with Query.Limit and After")
)

// Times and durations are stored in microseconds. A threshold's owner is its
// tenant, or empty for the platform.
var schema = sqlstore.Schema{Name: "usage", Migrations: []string{`
	CREATE TABLE weir_usage_record (
		tenant {{text}} NOT NULL, id {{text}} NOT NULL, at BIGINT NOT NULL,
		project {{text}} NOT NULL, run {{text}} NOT NULL, model {{text}} NOT NULL,
		connection {{text}} NOT NULL, payer {{text}} NOT NULL,
		units BIGINT NOT NULL, duration BIGINT NOT NULL, cost BIGINT,
		PRIMARY KEY (tenant, id));
	CREATE INDEX weir_usage_record_at ON weir_usage_record (at);
	CREATE INDEX weir_usage_record_tenant_at ON weir_usage_record (tenant, at);
	CREATE INDEX weir_usage_record_run ON weir_usage_record (tenant, run, at);
	CREATE TABLE weir_usage_threshold (
		id {{serial}}, owner {{text}} NOT NULL, name {{text}} NOT NULL,
		tenant {{text}} NOT NULL, project {{text}} NOT NULL, run {{text}} NOT NULL, model {{text}} NOT NULL,
		connection {{text}} NOT NULL, payer {{text}} NOT NULL,
		metric {{text}} NOT NULL, period {{text}} NOT NULL, level BIGINT NOT NULL,
		UNIQUE (owner, name));
	CREATE INDEX weir_usage_threshold_tenant ON weir_usage_threshold (tenant);
	CREATE TABLE weir_usage_meter (
		threshold BIGINT NOT NULL, start BIGINT NOT NULL, total BIGINT NOT NULL,
		PRIMARY KEY (threshold, start));
	CREATE TABLE weir_usage_alert (
		id {{serial}}, owner {{text}} NOT NULL, name {{text}} NOT NULL,
		tenant {{text}} NOT NULL, project {{text}} NOT NULL, run {{text}} NOT NULL, model {{text}} NOT NULL,
		connection {{text}} NOT NULL, payer {{text}} NOT NULL,
		metric {{text}} NOT NULL, period {{text}} NOT NULL, level BIGINT NOT NULL,
		start BIGINT NOT NULL, observed BIGINT NOT NULL, raised BIGINT NOT NULL, due BIGINT NOT NULL);
	CREATE INDEX weir_usage_alert_due ON weir_usage_alert (due, id)`, `
	CREATE TABLE weir_usage_surge (
		audience {{text}} NOT NULL, name {{text}} NOT NULL, tenant {{text}} NOT NULL, day BIGINT NOT NULL,
		PRIMARY KEY (audience, name, tenant))`,
}}

// A Ledger holds records, thresholds and undelivered alerts. It is safe for
// concurrent use, also by several processes.
type Ledger struct {
	store *sqlstore.Store
	now   func() time.Time
}

// Open returns a ledger on db, which is SQLite or PostgreSQL and stays the
// caller's to close. It creates or upgrades its tables.
func Open(ctx context.Context, db *sql.DB) (*Ledger, error) {
	store, err := sqlstore.Open(ctx, db, schema)
	if err != nil {
		return nil, wrap(err)
	}
	return &Ledger{store: store, now: time.Now}, nil
}

func invalid(err error) error { return fmt.Errorf("%w: %w", ErrInvalid, err) }

func wrap(err error) error {
	if err == nil || errors.Is(err, ErrInvalid) || errors.Is(err, ErrConflict) {
		return err
	}
	return fmt.Errorf("usage: %w", err)
}
