package review

import (
	"maps"
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/grpcpolicy"
)

func grpcSection(c grpcpolicy.Config) *section {
	s := &section{name: "grpc", policy: c.Policy, routeWord: "route", fallback: "all calls", settings: plain(c), proxyFiles: c.TrustedProxyFiles}
	s.identities = slices.Collect(maps.Keys(c.Identities))
	for _, rt := range c.Routes {
		s.fallback = "any other call"
		s.addPatterns(rt.Match)
		s.add(admission.Route{Name: rt.Name, Class: rt.Class, Priority: rt.Priority, Limits: rt.Limits, Use: rt.Use, Cost: rt.Cost, Allow: rt.Allow}, rt)
	}
	return s
}

func (r *Review) warnOfGRPC(c grpcpolicy.Config) {
	if len(c.TrustedProxies)+len(c.TrustedProxyFiles) == 0 && !c.TrustUnixSocket && r.written("grpc.client_header") {
		r.warnf("grpc.client_header", "no proxy is trusted, so the metadata is never read; set trusted_proxies")
	}
	r.warnOfWideTrust("grpc", c.TrustedProxies)
	r.warnOfDenial("grpc", c.Policy, c.TrustedProxies)
}
