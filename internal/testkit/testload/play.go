// Package testload offers open-loop traffic to back ends behind some middleware. It
// is made for the virtual time of testing/synctest, where ten minutes of overload take
// seconds. A [Scene] is traffic written by hand, and an [App] is drawn from a seed.
package testload

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"
)

// Middleware is what is put to the test.
type Middleware = func(http.Handler) http.Handler

// Unguarded is the middleware that does nothing.
func Unguarded(next http.Handler) http.Handler { return next }

// A Call is one request, and what became of it. Its times count from the start of play.
type Call struct {
	Sent, Work time.Duration
	Patience   time.Duration // after which its client hangs up
	Path       string
	From       netip.Addr
	Backend    *Backend
	Stall      Span          // in which its work cannot begin
	Retries    int           // after a refusal, at once
	Streams    bool          // its answer is flushed before its work
	Upload     time.Duration // how long its body takes to come, before its work

	// Handle, unless nil, is the handler. It must call work, which waits for a
	// worker and uses it.
	Handle func(r *http.Request, work func())

	Admitted time.Duration // 0 unless it reached the handler
	Answered time.Duration // 0 unless that was in time
}

// A Span is a stretch of time.
type Span struct{ From, To time.Duration }

func (s Span) has(t time.Duration) bool { return s.From <= t && t < s.To }

// WorkFrom returns how long the call keeps a worker that it gets at t.
func (c *Call) WorkFrom(t time.Duration) time.Duration {
	if c.Stall.has(t) {
		return c.Stall.To - t + c.Work
	}
	return c.Work
}

type callKey struct{}

// Play sends the calls through guard, and returns when every client has its answer or
// has hung up.
func Play(calls []*Call, guard Middleware, seed uint64) {
	calls = slices.SortedStableFunc(slices.Values(calls), func(a, b *Call) int { return cmp.Compare(a.Sent, b.Sent) })
	began := time.Now()
	over, end := context.WithCancel(context.Background())
	backends := map[*Backend]workers{}
	var last time.Duration
	for _, c := range calls {
		if backends[c.Backend] == nil {
			backends[c.Backend] = c.Backend.start(over, seed)
		}
		last = max(last, c.Sent+c.Patience)
	}
	server := guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c, ctx := r.Context().Value(callKey{}).(*Call), over
		c.Admitted = time.Since(began)
		if c.Backend.Cancels {
			ctx = r.Context()
		}
		if c.Upload > 0 {
			_, _ = io.Copy(io.Discard, r.Body)
		}
		if c.Streams {
			_ = http.NewResponseController(w).Flush()
		}
		work := func() {
			backends[c.Backend].use(ctx, func() time.Duration { return c.WorkFrom(time.Since(began)) })
		}
		if c.Handle != nil {
			c.Handle(r, work)
		} else {
			work()
		}
		w.WriteHeader(http.StatusOK)
	}))
	var clients sync.WaitGroup
	for _, c := range calls {
		time.Sleep(c.Sent - time.Since(began))
		clients.Go(func() {
			if c.send(server) {
				c.Answered = time.Since(began)
			}
		})
	}
	time.Sleep(last + time.Millisecond - time.Since(began))
	end()
	clients.Wait()
}

// send reports whether the call was answered in time.
func (c *Call) send(server http.Handler) bool {
	// As on a real connection, the server sees the client go, but no deadline.
	ctx, hangUp := context.WithCancel(context.WithValue(context.Background(), callKey{}, c))
	defer time.AfterFunc(c.Patience, hangUp).Stop()
	r := &http.Request{
		Method: http.MethodGet, URL: &url.URL{Path: c.Path}, Body: http.NoBody,
		RemoteAddr: netip.AddrPortFrom(c.From, 50000).String(),
	}
	if c.Upload > 0 {
		r.Method, r.Body, r.ContentLength = http.MethodPost, io.NopCloser(lateBody(c.Upload)), -1
	}
	for try := 0; try <= c.Retries && ctx.Err() == nil; try++ {
		w := response{header: http.Header{}}
		server.ServeHTTP(&w, r.WithContext(ctx))
		if w.status == http.StatusOK && ctx.Err() == nil {
			return true
		}
	}
	return false
}

// A lateBody ends after so long.
type lateBody time.Duration

func (b lateBody) Read([]byte) (int, error) {
	time.Sleep(time.Duration(b))
	return 0, io.EOF
}

type response struct {
	header http.Header
	status int
}

func (w *response) Header() http.Header         { return w.header }
func (w *response) Write(p []byte) (int, error) { return len(p), nil }
func (w *response) WriteHeader(status int)      { w.status = status }
func (w *response) Flush()                      { w.status = cmp.Or(w.status, http.StatusOK) }

// goodput returns the part of a back end's time in a span that went into answers in time.
func goodput(calls []*Call, b *Backend, s Span) float64 {
	var useful time.Duration
	for _, c := range calls {
		if c.Backend == b && c.Answered > s.From {
			useful += max(min(c.Answered, s.To)-max(c.Answered-c.Work, s.From), 0)
		}
	}
	return min(float64(useful)/float64(s.To-s.From)/float64(b.Workers), 1)
}
