package real

import (
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const (
	connections = 10
	customers   = 10_000

	// A report sleeps in the database, so that the pool is the bottleneck, and not
	// the CPU that the clients share with it.
	reportTime = 200 * time.Millisecond
)

func BenchmarkPostgres(b *testing.B) {
	for _, guard := range []string{"weir", "none"} {
		b.Run("reports-5x/"+guard, func(b *testing.B) {
			handler := shop(openShop(b))
			if guard == "weir" {
				logger := slog.New(slog.DiscardHandler)
				if *timeline {
					logger = slog.Default()
				}
				handler = httpguard.Adaptive(admission.WithLogger(logger))(handler)
			}
			server := httptest.NewServer(handler)
			defer server.Close()
			capacity := connections / reportTime.Seconds()
			sceneFor(reportTime).run(b, server.URL,
				&flow{name: "reports", path: "/customers/%d/report", ids: customers, usual: capacity / 2, during: 5 * capacity, capacity: capacity},
				&flow{name: "lookups", path: "/customers/%d", ids: customers, usual: 50, during: 50},
				&flow{name: "cached", path: "/prices/%d", ids: 1000, usual: 200, during: 200})
		})
	}
}

func openShop(b *testing.B) *sql.DB {
	db := testdb.Postgres(b).Open(b)
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	_, err := db.Exec(fmt.Sprintf(`CREATE TABLE customers (id int PRIMARY KEY, name text);
		INSERT INTO customers SELECT id, md5(id::text) FROM generate_series(0, %d) id`, customers))
	if err != nil {
		b.Fatal(err)
	}
	return db
}

func shop(db *sql.DB) http.Handler {
	query := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			var name string
			if err := db.QueryRowContext(r.Context(), text, r.PathValue("id")).Scan(&name); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			fmt.Fprintln(w, name)
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /customers/{id}", query("SELECT name FROM customers WHERE id = $1"))
	mux.Handle("GET /customers/{id}/report", query(fmt.Sprintf("SELECT name FROM customers, pg_sleep(%v) WHERE id = $1", reportTime.Seconds())))
	mux.HandleFunc("GET /prices/{id}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "9.99") })
	return mux
}
