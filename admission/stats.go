package admission

import (
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/sniff"
)

// Stats is a gate's state and its totals since it was made. It holds no name
// but the policy's own and the endpoints'. The totals of a route or a limit last as
// long as its name stays in the policy.
type Stats struct {
	Name   string       `json:"name"`
	Shadow bool         `json:"shadow"` // by the policy's mode or the kill switch
	Routes []RouteStats `json:"routes"` // first the requests outside any route, with an empty name
	Limits []LimitStats `json:"limits"`
	Sniffs SniffStats   `json:"sniffs,omitzero"`
	Store  StoreStats   `json:"store,omitzero"` // zero without [WithStore]

	// Endpoints are those that each Auto limit has seen lately, its strained ones first.
	Endpoints []EndpointStats `json:"endpoints,omitempty"`

	// UntrustedHeaders counts HTTP and gRPC requests in which a private or loopback
	// peer that is not a trusted proxy sent the client header.
	UntrustedHeaders uint64 `json:"untrusted_headers,omitzero"`

	// Sessions, VerifiedSessions and MaxSessions describe a UDP guard's
	// session table.
	Sessions         int `json:"sessions,omitzero"`
	VerifiedSessions int `json:"verified_sessions,omitzero"`
	MaxSessions      int `json:"max_sessions,omitzero"`

	// KernelDrops counts the datagrams that the kernel dropped, by the socket
	// filter or for want of buffer, where the system reports it.
	KernelDrops uint64 `json:"kernel_drops,omitzero"`

	// Drops tells apart the refusals that a UDP or TCP guard made by a check of
	// its own. Each is also counted under its route, by a coarser [Reason].
	Drops map[Cause]uint64 `json:"drops,omitempty"`

	// RefusedWrites counts the writes that a UDP guard did not send,
	// RefusedSessions the proved peers that it could give no session, and
	// EndedSessions its sessions that have ended.
	RefusedWrites   map[Cause]uint64 `json:"refused_writes,omitempty"`
	RefusedSessions map[Cause]uint64 `json:"refused_sessions,omitempty"`
	EndedSessions   map[Cause]uint64 `json:"ended_sessions,omitempty"`
}

// A Cause is a guard's name for one of its checks, usually that of the setting
// behind it, such as "sessions.per_address". Each guard's manual lists its own.
type Cause string

// RouteStats counts a route's requests. Each is in flight, or is counted once
// by how it ended.
type RouteStats struct {
	Name     string `json:"name"`
	InFlight int64  `json:"in_flight"` // requests with a live ticket

	// Without [Gate.CountOutcomes], errors count as OK.
	OK          uint64 `json:"ok"`
	ClientError uint64 `json:"client_error"`
	ServerError uint64 `json:"server_error"`
	Cached      uint64 `json:"cached"` // over budget, and answered from a cache

	Refused     map[Reason]uint64 `json:"refused,omitempty"`
	WouldRefuse map[Reason]uint64 `json:"would_refuse,omitempty"` // admitted by shadow mode

	// Unidentified counts the OK requests that never supplied the identity of
	// one of the route's own limits, supplied one that no limit is by in place of
	// a guard-wide limit's, or never gave a plan that a limit awaits.
	Unidentified uint64 `json:"unidentified,omitzero"`

	// UnknownPlans counts the identities with a plan that no limit has, or with a
	// raise and no ceiling.
	UnknownPlans uint64 `json:"unknown_plans,omitzero"`
}

// LimitStats describes a limit. A request that several limits refuse is counted
// by each.
type LimitStats struct {
	Name   string `json:"name"`
	Shadow bool   `json:"shadow"`

	Charged     uint64 `json:"charged"`
	Refused     uint64 `json:"refused"`
	WouldRefuse uint64 `json:"would_refuse"`
	InFlight    int64  `json:"in_flight"` // slots and holds in use

	// Cap is the present cap of a limit whose Concurrency is Auto: that of its strained
	// endpoints if it has any, and otherwise MaxConcurrency, or less if memory is short.
	Cap      int      `json:"cap,omitzero"`
	Overload Overload `json:"overload,omitzero"`

	Shed ShedCounts `json:"shed,omitzero"`

	// Waiting is the length of the limit's line, Waited counts the requests that
	// have joined it, and WaitTime is the time that they have spent there.
	Waiting  int           `json:"waiting,omitzero"`
	Waited   uint64        `json:"waited,omitzero"`
	WaitTime time.Duration `json:"wait_ns,omitzero"`

	// The key table; all zero for a global limit. Keys may count some that
	// have stopped owing anything.
	Keys       int    `json:"keys"`
	MaxKeys    int    `json:"max_keys"`
	Reclaimed  uint64 `json:"reclaimed"`  // slots freed for reuse
	Overflowed uint64 `json:"overflowed"` // requests whose key found no room

	// Fallbacks counts the requests that a shared limit judged by its Outage
	// setting. Like the other figures, it is this instance's alone.
	Fallbacks uint64 `json:"fallbacks,omitzero"`
}

