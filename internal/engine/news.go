package engine

import (
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/overload"
)

// LogOverloads is [Engine.LogOverloads] for each of the route's auto limits.
func (rt *Route) LogOverloads() {
	for _, l := range rt.autos {
		rt.snapshot.engine.LogOverloads(l)
	}
}

// LogOverloads logs the overloads of an auto limit that have begun or ended since
// the last call. No lock may be held.
func (e *Engine) LogOverloads(l *Limit) {
	for _, o := range l.Pool.News() {
		e.logOverload(l.Name, &o)
	}
}

func (e *Engine) logOverload(limit string, o *overload.Overload) {
	log := e.Log.Logger().With("limit", limit)
	switch o.Cause {
	case overload.None:
		lasted := time.Duration(e.Clock.Now() - o.Since)
		log.Info("weir: overload ended", "endpoints", strainedNames(o), "lasted", rounded(lasted))
	case overload.Memory:
		log.Warn("weir: overload began", "cause", "memory", "cap", o.Cap, "memory_used", o.MemoryUsed, "memory_limit", o.MemoryLimit)
	case overload.Latency:
		log.Warn("weir: overload began", "cause", "latency", "endpoints", strainedNames(o), "cap", o.Cap,
			"latency", rounded(o.Latency), "baseline", rounded(o.Baseline))
	}
}

// strainedNames lists the first of the strained endpoints.
func strainedNames(o *overload.Overload) string {
	const most = 10
	var names []string
	for _, e := range o.Endpoints {
		name := e.Name
		if e.Route != "" {
			name = strings.TrimSpace(name + " (route " + e.Route + ")")
		}
		if e.Strained && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) > most {
		names = append(names[:most], "...")
	}
	return strings.Join(names, ", ")
}

func rounded(d time.Duration) time.Duration {
	if d < 10*time.Millisecond {
		return d.Round(time.Microsecond)
	}
	return d.Round(time.Millisecond)
}
