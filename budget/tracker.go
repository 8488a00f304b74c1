package budget

import (
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// Config describes a Tracker. It needs a Rate or a Window, a Concurrency cap,
// or both.
type Config struct {
	// Rate refills each key's token bucket, which holds Burst tokens; by
	// default the rate's count.
	Rate  Rate
	Burst int

	// Window allows each key a count in a fixed period that starts at the
	// key's first charge. A span of that length may see twice the count.
	Window Rate

	// Concurrency caps the requests that a key has in flight.
	Concurrency int

	// Reserve is kept for critical requests.
	Reserve Reserve

	// Failures makes this a failure budget: a request holds one token while
	// it is in flight, and spends it only by [Ticket.Fail].
	Failures bool

	// Ban keeps a key that was refused for want of tokens refused this long.
	Ban time.Duration

	Keys Keys

	// Now replaces the monotonic clock, for tests and simulations.
	Now func() time.Time
}

// A Tracker is a keyed limiter. It is safe for concurrent use.
type Tracker struct {
	state *tracker.Tracker
	clock *clock.Clock
	spec  tracker.Spec
}

// New returns a Tracker, or an error that names every bad setting.
func New(c Config) (*Tracker, error) {
	var faults fault.List
	spec, err := tracker.Terms{
		Rate: tracker.Rate(c.Rate), Burst: c.Burst, Window: tracker.Rate(c.Window),
		Concurrency: c.Concurrency, Reserve: tracker.Reserve(c.Reserve), Failures: c.Failures, Ban: c.Ban,
	}.Compile()
	faults.Add("", err)
	keys, err := c.Keys.Resolve()
	faults.Add("keys", err)
	if len(faults) > 0 {
		return nil, faults.Err()
	}
	room := tracker.Room{Keys: keys.Max, Reserve: max(keys.Reserve, 0)}
	if keys.WhenFull == Overflow {
		room.Rows = keys.OverflowRows
	}
	return &Tracker{tracker.New(room), clock.New(c.Now), spec}, nil
}

// A Request asks a Tracker for admission.
type Request struct {
	Key      keying.Key
	Cost     int  // in tokens; 0 means 1
	Critical bool // may use the reserve, and the reserved keys
}

// A Decision is a Tracker's answer.
type Decision struct {
	Admitted bool

	// RetryAfter is exactly how long a refused key must wait if it alone
	// spends its budget. It is 0 when waiting is not enough: other requests
	// must end, the table is full, or the cost can never be met.
	RetryAfter time.Duration
}

// Allow reports whether key may do one thing now, and charges it if so. The
// thing is over at once and has not failed.
func (t *Tracker) Allow(key keying.Key) bool {
	if t.spec.Plain() {
		verdict, _, _ := t.state.Spend(&t.spec, key, t.clock.Now())
		return verdict == tracker.Admit
	}
	ticket, d := t.Take(Request{Key: key})
	ticket.Done()
	return d.Admitted
}

// Take decides a request. A refusal spends nothing and adds no key. With a
// concurrency cap or a failure budget, the ticket of an admitted request must
// be settled.
func (t *Tracker) Take(r Request) (Ticket, Decision) {
	if r.Cost == 0 {
		r.Cost = 1
	}
	var c tracker.Claim
	t.state.Lock(&c, &t.spec, r.Key, r.Critical, t.clock.Now())
	var ticket Ticket
	verdict, wait := c.Judge(&t.spec, r.Cost, true)
	if verdict == tracker.Admit {
		c.Commit(&t.spec, r.Cost)
		if t.spec.Holds() {
			ticket = Ticket{t, c.Hold(&t.spec)}
		}
	}
	c.Unlock()
	return ticket, Decision{verdict == tracker.Admit, time.Duration(wait)}
}

// Remaining returns the tokens that key has left, outside the reserve. It
// spends nothing.
func (t *Tracker) Remaining(key keying.Key) int {
	var c tracker.Claim
	t.state.Lock(&c, &t.spec, key, false, t.clock.Now())
	defer c.Unlock()
	return c.Level(&t.spec).Remaining
}

// Reset forgives what key has spent and lifts its ban. It does not reset an
// overflow row, which others share.
func (t *Tracker) Reset(key keying.Key) { t.state.Reset(key) }

// Len returns the number of keys tracked. It may count some that have stopped
// owing anything.
func (t *Tracker) Len() int { return t.state.Stats(t.clock.Now()).Keys }

// A Ticket is what an admitted request holds. Only the first call of Done or
// Fail has an effect, so Done can be deferred. Settle one copy of a ticket,
// from one goroutine at a time.
type Ticket struct {
	tracker *Tracker
	hold    tracker.Hold
}

// Done frees the request's concurrency slot and its held token.
func (t *Ticket) Done() {
	if owner := t.tracker; owner != nil {
		t.tracker = nil
		owner.state.Settle(t.hold, false, 0)
	}
}

// Fail is Done for a request that failed: a failure budget loses one token.
func (t *Ticket) Fail() {
	if owner := t.tracker; owner != nil {
		t.tracker = nil
		owner.state.Settle(t.hold, owner.spec.Failures(), owner.clock.Now())
	}
}
