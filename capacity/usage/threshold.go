package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/capacity/internal/sqlstore"
)

// A Metric is what a threshold watches.
type Metric string

// The metrics.
const (
	Spend        Metric = "spend" // the known costs
	Units        Metric = "units"
	Runs         Metric = "runs"
	Milliseconds Metric = "milliseconds" // the durations, each rounded down
)

// A Period is the span over which a threshold counts, in UTC.
type Period string

// The periods.
const (
	Daily   Period = "daily"
	Monthly Period = "monthly"
	Ever    Period = "ever"
)

// span returns the period around t, in microseconds.
func (p Period) span(t time.Time) (from, to int64) {
	year, month, day := t.UTC().Date()
	midnight := func(month time.Month, day int) int64 {
		return time.Date(year, month, day, 0, 0, 0, 0, time.UTC).UnixMicro()
	}
	switch p {
	case Daily:
		return midnight(month, day), midnight(month, day+1)
	case Monthly:
		return midnight(month, 1), midnight(month+1, 1)
	default:
		return 0, math.MaxInt64
	}
}

// A Threshold raises one [Alert] in each period in which a metric reaches a level.
type Threshold struct {
	// Name identifies the threshold among the platform's or its tenant's.
	Name string `json:"name"`
	// Audience is who is told. For Tenant, it is the tenant in Filter.
	Audience Party `json:"audience"`
	// Filter selects the records that count. The platform's Spend thresholds
	// count only what the platform pays for, never a tenant's own key.
	Filter Labels `json:"filter"`
	Metric Metric `json:"metric"`
	// Period is Monthly by default.
	Period Period `json:"period"`
	Level  int64  `json:"level"`
}

// maxThresholds bounds those that one owner sets on one tenant, or on all
// together. Every record pays for each that it matches, on PostgreSQL with a
// lock from a table that the whole server shares.
const maxThresholds = 1000

const thresholdColumns = labelColumns + ", owner, name, metric, period, level"

// owner is the tenant whose threshold it is, or empty for the platform.
func (t Threshold) owner() string {
	if t.Audience == Tenant {
		return t.Filter.Tenant
	}
	return ""
}

// values returns what goes in thresholdColumns, followed by more.
func (t Threshold) values(more ...any) []any {
	return append(t.Filter.with(t.owner(), t.Name, string(t.Metric), string(t.Period), t.Level), more...)
}

// scan reads thresholdColumns, followed by more.
func (t *Threshold) scan(row sqlstore.Scanner, more ...any) error {
	var owner string
	err := row.Scan(append(t.Filter.with(&owner, &t.Name, &t.Metric, &t.Period, &t.Level), more...)...)
	t.Audience = Tenant
	if owner == "" {
		t.Audience = Platform
	}
	return err
}

// A storedThreshold gets a new id whenever it is changed.
type storedThreshold struct {
	Threshold
	id int64
}

func findThresholds(tx *sqlstore.Tx, where string, args ...any) ([]storedThreshold, error) {
	return sqlstore.Collect(tx, func(row sqlstore.Scanner) (t storedThreshold, err error) {
		err = t.scan(row, &t.id)
		return t, err
	}, `SELECT `+thresholdColumns+`, id FROM weir_usage_threshold WHERE `+where+` ORDER BY id`, args...)
}

func (t Threshold) checkIdentity() error {
	switch {
	case t.Name == "":
		return errors.New("Threshold.Name is empty: name the threshold")
	case t.Audience == Tenant && t.Filter.Tenant == "":
		return errors.New("Threshold.Filter.Tenant is empty: name the tenant who is to be told")
	}
	return cmp.Or(t.Audience.check("Threshold.Audience"), sqlstore.CheckText("Threshold.Name", t.Name, maxName), t.Filter.check())
}

// settled returns t as it is stored.
func (t Threshold) settled() (Threshold, error) {
	t.Period = cmp.Or(t.Period, Monthly)
	if t.Audience == Platform && t.Metric == Spend {
		if t.Filter.Payer == Tenant {
			return t, errors.New("Threshold.Filter.Payer: the platform is not alerted to what tenants pay; leave it empty")
		}
		t.Filter.Payer = Platform
	}
	switch {
	case aggregates[t.Metric] == "":
		return t, fmt.Errorf("Threshold.Metric: %.40q: want usage.Spend, Units, Runs or Milliseconds", t.Metric)
	case t.Period != Daily && t.Period != Monthly && t.Period != Ever:
		return t, fmt.Errorf("Threshold.Period: %.40q: want usage.Daily, Monthly or Ever", t.Period)
	case t.Level <= 0:
		return t, fmt.Errorf("Threshold.Level: %d: want a positive value", t.Level)
	}
	return t, t.checkIdentity()
}

