package usage_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/capacity/usage"
)

func Example() {
	ctx := context.Background()
	db, err := sql.Open("sqlite", ":memory:") // with modernc.org/sqlite imported
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)

	ledger, err := usage.Open(ctx, db)
	if err != nil {
		log.Fatal(err)
	}
	err = ledger.Record(ctx, usage.Record{
		ID: "run-7/call-1",
		Labels: usage.Labels{
			Tenant: "acme", Project: "site", Run: "run-7",
			Model: "large", Connection: "house", Payer: usage.Platform,
		},
		Units:    1200,
		Duration: 3 * time.Second,
		Cost:     usage.Known(18_000), // in millionths of a dollar
	})
	if err != nil {
		log.Fatal(err)
	}

	totals, err := ledger.Sum(ctx, usage.Query{
		Filter: usage.Labels{Tenant: "acme"},
		By:     []usage.Group{usage.ByModel},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, t := range totals {
		fmt.Println(t.Labels.Model, t.Units, t.Cost)
	}

	err = ledger.SetThreshold(ctx, usage.Threshold{
		Name:     "first cent",
		Audience: usage.Tenant,
		Filter:   usage.Labels{Tenant: "acme"},
		Metric:   usage.Spend,
		Period:   usage.Ever,
		Level:    10_000,
	})
	if err != nil {
		log.Fatal(err)
	}
	err = ledger.Deliver(ctx, func(_ context.Context, a usage.Alert) error {
		fmt.Println("tell", a.Threshold.Audience, a.Threshold.Filter.Tenant, "of", a.Threshold.Name)
		return nil
	})
	if err != nil {
		log.Print(err) // those alerts will be offered again
	}
	// Output:
	// large 1200 18000
	// tell tenant acme of first cent
}
