package guard

import (
	"slices"
	"sync"

	"github.com/weir/weir/keying"
)

// Early holds what middleware has given to Identify before the request met any guard, for
// the guards further in. It is safe for concurrent use, and a nil Early is empty.
type Early struct {
	mu  sync.Mutex
	ids []keying.Identity
}

// Add keeps the latest identity of each name, since that has the plan.
func (e *Early) Add(ids []keying.Identity) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, id := range slices.Backward(ids) {
		e.ids = append(slices.DeleteFunc(e.ids, func(known keying.Identity) bool { return known.Name() == id.Name() }), id)
	}
}

// Identities returns a copy of them.
func (e *Early) Identities() []keying.Identity {
	if e == nil {
		return nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.ids)
}
