package guard

import (
	"maps"
	"sync"

	"github.com/weir/weir/admission"
)

// Causes counts events by their cause. The zero Causes is ready for concurrent use.
type Causes struct {
	mu     sync.Mutex
	counts map[admission.Cause]uint64
}

// Count counts one event.
func (c *Causes) Count(cause admission.Cause) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[admission.Cause]uint64{}
	}
	c.counts[cause]++
}

// Read returns the counts of the causes that have occurred, or nil if none has.
func (c *Causes) Read() map[admission.Cause]uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.counts)
}
