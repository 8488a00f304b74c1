package queue

import (
	"cmp"
	"context"

	"github.com/weir/weir/capacity/run"
)

// A Task is one attempt at a job, as its handler sees it.
type Task struct {
	// Job is the job as the attempt began, with its payload.
	Job Job

	// Run counts steps, output and commands against the attempt's budgets.
	Run *run.Run

	// Fence is greater than that of every attempt that started before, at any
	// job. A resource that remembers the highest Fence it has seen for an
	// exclusive key, and refuses lower ones, is safe from a worker that froze
	// past its lease and woke up.
	Fence int64

	queue *Queue
	lease lease
	ctx   context.Context // the handler's
	stop  context.CancelCauseFunc
}

// A lease identifies a task's hold on its slot.
type lease struct{ job, fence int64 }

// DeclareSideEffect records, durably, that the job is about to do something
// that must not happen twice. From then on it is never retried.
//
// Go ahead only if it returns nil. It fails, and ends the handler's context, if
// the lease has lapsed, a budget is breached or the job has been told to stop,
// so it is worth calling before each such step.
func (t *Task) DeclareSideEffect(ctx context.Context) error {
	// The caller's context need not be the handler's, nor end with it.
	ended := func() error { return cmp.Or(context.Cause(t.ctx), context.Cause(ctx)) }
	if err := ended(); err != nil {
		return err
	}
	var refusal error
	err := t.queue.write(ctx, func(s *session) error {
		r, err := s.leased(t.lease)
		switch {
		case err != nil:
		case r == nil:
			refusal = ErrLeaseLost
		case r.stop != "":
			refusal, err = s.stopCause(r)
		case !r.SideEffect:
			r.SideEffect = true
			err = s.save(r)
		}
		return err
	})
	if err == nil && refusal != nil {
		t.stop(refusal)
	}
	return cmp.Or(ended(), err, refusal)
}
