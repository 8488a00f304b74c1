package request

import (
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/overload"
)

// An auto limit takes a request's time in its slot for the server's work. These
// methods tell it when that is not so.

// Stream tells the request's auto limits that its answer has begun to stream. That
// goes for the slots that it takes later too.
func (t Ticket) Stream() {
	t.with(func(rec *record) {
		rec.streaming = true
		rec.Stream()
	})
}

// ReleaseGlobal is Release for the fixed caps that everybody shares. The auto limits hear
// of a stream, and it still counts against its own client.
func (t Ticket) ReleaseGlobal() {
	t.Stream()
	t.with(func(rec *record) { rec.Release(func(l *engine.Limit) bool { return l.Key.Global() && !l.Auto() }) })
}

// Queued reports whether the request has had to wait for an auto slot.
func (t Ticket) Queued() (queued bool) {
	t.with(func(rec *record) { queued = rec.Queued })
	return queued
}

// Pause frees the auto slots of a request whose client is slow to send it.
func (t Ticket) Pause() { t.with(func(rec *record) { rec.Pause() }) }

// Resume takes those slots again, since the request's work is about to load the server.
// If there is no room it waits, ahead of its peers that have sent nothing yet, and may
// be refused. In the slots that it kept, the time that it waited was not work.
func (t Ticket) Resume(waited time.Duration) engine.Decision {
	rec := t.lock()
	if rec == nil {
		return engine.Decision{}
	}
	rec.Discount(waited)
	paused := rec.Unpause()
	if paused == nil {
		rec.mu.Unlock()
		return engine.Decision{}
	}
	var st engine.Stage
	rec.later(&st, engine.Resuming)
	st.Attempt(paused, rec.ids)
	st.Await()
	return rec.conclude(&st)
}

// Answered frees the auto slots of a request whose client is slow to read, and has
// kept it waiting for so long. The rest of its time is what the answer took to make,
// unless that is a stream, of which an unknown part is yet to come.
func (t Ticket) Answered(waited time.Duration) {
	t.with(func(rec *record) {
		end := rec.ending()
		if rec.streaming {
			end = overload.Unmeasured
		}
		rec.Discount(waited)
		rec.FreeAutoSlots(end)
	})
}
