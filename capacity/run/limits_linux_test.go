package run_test

import (
	"math"
	"testing"

	"github.com/weir/weir/capacity/run"
)

func TestBudgetsLeftZeroStillBoundCommands(t *testing.T) {
	got := run.Limits{}.Lowered(run.Limits{Memory: math.MaxInt64, Threads: math.MaxInt})
	if got.Memory <= 0 || got.Memory == math.MaxInt64 || got.Threads != 16_384 {
		t.Errorf("got %+v", got)
	}
}
