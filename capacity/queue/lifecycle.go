package queue

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/capacity/run"
)

// move saves r in another place and keeps every count in step.
func (s *session) move(r *record, to place, due time.Time) error {
	from := r.place
	r.place, r.due = to, due
	if err := s.save(r); err != nil {
		return err
	}
	return s.count(r.Tenant, from, to)
}

// count records that one of a tenant's jobs went from one place to another.
//
// The tenant goes to the back of the line when it joins the line, and whenever
// it takes or gives up a slot.
func (s *session) count(tenant string, from, to place) error {
	gain := func(places ...place) (n int) {
		if slices.Contains(places, to) {
			n++
		}
		if slices.Contains(places, from) {
			n--
		}
		return n
	}
	queued, readied, started := gain(ready, blocked, delayed), gain(ready), gain(running)
	s.queued += queued
	s.running += started
	s.unsent += gain(unsent)
	if queued == 0 && readied == 0 && started == 0 {
		return nil
	}
	_, err := s.tx.Exec(`INSERT INTO weir_queue_tenants AS t (tenant, queued, ready, running, turn) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (tenant) DO UPDATE SET queued = t.queued + $2, ready = t.ready + $3, running = t.running + $4,
			turn = CASE WHEN t.ready = 0 OR excluded.running <> 0 THEN excluded.turn ELSE t.turn END`,
		tenant, queued, readied, started, s.next())
	return err
}

// start gives a free slot to the job whose turn it is, and returns that job,
// or nil if none may start. It costs the same however many are waiting.
func (s *session) start(worker string) (*record, error) {
	if s.braked || s.queued == 0 || s.running >= s.ceilings.Running {
		return nil, nil
	}
	// The tenant found has a ready job, so >= finds the same one as = would.
	// It also keeps PostgreSQL from walking the primary key to order by id.
	r, err := s.find(`WHERE place = 'ready' AND tenant >= (
			SELECT tenant FROM weir_queue_tenants
			WHERE ready > 0 AND NOT braked AND (max_running = 0 OR running < max_running) AND running < $1
			ORDER BY running, turn LIMIT 1)
		ORDER BY tenant, id`, s.ceilings.TenantRunning)
	if err != nil || r == nil || s.overdue(r) { // overdue only if the sweep is behind
		return nil, err
	}
	if r.Started.IsZero() {
		s.started++
		s.waitedMillis += max(0, s.now.Sub(r.Submitted).Round(time.Millisecond).Milliseconds())
	}
	r.State, r.Started, r.worker, r.fence = Running, s.now, worker, s.next()
	r.Attempts++
	if err := s.move(r, running, s.now.Add(s.config.Lease)); err != nil {
		return nil, err
	}
	r.ceilings, err = s.runCeilings(r.Tenant)
	if err != nil {
		return nil, err
	}
	return r, s.loadPayload(r)
}

// leased returns the job that a task is running, or nil if its lease is over.
//
// It ends a lapsed run that the sweep has not reached. Otherwise a clock that
// stepped back could revive a lease whose worker has forgotten it, and the job
// would be given back as one that never ran.
func (s *session) leased(l lease) (*record, error) {
	r, err := s.find(`WHERE id = $1`, l.job)
	if err != nil || r == nil || r.place != running || r.fence != l.fence {
		return nil, err
	}
	if s.overdue(r) {
		return nil, s.lapse(r)
	}
	return r, nil
}

func (s *session) lapse(r *record) error {
	r.Error = ErrLeaseLost.Error()
	return s.end(r, Interrupted)
}

// An outcome is what a run's error means for its job. It is plain data, so that
// no method of a handler's error runs inside a transaction.
type outcome struct {
	state  State
	text   string
	breach *run.Breach
	next   sequel
}

// A sequel is what an outcome allows, if the job has declared no side effect.
type sequel int

const (
	noRetry  sequel = iota
	retry           // the handler asked, and it counts against Config.MaxAttempts
	handOver        // the handler asked as its worker shut down, which does not count
	neverRan        // the run was stopped before it reached the handler
)

