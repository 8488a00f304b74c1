package run_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/weir/weir/capacity/run"
)

func ExampleDo() {
	ctx := context.Background()
	askModel := func(context.Context) error { return nil }

	limits := run.Limits{
		WallTime: 10 * time.Minute,
		StepTime: time.Minute,
		Counters: map[string]int64{"turns": 20},
	}
	used, err := run.Do(ctx, limits, func(ctx context.Context, r *run.Run) error {
		for { // an agent that never finishes
			if err := r.Count("turns", 1); err != nil {
				return err
			}
			if err := r.Step(ctx, "ask", askModel); err != nil {
				return err
			}
		}
	})
	if breach, ok := errors.AsType[*run.Breach](err); ok {
		fmt.Println(breach.Kind, breach.Name, breach.Observed, "after", used.Steps, "steps")
	}
	// Output: LIMIT_EXCEEDED turns 21 after 20 steps
}

func ExampleRun_Exec() {
	ctx := context.Background()

	limits := run.Limits{Memory: 2 << 30, CPUTime: 5 * time.Minute, Processes: 64}
	used, err := run.Do(ctx, limits, func(ctx context.Context, r *run.Run) error {
		cmd := exec.Command("make", "all")
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		return r.Exec(ctx, cmd)
	})
	fmt.Println(used.CPUTime, used.Memory, err)
}
