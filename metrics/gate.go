package metrics

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/metric"

	"github.com/weir/weir/admission"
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
	in, gates := newGateInstruments(set), slices.Clone(gates)
	registration, err := set.register(func(_ context.Context, o metric.Observer) error {
		for _, g := range gates {
			in.observeGate(series{observer: o}.with("gate", g.Name()), g)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, g := range gates {
		g.CountOutcomes()
	}
	return registration, nil
}

type gateInstruments struct {
	requests, inFlight, unidentified, unknownPlans metric.Int64Observable

	charged, refusals, limitInFlight, limitShadow metric.Int64Observable
	keys, maxKeys, reclaimed, overflowed          metric.Int64Observable

	shadow, brake, brakedTenants, untrusted, sniffs metric.Int64Observable
	sessions, maxSessions, kernelDrops, saveFailed  metric.Int64Observable

	drops, refusedWrites, refusedSessions, endedSessions metric.Int64Observable

	overload overloadInstruments
	store    storeInstruments
}

func newGateInstruments(s *instrumentSet) *gateInstruments {
	return &gateInstruments{
		requests:     s.counter("weir.requests", "{request}", "Requests, datagrams and connections, by how they ended."),
		inFlight:     s.level("weir.in_flight", "{request}", "Admitted work that has not ended."),
		unidentified: s.counter("weir.unidentified", "{request}", "Requests that succeeded without the identity that their route limits."),
		unknownPlans: s.counter("weir.unknown_plans", "{identity}", "Identities given a plan that no limit has, or a raise with no ceiling."),

		charged:       s.counter("weir.limit.charged", "{request}", "Requests that the limit admitted and charged."),
		refusals:      s.counter("weir.limit.refusals", "{request}", "Requests that the limit refused, or in shadow mode would have."),
		limitInFlight: s.level("weir.limit.in_flight", "{request}", "The limit's concurrency slots and holds in use, over all keys."),
		limitShadow:   s.gauge("weir.limit.shadow", "", "1 while the limit is shadowed, otherwise 0."),
		keys:          s.level("weir.limit.keys", "{key}", "Keys in the limit's table."),
		maxKeys:       s.level("weir.limit.max_keys", "{key}", "The ceiling of the limit's table."),
		reclaimed:     s.counter("weir.limit.reclaimed", "{key}", "Table slots freed for reuse."),
		overflowed:    s.counter("weir.limit.overflowed", "{request}", "Requests whose key found no room in the table."),

		shadow:        s.gauge("weir.shadow", "", "1 while the policy's mode or the kill switch shadows the gate, otherwise 0."),
		brake:         s.gauge("weir.brake", "", "The global brake: 0 released, 1 drain, 2 stop-now."),
		brakedTenants: s.gauge("weir.brake.tenants", "{tenant}", "Tenants whose own brake is engaged."),
		saveFailed:    s.gauge("weir.state.save_failed", "", "1 while the state file cannot be saved, otherwise 0."),
		untrusted:     s.counter("weir.untrusted_headers", "{request}", "Forwarding headers from private peers that are not trusted proxies."),
		sniffs:        s.counter("weir.sniffs", "{sniff}", "The sniffer's answers."),
		sessions:      s.level("weir.sessions", "{session}", "UDP sessions."),
		maxSessions:   s.level("weir.max_sessions", "{session}", "The ceiling of the UDP session table."),
		kernelDrops:   s.counter("weir.kernel_drops", "{datagram}", "Datagrams dropped by the socket filter or for want of buffer."),

		drops:           s.counter("weir.drops", "{request}", "Datagrams and connections that a guard's own check refused."),
		refusedWrites:   s.counter("weir.refused_writes", "{datagram}", "Writes that a UDP guard did not send."),
		refusedSessions: s.counter("weir.refused_sessions", "{session}", "Proved UDP peers that could be given no session."),
		endedSessions:   s.counter("weir.ended_sessions", "{session}", "UDP sessions that have ended."),

		overload: newOverloadInstruments(s),
		store:    newStoreInstruments(s),
	}
}

func (in *gateInstruments) observeGate(s series, g *admission.Gate) {
	stats, limits := g.Stats(), gateset.Limits(g)
	canOverload := overloadable(g.Policy(), limits)
	for _, r := range stats.Routes {
		in.observeRoute(s.with("route", cmp.Or(r.Name, noRoute)), r, canOverload[r.Name])
	}
	for _, l := range stats.Limits {
		in.observeLimit(s.with("limit", l.Name), l, limits[l.Name])
	}
	in.store.observe(s, stats, limits)
	s.observe(in.shadow, oneIf(stats.Shadow))
	s.observe(in.saveFailed, oneIf(g.Durability().Err != nil))
	s.observe(in.untrusted, int64(stats.UntrustedHeaders))
	if brake := g.Brake(); brake != nil {
		in.observeBrake(s, brake)
	}
	if g.Sniffs() {
		s.with("result", "recognised").observe(in.sniffs, int64(stats.Sniffs.Recognised))
		s.with("result", "unrecognised").observe(in.sniffs, int64(stats.Sniffs.Unrecognised))
		s.with("result", "rejected").observe(in.sniffs, int64(stats.Sniffs.Rejected))
		s.with("result", "error").observe(in.sniffs, int64(stats.Sniffs.Errors))
	}
	if stats.MaxSessions > 0 {
		s.with("state", "verified").observe(in.sessions, int64(stats.VerifiedSessions))
		s.with("state", "unverified").observe(in.sessions, int64(stats.Sessions-stats.VerifiedSessions))
		s.observe(in.maxSessions, int64(stats.MaxSessions))
	}
	if stats.MaxSessions > 0 || stats.KernelDrops > 0 {
		s.observe(in.kernelDrops, int64(stats.KernelDrops))
	}
	observeCauses(s, in.drops, stats.Drops)
	observeCauses(s, in.refusedWrites, stats.RefusedWrites)
	observeCauses(s, in.refusedSessions, stats.RefusedSessions)
	observeCauses(s, in.endedSessions, stats.EndedSessions)
}

func observeCauses(s series, instrument metric.Int64Observable, counts map[admission.Cause]uint64) {
	for cause, n := range counts {
		s.with("cause", string(cause)).observe(instrument, int64(n))
	}
}

func (in *gateInstruments) observeRoute(s series, r admission.RouteStats, canOverload bool) {
	s.observe(in.inFlight, r.InFlight)
	s.observe(in.unidentified, int64(r.Unidentified))
	s.observe(in.unknownPlans, int64(r.UnknownPlans))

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
		s.with("outcome", outcome).observe(in.requests, int64(n))
	}
}

func (in *gateInstruments) observeLimit(s series, l admission.LimitStats, defined admission.Limit) {
	s.observe(in.charged, int64(l.Charged))
	s.with("mode", string(admission.Enforce)).observe(in.refusals, int64(l.Refused))
	s.with("mode", string(admission.Shadow)).observe(in.refusals, int64(l.WouldRefuse))
	s.observe(in.limitInFlight, l.InFlight)
	s.observe(in.limitShadow, oneIf(l.Shadow))
	in.overload.observe(s, l, defined)
	if l.MaxKeys > 0 {
		s.observe(in.keys, int64(l.Keys))
		s.observe(in.maxKeys, int64(l.MaxKeys))
		s.observe(in.reclaimed, int64(l.Reclaimed))
		s.observe(in.overflowed, int64(l.Overflowed))
	}
}

// observeBrake counts tenants without naming them: they are not the policy's names.
func (in *gateInstruments) observeBrake(s series, brake *admission.Brake) {
	var global admission.BrakeMode
	engaged := brake.Status()
	if len(engaged) > 0 && engaged[0].Tenant == "" {
		global, engaged = engaged[0].Mode, engaged[1:]
	}
	s.observe(in.brake, int64(global))
	s.observe(in.brakedTenants, int64(len(engaged)))
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