func outcomeOf(err error) outcome {
	if err == nil {
		return outcome{state: Succeeded}
	}
	o := outcome{state: Failed, text: oneLine(err.Error())}
	o.breach, _ = errors.AsType[*run.Breach](err)
	switch {
	case o.breach != nil && o.breach.Kind == run.TimedOut:
		o.state = TimedOut
	case o.breach != nil:
		o.state = LimitExceeded
	case errors.Is(err, ErrLeaseLost), errors.Is(err, ErrShutdown):
		o.state = Interrupted
	case isRetryable(err):
		o.next = retry
	}
	return o
}

func isRetryable(err error) bool {
	_, ok := errors.AsType[retryable](err)
	return ok
}

// finish frees the slot of a run that has returned.
func (s *session) finish(r *record, o outcome) error {
	r.Error = o.text
	switch {
	case r.stop != "":
		return s.endStopped(r)
	case r.SideEffect:
	case o.next == neverRan:
		return s.giveBack(r)
	case o.next == handOver:
		r.shutdowns++
		return s.requeue(r)
	case o.next == retry && r.Attempts-r.shutdowns < s.config.MaxAttempts:
		pause := s.config.backoff(r.Attempts - r.shutdowns)
		r.State = Queued
		if err := s.beginWait(r, pause); err != nil {
			return err
		}
		return s.move(r, delayed, s.now.Add(pause))
	}
	r.Breach = o.breach
	return s.end(r, o.state)
}

// giveBack frees the slot of a run that was never handed to a handler.
func (s *session) giveBack(r *record) error {
	r.Attempts--
	if r.stop != "" {
		return s.endStopped(r)
	}
	return s.requeue(r)
}

// requeue makes r ready, and starts its wait afresh.
func (s *session) requeue(r *record) error {
	r.State = Queued
	if err := s.beginWait(r, 0); err != nil {
		return err
	}
	return s.move(r, ready, r.due)
}

// requestStop ends a waiting job. A running one keeps its slot until its worker
// has stopped it; the first request is the one that counts.
func (s *session) requestStop(r *record, why stop, actor, reason string) error {
	if r.stop != "" {
		return nil
	}
	r.stop, r.Actor, r.Reason = why, actor, reason
	if r.place != running {
		return s.endStopped(r)
	}
	s.stops++
	return s.save(r)
}

func (s *session) endStopped(r *record) error {
	if r.stop == stopWithdraw {
		return s.end(r, Withdrawn)
	}
	return s.end(r, Cancelled)
}

// end gives r its final state and, in the same row, its pending notification.
// Its exclusive key passes to the next job in line.
func (s *session) end(r *record, state State) error {
	heldKey := r.ExclusiveKey != "" && r.place != blocked
	r.State, r.Ended = state, s.now
	if s.endings == nil {
		s.endings = make(map[State]int)
	}
	s.endings[state]++
	if err := s.move(r, unsent, s.now); err != nil || !heldKey {
		return err
	}
	return s.passKey(r.Tenant, r.ExclusiveKey)
}

// sweep acts on the live jobs that have fallen due. It fetches them one by one,
// because ending one can move another.
func (s *session) sweep() error {
	for range batch {
		r, err := s.firstDue()
		if err != nil || r == nil {
			return err
		}
		if r.place == running {
			err = s.lapse(r)
		} else {
			err = s.checkWait(r)
		}
		if err != nil {
			return err
		}
	}
	s.behind = true
	return nil
}

func (s *session) firstDue() (*record, error) {
	return s.find(`WHERE ended_at = 0 AND due <= $1 ORDER BY due`, micros(s.now))
}

func (s *session) overdue(r *record) bool { return !r.due.After(s.now) }

// oneLine makes text from a handler fit to store: a text that the database
// refused would keep its job from ever ending.
func oneLine(text string) string {
	text, _, _ = strings.Cut(text, "\n")
	text = strings.ReplaceAll(text[:min(len(text), maxText)], "\x00", "")
	return strings.ToValidUTF8(text, "")
}
