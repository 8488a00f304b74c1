package tcpguard

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/budget"
)

// A pacer holds Accept back, by the accept rate and while the application is
// overloaded.
type pacer struct {
	mu      sync.Mutex
	limiter *rate.Limiter
	paused  bool

	// current ends at the next change of the rate or the pause, to wake those who wait.
	current context.Context
	cancel  context.CancelFunc
}

func (p *pacer) setRate(r budget.Rate, burst int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	limit := rate.Limit(float64(r.Count) / r.Per.Seconds())
	if p.limiter == nil {
		p.limiter = rate.NewLimiter(limit, burst)
		p.current, p.cancel = context.WithCancel(context.Background())
	}
	p.limiter.SetLimit(limit)
	p.limiter.SetBurst(burst)
	p.wake()
}

func (p *pacer) setPaused(on bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.paused != on {
		p.paused = on
		p.wake()
	}
}

func (p *pacer) wake() {
	p.cancel()
	p.current, p.cancel = context.WithCancel(context.Background())
}

// wait blocks until one more connection may be handed over, and reports false
// if done comes first. It reserves nothing while it waits, so that a new rate
// applies at once.
func (p *pacer) wait(done <-chan struct{}) bool {
	const longest = time.Hour // keeps the conversion below in range
	for {
		p.mu.Lock()
		limiter, paused, changed := p.limiter, p.paused, p.current.Done()
		p.mu.Unlock()
		var due <-chan time.Time
		if !paused {
			if limiter.Allow() {
				return true
			}
			seconds := min((1-limiter.Tokens())/float64(limiter.Limit()), longest.Seconds())
			due = time.After(time.Duration(seconds*float64(time.Second)) + 1)
		}
		select {
		case <-due:
		case <-changed:
		case <-done:
			return false
		}
	}
}