// SetThreshold stores t in place of any threshold of the same audience and
// name. What is already recorded in the current period counts, so the alert
// may be raised at once.
//
// Setting the same threshold again changes nothing, and is safe at every
// startup. A changed threshold is a new one, which can raise its own alert.
//
// Each audience may have 1,000 thresholds for one Filter.Tenant.
func (l *Ledger) SetThreshold(ctx context.Context, t Threshold) error {
	t, err := t.settled()
	if err != nil {
		return invalid(err)
	}
	return wrap(l.store.Write(ctx, func(tx *sqlstore.Tx) error {
		if err := lockThresholds(tx, exclusive); err != nil {
			return err
		}
		old, err := findThresholds(tx, `owner = $1 AND name = $2`, t.owner(), t.Name)
		if err != nil || len(old) == 1 && old[0].Threshold == t {
			return err
		}
		if err := deleteThreshold(tx, t); err != nil {
			return err
		}
		if err := checkRoom(tx, t); err != nil {
			return err
		}
		stored := storedThreshold{Threshold: t}
		err = tx.Row(`INSERT INTO weir_usage_threshold (`+thresholdColumns+`)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) RETURNING id`, t.values()...).Scan(&stored.id)
		if err != nil {
			return err
		}
		return l.advance(tx, stored, Record{Time: l.now()})
	}))
}

func checkRoom(tx *sqlstore.Tx, t Threshold) error {
	var n int
	err := tx.Row(`SELECT count(*) FROM weir_usage_threshold WHERE tenant = $1 AND owner = $2`, t.Filter.Tenant, t.owner()).Scan(&n)
	if err == nil && n >= maxThresholds {
		return invalid(fmt.Errorf("there are %d thresholds for this audience and tenant already: delete some", n))
	}
	return err
}

// DeleteThreshold removes the threshold with t's audience and name, if there
// is one. Alerts that it has raised are still delivered.
func (l *Ledger) DeleteThreshold(ctx context.Context, t Threshold) error {
	if err := t.checkIdentity(); err != nil {
		return invalid(err)
	}
	return wrap(l.store.Write(ctx, func(tx *sqlstore.Tx) error {
		if err := lockThresholds(tx, exclusive); err != nil {
			return err
		}
		return deleteThreshold(tx, t)
	}))
}

func deleteThreshold(tx *sqlstore.Tx, t Threshold) error {
	const named = ` FROM weir_usage_threshold WHERE owner = $1 AND name = $2`
	if _, err := tx.Exec(`DELETE FROM weir_usage_meter WHERE threshold IN (SELECT id`+named+`)`, t.owner(), t.Name); err != nil {
		return err
	}
	_, err := tx.Exec(`DELETE`+named, t.owner(), t.Name)
	return err
}

// Thresholds lists a tenant's own thresholds.
func (l *Ledger) Thresholds(ctx context.Context, tenant string) ([]Threshold, error) {
	if tenant == "" {
		return nil, invalid(errors.New("the tenant is empty: name it, or call PlatformThresholds"))
	}
	if err := (Labels{Tenant: tenant}).check(); err != nil {
		return nil, invalid(err)
	}
	return l.thresholdsOf(ctx, tenant)
}

// PlatformThresholds lists the thresholds whose audience is the platform.
func (l *Ledger) PlatformThresholds(ctx context.Context) ([]Threshold, error) {
	return l.thresholdsOf(ctx, "")
}

func (l *Ledger) thresholdsOf(ctx context.Context, owner string) ([]Threshold, error) {
	thresholds, err := sqlstore.Select(ctx, l.store, func(row sqlstore.Scanner) (t Threshold, err error) {
		err = t.scan(row)
		return t, err
	}, `SELECT `+thresholdColumns+` FROM weir_usage_threshold WHERE owner = $1 ORDER BY id`, owner)
	return thresholds, wrap(err)
}
