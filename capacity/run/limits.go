package run

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/capacity/internal/saturate"
)

// Unlimited lifts a limit. It fits every numeric field of [Limits].
const Unlimited = -1

// Limits are the budgets of one run. A field left zero takes its default.
type Limits struct {
	// WallTime bounds the whole run. The default is an hour.
	WallTime time.Duration
	// StepTime bounds each [Run.Step]. By default only WallTime does.
	StepTime time.Duration
	// Counters names what [Run.Count] may count, and how many of each the
	// run may have. An entry of 0 allows none.
	Counters map[string]int64
	// Output bounds the bytes written through [Run.Output] and by commands.
	// The default is 64 MiB.
	Output int64
	// Grace is how long [Do] waits for the handler to return once the run has
	// been ended for it. The default is a second.
	Grace time.Duration

	// The rest concern the commands started by [Run.Exec] and all their
	// descendants, taken together. They need Linux.

	// Memory bounds resident memory, in bytes. The default is half of the machine's.
	Memory int64
	// CPUTime bounds user and system time. By default only WallTime does.
	CPUTime time.Duration
	// Processes bounds the processes alive at once. By default only Threads does.
	Processes int
	// Threads bounds the threads alive at once; a process has at least one.
	// It is the count that a cgroup can enforce before the fork. The default
	// is 16,384.
	Threads int
	// Cgroup is a cgroup v2 directory delegated to this program. Each command
	// then runs in a new cgroup beneath it, where the kernel keeps track of
	// the tree and enforces Memory and Threads. By default the tree is
	// followed and sampled through /proc, which needs no privileges.
	Cgroup string
}

// Validate reports whether the limits make sense and this system can enforce
// them. [Do] calls it; call it at startup too, to fail before work is accepted.
func (l Limits) Validate() error {
	settings := append(l.budgets(), setting{"Grace", int64(l.Grace)})
	for _, name := range slices.Sorted(maps.Keys(l.Counters)) {
		settings = append(settings, setting{fmt.Sprintf("Counters[%q]", name), l.Counters[name]})
	}
	for _, s := range settings {
		if s.value < Unlimited {
			return fmt.Errorf("run: Limits.%s: %d: want a positive value or run.Unlimited", s.name, s.value)
		}
	}
	return checkTreeLimits(l.withDefaults())
}

// ValidateStrict is [Limits.Validate], and also fails if a budget is left to its
// default. Each must be stated, if only as [Unlimited].
func (l Limits) ValidateStrict() error {
	var unset []string
	for _, s := range l.budgets() {
		if s.value == 0 {
			unset = append(unset, s.name)
		}
	}
	if len(unset) > 0 {
		return fmt.Errorf("run: Limits: %s not set: want a positive value or run.Unlimited", strings.Join(unset, ", "))
	}
	return l.Validate()
}

type setting struct {
	name  string
	value int64
}

func (l Limits) budgets() []setting {
	return []setting{
		{"WallTime", int64(l.WallTime)}, {"StepTime", int64(l.StepTime)}, {"Output", l.Output}, {"Memory", l.Memory},
		{"CPUTime", int64(l.CPUTime)}, {"Processes", int64(l.Processes)}, {"Threads", int64(l.Threads)},
	}
}

// Lowered returns l with those of a tenant's own budgets that are lower. Nothing
// in own can raise a budget, add a counter, or change Grace or Cgroup.
func (l Limits) Lowered(own Limits) Limits {
	l = l.withDefaults()
	l.WallTime, l.StepTime = saturate.Lower(l.WallTime, own.WallTime), saturate.Lower(l.StepTime, own.StepTime)
	l.Output, l.Memory = saturate.Lower(l.Output, own.Output), saturate.Lower(l.Memory, own.Memory)
	l.CPUTime = saturate.Lower(l.CPUTime, own.CPUTime)
	l.Processes, l.Threads = saturate.Lower(l.Processes, own.Processes), saturate.Lower(l.Threads, own.Threads)
	for name, limit := range l.Counters { // where 0 allows none
		if n, ok := own.Counters[name]; ok && n >= 0 && (n < limit || limit == Unlimited) {
			l.Counters[name] = n
		}
	}
	return l
}

func (l Limits) withDefaults() Limits {
	l.WallTime = cmp.Or(l.WallTime, time.Hour)
	l.Output = cmp.Or(l.Output, 64<<20)
	l.Grace = cmp.Or(l.Grace, time.Second)
	l.Counters = maps.Clone(l.Counters)
	return withTreeDefaults(l)
}

// Usage is what a run used, however it ended.
type Usage struct {
	WallTime time.Duration    `json:"wall_time_ns"`
	Steps    int              `json:"steps"`
	Counters map[string]int64 `json:"counters"` // what was granted, so never above the limit
	Output   int64            `json:"output"`   // bytes let through

	// What the run's commands used, on Linux. The last three are the highest
	// values sampled. Far below Limits.Memory, Memory is only a guide: it counts
	// a shared page once per process, and in a cgroup needs the controller.
	CPUTime   time.Duration `json:"cpu_time_ns"`
	Memory    int64         `json:"memory"`
	Processes int           `json:"processes"`
	Threads   int           `json:"threads"`

	// Abandoned reports that the handler had not returned when Grace ran out.
	// Its goroutine may still be running.
	Abandoned bool `json:"abandoned,omitempty"`
}
