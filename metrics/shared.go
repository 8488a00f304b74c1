package metrics

import (
	"go.opentelemetry.io/otel/metric"

	"github.com/weir/weir/admission"
)

// storeInstruments report a gate's shared limits and their store.
type storeInstruments struct {
	down, outages, calls, errors, keys, maxKeys, backlog, lost, fallbacks metric.Int64Observable
}

func newStoreInstruments(s *instrumentSet) storeInstruments {
	return storeInstruments{
		down:      s.gauge("weir.store.down", "", "1 while a server of the shared store is taken to be unreachable, otherwise 0."),
		outages:   s.counter("weir.store.outages", "{outage}", "The times that a server of the shared store went down."),
		calls:     s.counter("weir.store.calls", "{call}", "Scripts sent to the shared store."),
		errors:    s.counter("weir.store.errors", "{call}", "Calls to the shared store that failed or timed out."),
		keys:      s.level("weir.store.keys", "{key}", "Keys in the cache of grants, refusals and slots."),
		maxKeys:   s.level("weir.store.max_keys", "{key}", "The ceiling of the cache of grants, refusals and slots."),
		backlog:   s.level("weir.store.backlog", "{key}", "Keys that wait for a server of the shared store that is down."),
		lost:      s.counter("weir.store.lost", "{charge}", "Charges and refunds that will never reach the shared store."),
		fallbacks: s.counter("weir.limit.fallbacks", "{request}", "Requests that a shared limit judged by its outage setting."),
	}
}

func (in *storeInstruments) observe(s series, stats admission.Stats, limits map[string]admission.Limit) {
	store := stats.Store
	if store.MaxKeys == 0 {
		return
	}
	s.observe(in.down, oneIf(store.Down))
	s.observe(in.outages, int64(store.Outages))
	s.observe(in.calls, int64(store.Calls))
	s.observe(in.errors, int64(store.Errors))
	s.observe(in.keys, int64(store.Keys))
	s.observe(in.maxKeys, int64(store.MaxKeys))
	s.observe(in.backlog, int64(store.Backlog))
	s.observe(in.lost, int64(store.Lost))
	for _, l := range stats.Limits {
		if limits[l.Name].Scope == admission.Shared {
			s.with("limit", l.Name).observe(in.fallbacks, int64(l.Fallbacks))
		}
	}
}
