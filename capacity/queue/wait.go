package queue

import (
	"cmp"
	"time"

	"github.com/weir/weir/capacity/internal/saturate"
)

// A waitClock tells the time by which waiting jobs expire. It stands still under a
// brake, so a brake costs the same however many jobs wait.
//
// The queue's clock follows the database's, and a tenant's follows the queue's.
// Time under both brakes is therefore left out only once.
type waitClock struct {
	stopped int64 // when, by the clock that it follows; 0 while it runs
	lost    int64 // microseconds in earlier stops
}

func (c waitClock) read(followed int64) int64 { return cmp.Or(c.stopped, followed) - c.lost }

// under returns c as it goes on, from now, with the brake on or off.
func (c waitClock) under(braked bool, now int64) waitClock {
	if braked {
		return waitClock{stopped: cmp.Or(c.stopped, now), lost: c.lost}
	}
	return waitClock{lost: now - c.read(now)}
}

// A tenantWait is how a tenant's jobs age.
type tenantWait struct {
	clock waitClock
	limit time.Duration
	now   int64 // by clock
}

func (s *session) tenantWait(tenant string) (w tenantWait, err error) {
	err = s.tx.RowIfAny(`SELECT clock_stopped, clock_lost, max_wait_ns FROM weir_queue_tenants WHERE tenant = $1`, tenant).
		Scan(&w.clock.stopped, &w.clock.lost, &w.limit)
	w.limit, w.now = saturate.Lower(s.ceilings.Wait, w.limit), w.clock.read(s.clock.read(micros(s.now)))
	return w, err
}

// beginWait gives r its tenant's whole wait, to begin after a pause.
func (s *session) beginWait(r *record, pause time.Duration) error {
	w, err := s.tenantWait(r.Tenant)
	r.expires, r.due = w.now+pause.Microseconds()+w.limit.Microseconds(), s.now.Add(pause).Add(w.limit)
	return err
}

// checkWait ends a waiting job that has fallen due, unless some of its wait is left.
func (s *session) checkWait(r *record) error {
	w, err := s.tenantWait(r.Tenant)
	if err != nil {
		return err
	}
	if r.expires == 0 { // stored under version 2 of the schema
		r.expires = micros(r.due)
		if r.place == delayed {
			r.expires += w.limit.Microseconds()
		}
	}
	left := r.expires - w.now
	if left <= 0 {
		return s.end(r, Expired)
	}
	if s.clock.stopped != 0 || w.clock.stopped != 0 {
		// Or a job with a moment left would fall due in every transaction.
		left = max(left, time.Minute.Microseconds())
	}
	to := r.place
	if to == delayed {
		to = ready
	}
	return s.move(r, to, time.UnixMicro(micros(s.now)+left))
}