// SniffStats counts a sniffer's answers.
type SniffStats struct {
	Unrecognised uint64 `json:"unrecognised"`
	Recognised   uint64 `json:"recognised"`
	Rejected     uint64 `json:"rejected"`
	Errors       uint64 `json:"errors"`
}

// Stats reads the gate's counters. It is meant for a scrape or a status page,
// not for every request.
func (g *Gate) Stats() Stats {
	e, s := &g.engine, g.engine.Current()
	stats := Stats{Name: g.Name(), Shadow: s.Shadowed()}
	for _, rt := range s.Routes() {
		stats.Routes = append(stats.Routes, routeStats(rt))
	}
	for _, l := range s.Limits() {
		counts, table := l.Tracker.Counts(), l.Tracker.Stats(e.Clock.Now())
		ls := LimitStats{
			Name: l.Name, Shadow: e.Shadows(l),
			Charged: counts.Charged, Refused: counts.Refused, WouldRefuse: counts.WouldRefuse, InFlight: counts.InFlight,
			Keys: table.Keys, Reclaimed: table.Reclaimed, Overflowed: counts.Overflowed, Fallbacks: l.Fallbacks.Load(),
			Waiting: l.Turns.Waiting(), Waited: l.Waited.Load(), WaitTime: time.Duration(l.WaitTime.Load()),
		}
		if !l.Key.Global() {
			ls.MaxKeys = l.Room.Keys
		} else {
			pool := l.Pool.Stats()
			ls.Charged, ls.InFlight, ls.Waiting = max(ls.Charged, pool.Taken), max(ls.InFlight, int64(pool.Busy)), ls.Waiting+pool.Waiting
			ls.Shed = shedCounts(l.Pool.Shed(e.Clock.Now()).Ever)
			if l.Auto() {
				overload, endpoints := g.autoStats(l)
				ls.Cap, ls.Overload, stats.Endpoints = pool.Cap, overload, append(stats.Endpoints, endpoints...)
				e.LogOverloads(l) // no request may come to log the end of one
			}
		}
		stats.Limits = append(stats.Limits, ls)
	}
	if e.Sniffer != nil {
		n := &e.Sniffer.Verdicts
		stats.Sniffs = SniffStats{n[sniff.Unrecognised].Load(), n[sniff.Recognised].Load(), n[sniff.Rejected].Load(), e.Sniffer.Errors.Load()}
	}
	if e.Store != nil {
		stats.Store = StoreStats(e.Store.Stats())
	}
	if g.protocol.Stats != nil {
		g.protocol.Stats(&stats)
	}
	return stats
}

func routeStats(rt *engine.Route) RouteStats {
	refusals := func(shadow bool) map[Reason]uint64 {
		counts := map[Reason]uint64{}
		for reason := engine.Reason(1); reason < engine.Reasons; reason++ {
			if n := rt.Refusals(reason, shadow); n > 0 {
				counts[Reason(reason)] = n
			}
		}
		return counts
	}
	return RouteStats{
		Name: rt.Name, InFlight: rt.InFlight(),
		OK: rt.Outcomes(engine.OK), ClientError: rt.Outcomes(engine.ClientError), ServerError: rt.Outcomes(engine.ServerError),
		Cached: rt.Outcomes(engine.Cached), Unidentified: rt.Unidentified.Load(), UnknownPlans: rt.UnknownPlans.Load(),
		Refused: refusals(false), WouldRefuse: refusals(true),
	}
}
