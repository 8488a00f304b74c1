package overload

// A tally sums up some latencies.
type tally struct{ n, sum, squares float64 }

func (t *tally) add(latency float64) {
	t.n++
	t.sum += latency
	t.squares += latency * latency
}

func (t *tally) mean() float64 { return t.sum / max(t.n, 1) }

// long returns the mean in which each request counts by its length. It is the latency
// of the work that holds the slots, which any number of cache hits hardly moves.
func (t *tally) long() float64 { return t.squares / max(t.sum, 1) }

// A cohort is the requests that were in flight at one moment. To wait for most of them
// is to wait about as long as the work takes, without knowing how long that is.
type cohort struct {
	since       int64
	last        uint64 // the number of its youngest slot
	size, ended int
}

// note hears that a request has ended, and reports whether it was a member.
func (c *cohort) note(s *Slot) bool {
	if s.number <= c.last {
		c.ended++
	}
	return s.number <= c.last
}

func (c *cohort) hasEnded(part float64) bool { return float64(c.ended) >= part*float64(c.size) }
