package grpcpolicy

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/keying"
)

// Rules are the settings of a Config that are the guard's and not the gate's.
type Rules struct {
	Resolver       *keying.Resolver
	ClientKey      string // the resolver's header, as a key of metadata
	Identities     []Identity
	ReceiveTimeout time.Duration // or budget.None

	routes   map[string]*Route // by pattern
	fallback Route
}

// An Identity is a Source with its name. Its Metadata is always set, in lower case.
type Identity struct {
	Name string
	Source
}

// Route returns the route of a method. Like grpc-go, it takes the service to end
// at the last slash.
func (r *Rules) Route(method string) *Route {
	if rt := r.routes[method]; rt != nil {
		return rt
	}
	if rt := r.routes[serviceOf(method)]; rt != nil {
		return rt
	}
	return &r.fallback
}

// Compile checks the guard's own settings, and spells out their defaults in c. It
// also returns the part of c that the gate enforces.
func Compile(c *Config, faults *fault.List) (*Rules, admission.Policy) {
	if len(c.Policy.Routes) > 0 {
		faults.Addf("routes", "Policy.Routes is set; put gRPC routes in Config.Routes")
	}
	guard.Default(guard.Checker{List: faults, Strict: c.Strict}, "receive_timeout", &c.ReceiveTimeout, 30*time.Second, "set it to a duration or to none")
	if c.ReceiveTimeout != budget.None && c.ReceiveTimeout < time.Millisecond {
		faults.Addf("receive_timeout", "%v: want a duration of 1ms or more, or none", c.ReceiveTimeout)
	}
	c.FailureCodes = failureCodes("failure_codes", c.FailureCodes, []Code{unauthenticated, permissionDenied}, faults)
	r := &Rules{
		Identities: sources(c.Identities, faults), ReceiveTimeout: c.ReceiveTimeout,
		routes: map[string]*Route{}, fallback: Route{FailureCodes: c.FailureCodes},
	}
	var err error
	r.Resolver, err = keying.NewResolver(c.Proxies)
	if err == nil {
		r.ClientKey = strings.ToLower(r.Resolver.Header())
	}
	faults.Add("", err)

	c.Routes = slices.Clone(c.Routes)
	c.addHealthRoute(faults)
	for i := range c.Routes {
		at, rt := fmt.Sprintf("routes[%d].", i), &c.Routes[i]
		rt.applyPreset(at, c.FailureCodes, faults)
		r.add(at, rt, faults)
	}
	policy := c.Policy
	policy.Routes = c.inherit(faults)
	for i := range c.Routes {
		at, rt := fmt.Sprintf("routes[%d].", i), &c.Routes[i]
		rt.FailureCodes = failureCodes(at+"failure_codes", rt.FailureCodes, c.FailureCodes, faults)
		if rt.Release && !c.capsItself(rt) {
			faults.Addf(at+"release", "nothing would cap the route's streams; give it a limit of its own with a concurrency")
		}
	}
	return r, policy
}

// inherit gives the routes of methods what they leave to the routes of their services,
// and returns all the routes as the gate knows them.
func (c *Config) inherit(faults *fault.List) (routes []admission.Route) {
	var patterns []*guard.Pattern
	byText := map[string]*guard.Pattern{}
	for i, rt := range c.Routes {
		routes = append(routes, admission.Route{
			Name: rt.Name, Limits: rt.Limits, Use: rt.Use, Cost: rt.Cost,
			Class: rt.Class, Priority: rt.Priority, Allow: rt.Allow, StayOpen: rt.StayOpen,
		})
		for _, text := range rt.Match {
			byText[text] = &guard.Pattern{Text: text, Route: i}
			patterns = append(patterns, byText[text])
		}
	}
	for _, p := range patterns {
		rt, service := &c.Routes[p.Route], byText[serviceOf(p.Text)]
		standsApart := rt.Inherit != nil && !*rt.Inherit || rt.Class == admission.Isolated
		if service == nil || service.Text == p.Text || standsApart {
			continue
		}
		p.Wider = []*guard.Pattern{service}
		if rt.FailureCodes == nil {
			rt.FailureCodes = c.Routes[service.Route].FailureCodes
		}
	}
	guard.Inherit(routes, patterns, faults)
	for i, from := range routes {
		rt := &c.Routes[i]
		rt.Limits, rt.Use, rt.Allow, rt.Cost = from.Limits, from.Use, from.Allow, from.Cost
	}
	return routes
}

