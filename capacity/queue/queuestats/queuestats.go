// Package queuestats holds the statistics of a queue. It stands apart so that
// what reads them, such as package metrics, links no SQL code.
package queuestats

import "time"

// Stats describes a whole queue, across all the instances that share its
// database. The totals count from the queue's creation: they survive restarts
// and pruning.
type Stats struct {
	Queued     int           `json:"queued"`         // jobs waiting now
	Running    int           `json:"running"`        // jobs holding a slot now
	Unsent     int           `json:"unsent"`         // endings whose notification is yet to be delivered
	MaxQueued  int           `json:"max_queued"`     // the ceiling on Queued
	MaxRunning int           `json:"max_running"`    // the ceiling on Running
	OldestWait time.Duration `json:"oldest_wait_ns"` // age of the oldest waiting job, or zero

	Started     int64            `json:"started"`      // total of jobs that have started
	WaitSeconds float64          `json:"wait_seconds"` // total time that those jobs waited to start
	Ended       map[string]int64 `json:"ended"`        // total of endings, for every final state
}
