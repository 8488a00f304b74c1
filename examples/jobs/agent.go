package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/weir/weir/capacity/queue"
	"github.com/weir/weir/capacity/run"
	"github.com/weir/weir/capacity/usage"
)

// A script is a job's payload: what the pretend agent is to do.
type script struct {
	Turns  int  `json:"turns"`   // calls to a model
	OwnKey bool `json:"own_key"` // the tenant pays, so the cost is not known here
	Hang   bool `json:"hang"`    // then call a tool that never answers
	Watch  bool `json:"watch"`   // then wait for events until stopped
}

var runLimits = run.Limits{WallTime: time.Minute, StepTime: time.Second, Counters: map[string]int64{"turns": 5}}

// work runs jobs until ctx ends.
func (s *service) work(ctx context.Context) error {
	return s.queue.Work(ctx, queue.Worker{
		Handle:        s.runAgent,
		Limits:        func(queue.Job) run.Limits { return runLimits },
		ShutdownGrace: 5 * time.Second,
	})
}

func (s *service) runAgent(ctx context.Context, task *queue.Task) error {
	var script script
	if err := json.Unmarshal(task.Job.Payload, &script); err != nil {
		return err
	}
	// Calls to a model cost money, so from here on the job is never retried.
	if err := task.DeclareSideEffect(ctx); err != nil {
		return err
	}
	for turn := range script.Turns {
		if err := task.Run.Count("turns", 1); err != nil {
			return err
		}
		// What was spent is recorded even if the run is being stopped.
		if err := s.usage.Record(context.WithoutCancel(ctx), callModel(task.Job, turn, script.OwnKey)); err != nil {
			return err
		}
	}
	wait := func(ctx context.Context) error {
		<-ctx.Done()
		return context.Cause(ctx)
	}
	switch {
	case script.Hang:
		return task.Run.Step(ctx, "tool", wait)
	case script.Watch:
		return wait(ctx)
	}
	return nil
}

// callModel stands in for a provider, and returns what the call used.
func callModel(job queue.Job, turn int, ownKey bool) usage.Record {
	r := usage.Record{
		ID: fmt.Sprintf("%d/%d", job.ID, turn),
		Labels: usage.Labels{
			Tenant: job.Tenant, Project: job.ExclusiveKey, Run: strconv.FormatInt(job.ID, 10),
			Model: "pretend", Connection: "own", Payer: usage.Tenant,
		},
		Units: 500,
	}
	if !ownKey {
		r.Labels.Connection, r.Labels.Payer = "house", usage.Platform
		r.Cost = usage.Known(2_000) // millionths of a dollar
	}
	return r
}
