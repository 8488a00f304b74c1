package metrics

import "github.com/weir/weir/admission"

// storeObserver reports a gate's shared limits and their store.
func storeObserver(set *instrumentSet) func(s series, stats admission.Stats, limits map[string]admission.Limit) {
	var (
		down      = set.gauge("weir.store.down", "", "1 while a server of the shared store is taken to be unreachable, otherwise 0.")
		outages   = set.counter("weir.store.outages", "{outage}", "The times that a server of the shared store went down.")
		calls     = set.counter("weir.store.calls", "{call}", "Scripts sent to the shared store.")
		errors    = set.counter("weir.store.errors", "{call}", "Calls to the shared store that failed or timed out.")
		keys      = set.level("weir.store.keys", "{key}", "Keys in the cache of grants, refusals and slots.")
		maxKeys   = set.level("weir.store.max_keys", "{key}", "The ceiling of the cache of grants, refusals and slots.")
		backlog   = set.level("weir.store.backlog", "{key}", "Keys that wait for a server of the shared store that is down.")
		lost      = set.counter("weir.store.lost", "{charge}", "Charges and refunds that will never reach the shared store.")
		fallbacks = set.counter("weir.limit.fallbacks", "{request}", "Requests that a shared limit judged by its outage setting.")
	)
	return func(s series, stats admission.Stats, limits map[string]admission.Limit) {
		store := stats.Store
		if store.MaxKeys == 0 {
			return
		}
		s.observe(down, oneIf(store.Down))
		s.observe(outages, int64(store.Outages))
		s.observe(calls, int64(store.Calls))
		s.observe(errors, int64(store.Errors))
		s.observe(keys, int64(store.Keys))
		s.observe(maxKeys, int64(store.MaxKeys))
		s.observe(backlog, int64(store.Backlog))
		s.observe(lost, int64(store.Lost))
		for _, l := range stats.Limits {
			if limits[l.Name].Scope == admission.Shared {
				s.with("limit", l.Name).observe(fallbacks, int64(l.Fallbacks))
			}
		}
	}
}
