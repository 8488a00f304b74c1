package httpguard

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"os"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/request"
)

// On HTTP/1 a read deadline belongs to the socket. The server clears it at the
// end of the body and then watches the socket for a hang-up, so a deadline that
// is set after that cancels the handler when it lapses. A deadline is therefore
// left standing only on a body known to be unread. Any other is watched by a
// body, which sets one for the length of each read.

type deadliner interface{ SetReadDeadline(time.Time) error }

// declaresNoBody reports whether r's head announces no body. On HTTP/3 the head
// does not say whether the stream ends with it, so a request that is given
// something for having no body must be served [withoutBody].
func declaresNoBody(r *http.Request) bool {
	return r.ContentLength == 0 || r.ContentLength < 0 && r.ProtoMajor == 3
}

func withoutBody(r *http.Request) *http.Request {
	bare := *r
	bare.Body, bare.ContentLength = http.NoBody, 0
	return &bare
}

// serverBody is the type of an HTTP/1 body as the server hands it over.
var serverBody = sync.OnceValue(func() reflect.Type {
	r, _ := http.ReadRequest(bufio.NewReader(strings.NewReader("PUT / HTTP/1.0\r\nContent-Length: 1\r\n\r\n")))
	return reflect.TypeOf(r.Body)
})

// probe reports whether an HTTP/1 body has yet to be read to its end, if that
// can be known without waiting or sending 100 Continue.
func probe(r *http.Request) (unread, known bool) {
	body := untimed(r.Body)
	if ahead, ok := body.(*aheadBody); ok {
		return false, ahead.isComplete()
	}
	if r.ContentLength <= 0 || reflect.TypeOf(body) != serverBody() {
		return false, false
	}
	_, err := body.Read(nil)
	return err == nil, true
}

func (rt *route) boundsBody() bool { return rt.maxBody != unlimited || rt.bodyTimeout != unlimited }

// needsWatching reports whether the bounds on r's body take more than its
// declared length and a standing deadline.
func needsWatching(w http.ResponseWriter, r *http.Request, rt *route, movable bool) bool {
	switch {
	case r.Body == nil || !rt.boundsBody():
		return false
	case movable || r.ContentLength < 0:
		return true
	case r.ProtoMajor != 1 || deadlinerFor(w, r, rt.bodyTimeout) == nil:
		return false
	}
	unread, _ := probe(r)
	return !unread
}

// deadlinerFor returns nil if the timeout cannot be applied, or need not be.
func deadlinerFor(w http.ResponseWriter, r *http.Request, timeout time.Duration) deadliner {
	if timeout == unlimited || timeout >= readTimeout(r) {
		return nil
	}
	conn, _ := ability[deadliner](w)
	return conn
}

func readTimeout(r *http.Request) time.Duration {
	if server, ok := r.Context().Value(http.ServerContextKey).(*http.Server); ok && server.ReadTimeout > 0 {
		return server.ReadTimeout
	}
	return unlimited
}

func setBodyDeadline(w http.ResponseWriter, r *http.Request, timeout time.Duration) {
	if conn := deadlinerFor(w, r, timeout); conn != nil && r.Body != nil {
		_ = conn.SetReadDeadline(time.Now().Add(timeout)) // fails only on a closed connection
	}
}

// abandonBody keeps the sender of a refused request from delaying the answer.
// Before it answers, an HTTP/1 server waits for the rest of the body unless the
// connection is to close, and even then it reads on afterwards.
func abandonBody(w http.ResponseWriter, r *http.Request, v *visit) {
	const (
		smallBody = 4 << 10
		moment    = 25 * time.Millisecond  // for a small body to arrive, which saves the connection
		linger    = 500 * time.Millisecond // for the answer to be read before a reset can destroy it
	)
	if r.ContentLength == 0 || r.ProtoMajor != 1 {
		return
	}
	for v := range v.outwards {
		if v.body != nil && v.body.detach() {
			return
		}
	}
	unread, known := probe(r)
	if known && !unread {
		return
	}
	conn, ok := ability[deadliner](w)
	wait := moment
	if !ok || !known || r.ContentLength > smallBody {
		wait = linger
		w.Header().Set("Connection", "close")
	}
	if ok {
		_ = conn.SetReadDeadline(time.Now().Add(wait))
	}
}

