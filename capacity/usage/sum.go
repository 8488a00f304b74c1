package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/capacity/internal/sqlstore"
)

// countRuns counts runs, whose names are unique only within a tenant.
const countRuns = `count(DISTINCT CASE WHEN run <> '' THEN length(tenant) || ':' || tenant || run END)`

// maxTotals bounds what one call of Sum returns.
const maxTotals = 10_000

// A Query says which records to sum, and how to group them.
type Query struct {
	// Filter selects records. It names a Tenant unless AllTenants is set, so that
	// a tenant left empty by mistake does not reach everybody's records.
	Filter     Labels
	AllTenants bool
	// From and To select the records from From up to, but not including, To.
	// Either may be left out.
	From, To time.Time
	// By groups and orders the totals. ByProject and ByRun imply ByTenant,
	// since two tenants may use the same names.
	By []Group
	// Limit asks for a page of that many totals, at most 10,000; a shorter page is
	// the last. Without it, more than 10,000 totals are an [ErrTooMany].
	Limit int
	// After asks for the next page. It is the Labels of the last total so far.
	After *Labels
}

// A Total is the sum of a group of records.
type Total struct {
	Labels  Labels `json:"labels"` // only those grouped by
	Records int64  `json:"records"`
	Runs    int64  `json:"runs"` // distinct runs, so not additive across groups or periods
	Units   int64  `json:"units"`
	// Milliseconds sums the durations, which may pass a time.Duration's 292 years.
	Milliseconds int64 `json:"milliseconds"`

	// Cost is unknown if any record's is.
	Cost Cost `json:"cost"`
	// CostAtLeast sums the known costs, and Unpriced counts the other records.
	CostAtLeast int64 `json:"cost_at_least"`
	Unpriced    int64 `json:"unpriced"`
}

// Sum adds up records in the database. Without [Query.By] it returns exactly
// one total. A sum too large for an int64 is an error.
func (l *Ledger) Sum(ctx context.Context, q Query) ([]Total, error) {
	if err := q.check(); err != nil {
		return nil, invalid(err)
	}
	by := q.groups()
	if len(by) == 0 && q.After != nil {
		return nil, nil // the one total was the first page
	}
	scan := func(row sqlstore.Scanner) (t Total, err error) {
		dest := []any{&t.Records, &t.Runs, &t.Units, &t.Milliseconds, &t.CostAtLeast, &t.Unpriced}
		for _, d := range by {
			dest = append(dest, t.Labels.fields()[d])
		}
		err = row.Scan(dest...)
		if t.Unpriced == 0 {
			t.Cost = Known(t.CostAtLeast)
		}
		return t, err
	}
	query, args := q.sql(by)
	totals, err := sqlstore.Select(ctx, l.store, scan, query, args...)
	if len(totals) > maxTotals {
		return nil, ErrTooMany
	}
	return totals, wrap(err)
}

func (q Query) check() error {
	if q.AllTenants == (q.Filter.Tenant != "") {
		return errors.New("a Query needs either Filter.Tenant or AllTenants")
	}
	for _, d := range q.By {
		if d < 0 || d >= labelCount {
			return fmt.Errorf("Query.By: %d: want a constant such as usage.ByTenant", d)
		}
	}
	if q.Limit < 0 || q.Limit > maxTotals {
		return fmt.Errorf("Query.Limit: %d: want 1 to 10000, and page with After", q.Limit)
	}
	if !q.To.IsZero() && q.To.Before(q.From) {
		return fmt.Errorf("Query.To: %v: want a time after From", q.To)
	}
	return cmp.Or(q.Filter.check(), cmp.Or(q.After, &Labels{}).check(), checkTime("Query.From", q.From), checkTime("Query.To", q.To))
}

func (q Query) groups() (by []Group) {
	add := func(d Group) {
		if !slices.Contains(by, d) {
			by = append(by, d)
		}
	}
	for _, d := range q.By {
		if d == ByProject || d == ByRun {
			add(ByTenant)
		}
		add(d)
	}
	return by
}

func (q Query) sql(by []Group) (query string, args []any) {
	to := int64(math.MaxInt64)
	if !q.To.IsZero() {
		to = q.To.UnixMicro()
	}
	records := selectRecords(q.Filter, q.From.UnixMicro(), to)
	// PostgreSQL's sums are decimals, which would divide inexactly.
	const sums = `SELECT count(*), ` + countRuns + `, coalesce(sum(units), 0),
		CAST(coalesce(sum(duration), 0) AS BIGINT) / 1000, coalesce(sum(cost), 0), count(*) - count(cost)`
	if len(by) == 0 {
		return sums + records.sql(), records.args
	}
	var names, after []string
	for _, d := range by {
		names = append(names, columns[d])
		if q.After != nil {
			after = append(after, records.bind(*q.After.fields()[d]))
		}
	}
	group := strings.Join(names, ", ")
	if q.After != nil {
		records.and("(" + group + ") > (" + strings.Join(after, ", ") + ")")
	}
	return fmt.Sprintf("%s, %s%s GROUP BY %[2]s ORDER BY %[2]s LIMIT %[4]d", sums, group, records.sql(), cmp.Or(q.Limit, maxTotals+1)), records.args
}
