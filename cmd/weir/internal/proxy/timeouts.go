package proxy

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
)

const (
	defaultUpstreamTimeout = time.Minute

	never time.Duration = math.MaxInt64
)

// times are a route's waits. upstream is 0 if the policy leaves it out.
type times struct{ upstream, body time.Duration }

// timeouts holds the times of the routes that have their own, and under "" those of the rest.
type timeouts map[string]times

func newTimeouts(c httpguard.Config) *timeouts {
	c.StateFile = admission.NoStateFile // whether there is one is the guard's concern, as are the faults
	c, _ = c.Resolve()
	t := timeouts{"": {c.UpstreamTimeout, c.BodyTimeout}}
	for _, r := range c.Routes {
		if own := (times{cmp.Or(r.UpstreamTimeout, c.UpstreamTimeout), r.BodyTimeout}); own != t[""] {
			t[r.Name] = own
		}
	}
	return &t
}

func (t timeouts) of(r *http.Request, guard *httpguard.Guard) times {
	if len(t) == 1 {
		return t[""]
	}
	return cmp.Or(t[guard.Match(r)], t[""])
}

// forUpstream returns how long the upstream may be silent. A gRPC call has a deadline of
// its own, and a stream may rightly send no header for hours.
func (t times) forUpstream(isGRPC bool) time.Duration {
	if t.upstream == budget.None || t.upstream == 0 && isGRPC {
		return never
	}
	return cmp.Or(t.upstream, defaultUpstreamTimeout)
}

// A watchdog gives up on an upstream that is silent for too long.
type watchdog struct {
	limit time.Duration

	mu       sync.Mutex
	timer    *time.Timer
	answered bool
	ended    bool
	hungUp   bool        // and the clock runs from then
	unwatch  func() bool // stops waiting for a hang-up; or nil
}

func (d *watchdog) start(limit time.Duration, giveUp func()) {
	d.limit, d.timer = limit, time.AfterFunc(limit, giveUp)
}

// allowForBody gives the upstream this long from now, unless the clock runs from a hang-up.
func (d *watchdog) allowForBody(wait time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.ended && !d.hungUp {
		d.timer.Reset(wait)
	}
}

// allowForHeader is allowForBody, until the response has begun.
func (d *watchdog) allowForHeader(wait time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.ended && !d.answered && !d.hungUp {
		d.timer.Reset(wait)
	}
}

// afterHangUp gives the upstream this long from when client ends, in place of what an
// earlier call has said. Only the handler's goroutine calls it.
func (d *watchdog) afterHangUp(client context.Context, wait time.Duration) {
	if d.unwatch != nil {
		d.unwatch()
	}
	d.unwatch = context.AfterFunc(client, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.hungUp = true
		if !d.ended {
			d.timer.Reset(wait)
		}
	})
}

// gotHeader stops the clock.
func (d *watchdog) gotHeader() {
	if d.unwatch != nil {
		d.unwatch()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.answered = true
	d.timer.Stop()
}

func (d *watchdog) end() {
	if d.unwatch != nil {
		d.unwatch()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ended = true
	d.timer.Stop()
}
