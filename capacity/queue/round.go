package queue

import (
	"context"
	"slices"
	"time"
)

// A round is what one transaction of a dispatcher found. Nothing is done about
// it until that transaction has committed.
type round struct {
	began   time.Time
	stops   int64
	results []*attempt      // those recorded
	late    []int64         // jobs whose result came after their lease
	held    map[lease]error // leases renewed, each with its reason to stop; nil if there was no audit
	freed   []hold          // those whose handlers have returned
	started []*record
	more    bool // another round should follow at once
}

// round records results, renews leases and, if accepting, starts jobs. Their
// contexts derive from runs.
func (d *dispatcher) round(runs context.Context, accepting bool) (more bool, err error) {
	config := &d.queue.config
	var found round
	err = d.queue.write(context.WithoutCancel(runs), func(s *session) error {
		found = round{began: s.began, stops: s.stops, results: d.results[:min(len(d.results), batch)]}
		if err := d.record(s, &found); err != nil {
			return err
		}
		if s.stops != d.stops || time.Since(d.audited) >= d.renewal() || d.keyIsFree() {
			if err := d.audit(s, &found); err != nil {
				return err
			}
		}
		found.more = s.behind
		if !accepting {
			return nil
		}
		return d.fill(s, &found)
	})
	if err != nil {
		d.audited = time.Time{} // it may have committed all the same
		return false, err
	}

	for _, id := range found.late {
		config.Logger.Warn("queue: a result came after its lease had ended, and was not recorded", "job", id)
	}
	for _, a := range found.results {
		a.watchdog.Stop()
		delete(d.attempts, a.lease)
		if h, needed := a.keptKey(); needed {
			d.holds[h] = a
		}
	}
	for _, h := range found.freed {
		delete(d.holds, h)
	}
	d.results = slices.Delete(d.results, 0, len(found.results))
	if found.held != nil {
		d.audited, d.stops = found.began, found.stops
		for l, a := range d.attempts {
			cause, held := found.held[l]
			if !held {
				a.stop(ErrLeaseLost)
				continue
			}
			a.renewed = found.began
			a.watchdog.Reset(config.trust() - time.Since(a.renewed))
			if cause != nil {
				a.stop(cause)
			}
		}
	}
	for _, r := range found.started {
		d.launch(runs, r, found.began)
	}
	return found.more || len(d.results) > 0, nil
}

// keyIsFree reports whether a handler that outlived its job has returned since.
func (d *dispatcher) keyIsFree() bool {
	for _, a := range d.holds {
		if a.handlerReturned.Load() {
			return true
		}
	}
	return false
}

// record ends the runs that have returned.
func (d *dispatcher) record(s *session, found *round) error {
	for _, a := range found.results {
		r, err := s.leased(a.lease)
		if err != nil {
			return err
		}
		if r == nil {
			found.late = append(found.late, a.lease.job)
			continue
		}
		if h, needed := a.keptKey(); needed {
			if err := s.addHold(h); err != nil {
				return err
			}
		}
		if err := s.finish(r, a.result); err != nil {
			return err
		}
	}
	return nil
}

// audit compares the database's view of this worker's runs with its own, and
// renews their leases and its holds.
func (d *dispatcher) audit(s *session, found *round) error {
	const ours = `WHERE state = $1 AND worker = $2 AND due > $3`
	runs, err := s.findAll(ours, Running, d.name, micros(s.now))
	if err != nil {
		return err
	}
	found.freed, err = s.tendHolds(d.holds)
	if err != nil {
		return err
	}
	found.held = make(map[lease]error, len(runs))
	for _, r := range runs {
		switch l := (lease{r.ID, r.fence}); {
		case d.attempts[l] == nil:
			// The news of this lease was lost or came late, so it never ran.
			err = s.giveBack(r)
		case r.stop != "":
			found.held[l], err = s.stopCause(r)
		default:
			found.held[l] = nil
		}
		if err != nil {
			return err
		}
	}
	if len(found.held) > 0 {
		_, err = s.tx.Exec(`UPDATE weir_queue_jobs SET due = $4 `+ours, Running, d.name, micros(s.now), micros(s.now.Add(s.config.Lease)))
	}
	return err
}

// fill starts jobs in this worker's free slots.
func (d *dispatcher) fill(s *session, found *round) error {
	for range d.Slots - len(d.attempts) + len(found.results) {
		// The leases date from the start of the round, so it must be short.
		if n := len(found.started); n == batch || n > 0 && time.Since(s.began) > d.renewal() {
			found.more = true
			return nil
		}
		r, err := s.start(d.name)
		if err != nil || r == nil {
			return err
		}
		found.started = append(found.started, r)
	}
	return nil
}
