package engine

import (
	"github.com/weir/weir/internal/tracker"
)

// Measured is what a request had left of one limit. Its Size is 0 if there was none.
type Measured struct {
	tracker.Level
	Limit *Limit
	At    int64 // the Unix time, in nanoseconds, that Reset counts from
}

// Quotas returns what the request has left of each rate and window that it has met.
func (a *Account) Quotas() (quotas []Quota) {
	now := a.Route.Engine().Clock.Now()
	for i := range a.charges {
		c := &a.charges[i]
		if level := c.level(now); level.Size > 0 {
			quotas = append(quotas, quotaOf(c.limit, level))
		}
	}
	return quotas
}

// level is up to date for a local limit. For a shared one it is the store's answer.
func (c *charge) level(now int64) tracker.Level {
	if c.limit.Shared && c.answer.Level.Size > 0 {
		return c.answer.Level
	}
	return c.limit.Tracker.Peek(c.spec(), c.key, now)
}

// measureAgain finds the tightest quota anew, after tokens have been given back.
func (a *Account) measureAgain() {
	if !a.measures {
		return
	}
	now := a.Route.Engine().Clock.Now()
	a.setQuota(nil, tracker.Level{}, now)
	for i := range a.charges {
		if c := &a.charges[i]; a.describes(c) && c.terms != termsAwaited {
			a.tighten(c.limit, c.level(now), now)
		}
	}
}

// describes reports whether a charge that was made has a say in the quota.
func (a *Account) describes(c *charge) bool {
	l := c.limit
	return !c.shadow && (l.Advertise || !a.Route.Advertises && !l.Spec.Failures() && l.Unit == "")
}

// tighten makes the quota describe l if that has less left, or as little for longer.
func (a *Account) tighten(l *Limit, level tracker.Level, now int64) {
	q := &a.Measured
	longer := level.Remaining == q.Remaining && level.Reset > q.Reset
	if level.Size > 0 && (q.Size == 0 || level.Remaining < q.Remaining || longer) {
		a.setQuota(l, level, now)
	}
}

func (a *Account) setQuota(l *Limit, level tracker.Level, now int64) {
	a.Measured.Level, a.Measured.Limit, a.Measured.At = level, l, a.Route.Engine().Clock.Wall(now)
	switch {
	case a.quota == nil:
	case l == nil:
		*a.quota = Quota{}
	default:
		*a.quota = quotaOf(l, level)
	}
}
