// Package peer builds the limiters that weir is measured against.
package peer

import (
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"
)

// An LRU is the usual bounded keyed limiter: one x/time/rate limiter for each
// key, in a cache that evicts the least recently used.
type LRU struct {
	limiters *lru.Cache[string, *rate.Limiter]
	limit    rate.Limit
	burst    int
}

// NewLRU returns an LRU that keeps size keys. It panics if size is not positive.
func NewLRU(limit rate.Limit, burst, size int) *LRU {
	limiters, err := lru.New[string, *rate.Limiter](size)
	if err != nil {
		panic(err)
	}
	return &LRU{limiters, limit, burst}
}

// Allow reports whether key may do one thing now.
func (l *LRU) Allow(key string) bool {
	limiter, ok := l.limiters.Get(key)
	if !ok {
		limiter = rate.NewLimiter(l.limit, l.burst)
		l.limiters.Add(key, limiter)
	}
	return limiter.Allow()
}
