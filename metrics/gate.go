package metrics

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/metric"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/gateset"
)

// noRoute labels the requests outside any route. No route can have this name.
const noRoute = "(none)"

// commonReasons are reported from zero on, because a rate cannot be computed
// across the moment at which a series first appears. The rarer outcomes would
// multiply the series of every route, and appear when they first happen.
var commonReasons = []admission.Reason{
	admission.RateLimited, admission.ClientConcurrency, admission.GroupConcurrency, admission.Denied, admission.TooLarge,
}

// Register reports the gates through provider until the registration is
// unregistered, and follows their policies through every update. Each guard
// has a Gate method. The gates need different names; see [admission.WithName].
//
// It calls [admission.Gate.CountOutcomes] on each.
func Register(provider metric.MeterProvider, gates ...*admission.Gate) (metric.Registration, error) {
	if err := gateset.Check(gates); err != nil {
		return nil, fmt.Errorf("metrics: %w", err)
	}
	set, err := newInstrumentSet(provider)
	if err != nil {
		return nil, err
	}
	observe, gates := gateObserver(set), slices.Clone(gates)
	registration, err := set.register(func(_ context.Context, o metric.Observer) error {
		for _, g := range gates {
			observe(series{observer: o}.with("gate", g.Name()), g)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, g := range gates {
		engine.Of(g).CountOutcomes()
	}
	return registration, nil
}

// gateObserver makes instruments in set, and returns the function that feeds them at each
// collection. So do the other observers.
func gateObserver(set *instrumentSet) func(s series, g *admission.Gate) {
	var (
		shadow      = set.gauge("weir.shadow", "", "1 while the policy's mode or the kill switch shadows the gate, otherwise 0.")
		saveFailed  = set.gauge("weir.state.save_failed", "", "1 while the state file cannot be saved, otherwise 0.")
		untrusted   = set.counter("weir.untrusted_headers", "{request}", "Forwarding headers from private peers that are not trusted proxies.")
		sniffs      = set.counter("weir.sniffs", "{sniff}", "The sniffer's answers.")
		sessions    = set.level("weir.sessions", "{session}", "UDP sessions.")
		maxSessions = set.level("weir.max_sessions", "{session}", "The ceiling of the UDP session table.")
		kernelDrops = set.counter("weir.kernel_drops", "{datagram}", "Datagrams dropped by the socket filter or for want of buffer.")

		drops           = set.counter("weir.drops", "{request}", "Datagrams and connections that a guard's own check refused.")
		refusedWrites   = set.counter("weir.refused_writes", "{datagram}", "Writes that a UDP guard did not send.")
		refusedSessions = set.counter("weir.refused_sessions", "{session}", "Proved UDP peers that could be given no session.")
		endedSessions   = set.counter("weir.ended_sessions", "{session}", "UDP sessions that have ended.")

		observeRoute = routeObserver(set)
		observeLimit = limitObserver(set)
		observeStore = storeObserver(set)
		observeBrake = brakeObserver(set)
	)
	return func(s series, g *admission.Gate) {
		stats, limits := g.Stats(), gateset.Limits(g)
		canOverload := overloadable(g.Policy(), limits)
		for _, r := range stats.Routes {
			observeRoute(s.with("route", cmp.Or(r.Name, noRoute)), r, canOverload[r.Name])
		}
		for _, l := range stats.Limits {
			observeLimit(s.with("limit", l.Name), l, limits[l.Name])
		}
		observeStore(s, stats, limits)
		s.observe(shadow, oneIf(stats.Shadow))
		s.observe(saveFailed, oneIf(g.Durability().Err != nil))
		s.observe(untrusted, int64(stats.UntrustedHeaders))
		if brake := g.Brake(); brake != nil {
			observeBrake(s, brake)
		}
		if engine.Of(g).Sniffer != nil {
			s.with("result", "recognised").observe(sniffs, int64(stats.Sniffs.Recognised))
			s.with("result", "unrecognised").observe(sniffs, int64(stats.Sniffs.Unrecognised))
			s.with("result", "rejected").observe(sniffs, int64(stats.Sniffs.Rejected))
			s.with("result", "error").observe(sniffs, int64(stats.Sniffs.Errors))
		}
		if stats.MaxSessions > 0 {
			s.with("state", "verified").observe(sessions, int64(stats.VerifiedSessions))
			s.with("state", "unverified").observe(sessions, int64(stats.Sessions-stats.VerifiedSessions))
			s.observe(maxSessions, int64(stats.MaxSessions))
		}
		if stats.MaxSessions > 0 || stats.KernelDrops > 0 {
			s.observe(kernelDrops, int64(stats.KernelDrops))
		}
		observeCauses(s, drops, stats.Drops)
		observeCauses(s, refusedWrites, stats.RefusedWrites)
		observeCauses(s, refusedSessions, stats.RefusedSessions)
		observeCauses(s, endedSessions, stats.EndedSessions)
	}
}

func observeCauses(s series, instrument metric.Int64Observable, counts map[admission.Cause]uint64) {
	for cause, n := range counts {
		s.with("cause", string(cause)).observe(instrument, int64(n))
	}
}

func routeObserver(set *instrumentSet) func(s series, r admission.RouteStats, canOverload bool) {
	var (
		requests     = set.counter("weir.requests", "{request}", "Requests, datagrams and connections, by how they ended.")
		inFlight     = set.level("weir.in_flight", "{request}", "Admitted work that has not ended.")
		unidentified = set.counter("weir.unidentified", "{request}", "Requests that succeeded without the identity that their route limits.")
		unknownPlans = set.counter("weir.unknown_plans", "{identity}", "Identities given a plan that no limit has, or a raise with no ceiling.")
	)
	return func(s series, r admission.RouteStats, canOverload bool) {
		s.observe(inFlight, r.InFlight)
		s.observe(unidentified, int64(r.Unidentified))
		s.observe(unknownPlans, int64(r.UnknownPlans))

		outcomes := map[string]uint64{"ok": r.OK, "client_error": r.ClientError, "server_error": r.ServerError}
		if r.Cached > 0 {
			outcomes["cached"] = r.Cached
		}
		for _, reason := range commonReasons {
			outcomes[reason.String()] = 0
		}
		if canOverload {
			outcomes[admission.Overloaded.String()] = 0
		}
		for reason, n := range r.Refused {
			outcomes[reason.String()] = n
		}
		for reason, n := range r.WouldRefuse {
			outcomes["would_"+reason.String()] = n
		}
		for outcome, n := range outcomes {
			s.with("outcome", outcome).observe(requests, int64(n))
		}
	}
}

func limitObserver(set *instrumentSet) func(s series, l admission.LimitStats, defined admission.Limit) {
	var (
		charged       = set.counter("weir.limit.charged", "{request}", "Requests that the limit admitted and charged.")
		refusals      = set.counter("weir.limit.refusals", "{request}", "Requests that the limit refused, or in shadow mode would have.")
		limitInFlight = set.level("weir.limit.in_flight", "{request}", "The limit's concurrency slots and holds in use, over all keys.")
		limitShadow   = set.gauge("weir.limit.shadow", "", "1 while the limit is shadowed, otherwise 0.")
		keys          = set.level("weir.limit.keys", "{key}", "Keys in the limit's table.")
		maxKeys       = set.level("weir.limit.max_keys", "{key}", "The ceiling of the limit's table.")
		reclaimed     = set.counter("weir.limit.reclaimed", "{key}", "Table slots freed for reuse.")
		overflowed    = set.counter("weir.limit.overflowed", "{request}", "Requests whose key found no room in the table.")

		observeOverload = overloadObserver(set)
	)
	return func(s series, l admission.LimitStats, defined admission.Limit) {
		s.observe(charged, int64(l.Charged))
		s.with("mode", string(admission.Enforce)).observe(refusals, int64(l.Refused))
		s.with("mode", string(admission.Shadow)).observe(refusals, int64(l.WouldRefuse))
		s.observe(limitInFlight, l.InFlight)
		s.observe(limitShadow, oneIf(l.Shadow))
		observeOverload(s, l, defined)
		if l.MaxKeys > 0 {
			s.observe(keys, int64(l.Keys))
			s.observe(maxKeys, int64(l.MaxKeys))
			s.observe(reclaimed, int64(l.Reclaimed))
			s.observe(overflowed, int64(l.Overflowed))
		}
	}
}

// brakeObserver counts tenants without naming them: they are not the policy's names.
func brakeObserver(set *instrumentSet) func(s series, brake *admission.Brake) {
	var (
		mode          = set.gauge("weir.brake", "", "The global brake: 0 released, 1 drain, 2 stop-now.")
		brakedTenants = set.gauge("weir.brake.tenants", "{tenant}", "Tenants whose own brake is engaged.")
	)
	return func(s series, brake *admission.Brake) {
		var global admission.BrakeMode
		engaged := brake.Status()
		if len(engaged) > 0 && engaged[0].Tenant == "" {
			global, engaged = engaged[0].Mode, engaged[1:]
		}
		s.observe(mode, int64(global))
		s.observe(brakedTenants, int64(len(engaged)))
	}
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
