// Package caller is the calling side: httpguard.Transport, whose comment is the contract.
//
// A call waits for its credential's pacer, which follows the host's headers, and then
// for a slot of its host, which follows the host's latency.
package caller

import (
	"bytes"
	"cmp"
	"context"
	"hash/maphash"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/overload"
)

const (
	mostHosts, mostPacers = 256, 8192
	mostTries             = 5
	largestRefusal        = 64 << 10        // that is kept while its call waits to be sent again
	slowestRefusal        = 5 * time.Second // likewise
)

// Settings are a transport's options.
type Settings struct {
	Gap       time.Duration // between calls, or 0
	NoRetries bool
}

// A Transport is safe for concurrent use.
type Transport struct {
	next     http.RoundTripper
	settings Settings
	clock    *clock.Clock
	seed     maphash.Seed

	mu     sync.Mutex
	hosts  *simplelru.LRU[string, *host]
	pacers *simplelru.LRU[uint64, *pacer] // by a hash of the host and the credential
	tokens [1024]knownToken

	calls, delayed, notSent, refused, retries atomic.Uint64
	delay                                     atomic.Int64
}

// Stats are a transport's totals.
type Stats struct {
	Calls   uint64 // made by the program
	Delayed uint64 // of those, held back for some time
	NotSent uint64 // of those, failed by the transport
	Refused uint64 // answers of 429 and 503
	Retries uint64
	Delay   time.Duration
}

// New returns a transport that sends through next.
func New(next http.RoundTripper, s Settings) *Transport {
	t := &Transport{next: next, settings: s, clock: clock.New(nil), seed: maphash.MakeSeed()}
	t.hosts, _ = simplelru.NewLRU[string, *host](mostHosts, nil) // fails only for no room
	t.pacers, _ = simplelru.NewLRU[uint64, *pacer](mostPacers, nil)
	return t
}

// Stats reads the totals.
func (t *Transport) Stats() Stats {
	return Stats{t.calls.Load(), t.delayed.Load(), t.notSent.Load(), t.refused.Load(), t.retries.Load(), time.Duration(t.delay.Load())}
}

// find returns r's pacer and host, and whether this is its credential's first call.
func (t *Transport) find(r *http.Request) (_ *pacer, _ *host, isFirst bool) {
	key, _ := t.keyOf(r, r.Header["Cookie"])
	t.mu.Lock()
	defer t.mu.Unlock()
	h, ok := t.hosts.Get(r.URL.Host)
	if !ok {
		h = newHost(r.URL.Host, t.clock)
		t.hosts.Add(h.name, h)
	}
	p, ok := t.pacers.Get(key)
	if !ok {
		p = &pacer{clock: t.clock, gap: int64(t.settings.Gap), host: h.name}
		t.pacers.Add(key, p)
	} else if !p.isReused.Load() {
		h.newcomers.noteReuse(p)
	}
	return p, h, !ok
}

// RoundTrip sends r, as a call of some class.
func (t *Transport) RoundTrip(r *http.Request, class overload.Class) (*http.Response, error) {
	t.calls.Add(1)
	own, h, isFirst := t.find(r)
	now := t.clock.Now()
	c := &call{pacer: own, deadline: now + int64(longestWait)}
	if deadline, ok := r.Context().Deadline(); ok {
		c.deadline = min(c.deadline, now+int64(min(time.Until(deadline), longestWait)))
	}
	var last *http.Response
	for try := 1; ; try++ {
		if isFirst {
			c.moveTo(h.newcomers.pacerFor(own, now))
		}
		resp, a, wasSent, err := t.send(r, class, c, h, now)
		if isFirst && try == 1 {
			h.newcomers.hear(own, &a, now)
		}
		if err == nil {
			t.followCookies(r, resp, own)
		}
		switch {
		case !wasSent && last != nil:
			return unlessEnded(r.Context(), last)
		case !wasSent:
			t.notSent.Add(1)
			return nil, cmp.Or(endOfContext(r.Context()), err)
		case a.isSuccess():
			c.pacer.retries.earn(retryReserve)
			h.retries.earn(0)
			return resp, nil
		case !a.isRefusal():
			return resp, err
		}
		t.refused.Add(1)
		again := t.prepareRetry(r, resp, &a, c, h, try)
		if again == nil {
			return unlessEnded(r.Context(), resp)
		}
		r, last, now = again, resp, t.clock.Now()
	}
}

