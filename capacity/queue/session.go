package queue

import (
	"context"
	"time"

	"github.com/weir/weir/capacity/internal/sqlstore"
)

// batch bounds the jobs that one step of a transaction touches, and so how long
// it keeps the lock.
const batch = 128

// header is the one row of weir_queue.
type header struct {
	ceilings                Ceilings // but for Run
	runLimits               storedLimits
	braked                  bool
	clock                   waitClock
	queued, running, unsent int
	serial                  int64 // the source of turns and fences
	stops                   int64 // moves when a run is told to stop, so that workers look
	started, waitedMillis   int64
}

// A session is one transaction's view of the queue.
type session struct {
	header
	tx      *sqlstore.Tx
	config  *Config
	now     time.Time // by the database's clock, which all instances share
	began   time.Time // by this process's monotonic clock, and no later than now
	behind  bool      // a step stopped at the end of its batch
	endings map[State]int
}

func (q *Queue) begin(tx *sqlstore.Tx) (*session, error) {
	s := &session{tx: tx, config: &q.config, began: time.Now()}
	clock := `0` // SQLite's instances share a machine
	if tx.Dialect() == sqlstore.Postgres {
		clock = `(extract(epoch FROM clock_timestamp()) * 1000000)::bigint`
	}
	c := &s.ceilings
	err := tx.Row(`SELECT ceilings_version, max_running, max_tenant_running, max_queued, max_tenant_queued, max_wait_ns,
		max_payload, run_limits, braked, queued, running, unsent, serial, stops, started, waited_ms,
		clock_stopped, clock_lost, `+clock+` FROM weir_queue`).
		Scan(&c.Version, &c.Running, &c.TenantRunning, &c.Queued, &c.TenantQueued, &c.Wait,
			&c.Payload, &s.runLimits, &s.braked, &s.queued, &s.running, &s.unsent, &s.serial, &s.stops, &s.started, &s.waitedMillis,
			&s.clock.stopped, &s.clock.lost, stamp{&s.now})
	if s.now.IsZero() {
		s.now = time.Now().UTC().Truncate(time.Microsecond)
	}
	s.now = s.now.Add(time.Duration(q.skew.Load()))
	return s, err
}

// write runs fn with the queue to itself, after settling what has fallen due.
// fn may run more than once; see [sqlstore.Store.Write].
func (q *Queue) write(ctx context.Context, fn func(*session) error) error {
	// One transaction at a time waits for the lock, so an instance that freezes
	// holds the others up only once.
	if err := q.writer.Acquire(ctx, 1); err != nil {
		return err
	}
	defer q.writer.Release(1)
	// A connection that hangs is given up while the leases can still be saved.
	ctx, cancel := context.WithTimeout(ctx, max(q.config.Lease/3, 10*time.Second))
	defer cancel()

	ended := false
	err := q.store.Write(ctx, func(tx *sqlstore.Tx) error {
		if err := tx.Lock("queue"); err != nil {
			return err
		}
		s, err := q.begin(tx)
		if err != nil {
			return err
		}
		before := s.header
		if err := s.sweep(); err != nil {
			return err
		}
		if err := fn(s); err != nil {
			return err
		}
		ended = len(s.endings) > 0
		if !ended && s.header == before {
			return nil
		}
		return s.flush()
	})
	if err == nil && ended {
		q.ended.raise()
	}
	return err
}

// change is write on behalf of a caller, and wakes this instance's workers.
//
// Callers line up here first, so that a burst of them cannot keep a worker from
// renewing its leases.
func (q *Queue) change(ctx context.Context, fn func(*session) error) error {
	if err := q.caller.Acquire(ctx, 1); err != nil {
		return err
	}
	defer q.caller.Release(1)
	defer q.changed.raise()
	return q.write(ctx, fn)
}

// read runs fn on a snapshot. It first settles whatever has fallen due, so that
// jobs expire, and are seen to, even while no worker is running.
func (q *Queue) read(ctx context.Context, fn func(*session) error) error {
	for behind, swept := false, false; ; swept = !behind {
		due := false
		err := q.store.Read(ctx, func(tx *sqlstore.Tx) error {
			s, err := q.begin(tx)
			if err != nil {
				return err
			}
			if !swept {
				r, err := s.firstDue()
				due = r != nil
				if due || err != nil {
					return err
				}
			}
			return fn(s)
		})
		if err != nil || !due {
			return err
		}
		err = q.change(ctx, func(s *session) error {
			behind = s.behind
			return nil
		})
		if err != nil {
			return err
		}
	}
}

func (s *session) flush() error {
	for state, n := range s.endings {
		_, err := s.tx.Exec(`INSERT INTO weir_queue_endings AS e (state, total) VALUES ($1, $2)
			ON CONFLICT (state) DO UPDATE SET total = e.total + $2`, state, n)
		if err != nil {
			return err
		}
	}
	c := s.ceilings
	_, err := s.tx.Exec(`UPDATE weir_queue SET ceilings_version = $1, max_running = $2, max_tenant_running = $3,
		max_queued = $4, max_tenant_queued = $5, max_wait_ns = $6, max_payload = $7, braked = $8,
		queued = $9, running = $10, unsent = $11, serial = $12, stops = $13, started = $14, waited_ms = $15, run_limits = $16,
		clock_stopped = $17, clock_lost = $18`,
		c.Version, c.Running, c.TenantRunning, c.Queued, c.TenantQueued, int64(c.Wait), c.Payload, s.braked,
		s.queued, s.running, s.unsent, s.serial, s.stops, s.started, s.waitedMillis, string(s.runLimits), s.clock.stopped, s.clock.lost)
	return err
}

// next returns a number greater than all that it has returned before.
func (s *session) next() int64 {
	s.serial++
	return s.serial
}