func serviceOf(method string) string { return method[:strings.LastIndexByte(method, '/')+1] }

var (
	patternSyntax = regexp.MustCompile(`^/[\w.-]+/[\w.-]*$`)
	keySyntax     = regexp.MustCompile(`^[\w.-]+$`)
)

func (r *Rules) add(at string, rt *Route, faults *fault.List) {
	if len(rt.Match) == 0 {
		faults.Addf(at+"match", "is missing; list methods, such as /shop.Orders/Create, or services, such as /shop.Orders/")
	}
	for i, pattern := range rt.Match {
		switch at := fmt.Sprintf("%smatch[%d]", at, i); {
		case !patternSyntax.MatchString(pattern):
			faults.Addf(at, "%.200q: want /SERVICE/METHOD or /SERVICE/, such as /shop.Orders/Create", pattern)
		case r.routes[pattern] != nil:
			faults.Addf(at, "%.200q is in route %.64q already; keep one", pattern, r.routes[pattern].Name)
		default:
			r.routes[pattern] = rt
		}
	}
}

// capsItself reports whether rt defines or uses a cap that is not guard-wide.
func (c *Config) capsItself(rt *Route) bool {
	return slices.ContainsFunc(c.Routes, func(owner Route) bool {
		return slices.ContainsFunc(owner.Limits, func(l admission.Limit) bool {
			applies := owner.Name == rt.Name || slices.Contains(rt.Use, l.Name)
			return applies && l.Concurrency != 0
		})
	})
}

const healthService = "/grpc.health.v1.Health/"

// addHealthRoute keeps health checks out of the guard-wide limits. A refused probe
// gets a working server restarted, and a client that checks health keeps a Watch
// open on each connection, which would hold a slot for good. So the numbers are
// those that package tcpguard allows connections.
func (c *Config) addHealthRoute(faults *fault.List) {
	noLimits := c.NoDefaults && len(c.Limits) == 0
	switch {
	case noLimits, slices.ContainsFunc(c.Routes, func(rt Route) bool { return slices.Contains(rt.Match, healthService) }):
	case c.Strict:
		faults.Addf("routes", "health checks are left to their default route, but strict is set; add an isolated route that matches %s", healthService)
	default:
		c.Routes = append(c.Routes, Route{
			Name: "grpc.health", Match: []string{healthService}, Class: admission.Isolated,
			Limits: []admission.Limit{
				{Name: "grpc.health.address", By: admission.ByAddress, Rate: budget.PerSecond(100), Burst: 1200, Concurrency: 1024},
				{Name: "grpc.health.total", By: admission.ByGlobal, Concurrency: 16384, ShareBy: admission.ByNetwork},
			},
		})
	}
}

func failureCodes(setting string, given, usual []Code, faults *fault.List) []Code {
	if given == nil {
		return usual
	}
	if len(given) == 0 {
		faults.Addf(setting, "[] could mean the default codes or none; list some, or remove it for the defaults")
	}
	for i, code := range given {
		if code == 0 || !code.known() {
			faults.Addf(fmt.Sprintf("%s[%d]", setting, i), "%v: %s", code, wantCode)
		}
	}
	return slices.Clone(given)
}

func sources(identities map[string]Source, faults *fault.List) (all []Identity) {
	for _, name := range slices.Sorted(maps.Keys(identities)) {
		switch id, at := identities[name], "identities."+name; {
		case !keySyntax.MatchString(name):
			faults.Addf("identities", "%.64q: want a name of letters, digits, '.', '-' or '_'", name)
		case id.Bearer == (id.Metadata != ""):
			faults.Addf(at, "want either metadata: KEY or bearer: true")
		case id.Bearer:
			all = append(all, Identity{name, Source{"authorization", true, id.Optional}})
		case strings.EqualFold(id.Metadata, "authorization"):
			faults.Addf(at+".metadata", "authorization has many spellings of one token, and each would get a budget; use bearer: true")
		case !keySyntax.MatchString(id.Metadata):
			faults.Addf(at+".metadata", "%.64q: want a key of letters, digits, '.', '-' or '_', such as x-api-key", id.Metadata)
		default:
			all = append(all, Identity{name, Source{strings.ToLower(id.Metadata), false, id.Optional}})
		}
	}
	return all
}
