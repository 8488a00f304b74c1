package testload

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

// timeShared workers do all their jobs at once, as processors do: with twice as many
// jobs as workers, each takes twice as long.
type timeShared struct {
	workers float64

	mu       sync.Mutex
	jobs     []*job  // the next to end comes first
	progress float64 // what a job would have got done, had it been there all along
	at       time.Time
	timer    *time.Timer
}

type job struct {
	endsAt float64 // in terms of progress
	done   chan struct{}
}

func (t *timeShared) use(ctx context.Context, work func() time.Duration) {
	j := &job{done: make(chan struct{})}
	t.change(func() {
		j.endsAt = t.progress + float64(work())
		i, _ := slices.BinarySearchFunc(t.jobs, j, func(a, b *job) int { return cmp.Compare(a.endsAt, b.endsAt) })
		t.jobs = slices.Insert(t.jobs, i, j)
	})
	select {
	case <-j.done:
	case <-ctx.Done():
		t.change(func() {
			if i := slices.Index(t.jobs, j); i >= 0 {
				t.jobs = slices.Delete(t.jobs, i, i+1)
			}
		})
	}
}

func (t *timeShared) speed() float64 { return min(t.workers/float64(len(t.jobs)), 1) }

// change edits the jobs, ends those that are done, and sets the timer for the next.
func (t *timeShared) change(edit func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.jobs) > 0 {
		t.progress += float64(time.Since(t.at)) * t.speed()
		t.timer.Stop()
	}
	t.at = time.Now()
	edit()
	for len(t.jobs) > 0 && t.jobs[0].endsAt <= t.progress+1 {
		close(t.jobs[0].done)
		t.jobs = t.jobs[1:]
	}
	if len(t.jobs) > 0 {
		t.timer = time.AfterFunc(time.Duration((t.jobs[0].endsAt-t.progress)/t.speed()), func() { t.change(func() {}) })
	}
}