// endOfContext returns the error of a context that has ended. A wait until its deadline
// may end just before the context does.
func endOfContext(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < time.Millisecond {
		return cmp.Or(context.Cause(ctx), context.DeadlineExceeded)
	}
	return context.Cause(ctx)
}

// unlessEnded returns a refusal as the call's answer, if the caller still wants one.
func unlessEnded(ctx context.Context, refusal *http.Response) (*http.Response, error) {
	err := endOfContext(ctx)
	if err == nil {
		return refusal, nil
	}
	if refusal.Body != nil {
		_ = refusal.Body.Close()
	}
	return nil, err
}

// send makes one try.
func (t *Transport) send(r *http.Request, class overload.Class, c *call, h *host, now int64) (_ *http.Response, a advice, wasSent bool, err error) {
	p, began, isRetry := c.pacer, now, c.sent != 0
	c.waited = false
	who := overload.Caller{Class: class}
	var slot overload.Slot
	err = p.await(r.Context(), c, now)
	if err == nil {
		defer func() { p.hear(c, &a, now) }()
		if c.waited {
			now = t.clock.Now()
		}
		slot, err = h.takeSlot(r, &who, c, now)
	}
	if c.waited {
		now = t.clock.Now()
		t.delay.Add(now - began)
	}
	if err != nil {
		if r.Body != nil {
			_ = r.Body.Close() // as a RoundTripper must
		}
		return nil, a, false, err
	}
	if isRetry {
		t.retries.Add(1)
	} else if c.waited {
		t.delayed.Add(1)
	}
	defer func() {
		now = t.clock.Now()
		h.pool.Release(slot, &who, endOf(&a), now)
	}()
	resp, err := t.next.RoundTrip(r)
	if err == nil {
		a = adviceOf(resp)
	}
	return resp, a, true, err
}

// prepareRetry returns the request to send next once that is due, or nil if the refusal
// is the answer.
func (t *Transport) prepareRetry(r *http.Request, refusal *http.Response, a *advice, c *call, h *host, try int) *http.Request {
	hasBody := r.Body != nil && r.Body != http.NoBody
	isSafe := (!hasBody || r.GetBody != nil) && (a.status == http.StatusTooManyRequests || isIdempotent(r))
	// After a 429 the pacer holds all calls. A 503 may be about this one alone.
	wait := a.retryAfter
	if wait == 0 && a.status == http.StatusServiceUnavailable {
		wait = probeGap<<try + rand.N(probeGap<<try)
	}
	inTime := t.clock.Now()+int64(wait) < c.deadline
	if t.settings.NoRetries || try == mostTries || !isSafe || !inTime {
		return nil
	}
	isPaid := c.pacer.retries.spendOrBorrow(&h.retries)
	if !isPaid || !keepBody(refusal) {
		return nil
	}
	if a.status == http.StatusServiceUnavailable {
		timer := time.NewTimer(time.Duration(spread(wait)))
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-r.Context().Done():
			return nil
		}
	}
	again := *r
	if hasBody {
		body, err := r.GetBody()
		if err != nil {
			return nil
		}
		again.Body = body
	}
	return &again
}

func isIdempotent(r *http.Request) bool {
	switch r.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return r.Header.Get("Idempotency-Key") != "" || r.Header.Get("X-Idempotency-Key") != ""
}

// keepBody reads an answer into memory, which frees its connection. It reports false if
// that cannot be done. The body can still be read whole, unless it has stalled.
func keepBody(resp *http.Response) bool {
	if resp.Body == nil {
		return true
	}
	source := resp.Body
	stalled := time.AfterFunc(slowestRefusal, func() { _ = source.Close() })
	read, err := io.ReadAll(io.LimitReader(source, largestRefusal))
	stalled.Stop()
	if err != nil || len(read) == largestRefusal {
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(bytes.NewReader(read), source), source}
		return false
	}
	_ = source.Close()
	resp.Body = io.NopCloser(bytes.NewReader(read))
	return true
}
