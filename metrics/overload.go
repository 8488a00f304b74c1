package metrics

import (
	"slices"

	"go.opentelemetry.io/otel/metric"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

// overloadInstruments report a limit's cap, its overload, and its line of waiting
// requests. Endpoints are counted and not named, since clients can add to them.
type overloadInstruments struct {
	maxInFlight, maxConcurrency, waiting, maxWaiting, waited metric.Int64Observable
	overloaded, strained, shed                               metric.Int64Observable

	waitTime, latency, baseline metric.Float64Observable
}

func newOverloadInstruments(s *instrumentSet) overloadInstruments {
	return overloadInstruments{
		maxInFlight:    s.level("weir.limit.max_in_flight", "{request}", "The present concurrency cap of a global limit."),
		maxConcurrency: s.level("weir.limit.max_concurrency", "{request}", "The highest that an auto cap may go."),
		waiting:        s.level("weir.limit.waiting", "{request}", "Requests in the limit's line."),
		maxWaiting:     s.level("weir.limit.max_waiting", "{request}", "The ceiling of the limit's line."),
		waited:         s.counter("weir.limit.waited", "{request}", "Requests that have joined the limit's line."),
		waitTime:       s.seconds("weir.limit.wait", "Time that requests have spent in the limit's line, in all."),

		overloaded: s.gauge("weir.limit.overloaded", "", "1 while an auto limit holds requests back for this cause, otherwise 0."),
		strained:   s.gauge("weir.limit.strained_endpoints", "{endpoint}", "Endpoints that share the cap of an overloaded limit."),
		shed:       s.counter("weir.limit.shed", "{request}", "Requests that the limit refused as overloaded, or in shadow mode would have."),
		latency:    s.duration("weir.limit.latency", "How long requests to the strained endpoints take, or 0."),
		baseline:   s.duration("weir.limit.baseline", "How long they take without a queue, or 0."),
	}
}

func (in *overloadInstruments) observe(s series, l admission.LimitStats, defined admission.Limit) {
	switch {
	case defined.Concurrency == budget.Auto:
		s.observe(in.maxInFlight, int64(l.Cap))
		s.observe(in.maxConcurrency, int64(defined.MaxConcurrency))
		in.observeOverload(s, l.Overload)
	case defined.By == admission.ByGlobal && defined.Concurrency > 0:
		s.observe(in.maxInFlight, int64(defined.Concurrency))
	}
	if hasPool := defined.By == admission.ByGlobal && defined.Concurrency > 0; defined.Concurrency == budget.Auto || hasPool && defined.Wait > 0 {
		s.with("priority", "critical").observe(in.shed, int64(l.Shed.Critical))
		s.with("priority", "high").observe(in.shed, int64(l.Shed.High))
		s.with("priority", "normal").observe(in.shed, int64(l.Shed.Normal))
		s.with("priority", "low").observe(in.shed, int64(l.Shed.Low))
	}
	if defined.MaxWaiting > 0 {
		s.observe(in.waiting, int64(l.Waiting))
		s.observe(in.maxWaiting, int64(defined.MaxWaiting))
		s.observe(in.waited, int64(l.Waited))
		s.observer.ObserveFloat64(in.waitTime, l.WaitTime.Seconds(), s.option...)
	}
}

func (in *overloadInstruments) observeOverload(s series, o admission.Overload) {
	for _, cause := range []admission.OverloadCause{admission.OverloadLatency, admission.OverloadMemory} {
		s.with("cause", string(cause)).observe(in.overloaded, oneIf(o.Cause == cause))
	}
	s.observe(in.strained, int64(o.Strained))
	s.observer.ObserveFloat64(in.latency, o.Latency.Seconds(), s.option...)
	s.observer.ObserveFloat64(in.baseline, o.Baseline.Seconds(), s.option...)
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
