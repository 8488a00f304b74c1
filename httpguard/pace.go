package httpguard

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/guard"
)

// This file tells auto limits when a request's pace is not the server's: its answer
// streams, or it waits for its client.

// pacedVisit returns w's visit if that meets an auto limit, and otherwise nil.
func (w *writer) pacedVisit() *visit {
	if v, ok := w.listener.(*visit); ok && v.Ticket.Needs(engine.NeedPace) {
		return v
	}
	return nil
}

func (w *writer) stream() {
	if v := w.pacedVisit(); v != nil && !w.streams {
		w.streams = true
		v.Ticket.Stream()
	}
}

// awaitClient begins to time one write, unless nothing depends on that. Work that is
// held goes on however slowly the client reads.
func (w *writer) awaitClient() *guard.ClientWait {
	v := w.pacedVisit()
	if v == nil || v.owner.held.Load() {
		return nil
	}
	if v.writes == nil {
		v.writes = guard.NewAnswerWait(v.Ticket)
	}
	v.writes.Begin()
	return v.writes
}

// A timedBody notes how long the handler waits for it. If a slow one finds no slot once
// it has come, its last read fails.
type timedBody struct {
	source  io.ReadCloser
	wait    *guard.ClientWait
	left    int64 // of its declared length; negative if it has none
	refusal atomic.Pointer[engine.Decision]
}

var errUploadRefused = errors.New("httpguard: the request was refused while its body was on its way")

func (v *visit) timeUpload() {
	if r := &v.request; r.Body != nil && r.Body != http.NoBody {
		v.upload = &timedBody{source: r.Body, wait: guard.NewUploadWait(v.Ticket), left: r.ContentLength}
		r.Body = v.upload
	}
}

// refuseUpload answers in place of the handler, which would blame the failed read on
// the client.
func (v *visit) refuseUpload() {
	w := v.writer.ResponseWriter
	v.writer.ResponseWriter = unsent{http.Header{}}
	w.Header().Del("Content-Encoding")
	v.rules.refuse(w, &v.request, v.route, *v.upload.refusal.Load(), engine.Quota{})
}

// unsent takes the answer of a handler whose request has been refused.
type unsent struct{ header http.Header }

func (u unsent) Header() http.Header     { return u.header }
func (unsent) WriteHeader(int)           {}
func (unsent) Write([]byte) (int, error) { return 0, errUploadRefused }

// untimed returns the body inside any that guards further out have put around it.
func untimed(body io.ReadCloser) io.ReadCloser {
	if timed, ok := body.(*timedBody); ok {
		return untimed(timed.source)
	}
	return body
}

func (b *timedBody) Read(p []byte) (int, error) {
	if b.refusal.Load() != nil {
		return 0, errUploadRefused
	}
	b.wait.Begin()
	n, err := b.source.Read(p)
	b.left -= int64(n)
	if b.left != 0 && !errors.Is(err, io.EOF) {
		b.wait.End()
		return n, err
	}
	if d := b.wait.Complete(); !d.Admitted() {
		b.refusal.Store(new(d))
		return 0, errUploadRefused
	}
	return n, err
}

// Close waits for the client too, since it reads what is left.
func (b *timedBody) Close() error {
	b.wait.Begin()
	defer b.wait.End()
	return b.source.Close()
}
