package run_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/capacity/run"
)

func breachOf(t *testing.T, err error, kind run.Kind, d run.Dimension) *run.Breach {
	t.Helper()
	b, ok := errors.AsType[*run.Breach](err)
	if !ok || b.Kind != kind || b.Dimension != d {
		t.Fatalf("got %v, want %s of %s", err, kind, d)
	}
	return b
}

func TestRunWithinItsLimitsReturnsTheHandlersResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, want := range []error{nil, io.EOF} {
			limits := run.Limits{WallTime: time.Minute, StepTime: 2 * time.Second, Output: 2, Counters: map[string]int64{"turns": 3}}
			var kept *run.Run
			used, err := run.Do(t.Context(), limits, func(ctx context.Context, r *run.Run) error {
				kept = r
				for range 3 {
					_ = r.Step(ctx, "turn", func(context.Context) error {
						time.Sleep(time.Second)
						return r.Count("turns", 1)
					})
				}
				_, _ = io.WriteString(r.Output(r.Output(io.Discard)), "ok")
				return want
			})
			if !errors.Is(err, want) || used.WallTime != 3*time.Second || used.Steps != 3 || used.Counters["turns"] != 3 || used.Output != 2 {
				t.Errorf("got %+v, %v", used, err)
			}
			if err := kept.Count("turns", 0); !errors.Is(err, run.ErrEnded) {
				t.Errorf("Count after the end: %v", err)
			}
		}
	})
}

func TestDrillHungStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wake, late := make(chan struct{}), make(chan error)
		var out bytes.Buffer
		used, err := run.Do(t.Context(), run.Limits{StepTime: time.Minute}, func(ctx context.Context, r *run.Run) error {
			late <- r.Step(ctx, "fetch", func(context.Context) error { <-wake; return nil })
			_, err := io.WriteString(r.Output(&out), "done")
			late <- err
			late <- r.Step(ctx, "publish", func(context.Context) error { t.Error("a step began after the breach"); return nil })
			return nil
		})
		b := breachOf(t, err, run.TimedOut, run.StepTime)
		if b.Name != "fetch" || b.Observed != int64(time.Minute) || !used.Abandoned || used.WallTime != time.Minute+time.Second {
			t.Errorf("got %+v, %+v", b, used)
		}
		close(wake)
		for range 3 {
			if err := <-late; !errors.Is(err, b) {
				t.Errorf("the abandoned handler was told %v", err)
			}
		}
		if out.Len() > 0 {
			t.Errorf("the abandoned handler wrote %q", &out)
		}
	})
}

func TestLateSuccessIsStillABreach(t *testing.T) {
	for _, overrun := range []time.Duration{0, time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			used, err := run.Do(t.Context(), run.Limits{}, func(context.Context, *run.Run) error {
				time.Sleep(time.Hour + overrun)
				return nil
			})
			_ = breachOf(t, err, run.TimedOut, run.WallTime)
			if used.Abandoned {
				t.Error("a handler that returned within Grace was abandoned")
			}
		})
	}
}

func TestUnlimitedLiftsDefaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := run.Limits{WallTime: run.Unlimited, Output: run.Unlimited, Counters: map[string]int64{"n": run.Unlimited}}
		used, err := run.Do(t.Context(), limits, func(_ context.Context, r *run.Run) error {
			time.Sleep(1000 * time.Hour)
			_, err := r.Output(io.Discard).Write(make([]byte, 65<<20))
			return errors.Join(err, r.Count("n", math.MaxInt64), r.Count("n", 1))
		})
		if err != nil || used.Counters["n"] != math.MaxInt64 {
			t.Errorf("got %+v, %v", used, err)
		}
	})
}

func TestStepContextEndsWithTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cause error
		_, err := run.Do(t.Context(), run.Limits{WallTime: time.Second}, func(_ context.Context, r *run.Run) error {
			return r.Step(context.Background(), "detached", func(ctx context.Context) error {
				<-ctx.Done()
				cause = context.Cause(ctx)
				return nil
			})
		})
		if b := breachOf(t, err, run.TimedOut, run.WallTime); !errors.Is(cause, b) {
			t.Errorf("the step saw %v", cause)
		}
	})
}

