package engine

import (
	"slices"
	"time"

	"github.com/weir/weir/internal/overload"
)

// An auto limit takes a request's time in its slot for the server's work. These
// methods tell it when that is not so.

// Stream tells the request's auto limits that its answer has begun to stream. That
// goes for the slots that it takes later too.
func (t Ticket) Stream() {
	if rec := t.lock(); rec != nil {
		rec.streaming = true
		rec.stream()
		rec.mu.Unlock()
	}
}

func (rec *record) stream() {
	for i := range rec.charges {
		if c := &rec.charges[i]; c.heldSlot && c.limit.Auto() {
			caller := c.caller(overload.Normal)
			c.limit.Pool.Stream(&c.slot, &caller)
		}
	}
}

// ReleaseFixed is Release for all but the auto limits, which hear of a stream.
func (t Ticket) ReleaseFixed() {
	t.Stream()
	t.each(func(rec *record, c *charge) {
		switch l := c.limit; {
		case l.Auto():
		case l.GuardWide && !l.Spec.Failures():
			rec.settle(c, false, overload.Unmeasured)
		default:
			c.stream = true
		}
	})
}

// Queued reports whether the request has had to wait for an auto slot.
func (t Ticket) Queued() (queued bool) {
	t.each(func(_ *record, c *charge) { queued = queued || c.queued && c.limit.Auto() })
	return queued
}

// Pause frees the auto slots of a request whose client is slow to send it.
func (t Ticket) Pause() {
	t.each(func(rec *record, c *charge) {
		if c.heldSlot && c.limit.Auto() {
			rec.freeSlot(c, overload.Unmeasured)
			c.paused = true
		}
	})
}

// Resume takes those slots again, since the request's work is about to load the server.
// If there is no room it waits, ahead of its peers that have sent nothing yet, and may
// be refused. In the slots that it kept, the time that it waited was not work.
func (t Ticket) Resume(waited time.Duration) Decision {
	rec := t.lock()
	if rec == nil {
		return Decision{}
	}
	var limits []*Limit
	for i := range rec.charges {
		if c := &rec.charges[i]; c.paused {
			c.paused = false
			limits = append(limits, c.limit)
		} else if c.heldSlot {
			c.slot.Since += int64(waited)
		}
	}
	if limits == nil {
		rec.mu.Unlock()
		return Decision{}
	}
	slices.SortFunc(limits, lockOrder)
	st := rec.nextStage()
	st.resuming = true
	if st.class > overload.High {
		st.class--
	}
	st.attempt(limits, rec.ids)
	st.await(limits, rec.ids)
	return st.conclude()
}

// Answered frees the auto slots of a request whose client is slow to read, and has
// kept it waiting for so long. The rest of its time is what the answer took to make,
// unless that is a stream, of which an unknown part is yet to come.
func (t Ticket) Answered(waited time.Duration) {
	t.each(func(rec *record, c *charge) {
		if !c.heldSlot || !c.limit.Auto() {
			return
		}
		end := rec.ending()
		if rec.streaming {
			end = overload.Unmeasured
		}
		c.slot.Since += int64(waited)
		rec.freeSlot(c, end)
	})
}

// each calls f for the ticket's charges, with its record locked.
func (t Ticket) each(f func(*record, *charge)) {
	rec := t.lock()
	if rec == nil {
		return
	}
	defer rec.mu.Unlock()
	for i := range rec.charges {
		f(rec, &rec.charges[i])
	}
}
