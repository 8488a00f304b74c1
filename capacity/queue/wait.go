package queue

import (
	"cmp"
	"database/sql"
	"errors"
	"time"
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

func (s *session) tenantClock(tenant string) (c waitClock, err error) {
	err = s.tx.Row(`SELECT clock_stopped, clock_lost FROM weir_queue_tenants WHERE tenant = $1`, tenant).Scan(&c.stopped, &c.lost)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return c, err
}

// waitTime returns the time by a tenant's clock, and whether that stands still.
func (s *session) waitTime(tenant string) (now int64, stopped bool, err error) {
	c, err := s.tenantClock(tenant)
	return c.read(s.clock.read(micros(s.now))), c.stopped != 0 || s.clock.stopped != 0, err
}

// beginWait gives r its tenant's whole wait, to begin after a pause.
func (s *session) beginWait(r *record, pause time.Duration) error {
	t, _, err := s.tenant(r.Tenant)
	if err != nil {
		return err
	}
	wait := cmp.Or(t.Ceilings.Wait, s.ceilings.Wait)
	now, _, err := s.waitTime(r.Tenant)
	r.expires, r.due = now+pause.Microseconds()+wait.Microseconds(), s.now.Add(pause).Add(wait)
	return err
}

// checkWait ends a waiting job that has fallen due, unless some of its wait is left.
func (s *session) checkWait(r *record) error {
	now, stopped, err := s.waitTime(r.Tenant)
	if err != nil {
		return err
	}
	if r.expires == 0 { // stored under version 2 of the schema
		r.expires = micros(r.due)
		if r.place == delayed {
			err = s.beginWait(r, r.due.Sub(s.now))
		}
	}
	if err != nil {
		return err
	}
	left := r.expires - now
	if left <= 0 {
		return s.end(r, Expired)
	}
	if stopped {
		// Or a job with a moment left would fall due in every transaction.
		left = max(left, time.Minute.Microseconds())
	}
	to := r.place
	if to == delayed {
		to = ready
	}
	return s.move(r, to, time.UnixMicro(micros(s.now)+left))
}
