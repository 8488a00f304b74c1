package guard

import (
	"sync"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/request"
)

const (
	// A call this short has only copied to or from a buffer.
	instant = 100 * time.Microsecond

	// An upload gives up its slots almost as soon as it waits, or a few stalled ones
	// would pass for a queue. It takes them again when it is complete.
	shortPatience = 2 * time.Millisecond

	// An answer gives them up for good, so a hiccup must not be enough. Nor is it for an
	// upload that had to queue: others would take its slot, and all would then come at once.
	longPatience = 100 * time.Millisecond
)

// A ClientWait adds up the time that a request spends waiting for its client, in one
// direction. To an auto limit, a slow client would look like a slow server, and others
// would be shed for it. So a request that has waited for long gives up its auto slots.
//
// A nil ClientWait does nothing. Any other is safe for concurrent use.
type ClientWait struct {
	ticket   request.Ticket
	upload   bool
	patience time.Duration

	mu     sync.Mutex
	timer  *time.Timer
	open   int           // the calls that are waiting
	began  time.Time     // of the wait in progress
	waited time.Duration // before that
}

// NewUploadWait returns the wait for a request's body, or nil if no limit needs it.
func NewUploadWait(t request.Ticket) *ClientWait {
	if !t.Needs(engine.NeedPace) {
		return nil
	}
	if t.Queued() {
		return &ClientWait{ticket: t, upload: true, patience: longPatience}
	}
	return &ClientWait{ticket: t, upload: true, patience: shortPatience}
}

// NewAnswerWait returns the wait for a client to take its answer, or nil if no limit
// needs it.
func NewAnswerWait(t request.Ticket) *ClientWait {
	if !t.Needs(engine.NeedPace) {
		return nil
	}
	return &ClientWait{ticket: t, patience: longPatience}
}

// Begin comes before a call that may wait for the client.
func (w *ClientWait) Begin() {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open++
	if w.open > 1 {
		return
	}
	w.began = time.Now()
	if w.timer == nil {
		w.timer = time.AfterFunc(w.patience, w.expire)
	} else {
		w.timer.Reset(w.patience - w.waited)
	}
}

// End comes after that call.
func (w *ClientWait) End() {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open--
	if w.open > 0 {
		return
	}
	w.timer.Stop()
	if took := time.Since(w.began); took > instant {
		w.waited += took
	}
}

// Complete is End for the last read of an upload. The server's own work begins here,
// so a request that has given up its slots needs them again, and may be refused.
func (w *ClientWait) Complete() engine.Decision {
	if w == nil {
		return engine.Decision{}
	}
	w.End()
	w.mu.Lock()
	waited := w.waited
	w.waited = 0
	w.mu.Unlock()
	return w.ticket.Resume(waited)
}

func (w *ClientWait) expire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.open == 0 {
		return // the next wait will expire at once
	}
	if w.upload {
		w.ticket.Pause()
	} else {
		w.ticket.Answered(w.waited + time.Since(w.began))
	}
	w.began, w.waited = time.Now(), 0 // a later stage may take another slot
}
