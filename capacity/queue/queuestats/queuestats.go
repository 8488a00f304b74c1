// Package queuestats holds the statistics of a queue. It stands apart so that
// what reads them, such as package metrics, links no SQL code.
package queuestats

import "time"

// Stats describes a whole queue, across all the instances that share its
// database. The totals count from the queue's creation: they survive restarts
// and pruning.
type Stats struct {
	Queued     int           // jobs waiting now
	Running    int           // jobs holding a slot now
	Unsent     int           // endings whose notification is yet to be delivered
	MaxQueued  int           // the ceiling on Queued
	MaxRunning int           // the ceiling on Running
	OldestWait time.Duration // age of the oldest waiting job, or zero

	Started     int64            // total of jobs that have started
	WaitSeconds float64          // total time that those jobs waited to start
	Ended       map[string]int64 // total of endings, for every final state
}
