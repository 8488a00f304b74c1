package queue

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/capacity/run"
)

// A Worker says how [Queue.Work] runs jobs. Only Handle is required.
type Worker struct {
	// Handle does a job of any kind. Its context ends, with the reason as its
	// cause, when the job is to stop. It runs under [run.Do]: a panic is a
	// failure, a breach can never become a success, and a handler that
	// ignores its context loses its slot after the limits' Grace. It keeps its
	// exclusive key until it returns.
	Handle func(context.Context, *Task) error

	// Limits returns a job's budgets. They cannot pass [Ceilings.Run], which also
	// gives those that are left zero. Without it, the defaults of [run.Limits]
	// allow an hour.
	Limits func(Job) run.Limits

	// Slots bounds this worker's runs at once, which spreads work over
	// instances. By default only the ceilings do.
	Slots int

	// ShutdownGrace is how long runs may go on after Work's context has ended.
	// Then they are stopped. One that returns a [Retryable] error and has declared
	// no side effect waits for the next worker; any other ends as [Interrupted].
	// The default is 20s.
	ShutdownGrace time.Duration
}

// Work runs jobs until ctx ends. It also delivers notifications, prunes old
// jobs and watches the brake. It logs database errors and keeps trying.
//
// When ctx ends, Work starts nothing more, waits for its runs as
// [Worker.ShutdownGrace] says, records their endings and returns nil. It
// returns an error if w is invalid or an ending could not be recorded.
func (q *Queue) Work(ctx context.Context, w Worker) error {
	switch {
	case w.Handle == nil:
		return errors.New("queue: Worker.Handle is nil: give the function that does a job")
	case w.Slots < 0:
		return fmt.Errorf("queue: Worker.Slots: %d: want 1 or more, or zero for what the ceilings allow", w.Slots)
	case w.ShutdownGrace < 0:
		return fmt.Errorf("queue: Worker.ShutdownGrace: %v: want a positive time, or zero for 20s", w.ShutdownGrace)
	}
	// The chores go on through the shutdown, for the sake of the last runs.
	choresCtx, stopChores := context.WithCancel(context.WithoutCancel(ctx))
	var chores sync.WaitGroup
	defer chores.Wait()
	defer stopChores()
	chores.Go(func() { q.brake.Watch(choresCtx, q.config.Poll) })
	chores.Go(func() { q.announce(choresCtx) })
	return q.newDispatcher(w).loop(ctx)
}

// A dispatcher is the state of one call of Work. One goroutine owns it, and
// does all that is pending for all its runs in one transaction, a round.
type dispatcher struct {
	Worker
	queue    *Queue
	name     string
	attempts map[lease]*attempt // from launch until the ending is recorded
	holds    map[hold]*attempt  // from then until the handler returns, if it outlives its job
	returned chan *attempt
	results  []*attempt // returned, but not recorded
	audited  time.Time  // when the leases were last renewed; zero to do so now
	stops    int64      // the header's count at that time
}

// An attempt is the dispatcher's side of a task.
type attempt struct {
	Task
	renewed  time.Time
	watchdog *time.Timer // stops the task when its lease can no longer be trusted
	result   outcome

	handlerReturned atomic.Bool
	outlived        bool // the handler had not returned when the result was set
}

// keptKey returns the hold that the attempt needs once it is recorded, if any.
func (a *attempt) keptKey() (h hold, needed bool) {
	return hold{a.Job.Tenant, a.Job.ExclusiveKey, a.Fence}, a.outlived && a.Job.ExclusiveKey != ""
}

func (q *Queue) newDispatcher(w Worker) *dispatcher {
	w.Slots = cmp.Or(w.Slots, math.MaxInt)
	w.ShutdownGrace = cmp.Or(w.ShutdownGrace, 20*time.Second)
	return &dispatcher{
		Worker: w, queue: q, name: rand.Text(),
		attempts: make(map[lease]*attempt),
		holds:    make(map[hold]*attempt),
		returned: make(chan *attempt, batch),
	}
}

// renewal is how often leases are renewed: a few failures in a row do no harm.
func (d *dispatcher) renewal() time.Duration { return d.queue.config.Lease / 6 }

