package httpguard

import (
	"errors"
	"io"
	"net/http"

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

// A timedBody notes how long the handler waits for it.
type timedBody struct {
	source io.ReadCloser
	wait   *guard.ClientWait
	left   int64 // of its declared length; negative if it has none
}

func timeUpload(r *http.Request, t engine.Ticket) {
	if r.Body != nil && r.Body != http.NoBody {
		r.Body = &timedBody{r.Body, guard.NewUploadWait(t), r.ContentLength}
	}
}

// untimed returns the body inside any that guards further out have put around it.
func untimed(body io.ReadCloser) io.ReadCloser {
	if timed, ok := body.(*timedBody); ok {
		return untimed(timed.source)
	}
	return body
}

func (b *timedBody) Read(p []byte) (int, error) {
	b.wait.Begin()
	n, err := b.source.Read(p)
	b.left -= int64(n)
	if b.left == 0 || errors.Is(err, io.EOF) {
		b.wait.Complete()
	} else {
		b.wait.End()
	}
	return n, err
}

// Close waits for the client too, since it reads what is left.
func (b *timedBody) Close() error {
	b.wait.Begin()
	defer b.wait.End()
	return b.source.Close()
}
