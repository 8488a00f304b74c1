package httpguard

import (
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/piecewise"
)

// A flow is the bodies of a request that can be refused while its handler runs: by a
// limit of bytes, or by an auto limit once a slow upload has come. From then on reads and
// writes fail. The client gets the refusal in place of the handler's answer, or if that
// has begun, a broken connection, so that it cannot take a part for the whole.
type flow struct {
	visit  *visit
	header http.Header // as it was before the handler

	// The body may be read on another goroutine.
	refusal atomic.Pointer[lateRefusal]
	piece   atomic.Int64 // the most bytes to charge at once; 0 if they are not counted
	free    atomic.Bool  // the response costs no bytes, as weir's own refusals do not
	pacing  atomic.Bool  // a write is waiting for a limit, and not for the client

	prepaid int
	telling telling
}

// telling is how far the client has been told of a refusal.
type telling uint8

const (
	untold    telling = iota
	beingTold         // what is written is the refusal itself
	told
	cannotBeTold // the connection has to be broken
)

type lateRefusal struct {
	engine.Decision
	quota engine.Measured
}

func (r *lateRefusal) Error() string {
	return fmt.Sprintf("httpguard: the request was refused on its way: %v (limit %q)", r.Reason, r.Limit)
}

// flow returns the visit's flow, which it makes if need be, before the handler runs.
func (v *visit) flow() *flow {
	w := &v.writer
	if w.flow == nil {
		w.flow = &flow{visit: v, header: w.Header().Clone()}
	}
	return w.flow
}

// refused returns the refusal, or nil.
func (f *flow) refused() error {
	if refusal := f.refusal.Load(); refusal != nil {
		return refusal
	}
	return nil
}

// hear notes a decision, and returns the first that has refused.
func (f *flow) hear(d engine.Decision) error {
	if !d.Admitted() {
		f.refusal.CompareAndSwap(nil, &lateRefusal{d, f.visit.Ticket.Quota()})
	}
	return f.refused()
}

// letsThrough reports whether the response need not pass through write.
func (f *flow) letsThrough() bool { return f.piece.Load() == 0 && f.refused() == nil }

// check returns the refusal, if there has been one, and sees that the client hears of it.
func (f *flow) check() error {
	refusal, v, w := f.refusal.Load(), f.visit, &f.visit.writer
	switch {
	case refusal == nil, f.telling == beingTold:
		return nil
	case f.telling != untold:
	case w.finalStatus() != 0:
		control := http.NewResponseController(w.ResponseWriter)
		_ = control.Flush() // what has been paid for
		f.telling = told
		if control.SetWriteDeadline(time.Unix(1, 0)) != nil {
			f.telling = cannotBeTold
		}
	default:
		clear(w.Header())
		maps.Copy(w.Header(), f.header)
		f.telling = beingTold
		v.rules.refuse(w.exposed(), &v.request, v.route, refusal.Decision, refusal.quota)
		f.telling = told
	}
	return refusal
}

// end runs when the handler has returned.
func (f *flow) end() {
	if f.check() != nil && f.telling == cannotBeTold && f.visit.Value(http.ServerContextKey) != nil {
		panic(http.ErrAbortHandler)
	}
}

// beforeHeader pays for the first piece of a declared length, while a refusal can
// still be a status.
func (f *flow) beforeHeader(status int) error {
	if w, piece := &f.visit.writer, f.piece.Load(); piece > 0 && status/100 == 2 && w.finalStatus() == 0 {
		length, _ := strconv.ParseInt(w.Header().Get("Content-Length"), 10, 64)
		f.prepay(int(min(length, piece)))
	}
	return f.check()
}

func (f *flow) write(p []byte) (int, error) {
	pay := func(p []byte) (int, error) {
		if err := f.check(); err != nil {
			return 0, err
		}
		f.prepaid = max(f.prepaid-len(p), 0)
		return f.visit.writer.write(p)
	}
	piece := int(f.piece.Load())
	if piece == 0 {
		return pay(p)
	}
	return piecewise.Write(p, piece, func(p []byte) (int, error) {
		f.prepay(len(p))
		return pay(p)
	})
}

func (f *flow) prepay(n int) {
	if n <= f.prepaid || f.free.Load() {
		return
	}
	f.pacing.Store(true)
	defer f.pacing.Store(false)
	if f.pass(n-f.prepaid) == nil {
		f.prepaid = n
	}
}

// pass charges n bytes, and may wait for them.
func (f *flow) pass(n int) error {
	if err := f.refused(); err != nil {
		return err
	}
	return f.hear(f.visit.Ticket.Pass(f.visit, n))
}
