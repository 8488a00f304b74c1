package grpcguard

import (
	"sync/atomic"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/grpcpolicy"
	"github.com/weir/weir/internal/guard"
)

// A Config is plain data that says which calls get in: an [admission.Policy],
// keying.Proxies, Identities, FailureCodes, a ReceiveTimeout and Routes. The zero
// Config enforces [admission.DefaultLimits] and trusts no proxy.
//
// It is an alias so that package config can read one without linking gRPC.
type Config = grpcpolicy.Config

// A Route gives rules of their own to the methods and services in its Match, such
// as "/shop.Orders/Create" and "/shop.Orders/".
type Route = grpcpolicy.Route

// A Source says where a call has an identity: under a key of its Metadata, or
// as its Bearer token.
type Source = grpcpolicy.Source

// A Preset is a ready-made [Route], lacking only its patterns.
type Preset = grpcpolicy.Preset

// Authentication lets an address fail 120 times a minute, its network 240 and its site 480,
// in the limits ROUTE.failures, ROUTE.network and ROUTE.site. Any code that blames the client
// is a failure, such as Unauthenticated, InvalidArgument or NotFound.
const Authentication = grpcpolicy.Authentication

// A Code is a status code in a policy, as in Code(codes.NotFound).
type Code = grpcpolicy.Code

// A Guard enforces a [Config] on gRPC calls. It is safe for concurrent use, and
// needs no closing.
type Guard struct {
	core guard.Core[Config, rules]

	untrusted    atomic.Uint64 // client headers ignored
	warnedOfSize atomic.Bool
}

// rules are one version of a guard's Config, compiled.
type rules struct {
	*grpcpolicy.Rules
	snapshot *engine.Snapshot
	readings map[string][]guard.Reading[Source] // by route
}

// New returns a guard that enforces c. It takes the options of package admission.
// The error has one line for each fault, and names the setting.
func New(c Config, opts ...admission.Option) (*Guard, error) {
	g := new(Guard)
	g.core.Compile = func(c Config, faults *fault.List) (*rules, admission.Policy) {
		own, policy := grpcpolicy.Compile(&c, faults)
		return &rules{Rules: own}, policy
	}
	g.core.Install = (*rules).install
	protocol := grpcpolicy.Protocol
	protocol.Stats = func(s *admission.Stats) { s.UntrustedHeaders = g.untrusted.Load() }
	if err := g.core.Start(protocol, c, opts); err != nil {
		return nil, err
	}
	g.core.Rules.Load().snapshot.Engine().Reader = reader{g}
	return g, nil
}

// Update puts c in force for new calls, all at once, or changes nothing and returns
// its faults. Clients keep what they have spent on every limit whose name and key
// are the same.
func (g *Guard) Update(c Config) error { return g.core.Update(c) }

// Prepare is the part of Update that can fail. Nothing changes until commit is
// called, so several guards can be updated together or not at all.
func (g *Guard) Prepare(c Config) (commit func(), err error) { return g.core.Prepare(c) }

// Gate returns the gate that makes the guard's decisions, for metrics and the
// operator's page. Update it only through the guard.
func (g *Guard) Gate() *admission.Gate { return g.core.Gate }
