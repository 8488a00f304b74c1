package grpcguard

import (
	"context"
	"net"
	"net/netip"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/guard"
)

// client returns the address that a call is limited as.
func (g *Guard) client(ctx context.Context, r *rules) netip.Addr {
	p, ok := peer.FromContext(ctx)
	if !ok || p.Addr == nil {
		return netip.Addr{}
	}
	lines := metadata.ValueFromIncomingContext(ctx, r.ClientKey)
	if tcp, ok := p.Addr.(*net.TCPAddr); ok && lines == nil {
		return tcp.AddrPort().Addr().Unmap().WithZone("") // the resolver's answer, without printing and parsing it
	}
	addr, ignored := r.Resolver.Client(p.Addr.String(), map[string][]string{r.Resolver.Header(): lines})
	if ignored && g.untrusted.Add(1) == 1 {
		g.Gate().Logger().Warn("weir: a nearby peer named a client in its metadata, and was not believed; "+
			"if it is your proxy, add it to trusted_proxies, or all its clients share one budget", "header", r.ClientKey)
	}
	return addr
}

// identifyByMetadata runs the identity stage on what the policy says to read.
func (c *call) identifyByMetadata() engine.Decision {
	_, d := guard.ReadIdentities(c.rules.snapshot, c.Ticket, c.rules.readings[c.route.Name], func(src *Source) guard.Claim {
		claim := readClaim(src, metadata.ValueFromIncomingContext(c.Context, src.Metadata))
		claim.IsTarget = guard.NamesCredential(src.Metadata)
		return claim
	}, nil)
	return d
}

func readClaim(src *Source, values []string) (claim guard.Claim) {
	for _, value := range values {
		if src.Bearer {
			claim.Add(guard.Credentials(value, "Bearer"))
		} else {
			claim.Add(value, true)
		}
	}
	return claim
}

func (r *rules) install(s *engine.Snapshot) {
	var all []guard.Reading[Source]
	for _, id := range r.Identities {
		all = append(all, guard.Reading[Source]{Name: id.Name, Source: id.Source, Optional: id.Optional})
	}
	r.snapshot, r.readings = s, map[string][]guard.Reading[Source]{}
	for _, rt := range r.snapshot.Routes() {
		r.readings[rt.Name] = guard.ReadingsFor(rt, all)
	}
}
