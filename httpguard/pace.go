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

func (w *writer) isPaced() bool { return w.visit != nil && w.visit.Ticket.Needs(engine.NeedPace) }

func (w *writer) stream() {
	if w.isPaced() && !w.streams {
		w.streams = true
		w.visit.Ticket.Stream()
	}
}

// awaitClient begins to time one write, unless nothing depends on that. Work that is
// held goes on however slowly the client reads.
func (w *writer) awaitClient() *guard.ClientWait {
	if !w.isPaced() || w.visit.owner.IsHeld() {
		return nil
	}
	t := w.visit.writeTimer()
	if t.client == nil {
		t.client = guard.NewAnswerWait(w.visit.Ticket)
	}
	t.client.Begin()
	return t.client
}

// A timedBody notes how long the handler waits for it. If a slow one finds no slot once
// it has come, its last read fails.
type timedBody struct {
	source io.ReadCloser
	flow   *flow
	wait   *guard.ClientWait
	left   int64 // of its declared length; negative if it has none
}

func (v *visit) timeUpload() {
	if r := &v.request; r.Body != nil && r.Body != http.NoBody {
		r.Body = &timedBody{r.Body, v.flow(), guard.NewUploadWait(v.Ticket), r.ContentLength}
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
	if err := b.flow.refused(); err != nil {
		return 0, err
	}
	b.wait.Begin()
	n, err := b.source.Read(p)
	b.left -= int64(n)
	if b.left != 0 && !errors.Is(err, io.EOF) {
		b.wait.End()
		return n, err
	}
	if refusal := b.flow.hear(b.wait.Complete()); refusal != nil {
		return 0, refusal
	}
	return n, err
}

// Close waits for the client too, since it reads what is left.
func (b *timedBody) Close() error {
	b.wait.Begin()
	defer b.wait.End()
	return b.source.Close()
}