// A body enforces a route's bounds on a request's body as it is read.
type body struct {
	source      io.ReadCloser
	ticket      request.Ticket
	length      int64 // declared, or -1
	admitted    time.Time
	readTimeout time.Duration // the server's
	http1       bool
	direct      bool // source is the HTTP/1 server's own, so finished is exact

	mu       sync.Mutex // never held across a read
	conn     deadliner  // nil if there is none, or once it is no longer this request's
	max      int64
	deadline time.Time // or zero
	read     int64
	finished bool
	draining bool  // the server may wait for the rest at any time, so the deadline stands between reads
	err      error // why it was cut
}

func newBody(w http.ResponseWriter, r *http.Request, rt *route, t request.Ticket) *body {
	b := &body{source: r.Body, ticket: t, length: r.ContentLength, admitted: time.Now(), readTimeout: readTimeout(r), http1: r.ProtoMajor == 1}
	b.conn, _ = ability[deadliner](w)
	if b.http1 {
		unread, known := probe(r)
		b.direct, b.finished = known, known && !unread
	}
	b.bound(rt)
	return b
}

// bound applies a route's bounds in place of any earlier ones.
func (b *body) bound(rt *route) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.max, b.deadline = rt.maxBody, time.Time{}
	if timeout := min(rt.bodyTimeout, b.readTimeout); timeout != unlimited {
		b.deadline = b.admitted.Add(timeout)
	}
}

// extend keeps a wait that was the guard's own from counting against the client.
func (b *body) extend(waited time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.admitted = b.admitted.Add(waited)
	if !b.deadline.IsZero() {
		b.deadline = b.deadline.Add(waited)
	}
	if b.draining {
		b.arm()
	}
}

func (b *body) Read(p []byte) (int, error) {
	room, err := b.beforeRead()
	if err != nil {
		return 0, err
	}
	if int64(len(p)) > room {
		p = p[:room+1] // one byte more tells a body at the cap from one over it
	}
	n, err := b.source.Read(p)
	if b.afterRead(n, err) {
		b.ticket.Refuse(engine.TooLarge)
		return int(room), b.cut()
	}
	return n, err
}

func (b *body) beforeRead() (room int64, err error) {
	b.mu.Lock()
	switch {
	case b.err != nil:
	case max(b.length, b.read) > b.max:
		defer b.ticket.Refuse(engine.TooLarge) // once unlocked
		b.err = &http.MaxBytesError{Limit: b.max}
	case !b.finished && !b.deadline.IsZero() && time.Now().After(b.deadline):
		b.err = os.ErrDeadlineExceeded
	default:
		b.arm()
	}
	defer b.mu.Unlock()
	return b.max - b.read, b.err
}

func (b *body) afterRead(n int, err error) (over bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ended := err != nil && !errors.Is(err, os.ErrDeadlineExceeded); ended || !b.draining {
		b.disarm()
	}
	b.read += int64(n)
	b.finished = b.finished || errors.Is(err, io.EOF)
	return b.read > b.max
}

func (b *body) cut() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.err = &http.MaxBytesError{Limit: b.max}
	return b.err
}

// Close waits for the client too, since it reads what is left.
func (b *body) Close() error {
	b.mu.Lock()
	b.arm()
	b.mu.Unlock()
	err := b.source.Close()
	var end error
	if b.direct {
		end = io.EOF // the server reads no more of it, and may be watching the socket
	}
	b.afterRead(0, end)
	return err
}

// arm sets the deadline for one wait. It leaves a moment in which a body that
// other middleware has buffered can be read without the deadline lapsing.
func (b *body) arm() {
	const moment = 100 * time.Millisecond
	if b.conn != nil && !b.finished && !b.deadline.IsZero() {
		_ = b.conn.SetReadDeadline(time.Now().Add(max(time.Until(b.deadline), moment)))
	}
}

func (b *body) disarm() {
	if b.conn != nil && !b.finished && !b.deadline.IsZero() {
		_ = b.conn.SetReadDeadline(time.Time{})
	}
}

func (b *body) complete() bool { return b.finished || b.read == b.length }

// boundDrain stops an HTTP/1 server from waiting without end for the rest of
// the body before it sends the response header.
func (b *body) boundDrain(h http.Header) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case !b.http1 || b.conn == nil || b.complete() || b.err == nil && b.deadline.IsZero():
	case b.direct && b.err == nil:
		b.draining = true
		b.arm()
	default:
		h.Set("Connection", "close")
	}
}

// detach leaves the connection's deadline to others from now on, and reports
// whether the whole body has been read.
func (b *body) detach() (complete bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.conn = nil
	return b.complete()
}

// end bounds the server's own wait for the rest, once the handler has returned.
func (b *body) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.http1 && !b.complete() {
		b.arm()
	}
	b.conn = nil
}
