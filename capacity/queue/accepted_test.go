package queue

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/capacity/run"
	"github.com/weir/weir/internal/testkit/testdb"
)

func TestCancelNeverTakesAnEmptyFieldForEveryJob(t *testing.T) {
	q := open(t, testdb.SQLite(t))
	for range 5 {
		q.submit("a", "site")
	}
	for _, scope := range []Scope{
		{Tenant: "a"}, {AllTenants: true}, {AllJobs: true}, {Tenant: "a", ID: 1, AllJobs: true}, {Tenant: "a", ID: 1, ExclusiveKey: "site"},
	} {
		_, err := q.Cancel(t.Context(), scope, "admin", "why")
		wantError(t, err, ErrInvalid)
	}
	if n, err := q.Cancel(t.Context(), Scope{Tenant: "a", AllJobs: true}, "admin", "why"); n != 5 || err != nil {
		t.Errorf("cancelled %d, %v", n, err)
	}
}

// stubborn runs a worker whose handlers ignore their contexts until released.
func (r rig) stubborn() (started <-chan int64, release chan<- struct{}, stop func() error) {
	ids, released := make(chan int64, 10), make(chan struct{})
	return ids, released, r.work(Worker{
		ShutdownGrace: time.Millisecond,
		Limits:        func(Job) run.Limits { return run.Limits{Grace: time.Millisecond} },
		Handle: func(_ context.Context, task *Task) error {
			ids <- task.Job.ID
			select {
			case <-released:
			case <-r.tb.Context().Done():
			}
			return Retryable(errors.New("stopped"))
		},
	})
}

func TestAKeyPassesOnOnlyOnceItsHandlerHasReturned(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d)
		first, second := q.submit("a", "site"), q.submit("a", "site")
		started, release, _ := q.stubborn()
		receive(t, started)
		_, err := q.Withdraw(t.Context(), "a", first.ID, "user", "mistake")
		q.must(err)
		q.await(first, Withdrawn)
		q.wantNoStart()
		q.want(second, Queued)

		_, err = q.Cancel(t.Context(), Scope{Tenant: "a", ID: second.ID}, "admin", "why")
		q.must(err)
		third := q.submit("a", "site") // the only live job of its key
		q.wantNoStart()
		q.want(third, Queued)

		release <- struct{}{}
		if id := receive(t, started); id != third.ID {
			t.Errorf("job %d started", id)
		}
		q.checkBooks()
	})
}

func TestAHoldLastsWhileItsWorkerRenewsItAndNoLonger(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d)
		first, second := q.submit("a", "site"), q.submit("a", "site")
		hang := Worker{
			Limits: func(Job) run.Limits { return run.Limits{WallTime: time.Millisecond, Grace: time.Millisecond} },
			Handle: func(context.Context, *Task) error { <-t.Context().Done(); return nil },
		}
		holder, other := q.newDispatcher(hang), q.newDispatcher(hang)
		roundAfter := func(wait time.Duration, worker *dispatcher) {
			q.advance(wait)
			worker.audited = time.Time{}
			_, err := worker.round(t.Context(), true)
			q.must(err)
		}
		roundAfter(0, holder)
		holder.results = append(holder.results, receive(t, holder.returned))
		for range 3 {
			roundAfter(20*time.Minute, holder)
			roundAfter(20*time.Minute, other)
			q.want(first, TimedOut)
			q.want(second, Queued)
		}
		roundAfter(time.Hour, other)
		q.want(second, Running)
	})
}

func TestAJobThatAsksForARetryOutlastsAnyNumberOfDeploys(t *testing.T) {
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d, func(c *Config) { c.MaxAttempts = 2 })
		deploy := func(before func(context.Context, *Task) error) {
			ctx, shutDown := context.WithCancel(t.Context())
			defer shutDown()
			q.must(q.Work(ctx, Worker{
				ShutdownGrace: time.Millisecond,
				Limits:        func(Job) run.Limits { return run.Limits{Grace: run.Unlimited} },
				Handle: func(ctx context.Context, task *Task) error {
					err := before(ctx, task)
					shutDown()
					<-ctx.Done()
					return Retryable(errors.Join(err, ctx.Err()))
				},
			}))
		}
		job, next := q.submit("a", "site"), q.submit("a", "site")
		for range 4 {
			deploy(func(context.Context, *Task) error { return nil })
			q.want(job, Queued)
		}
		q.finish(q.wantStart(job), Retryable(errors.New("flaky"))) // the first that counts
		q.advance(q.config.Backoff)
		q.finish(q.wantStart(job), nil)
		if got := q.want(job, Succeeded); got.Attempts != 6 {
			t.Errorf("got %+v", got)
		}

		deploy(func(ctx context.Context, task *Task) error { return task.DeclareSideEffect(ctx) })
		q.want(next, Interrupted)
		q.checkBooks()
	})
}

func TestAJobStillRunningAtShutdownIsNotHandedOver(t *testing.T) {
	q := open(t, testdb.SQLite(t))
	job, _ := q.submit("a", "site"), q.submit("a", "site")
	started, _, stop := q.stubborn()
	receive(t, started)
	q.must(stop())
	q.want(job, Interrupted)
	q.wantNoStart()
}

func TestAJobStoppedBeforeItsHandlerWaitsAgain(t *testing.T) {
	q := open(t, testdb.SQLite(t))
	job := q.submit("a", "")
	worker := q.newDispatcher(Worker{Handle: func(context.Context, *Task) error { return nil }})
	runs, stop := context.WithCancelCause(t.Context())
	stop(ErrShutdown)
	_, err := worker.round(runs, true)
	q.must(err)
	worker.results = append(worker.results, receive(t, worker.returned))
	_, err = worker.round(runs, false)
	q.must(err)
	if got := q.want(job, Queued); got.Attempts != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestTimeUnderABrakeIsNoPartOfAWait(t *testing.T) {
	const drain, released = admission.BrakeDrain, admission.BrakeReleased
	type change struct {
		tenant string
		mode   admission.BrakeMode
	}
	testdb.Run(t, func(t *testing.T, d testdb.Database) {
		q := open(t, d, func(c *Config) { c.Ceilings.Wait, c.Backoff = 10*time.Minute, time.Second })
		for _, changes := range [][]change{
			{{"", drain}, {"", released}},
			{{"a", drain}, {"a", admission.BrakeStopNow}, {"a", released}},
			{{"a", drain}, {"", drain}, {"a", released}, {"", released}},
			{{"", drain}, {"a", drain}, {"", released}, {"a", released}},
			{{"a", drain}, {"", drain}, {"", released}, {"a", released}},
		} {
			retried := q.submit("a", "")
			started := q.wantStart(retried)
			jobs := []Job{retried, q.submit("a", "site"), q.submit("a", "site")}
			wantAll := func(wait time.Duration, state State) {
				t.Helper()
				q.advance(wait)
				for _, job := range jobs {
					q.want(job, state)
				}
			}
			q.finish(started, Retryable(errors.New("flaky")))
			q.advance(4 * time.Minute)
			for i, c := range changes {
				if i > 0 {
					wantAll(15*time.Minute, Queued)
				}
				q.setBrake(c.tenant, c.mode)
			}
			wantAll(5*time.Minute, Queued)
			wantAll(2*time.Minute, Expired)
		}

		braked, other := q.submit("a", ""), q.submit("b", "")
		q.setBrake("a", drain)
		q.advance(15 * time.Minute)
		q.setBrake("a", released) // with nobody looking in between
		q.want(other, Expired)
		q.wantStart(braked)
		q.checkBooks()
	})
}
