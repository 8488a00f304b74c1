package engine

import (
	"time"

	"github.com/weir/weir/internal/tracker"
)

// A Decision is admission.Decision.
type Decision struct {
	Reason     Reason
	Shadow     bool
	Limit      string
	RetryAfter time.Duration
}

// Admitted reports whether the request may go on.
func (d Decision) Admitted() bool { return d.Reason == 0 || d.Shadow }

// A Reason is admission.Reason, value for value.
type Reason uint8

// The reasons, and one more than the last of them.
const (
	RateLimited Reason = iota + 1
	ClientConcurrency
	GroupConcurrency
	Banned
	TableFull
	TooCostly
	Denied
	DeniedCountry
	Braked
	TooLarge
	Malformed
	UnknownRoute
	SessionLimit
	Sniffed
	TimedOut
	Unavailable
	Overloaded
	Uncharged
	Reasons
)

var codes = [Reasons]string{
	"none", "rate_limited", "client_concurrency", "group_concurrency", "banned", "table_full", "too_costly",
	"denied", "denied_country", "braked", "too_large", "malformed", "unknown_route", "session_limit",
	"sniffed", "timed_out", "unavailable", "overloaded", "uncharged",
}

func (r Reason) String() string {
	if r >= Reasons {
		return "unknown"
	}
	return codes[r]
}

// Known makes a reason from outside the package safe to count.
func (r Reason) Known() Reason {
	if r == 0 || r >= Reasons {
		return Unavailable
	}
	return r
}

// refusal restates a tracker's verdict.
func (l *Limit) refusal(verdict tracker.Verdict, wait int64) Decision {
	reason, retry := RateLimited, time.Duration(wait)
	switch {
	case verdict == tracker.Spent:
	case verdict == tracker.Busy && l.Slots == nil && !l.Spec.Holds():
		retry = time.Second // others were still waiting for the tokens
	case verdict == tracker.Banned:
		reason = Banned
	case verdict == tracker.TooCostly:
		reason = TooCostly
	case verdict == tracker.Full:
		reason, retry = TableFull, time.Second
	case verdict == tracker.Unavailable:
		reason, retry = Unavailable, time.Second
	case l.Key.Global() && (l.Auto() || l.Queues()):
		reason, retry = Overloaded, time.Second
	case l.Key.Global():
		reason, retry = GroupConcurrency, time.Second
	default:
		reason, retry = ClientConcurrency, time.Second
	}
	return Decision{Reason: reason, Limit: l.Name, RetryAfter: retry}
}

// A Quota is admission.Quota.
type Quota struct {
	Limit           string
	Size, Remaining int
	Period, Reset   time.Duration
}

func quotaOf(l *Limit, level tracker.Level) Quota {
	return Quota{l.Name, level.Size, level.Remaining, time.Duration(level.Period), time.Duration(level.Reset)}
}
