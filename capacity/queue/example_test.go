package queue_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite"

	"github.com/weir/weir/capacity/queue"
)

func Example() {
	dir, err := os.MkdirTemp("", "queue")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	db, err := sql.Open("sqlite", filepath.Join(dir, "jobs.db"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	q, err := queue.Open(ctx, db, queue.Config{
		Ceilings: queue.Ceilings{
			Version: 1,
			Running: 8, TenantRunning: 2,
			Queued: 10_000, TenantQueued: 100,
			Wait: time.Hour, Payload: 64 << 10,
		},
		Notify: func(_ context.Context, job queue.Job) error {
			fmt.Println("job", job.ID, job.State)
			stop() // this example has only one
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	_, err = q.Submit(ctx, queue.Request{Tenant: "acme", ExclusiveKey: "website", Payload: []byte("main")})
	if err != nil {
		log.Fatal(err)
	}

	err = q.Work(ctx, queue.Worker{Handle: func(ctx context.Context, task *queue.Task) error {
		if err := task.DeclareSideEffect(ctx); err != nil {
			return err
		}
		fmt.Printf("deploying %s of %s\n", task.Job.Payload, task.Job.ExclusiveKey)
		return nil
	}})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// deploying main of website
	// job 1 SUCCEEDED
}

func ExampleWriteError() {
	w := httptest.NewRecorder()
	var err error = &queue.CapacityError{RetryAfter: 10 * time.Second} // as Submit returns when full

	if queue.WriteError(w, err) == http.StatusInternalServerError {
		log.Print(err)
	}
	fmt.Println("Retry-After:", w.Header().Get("Retry-After"))
	fmt.Print(w.Body)
	// Output:
	// Retry-After: 10
	// {"type":"about:blank","title":"Too Many Requests","status":429,"code":"capacity_exhausted"}
}
