package httpguard

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard/internal/pattern"
	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/keying"
)

// A Config is plain data that says which requests get in. A zero value always
// means the default, never "off": the zero Config enforces
// [admission.DefaultLimits], bounds bodies and trusts no proxy.
type Config struct {
	admission.Policy `yaml:",inline"`
	keying.Proxies   `yaml:",inline"`

	// MaxBody caps a request's body, also in shadow mode; by default at 1 MiB.
	// A longer declared length is refused with 413. A body of unknown length
	// is cut at the cap, and reading on gives an [*net/http.MaxBytesError].
	// It may be [budget.None].
	MaxBody int64 `yaml:"max_body" weir:"bytes,none"`

	// BodyTimeout is the time from admission in which the body must be read;
	// by default 30 seconds. It never cancels a handler that has read its
	// body. A shorter ReadTimeout of the server's takes its place. It may be
	// [budget.None].
	BodyTimeout time.Duration `yaml:"body_timeout" weir:"none"`

	// WriteTimeout is how long a client may take to read the next 64 KiB of a
	// response; by default a minute. Then the write fails, and the request's slots
	// are freed. Time in which the handler writes nothing does not count, so
	// streams survive. It may be [budget.None].
	WriteTimeout time.Duration `yaml:"write_timeout" weir:"none"`

	// UpstreamTimeout is read only by weir proxy, which answers 504 when its upstream
	// has been silent for this long; by default a minute. It may be [budget.None].
	UpstreamTimeout time.Duration `yaml:"upstream_timeout" weir:"none"`

	// FailureStatuses are the responses that spend failure budgets, unless the
	// handler calls [Fail] or [Succeed]; by default 401 and 403.
	FailureStatuses []Status `yaml:"failure_statuses"`

	// Identities are those that the guard reads from a request itself, by name, on
	// the routes that have a limit by them. They are charged before the handler runs.
	Identities map[string]Source `yaml:"identities"`

	// QuotaHeaders tell clients what they have left of their tightest limit. By
	// default none are sent, or [XRateLimit] if any limit says Advertise.
	QuotaHeaders []QuotaHeaders `yaml:"quota_headers"`

	// CORSOrigins, such as "https://app.example" or "*", may read refusals
	// from a browser. They are needed only if the guard runs before the
	// application's CORS middleware.
	CORSOrigins []string `yaml:"cors_origins"`

	// TrustPriorityFrom lists the services, by address or network, whose [Transport] may
	// give its calls the priority of the request that it serves. A call that has come
	// through a proxy is never believed.
	TrustPriorityFrom []string `yaml:"trust_priority_from"`

	// RouterIgnores lists what the application's router may ignore in a path. A path
	// that differs from a route's only in that way meets the route's restrictions, and
	// has none of its privileges. Nil means all three; an empty list, none.
	RouterIgnores []Leniency `yaml:"router_ignores"`

	// Routes are the requests that have rules of their own. All others meet
	// the guard-wide limits alone.
	Routes []Route `yaml:"routes"`
}

// A Leniency is a way in which a router serves more paths than its patterns say.
type Leniency string

// The leniencies.
const (
	IgnoresSuffix Leniency = "suffix" // /login.json is served as /login
	IgnoresCase   Leniency = "case"   // /LOGIN is served as /login
	IgnoresTail   Leniency = "tail"   // /admin/7/x is served as /admin/{id}
)