func TestCancellationIsNeitherSuccessNorBreach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		withdrawn := errors.New("withdrawn")
		ctx, cancel := context.WithCancelCause(t.Context())
		used, err := run.Do(ctx, run.Limits{WallTime: time.Second, Grace: run.Unlimited}, func(context.Context, *run.Run) error {
			cancel(withdrawn)
			time.Sleep(time.Hour)
			return nil
		})
		if !errors.Is(err, withdrawn) || used.Abandoned {
			t.Errorf("got %+v, %v", used, err)
		}
		_, err = run.Do(ctx, run.Limits{}, func(context.Context, *run.Run) error { panic("started") })
		if !errors.Is(err, withdrawn) {
			t.Errorf("with a dead context: %v", err)
		}
	})
}

func TestCounterGrantsExactlyItsLimit(t *testing.T) {
	var granted atomic.Int64
	limits := run.Limits{Counters: map[string]int64{"calls": 50}, Grace: run.Unlimited}
	used, err := run.Do(t.Context(), limits, func(_ context.Context, r *run.Run) error {
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				for r.Count("calls", 1) == nil {
					granted.Add(1)
				}
			})
		}
		wg.Wait()
		return nil
	})
	b := breachOf(t, err, run.LimitExceeded, run.Counter)
	if granted.Load() != 50 || used.Counters["calls"] != 50 || b.Observed != 51 || b.Name != "calls" {
		t.Errorf("granted %d; %+v; %+v", granted.Load(), used, b)
	}
}

func TestIgnoredSlipsFailTheRun(t *testing.T) {
	for want, slip := range map[string]func(*run.Run){
		`"trns": not in Limits.Counters`: func(r *run.Run) { _ = r.Count("trns", 1) },
		"-1: want 0 or more":             func(r *run.Run) { _ = r.Count("turns", -1) },
		"reached 9223372036854775807":    func(r *run.Run) { _, _ = r.Count("turns", 1), r.Count("turns", math.MaxInt64) },
		"reached 1; the limit is 0":      func(r *run.Run) { _ = r.Count("none", 1) },
		"panicked: boom":                 func(*run.Run) { panic("boom") },
		"Goexit":                         func(*run.Run) { runtime.Goexit() },
	} {
		limits := run.Limits{Counters: map[string]int64{"turns": 5, "none": 0}}
		_, err := run.Do(t.Context(), limits, func(_ context.Context, r *run.Run) error { slip(r); return nil })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOutputIsCutAtTheSharedLimit(t *testing.T) {
	var a, b bytes.Buffer
	used, err := run.Do(t.Context(), run.Limits{Output: 5, Grace: run.Unlimited}, func(_ context.Context, r *run.Run) error {
		_, _ = io.WriteString(r.Output(&a), "abc")
		if n, err := io.WriteString(r.Output(&b), "defg"); n != 2 || err == nil {
			t.Errorf("the crossing write returned %d, %v", n, err)
		}
		return nil
	})
	if got := breachOf(t, err, run.LimitExceeded, run.Output); got.Observed != 7 || used.Output != 5 || a.String()+b.String() != "abcde" {
		t.Errorf("got %+v, %+v, %q, %q", got, used, &a, &b)
	}
}

func TestBadLimitsStartNothing(t *testing.T) {
	for want, limits := range map[string]run.Limits{
		"Limits.WallTime":      {WallTime: -time.Second},
		`Limits.Counters["n"]`: {Counters: map[string]int64{"n": -2}},
		"Cgroup":               {Cgroup: t.TempDir()},
	} {
		_, err := run.Do(t.Context(), limits, func(context.Context, *run.Run) error { return nil })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %s", err, want)
		}
	}
}

func TestProcessLimitsNeedLinux(t *testing.T) {
	err := run.Limits{Memory: 1 << 30}.Validate()
	if errors.Is(err, errors.ErrUnsupported) == (runtime.GOOS == "linux") {
		t.Errorf("on %s: %v", runtime.GOOS, err)
	}
}