func (d *dispatcher) loop(ctx context.Context) error {
	config := &d.queue.config
	ticker := time.NewTicker(min(config.Poll, d.renewal()/2))
	defer ticker.Stop()
	outage := outage{logger: config.Logger, task: "dispatch"}

	runs, stopRuns := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stopRuns(nil)
	closing := ctx.Done()
	for {
		changed := d.queue.changed.wait()
		more, err := d.round(runs, ctx.Err() == nil)
		outage.report(err)
		switch {
		case ctx.Err() == nil:
		case err == nil && len(d.attempts) == 0:
			return nil
		case err != nil && d.hopeless():
			if len(d.attempts) == 0 {
				return nil
			}
			return fmt.Errorf("queue: %d endings were not recorded, and will become %s: %w", len(d.attempts), Interrupted, err)
		}
		if err != nil {
			changed = nil // retry at the pace of the ticker
		}
		if !more {
			select {
			case a := <-d.returned:
				d.results = append(d.results, a)
			case <-closing:
				closing = nil
				grace := time.AfterFunc(d.ShutdownGrace, func() { stopRuns(ErrShutdown) })
				defer grace.Stop()
			case <-changed:
			case <-ticker.C:
			}
		}
		for len(d.returned) > 0 {
			d.results = append(d.results, <-d.returned)
		}
	}
}

// hopeless reports whether every run has returned and lost its lease, so that
// nothing is gained by waiting for the database.
func (d *dispatcher) hopeless() bool {
	for _, a := range d.results {
		if time.Since(a.renewed) < d.queue.config.Lease {
			return false
		}
	}
	return len(d.results) == len(d.attempts)
}

// launch runs a job that was leased no earlier than the given time.
func (d *dispatcher) launch(ctx context.Context, r *record, leased time.Time) {
	left := d.queue.config.trust() - time.Since(leased)
	if left <= 0 {
		d.audited = time.Time{} // the next round gives it back
		return
	}
	ctx, stop := context.WithCancelCause(ctx)
	a := &attempt{
		Task:     Task{Job: r.Job, Fence: r.fence, queue: d.queue, lease: lease{r.ID, r.fence}, stop: stop},
		renewed:  leased,
		watchdog: time.AfterFunc(left, func() { stop(ErrLeaseLost) }),
	}
	d.attempts[a.lease] = a
	go func() {
		a.result = d.execute(ctx, a, r.ceilings)
		stop(nil)
		d.returned <- a
	}()
}

func (d *dispatcher) execute(ctx context.Context, a *attempt, ceilings runCeilings) (result outcome) {
	task, job, log := a.Task, a.Job, d.queue.config.Logger
	// Limits and the methods of the handler's error run outside run.Do. A
	// panic there must not take the other tenants' runs with it.
	defer func() {
		if v := recover(); v != nil {
			result = outcomeOf(fmt.Errorf("queue: Worker.Limits or the handler's error panicked: %v", v))
			log.ErrorContext(ctx, "queue: an attempt failed", "job", job.ID, "kind", job.Kind, "error", result.text, "stack", string(debug.Stack()))
		}
	}()
	var limits run.Limits
	if d.Limits != nil {
		limits = d.Limits(job)
	}
	var answer error // the handler's own, which Do replaces with the reason for a stop
	usage, err := run.Do(ctx, ceilings.over(limits), func(ctx context.Context, r *run.Run) error {
		defer a.handlerReturned.Store(true)
		task.Run, task.ctx = r, ctx
		answer = d.Handle(ctx, &task)
		return answer
	})
	a.outlived = usage.Abandoned
	if usage.Abandoned {
		log.ErrorContext(ctx, "queue: a handler ignores its context and is still running", "job", job.ID, "kind", job.Kind)
	}
	if err != nil && ctx.Err() == nil {
		// The job keeps only the first line; a panic's stack is here.
		log.WarnContext(ctx, "queue: an attempt failed", "job", job.ID, "kind", job.Kind, "attempt", job.Attempts, "error", err)
	}
	result = outcomeOf(err)
	switch {
	case result.state != Interrupted, a.outlived:
	case !a.handlerReturned.Load():
		result.next = neverRan
	case isRetryable(answer) && errors.Is(context.Cause(ctx), ErrShutdown):
		result.next = handOver
	case isRetryable(answer):
		result.next = retry
	}
	return result
}
