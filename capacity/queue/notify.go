package queue

import (
	"context"
	"log/slog"
	"runtime"
	"time"

	"github.com/weir/weir/capacity/run"
)

// maxDeliveries is how many calls of Notify one worker has in flight.
const maxDeliveries = 32

// An answer is what Notify made of a job's ending.
type answer struct {
	job      int64
	accepted bool
}

// announce delivers notifications and prunes until ctx ends. Each call of
// Notify takes its own time, so that one slow recipient delays no other.
func (q *Queue) announce(ctx context.Context) {
	ticker := time.NewTicker(q.config.Poll)
	defer ticker.Stop()
	outage := outage{logger: q.config.Logger, task: "notify"}
	// Calls that have begun are seen through, or a shutdown would repeat them.
	lasting := context.WithoutCancel(ctx)
	answered := make(chan answer, maxDeliveries)
	var answers []answer // not yet recorded
	inFlight := 0
	collect := func(a answer) { answers, inFlight = append(answers, a), inFlight-1 }

	for ctx.Err() == nil {
		ended := q.ended.wait()
		due, more, err := q.exchange(ctx, answers, maxDeliveries-inFlight)
		if ctx.Err() == nil {
			outage.report(err)
		}
		if err == nil {
			answers = nil
		}
		for _, r := range due {
			inFlight++
			go func() { answered <- answer{r.ID, q.notify(lasting, r.Job)} }()
		}
		if !more {
			select {
			case a := <-answered:
				collect(a)
			case <-ended:
			case <-ticker.C:
			case <-ctx.Done():
			}
		}
		runtime.Gosched() // lets quick calls answer together, in one transaction
		for len(answered) > 0 {
			collect(<-answered)
		}
	}
	for inFlight > 0 {
		collect(<-answered)
	}
	if len(answers) > 0 {
		_, _, err := q.exchange(lasting, answers, 0)
		outage.report(err)
	}
}

// exchange records answers and leases up to room notifications. It prunes a
// batch of jobs on the way, and reports whether more are left to prune.
func (q *Queue) exchange(ctx context.Context, answers []answer, room int) (due []*record, more bool, err error) {
	err = q.write(ctx, func(s *session) (err error) {
		if err := s.prune(); err != nil {
			return err
		}
		for _, a := range answers {
			if err := s.settle(a); err != nil {
				return err
			}
		}
		more = s.behind
		due, err = s.findAll(`WHERE place = 'unsent' AND due <= $1 ORDER BY due LIMIT $2`, micros(s.now), room)
		for i := 0; i < len(due) && err == nil; i++ {
			due[i].deliveries++
			due[i].due = s.now.Add(q.config.Lease)
			err = s.save(due[i])
		}
		return err
	})
	if err != nil {
		return nil, false, err
	}
	return due, more, nil
}

func (s *session) settle(a answer) error {
	r, err := s.find(`WHERE id = $1`, a.job)
	switch {
	case err != nil, r == nil, r.place != unsent: // another instance took over
		return err
	case a.accepted:
		return s.move(r, kept, time.Time{})
	}
	r.due = s.now.Add(s.config.backoff(r.deliveries))
	return s.save(r)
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

// prune deletes a batch of the jobs whose retention is over, or that are too many.
func (s *session) prune() error {
	old, err := s.findAll(`WHERE place = 'kept' AND ended_at <= $1 ORDER BY ended_at LIMIT $2`,
		micros(s.now.Add(-s.config.Retention)), batch)
	if err == nil && len(old) < batch {
		var more []*record
		more, err = s.surplus()
		old = append(old, more...) // to delete one twice does no harm
	}
	if err != nil {
		return err
	}
	s.behind = s.behind || len(old) >= batch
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

// surplus returns a batch of the announced jobs that MaxEnded leaves no room for.
func (s *session) surplus() ([]*record, error) {
	var first, last int64
	err := s.tx.Row(`SELECT coalesce((SELECT min(id) FROM weir_queue_jobs), 0), coalesce((SELECT max(id) FROM weir_queue_jobs), 0)`).Scan(&first, &last)
	last -= int64(s.config.MaxEnded)
	if err != nil || last < first {
		return nil, err
	}
	return s.findAll(`WHERE id <= $1 AND place || '' = 'kept' ORDER BY id LIMIT $2`, last, batch) // by the primary key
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
