package metrics

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/weir/weir/capacity/queue/queuestats"
)

// queueTimeout keeps a slow database from holding up the other metrics.
const queueTimeout = 2 * time.Second

// RegisterQueue reports a queue's depth, waits and endings through provider
// until the registration is unregistered. Pass the Stats method of a
// *queue.Queue; it is called once for each collection.
//
// The figures are the whole queue's, so instances that share a database report
// the same ones: take their maximum, not their sum. While the database cannot
// be read, weir.queue.up is 0 and the rest are absent.
func RegisterQueue(provider metric.MeterProvider, stats func(context.Context) (queuestats.Stats, error)) (metric.Registration, error) {
	if stats == nil {
		return nil, errors.New("metrics: stats is nil; pass the queue's Stats method")
	}
	set, err := newInstrumentSet(provider)
	if err != nil {
		return nil, err
	}
	var (
		up      = set.gauge("weir.queue.up", "", "1 if the queue's database could be read, otherwise 0.")
		jobs    = set.gauge("weir.queue.jobs", "{job}", "Jobs that are queued or running.")
		maxJobs = set.gauge("weir.queue.max_jobs", "{job}", "The platform's ceilings on queued and running jobs.")
		unsent  = set.gauge("weir.queue.unsent", "{job}", "Endings whose notification is yet to be delivered.")
		started = set.counter("weir.queue.started", "{job}", "Jobs that have started.")
		ended   = set.counter("weir.queue.ended", "{job}", "Jobs that have ended, by final state.")
		waited  = set.seconds("weir.queue.wait", "Time that the started jobs had waited, in all.")
		oldest  = set.duration("weir.queue.oldest_wait", "Age of the oldest queued job.")
	)

	return set.register(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, queueTimeout)
		defer cancel()
		now, err := stats(ctx)
		s := series{observer: o}
		s.observe(up, oneIf(err == nil))
		if err != nil {
			return nil // an error would make the SDK drop the gates' metrics too
		}
		queued, running := s.with("state", "QUEUED"), s.with("state", "RUNNING")
		queued.observe(jobs, int64(now.Queued))
		queued.observe(maxJobs, int64(now.MaxQueued))
		running.observe(jobs, int64(now.Running))
		running.observe(maxJobs, int64(now.MaxRunning))
		s.observe(unsent, int64(now.Unsent))
		s.observe(started, now.Started)
		o.ObserveFloat64(waited, now.WaitSeconds)
		o.ObserveFloat64(oldest, now.OldestWait.Seconds())
		for state, n := range now.Ended {
			s.with("state", state).observe(ended, n)
		}
		return nil
	})
}
