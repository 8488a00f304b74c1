package run

import "time"

// A clock times the run or one of its steps.
type clock struct {
	dimension Dimension
	name      string
	limit     time.Duration
	start     time.Time
	timer     *time.Timer // nil without a limit
}

// startClock returns nil in place of a step's clock if the run has ended.
func (r *Run) startClock(d Dimension, name string, limit time.Duration) *clock {
	r.mu.Lock()
	defer r.mu.Unlock()
	if d == StepTime {
		if r.ctx.Err() != nil {
			return nil
		}
		r.usage.Steps++
	}
	c := &clock{dimension: d, name: name, limit: limit, start: time.Now()}
	if limit > 0 {
		c.timer = time.AfterFunc(limit, func() { r.stopClock(c) })
		r.clocks[c] = struct{}{}
	}
	return c
}

func (r *Run) stopClock(c *clock) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopClockLocked(c)
}

// stopClockLocked judges by the time and not by the timer, which on a busy
// machine can fire after the overdue work has returned.
func (r *Run) stopClockLocked(c *clock) {
	if _, running := r.clocks[c]; !running {
		return
	}
	delete(r.clocks, c)
	c.timer.Stop()
	if elapsed := time.Since(c.start); elapsed >= c.limit {
		_ = r.failLocked(newBreach(c.dimension, c.name, int64(c.limit), int64(elapsed)))
	}
}
