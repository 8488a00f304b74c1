package httpguard

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/fault"
)

// A Preset is a ready-made [Route], lacking only its patterns. Its limits are
// named after the route: ROUTE.failures, ROUTE.address and ROUTE.total. They
// are added to the route's own, and one of the same name replaces the preset's.
// ROUTE.total caps the requests in flight at 1,024, and keeps its last slots for the
// networks that hold few.
//
// A budget ROUTE.failures by address comes with ROUTE.network, of twice its size
// for an IPv4 /24 or IPv6 /56, and ROUTE.site, of four times for a /20 or /48.
type Preset string

// The presets.
const (
	// Webhook is isolated. An address may fail (any 4xx) 50 times a second
	// with a burst of 500, and have 64 requests in flight. The
	// body must be read in 10 seconds.
	Webhook Preset = "webhook"

	// Link is for URLs that carry a secret, such as invitations. An address
	// gets 1 request a second with a burst of 20, and 2 in flight.
	Link Preset = "link"

	// Health is isolated and caches its status. An address gets 5 requests a
	// second with a burst of 20, and 4 in flight.
	Health Preset = "health"

	// Authentication lets an address fail 120 times a minute, and have 16
	// attempts awaiting their verdict.
	Authentication Preset = "authentication"

	// Preflight is isolated and takes CORS preflights. An address gets 50 a
	// second with a burst of 200, and 32 in flight.
	Preflight Preset = "preflight"
)

// presetSlots is the smallest cap of which a quarter is rationed, so that it takes
// stalled requests from over 250 networks to use it up.
const presetSlots = 1024

// route returns the preset for a route of the given name.
func (p Preset) route(name string) (_ Route, ok bool) {
	failures := admission.Limit{Name: name + ".failures", By: admission.ByAddress, Charge: admission.ChargeFailure}
	limits := func(rate budget.Rate, burst, each int) []admission.Limit {
		return []admission.Limit{
			{Name: name + ".address", By: admission.ByAddress, Rate: rate, Burst: burst, Concurrency: each},
			{Name: name + ".total", By: admission.ByGlobal, Concurrency: presetSlots, ShareBy: admission.ByNetwork},
		}
	}
	switch p {
	case Webhook:
		failures.Rate, failures.Burst = budget.PerSecond(50), 500
		return Route{
			Class: admission.Isolated, Limits: append(limits(budget.Rate{}, 0, 64), failures),
			BodyTimeout: 10 * time.Second, FailureStatuses: []Status{Any4xx},
		}, true
	case Link:
		return Route{Limits: limits(budget.PerSecond(1), 20, 2)}, true
	case Health:
		return Route{Class: admission.Isolated, Limits: limits(budget.PerSecond(5), 20, 4), CacheStatus: true}, true
	case Authentication:
		failures.Window, failures.Concurrency = budget.PerMinute(120), 16
		return Route{Limits: []admission.Limit{failures}}, true
	case Preflight:
		return Route{Class: admission.Isolated, Limits: limits(budget.PerSecond(50), 200, 32), Preflight: true}, true
	}
	return Route{}, false
}

// applyPreset changes nothing the second time, so a resolved Config resolves to itself.
func (r *Route) applyPreset(at string, faults *fault.List) {
	if r.Preset == "" {
		return
	}
	r.Name = cmp.Or(r.Name, string(r.Preset))
	preset, ok := r.Preset.route(r.Name)
	if !ok {
		faults.Addf(at+"preset", "%.64q: want webhook, link, health, authentication or preflight", r.Preset)
		return
	}
	r.Class, r.BodyTimeout = cmp.Or(r.Class, preset.Class), cmp.Or(r.BodyTimeout, preset.BodyTimeout)
	r.CacheStatus, r.Preflight = r.CacheStatus || preset.CacheStatus, r.Preflight || preset.Preflight
	if len(r.FailureStatuses) == 0 {
		r.FailureStatuses = preset.FailureStatuses
	}
	r.addMissing(preset.Limits)
	if i := slices.IndexFunc(r.Limits, func(l admission.Limit) bool { return l.Name == r.Name+".failures" }); i >= 0 {
		r.addMissing(widened(r.Name, r.Limits[i]))
	}
}

// addMissing leaves the route's own limits first, so that errors give their
// places as written.
func (r *Route) addMissing(limits []admission.Limit) {
	r.Limits = slices.Concat(r.Limits, slices.DeleteFunc(limits, func(l admission.Limit) bool {
		return slices.ContainsFunc(r.Limits, func(own admission.Limit) bool { return own.Name == l.Name })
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
