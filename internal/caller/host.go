package caller

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/endpoint"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/keying"
)

// A host limits the calls in flight to one server while that is overloaded, as an auto
// limit in front of it would.
type host struct {
	name  string
	clock *clock.Clock
	pool  overload.Pool

	retries   retryBudget // what it has lent to its credentials
	newcomers newcomers
}

func newHost(name string, c *clock.Clock) *host {
	h := &host{name: name, clock: c}
	h.pool.Configure(overload.Terms{Auto: true, Remote: true, Min: 1, Max: 1 << 20, AutoWait: true, MaxWaiting: mostWaiting})
	return h
}

// A NotSentError says that a call was not sent, since its host cannot take it in time.
type NotSentError struct {
	Host       string
	RetryAfter time.Duration // about when it is worth trying again
}

func (e *NotSentError) Error() string {
	return fmt.Sprintf("weir: not sent, since %s is limiting calls or is overloaded; try again in %v", e.Host, e.RetryAfter.Round(time.Millisecond))
}

func notSent(host string, wait int64) error { return &NotSentError{host, time.Duration(wait)} }

// takeSlot returns when the host has room for r, and sets the endpoint of who.
func (h *host) takeSlot(r *http.Request, who *overload.Caller, c *call, now int64) (overload.Slot, error) {
	h.pool.Lock()
	// The tree keeps a path's word once it has recurred; here all clients are one.
	who.Endpoint = h.pool.Find(&endpoint.Request{Method: r.Method, Path: r.URL.Path}, keying.Key{}, now)
	if h.pool.HasRoom(who, false, now) {
		defer h.pool.Unlock()
		return h.pool.Take(who, nil, now), nil
	}
	h.pool.Unlock()
	w, patience := h.pool.Join(who, c.deadline-now, now)
	if w == nil {
		return overload.Slot{}, notSent(h.name, int64(h.pool.Refuse(who.Endpoint, now)))
	}
	defer h.pool.Leave(w)
	c.waited = true
	timer := time.NewTimer(time.Duration(patience))
	defer timer.Stop()
	select {
	case <-w.Wake:
	case <-timer.C:
	case <-r.Context().Done():
		return overload.Slot{}, context.Cause(r.Context())
	}
	now = h.clock.Now()
	if w.State() != overload.Called {
		return overload.Slot{}, notSent(h.name, int64(h.pool.Refuse(who.Endpoint, now)))
	}
	h.pool.Lock()
	defer h.pool.Unlock()
	return h.pool.Take(who, w, now), nil
}

// endOf says what the time of a call tells of its host.
func endOf(a *advice) overload.End {
	switch {
	case a.isRefusal():
		return overload.Unmeasured // it has a guard of its own
	case a.isSuccess():
		return overload.Served
	}
	return overload.Failed
}
