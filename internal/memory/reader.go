package memory

import (
	"math"
	"runtime/metrics"
	"time"
)

// A reading is the state of the process's memory, in bytes.
type reading struct {
	goLimit     float64 // GOMEMLIMIT, or 0
	cgroupLimit float64 // what the cgroup's other memory leaves of its limit, or 0
	growth      float64 // GOGC/100: the garbage that the collector allows for each live byte
	live        float64 // the heap that the last collection kept, stacks, and the runtime's own
	allocated   float64 // since the process began
	collections uint64
}

// limit returns the lower limit, or 0 if there is none.
func (r reading) limit() float64 {
	if r.goLimit == 0 || r.cgroupLimit == 0 {
		return max(r.goLimit, r.cgroupLimit)
	}
	return min(r.goLimit, r.cgroupLimit)
}

// maxLive returns how much can be live within the limit. The collector does not
// know of a cgroup's limit, so under that the garbage has to fit as well.
func (r reading) maxLive() float64 {
	if r.limit() == r.goLimit {
		return r.goLimit
	}
	// A GOMEMLIMIT that is a little too high still has the garbage collected early.
	if r.goLimit != 0 && r.goLimit*share < r.cgroupLimit {
		return r.cgroupLimit * share
	}
	return r.cgroupLimit / (1 + r.growth)
}

const (
	goLimit = iota
	goPercent
	collections
	heapLive
	heapAllocated
	heapObjects
	heapUnused
	heapFree
	heapReleased
	mapped
)

var metricNames = [...]string{
	goLimit:       "/gc/gomemlimit:bytes",
	goPercent:     "/gc/gogc:percent",
	collections:   "/gc/cycles/total:gc-cycles",
	heapLive:      "/gc/heap/live:bytes",
	heapAllocated: "/gc/heap/allocs:bytes",
	heapObjects:   "/memory/classes/heap/objects:bytes",
	heapUnused:    "/memory/classes/heap/unused:bytes",
	heapFree:      "/memory/classes/heap/free:bytes",
	heapReleased:  "/memory/classes/heap/released:bytes",
	mapped:        "/memory/classes/total:bytes",
}

// Limit returns the lower of GOMEMLIMIT and what the cgroup leaves the process, or 0 if
// there is neither.
func Limit() int64 { return int64(newReader().read().limit()) }

type reader struct {
	samples     [len(metricNames)]metrics.Sample
	cgroups     []cgroup
	cgroupLimit float64
	cgroupAt    time.Time
	cgroupCycle uint64
}

func newReader() *reader {
	r := &reader{cgroups: ownCgroups()}
	for i, name := range metricNames {
		r.samples[i].Name = name
	}
	return r
}

func (r *reader) read() reading {
	metrics.Read(r.samples[:])
	value := func(i int) float64 { return float64(r.samples[i].Value.Uint64()) }
	resident := value(mapped) - value(heapReleased)
	now := reading{
		live:        value(heapLive) + resident - value(heapObjects) - value(heapUnused) - value(heapFree),
		allocated:   value(heapAllocated),
		collections: r.samples[collections].Value.Uint64(),
	}
	if value(goLimit) < math.MaxInt64 {
		now.goLimit = value(goLimit)
	}
	// GOGC=off reads as -1. The program then collects when it sees fit.
	now.growth = float64(max(int64(r.samples[goPercent].Value.Uint64()), 0)) / 100

	// Files are slow to read, and what they say matters only with a new sample.
	isDue := now.collections != r.cgroupCycle && time.Since(r.cgroupAt).Abs() >= time.Second
	if isDue || r.cgroupAt.IsZero() {
		r.cgroupLimit, r.cgroupAt, r.cgroupCycle = available(r.cgroups, resident), time.Now(), now.collections
	}
	now.cgroupLimit = r.cgroupLimit
	return now
}
