package guard

import (
	"math"
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

// AuthenticationLimit returns the failure budget of that preset, for a route of the given name.
func AuthenticationLimit(route string) admission.Limit {
	return admission.Limit{Name: route + ".failures", By: admission.ByAddress, Charge: admission.ChargeFailure, Window: budget.PerMinute(120)}
}

// WithPreset returns a route's own limits, followed by those of its preset that none of
// them replaces. The own come first, so that errors give their places as written.
func WithPreset(route string, own, preset []admission.Limit) []admission.Limit {
	limits := withMissing(own, preset)
	if i := slices.IndexFunc(limits, func(l admission.Limit) bool { return l.Name == route+".failures" }); i >= 0 {
		limits = withMissing(limits, widened(route, limits[i]))
	}
	return limits
}

func withMissing(own, more []admission.Limit) []admission.Limit {
	return slices.Concat(own, slices.DeleteFunc(more, func(l admission.Limit) bool {
		return slices.ContainsFunc(own, func(o admission.Limit) bool { return o.Name == l.Name })
	}))
}

// widened returns a failure budget by address as one by network and one by site.
// Without them, one IPv6 /48 has 65,536 budgets to guess with.
func widened(route string, l admission.Limit) []admission.Limit {
	if l.By != admission.ByAddress || l.Charge != admission.ChargeFailure {
		return nil
	}
	wider := func(name string, ipv4, ipv6, factor int) admission.Limit {
		times := func(n int) int { return int(min(int64(factor)*int64(n), math.MaxInt32)) }
		return admission.Limit{
			Name: route + name, By: admission.ByNetwork, IPv4Prefix: ipv4, IPv6Prefix: ipv6, Charge: l.Charge,
			Rate: budget.Rate{Count: times(l.Rate.Count), Per: l.Rate.Per}, Burst: times(l.Burst),
			Window: budget.Rate{Count: times(l.Window.Count), Per: l.Window.Per},
			Mode:   l.Mode, Scope: l.Scope, Outage: l.Outage,
		}
	}
	return []admission.Limit{wider(".network", 24, 56, 2), wider(".site", 20, 48, 4)}
}
