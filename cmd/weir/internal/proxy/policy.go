package proxy

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/config"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/fault"
)

// prepare runs on each version of the policy. It refuses what the proxy cannot
// enforce, and fills in the defaults in which the proxy differs from the library.
func (s *Server) prepare(f *config.File) (commit func(), err error) {
	var own, faults fault.List
	s.settings.check(f.HTTP, &own)
	faults.Add("http", own.Err())
	s.settings.fillDefaults(&f.HTTP)

	trusted, unused := newPeers(f.HTTP.Proxies), otherSections(*f)
	return func() {
		s.peers.Store(trusted)
		if len(unused) > 0 {
			s.settings.Logger.Warn("weir: the proxy enforces only the policy's http section", "ignored", unused)
		}
	}, faults.Err()
}

// otherSections names the sections of f, besides http, that say anything.
func otherSections(f config.File) (names []string) {
	for field, value := range reflect.ValueOf(f).Fields() {
		if name := field.Tag.Get("yaml"); name != "http" && value.Kind() == reflect.Struct && !value.IsZero() {
			names = append(names, name)
		}
	}
	return names
}

func (s Settings) fillDefaults(c *httpguard.Config) {
	if s.ForwardAuth && c.TrustedProxies == nil && c.TrustedProxyFiles == nil {
		c.TrustedProxies = []string{"127.0.0.1", "::1"}
	}
	if c.Strict {
		return // it states every ceiling itself
	}
	// The upstream knows how large a body it takes. An upload must keep pace instead.
	c.MaxBody, c.BodyTimeout = cmp.Or(c.MaxBody, budget.None), cmp.Or(c.BodyTimeout, budget.None)
	switch {
	case len(c.Limits) > 0 || c.NoDefaults:
	case s.ForwardAuth:
		c.Limits, c.NoDefaults = ratesOnly(admission.DefaultLimits()), true
	default:
		c.Limits = withAuto(admission.DefaultLimits())
		if len(c.Routes) == 0 {
			c.Routes = []httpguard.Route{everything()}
		}
	}
}

func withAuto(limits []admission.Limit) []admission.Limit {
	for i, l := range limits {
		if l.By == admission.ByGlobal {
			limits[i].Concurrency = budget.Auto
		}
	}
	return limits
}

func ratesOnly(limits []admission.Limit) []admission.Limit {
	for i := range limits {
		limits[i].Concurrency = 0
	}
	return slices.DeleteFunc(limits, func(l admission.Limit) bool { return l.Rate == budget.Rate{} })
}

// everything is the route of a policy that has none. A stream gives up its
// guard-wide slots but not a route's, so these caps are what bounds streams.
func everything() httpguard.Route {
	return httpguard.Route{Name: "all", Match: []string{"/"}, Limits: []admission.Limit{
		{Name: "open.address", By: admission.ByAddress, Concurrency: 1024},
		{Name: "open.total", By: admission.ByGlobal, Concurrency: 16384, ShareBy: admission.ByNetwork},
	}}
}

// check reports the settings of c, as it was written, that would have no effect.
func (s Settings) check(c httpguard.Config, faults *fault.List) {
	if s.Geo == "" && len(c.Countries.Allow)+len(c.Countries.Deny) > 0 {
		faults.Addf("countries", "needs a database; start the proxy with --geo FILE")
	}
	s.checkLimits("", c.Limits, c, faults)
	for i, r := range c.Routes {
		at := fmt.Sprintf("routes[%d].", i)
		if len(r.Match) == 0 && !r.Preflight && r.Preset != httpguard.Preflight {
			faults.Addf(at+"match", `is missing, so only Go code could send requests to this route; add patterns, such as ["POST /login"]`)
		}
		s.checkLimits(at, r.Limits, c, faults)
	}
	if s.ForwardAuth {
		checkForwardAuth(c, faults)
	}
}

func (s Settings) checkLimits(at string, limits []admission.Limit, c httpguard.Config, faults *fault.List) {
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
		if l.AwaitPlan {
			faults.Addf(at+"await_plan", noPlans)
		}
		if l.Ceiling != (admission.Plan{}) {
			faults.Addf(at+"ceiling", noPlans)
		}
		if l.Scope == admission.Shared && s.Redis == "" {
			faults.Addf(at+"scope", "shared needs a store; start the proxy with --redis URL, or remove it")
		}
	}
}

func checkIdentities(at string, by admission.By, c httpguard.Config, faults *fault.List) {
	for key := range strings.SplitSeq(string(by), "+") {
		name := admission.By(strings.TrimSpace(key)).Identity()
		if _, read := c.Identities[name]; name != "" && !read {
			faults.Addf(at, "%.64q: only Go code could supply this identity; say under identities where a request has it, such as {header: X-Api-Key}", key)
		}
	}
}