// A Route is a kind of request with rules of its own.
type Route struct {
	// Name is unique among the routes, and spelled like a limit's. It defaults
	// to the preset's.
	Name string `yaml:"name"`

	// Match holds [net/http.ServeMux] patterns; the most specific one of all
	// the routes wins. A route without any is bound by [Guard.Route].
	Match []string `yaml:"match" weir:"nonzero"`

	// Inherit is true by default: a route whose pattern lies within another route's has
	// that one's allow list, Cost and FailureStatuses, any tighter body cap or timeout,
	// and draws on its budgets. A limit of the same name overrides one, and is then
	// called NAME.ROUTE. Isolated and [Health] routes inherit nothing, and an OPTIONS
	// pattern no limit by identity. To opt out, set it to new(false).
	Inherit *bool `yaml:"inherit"`

	// Preset fills in what the route leaves out.
	Preset Preset `yaml:"preset"`

	// These are as in [admission.Route].
	Class    admission.Class   `yaml:"class"`
	Priority keying.Priority   `yaml:"priority"`
	Limits   []admission.Limit `yaml:"limits"`
	Use      []string          `yaml:"use"`
	Cost     int               `yaml:"cost" weir:"nonzero"`
	Allow    []string          `yaml:"allow"`
	StayOpen bool              `yaml:"stay_open"`

	// These default to the [Config]'s.
	MaxBody         int64         `yaml:"max_body" weir:"bytes,none"`
	BodyTimeout     time.Duration `yaml:"body_timeout" weir:"none"`
	WriteTimeout    time.Duration `yaml:"write_timeout" weir:"none"`
	UpstreamTimeout time.Duration `yaml:"upstream_timeout" weir:"none"`
	FailureStatuses []Status      `yaml:"failure_statuses"`

	// CacheStatus makes this a health route: a GET or HEAD over its budget is
	// not refused, but gets the status that the handler gave within the last
	// second. Each pattern has its own cache, and must name one path.
	//
	// An isolated route named "health", with patterns that each name one path,
	// has it by default. To refuse its probes instead, give it another name.
	// [WithOverflow] replaces the cache of any route.
	CacheStatus bool `yaml:"cache_status"`

	// Preflight, in place of Match, gives the route every CORS preflight but
	// those for a route with an allow list.
	Preflight bool `yaml:"preflight"`
}

const (
	defaultMaxBody      = 1 << 20
	defaultBodyTimeout  = 30 * time.Second
	defaultWriteTimeout = time.Minute
)

var protocol = admission.Protocol{Name: "http", Outcomes: true}

// Resolve checks c, reading its list files, and returns it with every default
// and preset spelled out. The error has one line for each fault, and names the
// setting.
func (c Config) Resolve() (Config, error) {
	var faults fault.List
	c.compile(nil, &faults)
	policy, err := protocol.Resolve(c.policy())
	faults.Add("", err)
	if len(faults) > 0 {
		return Config{}, faults.Err()
	}
	for i, resolved := range policy.Routes {
		r := &c.Routes[i]
		r.Class, r.Limits, r.Cost = resolved.Class, resolved.Limits, resolved.Cost
	}
	policy.Routes = nil
	c.Policy = policy
	return c, nil
}

// policy returns the part of c that the gate enforces.
func (c Config) policy() admission.Policy {
	p := c.Policy
	p.Routes = make([]admission.Route, len(c.Routes))
	for i, r := range c.Routes {
		p.Routes[i] = admission.Route{
			Name: r.Name, Class: r.Class, Priority: r.Priority, Limits: r.Limits, Use: r.Use, Cost: r.Cost, Allow: r.Allow, StayOpen: r.StayOpen,
		}
	}
	return p
}

