package httpguard

import (
	"net/http"
	"sync"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/guard"
)

const (
	// The server buffers this much, so a response this short never waits for
	// its client while the handler runs.
	buffered = 2 << 10

	// piece is how much a client must read within each write timeout.
	piece = 64 << 10
)

// A writeTimer ends a write that makes no progress. It touches the connection's
// deadline only then, so it keeps out of the way of the server's WriteTimeout and
// of a handler's own deadlines, and a stream may be silent for as long as it likes.
type writeTimer struct {
	visit  *visit
	client *guard.ClientWait // nil unless an auto limit has to know how long writes wait

	mu      sync.Mutex
	timer   *time.Timer
	writing bool // only then may the response be touched
}

// writeTimer is called once a write may have to wait.
func (v *visit) writeTimer() *writeTimer {
	if v.writes == nil {
		v.writes = &writeTimer{visit: v}
	}
	return v.writes
}

func (w *writer) timesWrites() bool {
	return w.visit != nil && w.visit.route.writeTimeout != unlimited && !w.visit.moved.Load()
}

// timeWrite starts to time one write, or returns nil if there is no timeout.
func (w *writer) timeWrite() *writeTimer {
	if !w.timesWrites() {
		return nil
	}
	t, timeout := w.visit.writeTimer(), w.visit.route.writeTimeout
	t.mu.Lock()
	defer t.mu.Unlock()
	t.writing = true
	if t.timer == nil {
		t.timer = time.AfterFunc(timeout, t.fire)
	} else {
		t.timer.Reset(timeout)
	}
	return t
}

func (t *writeTimer) stop() {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer.Stop()
	t.writing = false
}

// fire frees the slots itself, since not every writer can be interrupted.
func (t *writeTimer) fire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch v := t.visit; {
	case !t.writing:
	case v.waitsForLimit():
		t.timer.Reset(v.route.writeTimeout)
	default:
		v.Ticket.Refuse(engine.TimedOut)
		if !v.owner.IsHeld() {
			v.Ticket.FreeSlots()
		}
		_ = http.NewResponseController(v.writer.ResponseWriter).SetWriteDeadline(time.Unix(1, 0))
	}
}
