package testload

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"sync"
	"time"
)

// A Backend is some workers, and an unbounded queue for them.
type Backend struct {
	Workers int
	Order   Order
	Cancels bool // it drops the work of a client that has hung up
}

// An Order is how a back end shares out its workers.
type Order string

// The orders.
const (
	InOrder    Order = "in order"
	Shuffled   Order = "shuffled"
	SQLPool    Order = "database/sql"
	TimeShared Order = "time-shared"
)

// workers are a Backend at work. use returns when the work is done, or ctx has ended.
type workers interface {
	use(ctx context.Context, work func() time.Duration)
}

// start returns the back end's workers, which last until over ends.
func (b *Backend) start(over context.Context, seed uint64) workers {
	switch {
	case b.Workers == 0:
		return unlimited{}
	case b.Order == TimeShared:
		return &timeShared{workers: float64(b.Workers)}
	case b.Order == SQLPool:
		db := sql.OpenDB(idleDriver{})
		db.SetMaxOpenConns(b.Workers)
		db.SetMaxIdleConns(b.Workers)
		context.AfterFunc(over, func() { db.Close() })
		return sqlPool{db}
	case b.Order == Shuffled:
		return &queue{idle: b.Workers, shuffle: rand.New(rand.NewPCG(seed, seed))}
	}
	return &queue{idle: b.Workers}
}

func sleep(ctx context.Context, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
}

type unlimited struct{}

func (unlimited) use(ctx context.Context, work func() time.Duration) { sleep(ctx, work()) }

type queue struct {
	mu      sync.Mutex
	idle    int
	waiting []waiter
	shuffle *rand.Rand // nil to serve in order
}

type waiter struct {
	ready chan struct{}
	gone  <-chan struct{}
}

func (q *queue) use(ctx context.Context, work func() time.Duration) {
	if w, waits := q.join(ctx); waits {
		select {
		case <-w.ready:
		case <-w.gone:
			return
		}
	}
	defer q.free()
	sleep(ctx, work())
}

func (q *queue) join(ctx context.Context) (_ waiter, waits bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.idle > 0 {
		q.idle--
		return waiter{}, false
	}
	w := waiter{make(chan struct{}), ctx.Done()}
	q.waiting = append(q.waiting, w)
	return w, true
}

func (q *queue) free() {
	for {
		w, found := q.next()
		if !found {
			return
		}
		select {
		case w.ready <- struct{}{}:
			return
		case <-w.gone:
		}
	}
}

// next takes a waiter out of the queue, or else makes the worker idle.
func (q *queue) next() (w waiter, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		q.idle++
		return w, false
	}
	if q.shuffle != nil {
		i := q.shuffle.IntN(len(q.waiting))
		q.waiting[0], q.waiting[i] = q.waiting[i], q.waiting[0]
	}
	w, q.waiting = q.waiting[0], q.waiting[1:]
	return w, true
}

// An sqlPool is the real pool of database/sql, with connections that do nothing.
type sqlPool struct{ db *sql.DB }

func (p sqlPool) use(ctx context.Context, work func() time.Duration) {
	if conn, err := p.db.Conn(ctx); err == nil {
		defer conn.Close()
		sleep(ctx, work())
	}
}

type idleDriver struct{}

func (d idleDriver) Connect(context.Context) (driver.Conn, error) { return d, nil }
func (d idleDriver) Open(string) (driver.Conn, error)             { return d, nil }
func (d idleDriver) Driver() driver.Driver                        { return d }
func (idleDriver) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (idleDriver) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (idleDriver) Close() error                                   { return nil }
