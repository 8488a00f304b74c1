package proxy

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/config"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/gateset"
	"github.com/weir/weir/keying"
	"github.com/weir/weir/tcpguard"
)

// prepare runs on each version of the policy.
func (s *Server) prepare(f *config.File) (commit func(), err error) {
	var faults fault.List
	s.settings.checkFlags("http.", f.HTTP.Policy, &faults)
	s.settings.checkFlags("tcp.", f.TCP.Policy, &faults)
	for i, r := range f.HTTP.Routes {
		s.settings.checkFlags(fmt.Sprintf("http.routes[%d].", i), admission.Policy{Limits: r.Limits}, &faults)
	}
	unused, hasTCP := otherSections(*f), !reflect.ValueOf(f.TCP).IsZero()
	faults.Add("", Adapt(f, s.settings.mode()))
	f.TCP.MaxPending = cmp.Or(f.TCP.MaxPending, s.room.spare)

	trusted, times := newPeers(f.HTTP.Proxies), newTimeouts(f.HTTP)
	return func() {
		s.peers.Store(trusted)
		s.timeouts.Store(times)
		s.hasTCP.Store(hasTCP)
		if len(unused) > 0 {
			s.settings.Logger.Warn("weir: the proxy enforces only the policy's http and tcp sections", "ignored", unused)
		}
	}, faults.Err()
}

// otherSections names the sections of f, besides http and tcp, that say anything.
func otherSections(f config.File) (names []string) {
	for field, value := range reflect.ValueOf(f).Fields() {
		if name := field.Tag.Get("yaml"); name != "http" && name != "tcp" && value.Kind() == reflect.Struct && !value.IsZero() {
			names = append(names, name)
		}
	}
	return names
}

// checkFlags reports the settings of p that need a flag which has not been given.
func (s Settings) checkFlags(at string, p admission.Policy, faults *fault.List) {
	if s.Geo == "" && len(p.Countries.Allow)+len(p.Countries.Deny) > 0 {
		faults.Addf(at+"countries", "needs a database; start the proxy with --geo FILE")
	}
	for i, l := range p.Limits {
		if l.Scope == admission.Shared && s.Redis == "" {
			faults.Addf(fmt.Sprintf("%slimits[%d].scope", at, i), "shared needs a store; start the proxy with --redis URL, or remove it")
		}
	}
}

// A Mode is a way of running the proxy.
type Mode int

// The modes.
const (
	Reverse     Mode = iota // --to
	ForwardAuth             // --forward-auth
)

func (s Settings) mode() Mode {
	if s.ForwardAuth {
		return ForwardAuth
	}
	return Reverse
}

// Adapt makes f the policy that the proxy enforces, and reports what it cannot. This is
// all in which the proxy differs from the library, so check and replay call it too.
func Adapt(f *config.File, mode Mode) error {
	var own, faults fault.List
	checkHTTP(f.HTTP, mode, &own)
	faults.Add("http", own.Err())
	checkTCP(f.TCP, &faults)
	adaptHTTP(&f.HTTP, mode)
	adaptTCP(&f.TCP, f.HTTP.Proxies)
	return faults.Err()
}

func adaptHTTP(c *httpguard.Config, mode Mode) {
	if mode == ForwardAuth && c.TrustedProxies == nil && c.TrustedProxyFiles == nil {
		c.TrustedProxies = []string{"127.0.0.1", "::1"}
	}
	if c.Strict {
		return // it states every ceiling itself
	}
	// The upstream knows how large a body it takes. An upload must keep pace instead.
	c.MaxBody, c.BodyTimeout = cmp.Or(c.MaxBody, budget.None), cmp.Or(c.BodyTimeout, budget.None)
	if mode == ForwardAuth {
		return // it sees no request end
	}
	// Two of the default caps are different, unless the policy has replaced them.
	for _, l := range (admission.Protocol{}).DefaultsFor(c.Policy) {
		switch {
		case l.Concurrency == 0:
			continue
		case l.By == admission.ByGlobal:
			l.Concurrency = budget.Auto
		case l.By == admission.ByAddress:
			l.Concurrency, l.Rate, l.Burst = 1024, budget.Rate{}, 0 // it counts streams too
		default:
			continue
		}
		c.Limits = append(slices.Clip(c.Limits), l)
	}
}

// adaptTCP leaves only the limits that are written. The room bounds connections, and
// the default rates would refuse an ingress that opens one for each request.
func adaptTCP(c *tcpguard.Config, p keying.Proxies) {
	c.NoDefaults = true
	if !c.Strict {
		c.IdleTimeout = cmp.Or(c.IdleTimeout, budget.None) // --idle-timeout knows a request from a pause
	}
	if len(c.Limits) > 0 {
		c.Exempt = slices.Concat(c.Exempt, newPeers(p).trusted.Entries()) // a trusted proxy is not one client
	}
}

// checkHTTP reports the settings of c, as it was written, that would have no effect.
func checkHTTP(c httpguard.Config, mode Mode, faults *fault.List) {
	checkLimits("", c.Limits, c, faults)
	checkUpstreamTimeout("", c.UpstreamTimeout, faults)
	for i, r := range c.Routes {
		at := fmt.Sprintf("routes[%d].", i)
		if len(r.Match) == 0 && !r.Preflight && r.Preset != httpguard.Preflight {
			faults.Addf(at+"match", `is missing, so only Go code could send requests to this route; add patterns, such as ["POST /login"]`)
		}
		checkLimits(at, r.Limits, c, faults)
		checkUpstreamTimeout(at, r.UpstreamTimeout, faults)
	}
	if mode == ForwardAuth {
		checkForwardAuth(c, faults)
	}
}

func checkUpstreamTimeout(at string, d time.Duration, faults *fault.List) {
	if d != 0 && d != budget.None && d < time.Millisecond {
		faults.Addf(at+"upstream_timeout", "%v: want a duration of 1ms or more, or none", d)
	}
}

func checkTCP(c tcpguard.Config, faults *fault.List) {
	for i, l := range c.Limits {
		if gateset.Identities(l.By, l.ShareBy) != nil || l.Charge == admission.ChargeFailure {
			faults.Addf(fmt.Sprintf("tcp.limits[%d]", i), "only Go code can give a connection an identity or a failure; move the limit to the http section")
		}
	}
}

func checkLimits(at string, limits []admission.Limit, c httpguard.Config, faults *fault.List) {
	for i, l := range limits {
		at := fmt.Sprintf("%slimits[%d].", at, i)
		checkIdentities(at+"by", l.By, c, faults)
		checkIdentities(at+"share_by", l.ShareBy, c, faults)
		if l.Unit != "" && l.Unit != "bytes" {
			faults.Addf(at+"unit", "%.64q: only Go code can spend that, and the proxy counts requests and bytes; remove the limit, or set unit to bytes", l.Unit)
		}
		const noPlans = "only Go code can say which plan or ceiling an identity has; remove it"
		if len(l.Plans) > 0 {
			faults.Addf(at+"plans", noPlans)
		}
		if l.Ceiling != (admission.Plan{}) {
			faults.Addf(at+"ceiling", noPlans)
		}
	}
}

func checkIdentities(at string, by admission.By, c httpguard.Config, faults *fault.List) {
	for _, name := range gateset.Identities(by) {
		if _, read := c.Identities[name]; !read {
			faults.Addf(at, "%.64q: only Go code could supply this identity; say under identities where a request has it, such as {header: X-Api-Key}", admission.ByIdentity(name))
		}
	}
}
