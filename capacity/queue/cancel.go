package queue

import (
	"cmp"
	"context"
	"math"
)

// Withdraw ends a job as [Withdrawn] for the actor who initiated it, and returns
// the job. A waiting job ends at once. A running one has its context cancelled,
// and keeps its exclusive key until the handler has returned.
//
// The errors to expect are [ErrNotFound], [ErrNotInitiator] and [ErrEnded].
// Withdrawing a job twice is not an error.
func (q *Queue) Withdraw(ctx context.Context, tenant string, id int64, actor, reason string) (Job, error) {
	if err := cmp.Or(required("tenant", tenant, maxName), checkAudit(actor, reason)); err != nil {
		return Job{}, err
	}
	var r *record
	err := q.change(ctx, func(s *session) (err error) {
		r, err = s.job(tenant, id)
		switch {
		case err != nil:
			return err
		case r.Initiator != actor:
			return ErrNotInitiator
		case r.State.Final() && r.State != Withdrawn:
			return ErrEnded
		}
		return s.requestStop(r, stopWithdraw, actor, reason)
	})
	if err != nil {
		return Job{}, err
	}
	return r.Job, nil
}

// Cancel ends every waiting and running job in scope as [Cancelled], in the way
// of [Queue.Withdraw], and returns how many it found. It is for administrators:
// the caller decides what scope the actor may have.
//
// Cancel works in batches. After an error the jobs counted stay cancelled, and
// calling it again takes care of the rest.
func (q *Queue) Cancel(ctx context.Context, scope Scope, actor, reason string) (int, error) {
	if err := cmp.Or(scope.validateStop(), checkAudit(actor, reason)); err != nil {
		return 0, err
	}
	// Going from the newest down leaves later arrivals alone, and hands no
	// exclusive key to a job that is about to be cancelled.
	total, before := 0, int64(math.MaxInt64)
	for {
		// The search may pass over a long history, so it does without the lock.
		var found []*record
		err := q.read(ctx, func(s *session) (err error) {
			where, args := scope.where(`WHERE id < $1 AND ended_at = 0`, before, batch)
			found, err = s.findAll(where+` ORDER BY id DESC LIMIT $2`, args...)
			return err
		})
		if err != nil || len(found) == 0 {
			return total, err
		}
		n, err := q.cancelBatch(ctx, found, actor, reason)
		if err != nil {
			return total, err
		}
		total += n
		if len(found) < batch {
			return total, nil
		}
		before = found[len(found)-1].ID
	}
}

func (q *Queue) cancelBatch(ctx context.Context, found []*record, actor, reason string) (n int, err error) {
	err = q.change(ctx, func(s *session) error {
		n = 0
		for _, seen := range found {
			r, err := s.find(`WHERE id = $1`, seen.ID)
			if err == nil && r != nil && !r.State.Final() && r.stop == "" {
				n++
				err = s.requestStop(r, stopCancel, actor, reason)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	return n, err
}

func checkAudit(actor, reason string) error {
	return cmp.Or(required("actor", actor, maxName), required("reason", reason, maxText))
}
