package proxy

import (
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// A client may keep the proxy waiting this long for each step of a body.
const (
	uploadStep     = 64 << 10
	uploadPatience = 30 * time.Second
)

// An upload is a request's body on its way upstream. It may be of any size, but
// must keep pace, or a few stalled ones would hold every slot. Time in which the
// upstream is not reading does not count.
type upload struct {
	source   io.ReadCloser
	original io.Closer // under source, whose Close does nothing
	length   int64     // declared, or -1
	http1    bool
	patience time.Duration // for each step
	upstream receiver
	begun    atomic.Bool // somebody has read from it, so it cannot be sent again

	mu        sync.Mutex               // never held across a read
	conn      *http.ResponseController // nil once the handler has returned
	read      int64
	waited    time.Duration // in this step
	unpaced   bool
	complete  bool
	abandoned bool // by the upstream, so a failed read is not the client's fault
	err       error
}

// A receiver is the upstream's side of an upload.
type receiver interface {
	// awaitClient stops the upstream's clock, and resumeUpstream starts it anew.
	awaitClient()
	resumeUpstream()
	awaitUpstream()
}

func newUpload(w http.ResponseWriter, r *http.Request, upstream receiver) *upload {
	u := &upload{original: r.Body, patience: uploadPatience, upstream: upstream, length: r.ContentLength, http1: r.ProtoMajor == 1, conn: http.NewResponseController(w)}
	// Otherwise HTTP/1 discards the rest of the body when the response begins.
	_ = u.conn.EnableFullDuplex()
	return u
}

func (u *upload) Read(p []byte) (int, error) {
	u.upstream.awaitClient()
	n, err := u.readInPace(p)
	u.upstream.resumeUpstream()
	if u.failure() != nil {
		u.upstream.awaitUpstream()
	}
	return n, err
}

func (u *upload) readInPace(p []byte) (int, error) {
	u.begun.Store(true)
	began := time.Now()
	timer := time.AfterFunc(u.patience-u.waited, u.interrupt)
	n, err := u.source.Read(p)
	timer.Stop()

	u.mu.Lock()
	defer u.mu.Unlock()
	u.waited += time.Since(began)
	if u.read%uploadStep+int64(n) >= uploadStep {
		u.waited = 0
	}
	u.read += int64(n)
	if errors.Is(err, io.EOF) || u.read == u.length {
		u.complete = true
	} else if u.err == nil && !u.abandoned {
		u.err = err
	}
	return n, err
}

// Close leaves an unread body to a second try. ReverseProxy closes it in the end.
func (u *upload) Close() error {
	if u.begun.Load() {
		u.abandon()
	}
	return nil
}

// abandon ends a read that waits for an HTTP/2 client, which on a stream may have nothing
// to send. Until that read returns, HTTP/2's transport tells of no failure.
func (u *upload) abandon() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.conn != nil && !u.http1 && !u.complete {
		u.abandoned = true
		u.original.Close()
	}
}

// interrupt fails the read that is waiting.
func (u *upload) interrupt() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.conn != nil && !u.complete && !u.unpaced {
		u.err = os.ErrDeadlineExceeded
		_ = u.conn.SetReadDeadline(time.Unix(1, 0)) // fails only on a closed connection
	}
}

// failure returns why the body could not be read, or nil.
func (u *upload) failure() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.err
}

// answered notes that the response, with header h, is about to begin. From then on
// the body may be one half of a conversation, and need not keep pace.
func (u *upload) answered(h http.Header) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.unpaced = true
	if u.http1 && !u.complete {
		h.Set("Connection", "close") // the rest may never be read
	}
}

// end bounds the server's own wait for the rest of the body.
func (u *upload) end() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.http1 && !u.complete && u.err == nil {
		_ = u.conn.SetReadDeadline(time.Now().Add(time.Second))
	}
	u.conn = nil
}
