package admin

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	auditLength    = 1000
	auditedEntries = 10 // of each list in one change
)

// A change is an entry in the audit. Its Detail may have the operator's own list entries
// and a braked tenant, which the log never has, but no other identity.
type change struct {
	Seq  int64     `json:"seq"`
	Time time.Time `json:"time"`
	author
	Action string `json:"action"`
	Detail string `json:"detail"`
}

type auditTrail struct {
	mu      sync.Mutex
	changes []change
	seq     int64
}

// audit records a change, and logs it. What is logged must hold no client address and no
// identity's value.
func (h *Handler) audit(ctx context.Context, by author, action, detail string, logged ...any) {
	who := []any{"action", action, "actor", by.Actor}
	if by.Reason != "" {
		who = append(who, "reason", by.Reason)
	}
	h.gate.Logger().WarnContext(ctx, "weir: operator change", append(who, logged...)...)

	t := &h.trail
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.changes) == auditLength {
		t.changes = slices.Delete(t.changes, 0, 1)
	}
	t.seq++
	t.changes = append(t.changes, change{t.seq, time.Now(), by, action, detail})
}

// changes returns the latest, the oldest first.
func (h *Handler) changes() []change {
	h.trail.mu.Lock()
	defer h.trail.mu.Unlock()
	return orEmpty(slices.Clone(h.trail.changes))
}

func (t *auditTrail) latest() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.seq
}
