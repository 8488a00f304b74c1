// Package queue makes the long work that a multi-tenant service has accepted
// wait its turn, survive restarts and stay within bounds. It keeps its state in
// SQLite or, for instances on several machines, in PostgreSQL.
//
// [Queue.Submit] accepts a job and [Queue.Work] runs jobs. A free slot goes to
// the waiting tenant with the fewest runs, and within a tenant to the oldest
// job whose exclusive key is free.
//
// # Guarantees
//
// Every change is one transaction under one lock, so these hold for any number
// of instances, whichever of them crash, pause or lose the database:
//
//   - An accepted job reaches exactly one final state, and its ending is
//     announced at least once.
//   - A job is handed to a handler at most once, unless the handler asks for a
//     retry before declaring a side effect. A run whose worker vanishes ends as
//     [Interrupted].
//   - A run holds a lease. No lease is granted that would pass a cap or share
//     an exclusive key, and a run whose lease has lapsed can neither declare a
//     side effect nor record a result.
//   - An exclusive key passes on only once its handler has returned, or its
//     worker has been silent for a whole lease.
//
// A worker that cannot renew a lease cancels the run a third of [Config.Lease]
// before its slot can go to another. What no queue can prevent is a process
// that was frozen for longer than its lease waking up in the middle of a
// handler. [Task.Fence] lets the resources that it touches turn it away.
package queue

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/capacity/internal/sqlstore"
)

// Config sets up a [Queue]. Give every instance the same one. Only Ceilings is
// required; another field left zero takes its default.
type Config struct {
	Ceilings Ceilings

	// Notify is told of every ending, at least once, by whichever instance
	// runs [Queue.Work]. Calls may overlap and come in any order. After an
	// error or a crash it is called again, so it should recognise a job ID
	// that it has seen. It has two thirds of Lease to return. By default
	// endings go to Logger.
	Notify func(context.Context, Job) error

	// Retention is how long a job, and with it its idempotency key, is kept
	// after its ending. A job is never pruned before Notify has accepted it.
	// The default is a week.
	Retention time.Duration

	// MaxEnded bounds the ended jobs that are stored. A job is pruned before its
	// Retention is over once this many have been accepted after it, and while this
	// many endings wait for Notify, no job is accepted. The default is 10 million.
	MaxEnded int

	// Lease is how long a run keeps its slot after its worker was last heard
	// from. It does not limit how long a run may take. The default is 30s.
	Lease time.Duration

	// Poll is how often a worker looks for what other instances have done:
	// new jobs, cancellations, the brake. The default is 500ms.
	Poll time.Duration

	// MaxAttempts bounds how often a job runs when its handler keeps
	// returning [Retryable] errors. The default is 3.
	MaxAttempts int

	// Backoff is the pause before the first retry of a job or a notification.
	// It doubles each time, up to 256 times itself. The default is a second.
	Backoff time.Duration

	// RetryAfter is when a caller refused by a full queue is told to come
	// back. The default is 10s.
	RetryAfter time.Duration

	// Logger hears of faults and brake changes. The default is slog.Default().
	Logger *slog.Logger
}

func (c Config) withDefaults() (Config, error) {
	const year = 365 * 24 * time.Hour
	for _, d := range []struct {
		name             string
		value            *time.Duration
		def, least, most time.Duration
	}{
		{"Retention", &c.Retention, 7 * 24 * time.Hour, time.Millisecond, 100 * year},
		{"Lease", &c.Lease, 30 * time.Second, 100 * time.Millisecond, 24 * time.Hour},
		{"Poll", &c.Poll, 500 * time.Millisecond, time.Millisecond, time.Hour},
		{"Backoff", &c.Backoff, time.Second, time.Millisecond, 24 * time.Hour},
		{"RetryAfter", &c.RetryAfter, 10 * time.Second, time.Millisecond, 24 * time.Hour},
	} {
		*d.value = cmp.Or(*d.value, d.def)
		if *d.value < d.least || *d.value > d.most {
			return c, fmt.Errorf("queue: Config.%s: %v: want %v to %v, or zero for %v", d.name, *d.value, d.least, d.most, d.def)
		}
	}
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 3)
	if c.MaxAttempts < 0 {
		return c, fmt.Errorf("queue: Config.MaxAttempts: %d: want 1 or more, or zero for 3", c.MaxAttempts)
	}
	c.MaxEnded = cmp.Or(c.MaxEnded, 10_000_000)
	if c.MaxEnded < 0 {
		return c, fmt.Errorf("queue: Config.MaxEnded: %d: want 1 or more, or zero for 10 million", c.MaxEnded)
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, c.Ceilings.validate()
}

// backoff is the pause after the nth failure.
func (c Config) backoff(n int) time.Duration { return c.Backoff << min(n-1, 8) }

// trust is how much of a lease its holder relies on. The rest is its time to
// stop in.
func (c Config) trust() time.Duration { return c.Lease * 2 / 3 }

// A Queue is one instance's handle on the queue in a database. It is safe for
// concurrent use, runs nothing in the background and needs no closing.
type Queue struct {
	config Config
	store  *sqlstore.Store
	brake  *admission.Brake

	// First-come locks that a context can give up on, taken in this order; see change and write.
	caller, writer *semaphore.Weighted

	// These spare this instance's own loops the wait for their next poll.
	changed, ended signal

	skew atomic.Int64 // lets tests move the database's clock
}

// Open creates or upgrades the queue's tables in db, which is a SQLite or
// PostgreSQL database, and stores config.Ceilings unless the database holds a
// later version. Any number of instances may open one database.
func Open(ctx context.Context, db *sql.DB, config Config) (*Queue, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	q := &Queue{config: config, caller: semaphore.NewWeighted(1), writer: semaphore.NewWeighted(1)}
	q.store, err = sqlstore.Open(ctx, db, schema)
	if err != nil {
		return nil, fmt.Errorf("queue: %w", err)
	}
	stored, err := q.offerCeilings(ctx, config.Ceilings)
	if err != nil {
		return nil, err
	}
	if stored > config.Ceilings.Version {
		config.Logger.WarnContext(ctx, "queue: the database has later ceilings, which apply",
			"configured", config.Ceilings.Version, "stored", stored)
	}
	q.brake, err = admission.NewBrake(ctx, admission.BrakeConfig{Store: brakeStore{q}, Logger: config.Logger})
	if err != nil {
		return nil, err
	}
	return q, nil
}

// A signal wakes every goroutine that is waiting for it.
type signal struct{ next atomic.Pointer[chan struct{}] }

// wait returns a channel that the next call of raise closes.
func (s *signal) wait() <-chan struct{} {
	for {
		if c := s.next.Load(); c != nil {
			return *c
		}
		s.next.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

func (s *signal) raise() {
	if c := s.next.Swap(nil); c != nil {
		close(*c)
	}
}
