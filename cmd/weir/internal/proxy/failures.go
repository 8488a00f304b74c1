package proxy

import (
	"log"
	"maps"
	"sync"
	"time"

	"github.com/weir/weir/admin"
)

// A failure is why the upstream gave no whole answer.
type failure string

const (
	unreachable failure = "unreachable" // 502: no connection could be made
	noAnswer    failure = "no_answer"   // 502: it closed, or sent something other than a response
	timedOut    failure = "timeout"     // 504
	cutShort    failure = "cut_short"   // its response broke off
)

// failures counts the upstream's, for the operator.
type failures struct {
	errorLog *log.Logger

	mu   sync.Mutex
	seen admin.Upstream
}

func newFailures(errorLog *log.Logger) *failures {
	f := &failures{errorLog: errorLog, seen: admin.Upstream{Errors: map[string]uint64{}}}
	for _, cause := range []failure{unreachable, noAnswer, timedOut, cutShort} {
		f.seen.Errors[string(cause)] = 0
	}
	return f
}

func (f *failures) add(cause failure, err error) {
	f.errorLog.Printf("the upstream failed (%s): %v", cause, err)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.seen.Errors[string(cause)]++
	f.seen.LastError, f.seen.LastErrorAt = err.Error(), time.Now()
}

func (f *failures) report() admin.Upstream {
	f.mu.Lock()
	defer f.mu.Unlock()
	seen := f.seen
	seen.Errors = maps.Clone(seen.Errors)
	return seen
}
