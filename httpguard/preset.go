package httpguard

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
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

	// Authentication lets an address fail 120 times a minute, and any 4xx is a failure.
	// A route whose patterns are all POSTs is taken for a login form, where every attempt
	// is one until the handler calls [Succeed]. It is not if it has a limit by a
	// credential that the guard reads from a header.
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
		return Route{Limits: []admission.Limit{guard.AuthenticationLimit(name)}}, true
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
	r.Limits = guard.WithPreset(r.Name, r.Limits, preset.Limits)
}

// failuresOfAuthentication returns that preset's failure statuses. A login form answers a
// wrong password with any status at all, and an API with a client error.
func (r *Route) failuresOfAuthentication(c *Config) []Status {
	isForm := len(r.Match) > 0 && !slices.ContainsFunc(r.Match, func(text string) bool { return !strings.HasPrefix(text, "POST") })
	for name, src := range c.Identities {
		isCredential := src.Bearer || src.BasicUser || src.Header != "" && name != "tenant"
		if isCredential && r.limitsBy(name, c) {
			isForm = false
		}
	}
	if isForm {
		return []Status{Any2xx, Any3xx, Any4xx, Any5xx}
	}
	others := slices.DeleteFunc(slices.Clone(c.FailureStatuses), func(s Status) bool { return s == Any4xx || Any4xx.covers(int(s)) })
	return append([]Status{Any4xx}, others...)
}

// limitsBy reports whether r has or uses a limit by the named identity.
func (r *Route) limitsBy(identity string, c *Config) bool {
	limits := slices.Clone(r.Limits)
	for _, other := range append([]Route{{Limits: c.Limits}}, c.Routes...) {
		for _, l := range other.Limits {
			if slices.Contains(r.Use, l.Name) {
				limits = append(limits, l)
			}
		}
	}
	return slices.ContainsFunc(limits, func(l admission.Limit) bool {
		return slices.Contains(strings.FieldsFunc(string(l.By), func(r rune) bool { return r == '+' || r == ' ' }), string(admission.ByIdentity(identity)))
	})
}
