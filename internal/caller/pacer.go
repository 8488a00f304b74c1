package caller

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/clock"
)

const (
	longestWait = 2 * time.Minute // enough for a quota by the minute
	mostWaiting = 4096

	// When nothing is known to be left, one call goes ahead to find out, and another
	// each probeGap until there is an answer.
	probeGap = 100 * time.Millisecond

	// Timers fire late. A known rate makes up for this much of that, or a high one could
	// not be reached.
	timerSlack = 5 * time.Millisecond
)

// A pacer decides when the calls of one credential to one host may be sent. Its times
// are nanoseconds on the transport's clock.
type pacer struct {
	clock *clock.Clock
	gap   int64 // between calls, if the rate is known
	host  string

	retries  retryBudget
	isReused atomic.Bool // its credential has made a second call

	mu    sync.Mutex
	line  []*waiter // in the order in which the calls were made
	timer *time.Timer

	soonest int64 // no waiter's deadline is earlier

	made, sent uint64
	sentAt     int64
	turnAt     int64 // the next call's, by the known rate
	inFlight   int

	blockedUntil int64
	blockedBy    int // the status

	// Until forgetAt, only allowed calls may be in flight. That is what is left of a
	// quota, or for want of one a guess, which grows with each success.
	allowed, growth   float64
	resetAt, forgetAt int64
	heardAfter        uint64 // so many had been sent when the quota was last heard

	// A quota that is spent gives size more calls in each period. Otherwise size is 0.
	size   int
	period time.Duration
}

type waiter struct {
	call    *call
	outcome chan error
}

// A call is one RoundTrip, which may send its request several times.
type call struct {
	pacer      *pacer
	made, sent uint64 // its places among its pacer's
	deadline   int64
	waited     bool
}

// moveTo puts c under p, where it is the latest unless it has a place already.
func (c *call) moveTo(p *pacer) {
	if p != c.pacer {
		c.pacer, c.made = p, 0
	}
}

// readyAt returns when the next call may be sent, unless an answer comes first.
func (p *pacer) readyAt(now int64) int64 {
	at := max(p.blockedUntil, p.turnAt)
	if now < p.forgetAt && float64(p.inFlight+1) > p.allowed {
		at = max(at, p.resetAt)
		if p.inFlight > 0 {
			at = max(at, p.sentAt+int64(probeGap))
		}
	}
	return at
}

// earliest returns the soonest that a call can go with so many ahead of it. A quota
// that calls in flight may not use up is no reason to give up yet.
func (p *pacer) earliest(ahead int, now int64) int64 {
	at := max(p.blockedUntil, p.turnAt, now)
	if now < p.forgetAt && p.allowed < 1 {
		at = max(at, p.resetAt)
	}
	at += times(ahead, p.gap)
	if now < p.forgetAt && p.size > 0 {
		at = max(at, max(p.blockedUntil, p.resetAt)+times(ahead/p.size, int64(p.period)))
	}
	return at
}

func times(n int, span int64) int64 {
	return int64(min(float64(n)*float64(span), float64(clock.Horizon)))
}

// send counts c as sent now, in a turn that was due at a time no later than that.
func (p *pacer) send(c *call, due, now int64) {
	p.sent++
	p.inFlight++
	c.sent, p.sentAt = p.sent, now
	if p.gap > 0 {
		p.turnAt = due + p.gap
	}
}

