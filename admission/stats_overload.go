package admission

import (
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/overload"
)

// An Overload is one that an Auto limit is holding requests back for. The zero
// Overload is none.
type Overload struct {
	Cause OverloadCause `json:"cause"`
	Since time.Time     `json:"since"`

	// Strained counts the endpoints that share the limit's Cap. Latency is how long
	// their requests take now, and Baseline how long they take without a queue.
	Strained int           `json:"strained"`
	Latency  time.Duration `json:"latency_ns,omitzero"`
	Baseline time.Duration `json:"baseline_ns,omitzero"`

	// The bytes that the process uses and may use, if the cause is memory.
	MemoryUsed  int64 `json:"memory_used,omitzero"`
	MemoryLimit int64 `json:"memory_limit,omitzero"`
}

// An OverloadCause says what has run short. Later releases may add causes.
type OverloadCause string

// The causes of an [Overload].
const (
	OverloadLatency OverloadCause = "latency" // requests queue inside the server
	OverloadMemory  OverloadCause = "memory"  // the process is near its memory limit
)

// EndpointStats describes a kind of work that an Auto limit has learnt. Its totals
// last as long as the limit remembers it.
type EndpointStats struct {
	Limit string `json:"limit"`
	Route string `json:"route,omitzero"`

	// Name is a method and the shape of a path, as in "GET /users/*/posts", a gRPC
	// method, or a name that the program gave. A segment or name that only one client
	// uses is shown as *, so two endpoints may have the same name.
	Name string `json:"name"`

	Strained bool `json:"strained"` // it is under the limit's Cap

	InFlight int           `json:"in_flight"`
	Waiting  int           `json:"waiting"`
	Latency  time.Duration `json:"latency_ns"`  // lately
	Baseline time.Duration `json:"baseline_ns"` // without a queue
	Idle     time.Duration `json:"idle_ns"`     // from its last request to the limit's last
	Admitted uint64        `json:"admitted"`
	Refused  uint64        `json:"refused"`
}

// ShedCounts count the requests that a limit has refused as [Overloaded], or in shadow
// mode would have, by their priority.
type ShedCounts struct {
	Critical uint64 `json:"critical"`
	High     uint64 `json:"high"`
	Normal   uint64 `json:"normal"`
	Low      uint64 `json:"low"`
}

func shedCounts(n [overload.Low + 1]uint64) ShedCounts {
	return ShedCounts{n[overload.Critical], n[overload.High], n[overload.Normal], n[overload.Low]}
}

// autoStats reads the state of an Auto limit.
func (g *Gate) autoStats(l *engine.Limit) (o Overload, endpoints []EndpointStats) {
	state := l.Pool.Overload()
	strained := 0
	for _, e := range state.Endpoints {
		endpoints = append(endpoints, EndpointStats{
			Limit: l.Name, Route: e.Route, Name: e.Name, Strained: e.Strained, InFlight: e.InFlight, Waiting: e.Waiting,
			Latency: e.Latency, Baseline: e.Baseline, Idle: e.Idle, Admitted: e.Admitted, Refused: e.Refused,
		})
		if e.Strained {
			strained++
		}
	}
	now := g.engine.Clock.Now()
	if state.Cause == overload.None || l.Pool.IsQuiet(now) {
		return Overload{}, endpoints
	}
	since := time.Unix(0, g.engine.Clock.Wall(now)-now+state.Since)
	o = Overload{Cause: OverloadLatency, Since: since, Strained: strained, Latency: state.Latency, Baseline: state.Baseline}
	if state.Cause == overload.Memory {
		o.Cause, o.MemoryUsed, o.MemoryLimit = OverloadMemory, state.MemoryUsed, state.MemoryLimit
	}
	return o, endpoints
}
