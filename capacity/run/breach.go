package run

import (
	"fmt"
	"time"
)

// A Kind is the way in which a breach ends a run.
type Kind string

// The kinds of breach. Their text is stable and may be stored.
const (
	TimedOut      Kind = "TIMED_OUT"      // WallTime or StepTime
	LimitExceeded Kind = "LIMIT_EXCEEDED" // every other dimension
)

// A Dimension is something that a run uses and [Limits] bound.
type Dimension string

// The dimensions, with their units. Their text is stable and may be stored.
const (
	WallTime  Dimension = "wall_time" // nanoseconds
	StepTime  Dimension = "step_time" // nanoseconds
	Counter   Dimension = "counter"   // whatever the counter counts
	Output    Dimension = "output"    // bytes
	Memory    Dimension = "memory"    // bytes
	CPUTime   Dimension = "cpu_time"  // nanoseconds
	Processes Dimension = "processes" // processes alive at once
	Threads   Dimension = "threads"   // threads alive at once
)

// A Breach is the error of a run that passed one of its limits.
type Breach struct {
	Kind      Kind      `json:"kind"`
	Dimension Dimension `json:"dimension"`
	Name      string    `json:"name,omitempty"` // of the step or counter; otherwise empty
	Limit     int64     `json:"limit"`          // in the dimension's unit
	Observed  int64     `json:"observed"`       // what the run used or asked for, in the same unit
}

func newBreach(d Dimension, name string, limit, observed int64) *Breach {
	kind := LimitExceeded
	if d == WallTime || d == StepTime {
		kind = TimedOut
	}
	return &Breach{Kind: kind, Dimension: d, Name: name, Limit: limit, Observed: observed}
}

func (b *Breach) Error() string {
	what := string(b.Dimension)
	if b.Name != "" {
		what += fmt.Sprintf(" %q", b.Name)
	}
	return fmt.Sprintf("run: %s: %s reached %s; the limit is %s",
		b.Kind, what, b.Dimension.format(b.Observed), b.Dimension.format(b.Limit))
}

func (d Dimension) format(amount int64) string {
	switch d {
	case WallTime, StepTime, CPUTime:
		return time.Duration(amount).String()
	case Output, Memory:
		return fmt.Sprintf("%d bytes", amount)
	default:
		return fmt.Sprint(amount)
	}
}
