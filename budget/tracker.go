package budget

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/overload"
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

	// Sliding has the Window count what was spent in the period that ends now. It never
	// refuses a key that is under the count, and admits at most a tenth more.
	Sliding bool

	// Concurrency caps the requests that a key has in flight.
	Concurrency int

	// Reserve is kept for critical requests.
	Reserve Reserve

	// Failures makes this a failure budget: a request holds one token while
	// it is in flight, and spends it unless it calls [Ticket.Succeed].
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
	turns overload.Turns
}

// New returns a Tracker, or an error that names every bad setting.
func New(c Config) (*Tracker, error) {
	var faults fault.List
	if c.Concurrency == Auto {
		faults.Addf("concurrency", "auto is for a global limit of an admission.Gate; want a number")
		c.Concurrency = 1
	}
	kind := tracker.Fixed
	if c.Sliding {
		kind = tracker.Sliding
		if c.Window == (Rate{}) {
			faults.Addf("sliding", "only a window slides; give a Window in place of the Rate")
		}
	}
	spec, err := tracker.Terms{
		Kind: kind,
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
	return &Tracker{state: tracker.New(room), clock: clock.New(c.Now), spec: spec}, nil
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
// thing is over at once and has not failed. To key by a string s, pass
// keying.ID("", s).Key().
func (t *Tracker) Allow(key keying.Key) bool {
	if t.spec.Plain() && t.turns.Waiting() == 0 {
		return t.state.Spend(&t.spec, key, t.clock.Now())
	}
	hold, verdict, _ := t.take(Request{Key: key}, atOnce)
	if verdict == tracker.Admit {
		t.free(key, &hold, false)
	}
	return verdict == tracker.Admit
}

// Take decides a request. A refusal spends nothing and adds no key. With a
// concurrency cap or a failure budget, an admitted request gets a ticket that
// must be settled. Any other gets a nil one, whose methods do nothing.
func (t *Tracker) Take(r Request) (*Ticket, Decision) {
	switch hold, verdict, wait := t.take(r, atOnce); {
	case verdict != tracker.Admit:
		return nil, Decision{RetryAfter: time.Duration(wait)}
	case !t.spec.Holds():
		return nil, Decision{Admitted: true}
	default:
		return &Ticket{tracker: t, key: r.Key, hold: hold}, Decision{Admitted: true}
	}
}

// An asker is where a request stands towards its key's waiters.
type asker uint8

const (
	atOnce   asker = iota // it will not wait, and its refusal may start a ban
	willWait              // it has yet to join them
	hasTurn               // it has joined them, and been woken
)

// take judges r behind the key's waiters, unless it has the turn among them.
func (t *Tracker) take(r Request, as asker) (hold tracker.Hold, verdict tracker.Verdict, wait int64) {
	var c tracker.Claim
	t.state.Lock(&c, r.Key, t.clock.Now())
	defer c.Unlock()
	t.state.Find(&c, &t.spec, r.Key, r.Critical)
	cost, caller := cmp.Or(r.Cost, 1), &ordinary
	if r.Critical {
		caller = &critical
	}
	verdict, wait = c.Judge(&t.spec, cost, as == atOnce)
	if _, ahead := t.turns.Ahead(r.Key, caller, cost, 0); ahead > 0 && as != hasTurn && verdict.CanWait() {
		verdict, wait = c.JudgeBehind(&t.spec, verdict, cost, ahead)
	}
	if verdict == tracker.Admit {
		c.Commit(&t.spec, cost)
	}
	return c.Hold(), verdict, wait
}

// free ends what an admitted request holds, if it holds anything.
func (t *Tracker) free(key keying.Key, hold *tracker.Hold, failed bool) {
	if !t.spec.Holds() {
		return
	}
	var now int64
	failed = failed && t.spec.Failures()
	if failed {
		now = t.clock.Now()
	}
	t.state.Settle(&t.spec, hold, failed, now)
	t.turns.Nudge(key)
}

// Remaining returns the tokens that key has left, outside the reserve. It
// spends nothing.
func (t *Tracker) Remaining(key keying.Key) int {
	return t.state.Peek(&t.spec, key, t.clock.Now()).Remaining
}

// Reset forgives what key has spent and lifts its ban. It does not reset an
// overflow row, which others share.
func (t *Tracker) Reset(key keying.Key) {
	t.state.Reset(key)
	t.turns.Nudge(key)
}

// Len returns the number of keys tracked. It may count some that have stopped
// owing anything.
func (t *Tracker) Len() int { return t.state.Stats(t.clock.Now()).Keys }

// A Ticket is what an admitted request holds. Only the first call of Succeed or
// Done has an effect. It is safe for concurrent use.
type Ticket struct {
	tracker *Tracker
	key     keying.Key
	hold    tracker.Hold
	settled atomic.Bool
}

// Succeed frees the request's concurrency slot, and gives a failure budget its
// held token back.
func (t *Ticket) Succeed() { t.settle(false) }

// Done frees the request's concurrency slot. Defer it. In a failure budget, a
// request that has not called Succeed has failed, and spends its token.
func (t *Ticket) Done() { t.settle(true) }

func (t *Ticket) settle(failed bool) {
	if t != nil && !t.settled.Swap(true) {
		t.tracker.free(t.key, &t.hold, failed)
	}
}