// compile checks the settings that are the guard's and not the gate's, and
// spells out their defaults in c.
func (c *Config) compile(overflow map[string]http.Handler, faults *fault.List) *rules {
	if len(c.Policy.Routes) > 0 {
		faults.Addf("routes", "Policy.Routes is set; put HTTP routes in Config.Routes")
	}
	k := guard.Checker{List: faults, Strict: c.Strict}
	guard.Default(k, "max_body", &c.MaxBody, defaultMaxBody, "set it to a size or to none")
	guard.Default(k, "body_timeout", &c.BodyTimeout, defaultBodyTimeout, "set it to a duration or to none")
	c.WriteTimeout = cmp.Or(c.WriteTimeout, defaultWriteTimeout) // a strict policy that was valid without it stays so
	base := Route{WriteTimeout: c.WriteTimeout, MaxBody: c.MaxBody, BodyTimeout: c.BodyTimeout, FailureStatuses: c.FailureStatuses}
	base.inherit("", Route{FailureStatuses: []Status{401, 403}}, faults)
	c.FailureStatuses = base.FailureStatuses

	if len(c.QuotaHeaders) == 0 && c.advertises() {
		c.QuotaHeaders = []QuotaHeaders{XRateLimit}
	}

	resolver, err := keying.NewResolver(c.Proxies)
	faults.Add("", err)
	s := &rules{
		resolver: resolver, fallback: newRoute(base), byName: map[string]*route{}, routeless: len(c.Routes) == 0,
		headers: compileQuotaHeaders(c.QuotaHeaders, faults), origins: compileOrigins(c.CORSOrigins, faults),
		sources: compileSources(c, faults),
	}
	s.priorityPeers = addrlist.Load("trust_priority_from", c.TrustPriorityFrom, "", nil, faults)
	if c.RouterIgnores == nil {
		c.RouterIgnores = []Leniency{IgnoresSuffix, IgnoresCase, IgnoresTail}
	}
	s.patterns.Ignores = compileLeniencies(c.RouterIgnores, faults)
	c.Routes = slices.Clone(c.Routes)
	for i := range c.Routes {
		at, r := fmt.Sprintf("routes[%d].", i), &c.Routes[i]
		r.applyPreset(at, faults)
		r.CacheStatus = (r.CacheStatus || r.isHealthCheck()) && overflow[r.Name] == nil
	}
	nested := s.nest(c.Routes, faults)
	nested.inherit(c, base, faults)
	for i := range c.Routes {
		at, r := fmt.Sprintf("routes[%d].", i), &c.Routes[i]
		r.inherit(at, base, faults)
		s.add(at, *r, faults)
	}
	nested.bind(s)
	return s
}

// inherit checks the settings that a route shares with its Config, and takes
// those that it leaves out from base.
func (r *Route) inherit(at string, base Route, faults *fault.List) {
	if r.MaxBody < budget.None {
		faults.Addf(at+"max_body", "%d is negative; want a size, or none", r.MaxBody)
	}
	if r.BodyTimeout < budget.None {
		faults.Addf(at+"body_timeout", "%v is negative; want a duration, or none", r.BodyTimeout)
	}
	if r.WriteTimeout != 0 && r.WriteTimeout != budget.None && r.WriteTimeout < time.Millisecond {
		faults.Addf(at+"write_timeout", "%v: want a duration of 1ms or more, or none", r.WriteTimeout)
	}
	r.WriteTimeout = cmp.Or(r.WriteTimeout, base.WriteTimeout)
	for i, status := range r.FailureStatuses {
		if !status.valid() {
			faults.Addf(fmt.Sprintf("%sfailure_statuses[%d]", at, i), "%d: %s", int(status), wantStatus)
		}
	}
	r.MaxBody, r.BodyTimeout = cmp.Or(r.MaxBody, base.MaxBody), cmp.Or(r.BodyTimeout, base.BodyTimeout)
	if len(r.FailureStatuses) == 0 {
		r.FailureStatuses = base.FailureStatuses
	}
}

func compileOrigins(origins []string, faults *fault.List) []string {
	for i, origin := range origins {
		u, err := url.Parse(origin)
		if origin != "*" && (err != nil || u.Host == "" || strings.Contains(u.Host, "*") || origin != strings.ToLower(u.Scheme+"://"+u.Host)) {
			faults.Addf(fmt.Sprintf("cors_origins[%d]", i), "%.64q: want * or a lower-case origin with no path, such as https://app.example", origin)
		}
	}
	return slices.Clone(origins)
}

func compileLeniencies(given []Leniency, faults *fault.List) pattern.Ignores {
	for i, l := range given {
		fault.OneOf(faults, fmt.Sprintf("router_ignores[%d]", i), cmp.Or(l, " "), IgnoresSuffix, IgnoresCase, IgnoresTail)
	}
	return pattern.Ignores{
		Suffix: slices.Contains(given, IgnoresSuffix), Case: slices.Contains(given, IgnoresCase), Tail: slices.Contains(given, IgnoresTail),
	}
}