// await returns when c may be sent. hear must follow, unless there is an error.
func (p *pacer) await(ctx context.Context, c *call, now int64) error {
	w, err := p.join(c, now)
	if w == nil {
		return err
	}
	c.waited = true
	timer := time.NewTimer(time.Duration(c.deadline - now))
	defer timer.Stop()
	select {
	case err := <-w.outcome:
		return err
	case <-timer.C:
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	place, isInLine := p.placeOf(c)
	if !isInLine {
		return <-w.outcome
	}
	p.line = slices.Delete(p.line, place, place+1)
	return p.notSent(place, p.clock.Now())
}

// join gives c a place in the line, unless it may be sent now or cannot be in time.
func (p *pacer) join(c *call, now int64) (*waiter, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.made == 0 {
		p.made++
		c.made = p.made
	}
	if len(p.line) == 0 {
		if p.readyAt(now) <= now {
			p.send(c, now, now)
			return nil, nil
		}
		p.soonest = c.deadline
	}
	place, _ := p.placeOf(c)
	if len(p.line) >= mostWaiting || p.earliest(place, now) >= c.deadline {
		return nil, p.notSent(place, now)
	}
	w := &waiter{c, make(chan error, 1)}
	p.line, p.soonest = slices.Insert(p.line, place, w), min(p.soonest, c.deadline)
	if place < len(p.line)-1 { // a retry has put others back
		p.failLate(now)
	}
	p.advance(now)
	return w, nil
}

func (p *pacer) placeOf(c *call) (_ int, isInLine bool) {
	return slices.BinarySearchFunc(p.line, c.made, func(w *waiter, made uint64) int { return cmp.Compare(w.call.made, made) })
}

// notSent returns the error of a call that has so many ahead of it.
func (p *pacer) notSent(ahead int, now int64) error {
	return notSent(p.host, max(p.earliest(ahead, now), p.readyAt(now), now+int64(probeGap))-now)
}

// failLate fails the waiters whose time cannot come soon enough.
func (p *pacer) failLate(now int64) {
	if p.earliest(len(p.line), now) < p.soonest {
		return
	}
	ahead := 0
	p.soonest = math.MaxInt64
	p.line = slices.DeleteFunc(p.line, func(w *waiter) bool {
		if p.earliest(ahead, now) >= w.call.deadline {
			w.outcome <- p.notSent(ahead, now)
			return true
		}
		ahead++
		p.soonest = min(p.soonest, w.call.deadline)
		return false
	})
}

// advance sends the waiters whose time has come, and sets the timer for the rest.
func (p *pacer) advance(now int64) {
	for len(p.line) > 0 && p.readyAt(now) <= now {
		w := p.line[0]
		p.line = p.line[1:]
		p.send(w.call, max(p.readyAt(now), now-int64(timerSlack)), now)
		w.outcome <- nil
	}
	next := p.readyAt(now)
	switch {
	case len(p.line) == 0:
		if p.blockedBy == http.StatusServiceUnavailable && now >= p.blockedUntil {
			p.blockedBy, p.forgetAt = 0, 0 // all who waited have gone back
		}
	case p.timer == nil:
		p.timer = time.AfterFunc(time.Duration(next-now), func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.advance(p.clock.Now())
		})
	default:
		p.timer.Reset(time.Duration(next - now))
	}
}

// hear takes the answer to a call that was sent.
func (p *pacer) hear(c *call, a *advice, now int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlight--
	before := p.earliest(len(p.line), now)
	if a.isSuccess() && p.blockedBy == http.StatusServiceUnavailable && now < p.blockedUntil {
		// It sheds only some calls. To stop them all would make it idle.
		p.blockedBy, p.blockedUntil, p.forgetAt = 0, 0, 0
	}
	switch {
	case a.retryAfter > 0:
		p.block(a, a.retryAfter, now)
	case a.status == http.StatusTooManyRequests && a.hasQuota && a.remaining == 0:
		p.block(a, max(a.reset, probeGap), now)
	case a.status == http.StatusTooManyRequests:
		p.block(a, time.Second, now)
	case a.hasQuota:
		p.noteQuota(c, a, now)
	case a.isSuccess() && now >= p.blockedUntil:
		p.allowed, p.size = p.allowed+p.growth, 0
	}
	if p.earliest(len(p.line), now) > before {
		p.failLate(now)
	}
	if len(p.line) > 0 || p.blockedBy != 0 {
		p.advance(now)
	}
}

// spread lengthens a wait a little, so that other processes do not come back in step.
func spread(wait time.Duration) int64 { return int64(wait + rand.N(min(wait/20, time.Second)+1)) }

// block holds all calls. Afterwards they start again one at a time. That doubles with
// each round after an outage, but grows slowly under a quota, which will run out again.
func (p *pacer) block(a *advice, wait time.Duration, now int64) {
	p.noteSize(a, now)
	status := a.status
	if now < p.blockedUntil && p.blockedBy != http.StatusServiceUnavailable {
		status = p.blockedBy
	}
	if now+int64(wait) > p.blockedUntil {
		p.blockedUntil = now + spread(wait)
	}
	p.blockedBy, p.heardAfter = status, p.sent
	p.allowed, p.growth = 1, 0.05
	if status == http.StatusServiceUnavailable {
		p.growth = 1
	}
	p.resetAt, p.forgetAt = 0, p.blockedUntil+int64(time.Minute)
}

// noteQuota takes an answer's word if its call was sent after the last word was heard.
// Calls that overlap are answered in any order, so among those the least is the latest.
func (p *pacer) noteQuota(c *call, a *advice, now int64) {
	if c.sent > p.heardAfter {
		p.heardAfter = p.sent
	} else if float64(a.remaining) >= p.allowed || now < p.blockedUntil {
		return
	}
	p.noteSize(a, now)
	p.allowed, p.growth = float64(a.remaining), 1
	p.resetAt = now + spread(a.reset)
	p.forgetAt = p.resetAt + int64(time.Minute)
}

// noteSize takes the size and period of a quota. A period that the host does not state
// is at least the longest time to a reset that it has given since the last one.
func (p *pacer) noteSize(a *advice, now int64) {
	if now >= p.resetAt {
		p.period = 0
	}
	p.size, p.period = a.size, cmp.Or(a.period, max(p.period, a.reset))
}
