package httpguard

import (
	"fmt"
	"net/http"
	"time"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/caller"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/internal/overload"
)

// A RoundTripper is what [Transport] returns. It is safe for concurrent use, and needs
// no closing.
type RoundTripper struct {
	next  http.RoundTripper
	calls *caller.Transport
}

// A NotSentError is the error of a call that [Transport] did not send, because its Host
// could not take it in time. RetryAfter says when it is worth trying again.
type NotSentError = caller.NotSentError

// TransportStats are the totals of a [RoundTripper]: its Calls, those that were Delayed
// and for what Delay in all, those that were NotSent, the answers that Refused with 429
// or 503, and its Retries.
type TransportStats = caller.Stats

// A TransportOption is an option of [Transport].
type TransportOption struct{ set func(*caller.Settings) }

// Transport returns a transport that sends through next, or with nil through
// [http.DefaultTransport], and goes no faster than each host can take. A healthy host is
// never delayed. For each host and credential:
//
//   - It obeys Retry-After, RateLimit and X-RateLimit-*. Calls wait in order. One that
//     cannot be sent before its deadline, or in two minutes, fails with a [NotSentError].
//   - It sends a call again after a 429, and an idempotent one after a 503, if its body
//     can be replayed. Retries come to about a tenth of the successes. The caller gets the
//     host's last answer.
//   - It limits the calls in flight to a host whose latency shows it to be overloaded.
//
// A call under a guarded request's context carries that request's priority; see
// [Config.TrustPriorityFrom]. Share one Transport among all calls.
func Transport(next http.RoundTripper, opts ...TransportOption) *RoundTripper {
	if next == nil {
		next = http.DefaultTransport
	}
	var s caller.Settings
	for _, o := range opts {
		o.set(&s)
	}
	return &RoundTripper{next, caller.New(next, s)}
}

// WithRate spaces the calls of each host and credential evenly, for a host whose rate
// is known and that does not announce it. It panics unless the rate is positive.
func WithRate(r budget.Rate) TransportOption {
	if r.Count < 1 || r.Per <= 0 {
		panic(fmt.Sprintf("httpguard: WithRate(%v): want a positive rate, such as budget.PerSecond(10)", r))
	}
	return TransportOption{func(s *caller.Settings) { s.Gap = (r.Per-1)/time.Duration(r.Count) + 1 }}
}

// WithoutRetries sends each call at most once.
func WithoutRetries() TransportOption {
	return TransportOption{func(s *caller.Settings) { s.NoRetries = true }}
}

// RoundTrip implements [http.RoundTripper].
func (t *RoundTripper) RoundTrip(r *http.Request) (*http.Response, error) {
	class := max(guard.ClassOf(r.Context()), overload.High) // the reserves are each guard's own
	return t.calls.RoundTrip(withPriority(r, class), class)
}

// Stats reads the transport's totals.
func (t *RoundTripper) Stats() TransportStats { return t.calls.Stats() }

// CloseIdleConnections passes on the call of [http.Client.CloseIdleConnections].
func (t *RoundTripper) CloseIdleConnections() {
	(&http.Client{Transport: t.next}).CloseIdleConnections()
}
