package metrics

import (
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

// overloadObserver reports a limit's cap, its overload, and its line of waiting
// requests. Endpoints are counted and not named, since clients can add to them.
func overloadObserver(set *instrumentSet) func(s series, l admission.LimitStats, defined admission.Limit) {
	var (
		maxInFlight    = set.level("weir.limit.max_in_flight", "{request}", "The present concurrency cap of a global limit.")
		maxConcurrency = set.level("weir.limit.max_concurrency", "{request}", "The highest that an auto cap may go.")
		waiting        = set.level("weir.limit.waiting", "{request}", "Requests in the limit's line.")
		maxWaiting     = set.level("weir.limit.max_waiting", "{request}", "The ceiling of the limit's line.")
		waited         = set.counter("weir.limit.waited", "{request}", "Requests that have joined the limit's line.")
		waitTime       = set.seconds("weir.limit.wait", "Time that requests have spent in the limit's line, in all.")

		overloaded = set.gauge("weir.limit.overloaded", "", "1 while an auto limit holds requests back for this cause, otherwise 0.")
		strained   = set.gauge("weir.limit.strained_endpoints", "{endpoint}", "Endpoints that share the cap of an overloaded limit.")
		shed       = set.counter("weir.limit.shed", "{request}", "Requests that the limit refused as overloaded, or in shadow mode would have.")
		latency    = set.duration("weir.limit.latency", "How long requests to the strained endpoints take, or 0.")
		baseline   = set.duration("weir.limit.baseline", "How long they take without a queue, or 0.")
	)
	return func(s series, l admission.LimitStats, defined admission.Limit) {
		switch {
		case defined.Concurrency == budget.Auto:
			s.observe(maxInFlight, int64(l.Cap))
			s.observe(maxConcurrency, int64(defined.MaxConcurrency))
			for _, cause := range []admission.OverloadCause{admission.OverloadLatency, admission.OverloadMemory} {
				s.with("cause", string(cause)).observe(overloaded, oneIf(l.Overload.Cause == cause))
			}
			s.observe(strained, int64(l.Overload.Strained))
			s.observer.ObserveFloat64(latency, l.Overload.Latency.Seconds(), s.option...)
			s.observer.ObserveFloat64(baseline, l.Overload.Baseline.Seconds(), s.option...)
		case defined.By == admission.ByGlobal && defined.Concurrency > 0:
			s.observe(maxInFlight, int64(defined.Concurrency))
		}
		if hasPool := defined.By == admission.ByGlobal && defined.Concurrency > 0; defined.Concurrency == budget.Auto || hasPool && defined.Wait > 0 {
			s.with("priority", "critical").observe(shed, int64(l.Shed.Critical))
			s.with("priority", "high").observe(shed, int64(l.Shed.High))
			s.with("priority", "normal").observe(shed, int64(l.Shed.Normal))
			s.with("priority", "low").observe(shed, int64(l.Shed.Low))
		}
		if defined.MaxWaiting > 0 {
			s.observe(waiting, int64(l.Waiting))
			s.observe(maxWaiting, int64(defined.MaxWaiting))
			s.observe(waited, int64(l.Waited))
			s.observer.ObserveFloat64(waitTime, l.WaitTime.Seconds(), s.option...)
		}
	}
}

// overloadable reports, by name, whether each route meets a limit that can refuse
// as overloaded. The empty name stands for the requests outside any route.
func overloadable(p admission.Policy, limits map[string]admission.Limit) map[string]bool {
	sheds := func(l admission.Limit) bool {
		return l.By == admission.ByGlobal && (l.Concurrency == budget.Auto || l.Wait > 0)
	}
	guardWide := slices.ContainsFunc(p.Limits, sheds)
	routes := map[string]bool{"": guardWide}
	for _, r := range p.Routes {
		own := slices.ContainsFunc(r.Limits, sheds) || slices.ContainsFunc(r.Use, func(name string) bool { return sheds(limits[name]) })
		inherited := guardWide && r.Class != admission.Isolated
		routes[r.Name] = own || inherited
	}
	return routes
}
