package queue

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/weir/weir/capacity/run"
)

// deliveryBatch is how many notifications one instance delivers at once.
const deliveryBatch = 32

// announce delivers notifications and prunes until ctx ends.
func (q *Queue) announce(ctx context.Context) {
	ticker := time.NewTicker(q.config.Poll)
	defer ticker.Stop()
	outage := outage{logger: q.config.Logger, task: "notify"}
	for {
		ended := q.ended.wait()
		more, err := q.deliver(ctx)
		if ctx.Err() != nil {
			return
		}
		if outage.report(err); more && err == nil {
			continue
		}
		select {
		case <-ended:
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// deliver leases a batch of notifications, hands them to Notify and records the
// answers. It prunes a batch of jobs on the way.
func (q *Queue) deliver(ctx context.Context) (more bool, err error) {
	var due []*record
	err = q.write(ctx, func(s *session) (err error) {
		if err := s.prune(); err != nil {
			return err
		}
		due, err = s.findAll(`WHERE place = 'unsent' AND due <= $1 ORDER BY due LIMIT $2`, micros(s.now), deliveryBatch)
		more = s.behind || len(due) == deliveryBatch
		for i := 0; i < len(due) && err == nil; i++ {
			due[i].deliveries++
			due[i].due = s.now.Add(q.config.Lease)
			err = s.save(due[i])
		}
		return err
	})
	if err != nil || len(due) == 0 {
		return more, err
	}

	// A batch that has begun is seen through, or a shutdown would repeat it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), q.config.Lease)
	defer cancel()
	accepted := make([]bool, len(due))
	var calls sync.WaitGroup
	for i, r := range due {
		calls.Go(func() { accepted[i] = q.notify(ctx, r.Job) })
	}
	calls.Wait()
	return more, q.write(ctx, func(s *session) error {
		for i, sent := range due {
			r, err := s.find(`WHERE id = $1`, sent.ID)
			switch {
			case err != nil, r == nil, r.place != unsent: // another instance took over
			case accepted[i]:
				err = s.move(r, kept, time.Time{})
			default:
				r.due = s.now.Add(q.config.backoff(r.deliveries))
				err = s.save(r)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (q *Queue) notify(ctx context.Context, job Job) (accepted bool) {
	if q.config.Notify == nil {
		q.config.Logger.InfoContext(ctx, "queue: a job ended", "job", job.ID, "kind", job.Kind, "state", job.State)
		return true
	}
	_, err := run.Do(ctx, run.Limits{WallTime: q.config.trust()}, func(ctx context.Context, _ *run.Run) error {
		return q.config.Notify(ctx, job)
	})
	if err != nil {
		q.config.Logger.WarnContext(ctx, "queue: a notification failed and will be tried again", "job", job.ID, "error", err)
	}
	return err == nil
}

// prune deletes a batch of the jobs whose retention is over.
func (s *session) prune() error {
	old, err := s.findAll(`WHERE place = 'kept' AND ended_at <= $1 ORDER BY ended_at LIMIT $2`,
		micros(s.now.Add(-s.config.Retention)), batch)
	if err != nil {
		return err
	}
	s.behind = s.behind || len(old) == batch
	for _, r := range old {
		for _, table := range []string{"weir_queue_payloads", "weir_queue_jobs"} {
			if _, err := s.tx.Exec(`DELETE FROM `+table+` WHERE id = $1`, r.ID); err != nil {
				return err
			}
		}
		if err := s.forgetIfIdle(r.Tenant); err != nil {
			return err
		}
	}
	return nil
}

// An outage logs the first of a series of database errors, and the recovery.
type outage struct {
	logger  *slog.Logger
	task    string
	failing bool
}

func (o *outage) report(err error) {
	switch {
	case err != nil && !o.failing:
		o.logger.Error("queue: the database is failing; retrying", "task", o.task, "error", err)
	case err == nil && o.failing:
		o.logger.Info("queue: the database has recovered", "task", o.task)
	}
	o.failing = err != nil
}
