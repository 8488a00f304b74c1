package usage

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/capacity/internal/sqlstore"
)

// A Surge is a day on which a tenant uses far more than it lately has.
type Surge struct {
	// Name, Audience, Filter and Metric are as in a [Threshold]. Each tenant is
	// watched by itself, and Filter need not name one.
	Name     string
	Audience Party
	Filter   Labels
	Metric   Metric

	// Times is how many of the tenant's usual days make a surge; by default 5.
	Times int
	// Days is how many days before today make up the usual one; by default 14.
	// Those with no records are left out, so that weekends do not lower it.
	Days int
	// Floor is the least that is worth an alert, and the level for a tenant with
	// no history. It is required.
	Floor int64
}

// threshold returns the surge's threshold for a tenant that has no history.
func (s Surge) threshold(tenant string) (Threshold, error) {
	s.Filter.Tenant = tenant
	return Threshold{Name: s.Name, Audience: s.Audience, Filter: s.Filter, Metric: s.Metric, Period: Daily, Level: s.Floor}.settled()
}

// RaiseSurges raises an [Alert] for each tenant whose use so far today, in UTC, is
// a surge, unless it has already. The alert's threshold has the tenant, and the
// level that applied to it. Call it before [Ledger.Deliver], from any number of
// instances. It reads all of today's records, so every few minutes is enough.
func (l *Ledger) RaiseSurges(ctx context.Context, s Surge) error {
	s.Times, s.Days = cmp.Or(s.Times, 5), cmp.Or(s.Days, 14)
	switch {
	case s.Times < 2:
		return invalid(fmt.Errorf("Surge.Times: %d: want 2 or more", s.Times))
	case s.Days < 1 || s.Days > 366:
		return invalid(fmt.Errorf("Surge.Days: %d: want 1 to 366", s.Days))
	case s.Floor <= 0:
		return invalid(fmt.Errorf("Surge.Floor: %d: want the least that is worth an alert", s.Floor))
	}
	pattern, err := s.threshold(cmp.Or(s.Filter.Tenant, "any"))
	if err != nil {
		return invalid(err)
	}
	s.Filter.Payer = pattern.Filter.Payer
	today, tomorrow := Daily.span(l.now())
	var found []Alert
	err = l.store.Read(ctx, func(tx *sqlstore.Tx) (err error) {
		found, err = s.find(tx, pattern, today, tomorrow)
		return err
	})
	for i := 0; i < len(found) && err == nil; i++ {
		err = l.store.Write(ctx, func(tx *sqlstore.Tx) error {
			t := found[i].Threshold
			n, err := tx.Exec(`INSERT INTO weir_usage_surge AS s (audience, name, tenant, day) VALUES ($1, $2, $3, $4)
				ON CONFLICT (audience, name, tenant) DO UPDATE SET day = $4 WHERE s.day < $4`, string(t.Audience), t.Name, t.Filter.Tenant, today)
			if n == 0 {
				return err
			}
			return l.raise(tx, t, today, found[i].Observed)
		})
	}
	return wrap(err)
}

func (s Surge) find(tx *sqlstore.Tx, pattern Threshold, today, tomorrow int64) (surges []Alert, err error) {
	total := aggregates[s.Metric]
	records := selectRecords(s.Filter, today, tomorrow)
	records.and(fmt.Sprintf(`tenant NOT IN (SELECT tenant FROM weir_usage_surge WHERE audience = %s AND name = %s AND day = %s)`,
		records.bind(string(s.Audience)), records.bind(s.Name), records.bind(today)))
	having := ` GROUP BY tenant HAVING ` + total + ` >= ` + records.bind(s.Floor)
	busy, err := sqlstore.Collect(tx, func(row sqlstore.Scanner) (Alert, error) {
		a := Alert{Threshold: pattern}
		err := row.Scan(&a.Threshold.Filter.Tenant, &a.Observed)
		return a, err
	}, `SELECT tenant, `+total+records.sql()+having, records.args...)
	if err != nil {
		return nil, err
	}
	const day = int64(24 * time.Hour / time.Microsecond)
	for _, a := range busy {
		var usual float64
		history := selectRecords(a.Threshold.Filter, today-int64(s.Days)*day, today)
		err := tx.Row(fmt.Sprintf(`SELECT coalesce(avg(total), 0) FROM (SELECT %s AS total %s GROUP BY at / %d) AS days`, total, history.sql(), day),
			history.args...).Scan(&usual)
		if err != nil {
			return nil, err
		}
		if level := math.Ceil(usual * float64(s.Times)); float64(a.Observed) >= level {
			a.Threshold.Level = max(s.Floor, int64(min(level, 1<<62)))
			surges = append(surges, a)
		}
	}
	return surges, nil
}
