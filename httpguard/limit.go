package httpguard

import (
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/option"
	"github.com/weir/weir/keying"
)

type limitSettings struct {
	proxies keying.Proxies
	key     func(*http.Request) string
	origins []string
	cors    bool
	kind    admission.Kind
	gate    **admission.Gate
}

// Limit returns middleware that admits n requests from each address (IPv6: each
// /64) in a window of length per, and 16 n from each IPv6 /48. It sends
// X-RateLimit headers and does nothing else: it has no default limits and does
// not bound bodies. Handlers wrapped by one Limit share its budgets. Limits
// nest, and the headers then describe the one that refused, or the tightest.
//
// It takes [WithProxies], [WithKey], [WithCORS], [WithSlidingWindow], [OnRefuse],
// [ExposeGate] and the options of package admission.
// It panics on a bad argument, so call it at startup.
func Limit(n int, per time.Duration, opts ...admission.Option) func(http.Handler) http.Handler {
	if n < 1 || n > math.MaxInt32 || per < time.Millisecond {
		panic(fmt.Sprintf("httpguard: Limit(%d, %v): want 1 to %d requests in a millisecond or more, such as Limit(100, time.Minute)", n, per, math.MaxInt32))
	}
	var s limitSettings
	opts = option.Apply(&s, opts)
	return s.middleware(fmt.Sprintf("Limit(%d, %v)", n, per), s.config(budget.Rate{Count: n, Per: per}), opts)
}

// Adaptive returns middleware that keeps a server working under overload. It learns
// the handler's endpoints from methods and paths, and how long each usually takes.
// When requests to some of them pile up inside the handler, it caps those, lets the
// surplus wait briefly, and refuses the rest with 503. The networks and addresses
// that ask for least go first, and the other endpoints pass as before. It also admits
// less when the process nears its memory limit.
//
// It does nothing else: it has no rate limits and does not bound bodies or streams.
// One Adaptive around the whole router is enough.
//
// It takes [WithEndpoint] and the options of [Limit], but for the window's. With
// [WithKey], it shares by that key. For metrics and the operator's page, see [ExposeGate].
func Adaptive(opts ...admission.Option) func(http.Handler) http.Handler {
	var s limitSettings
	opts = option.Apply(&s, opts)
	if s.kind != "" {
		panic("httpguard: Adaptive has no window; give WithSlidingWindow to Limit")
	}
	server := admission.Limit{Name: "server", By: admission.ByGlobal, Concurrency: budget.Auto}
	if s.key != nil {
		server.ShareBy = admission.ByIdentity("key")
	}
	c := Config{Policy: admission.Policy{Limits: []admission.Limit{server}}}
	if s.cors {
		c.Routes = []Route{{Preset: Preflight}}
	}
	return s.middleware("Adaptive", c, opts)
}

func (s *limitSettings) middleware(call string, c Config, opts []admission.Option) func(http.Handler) http.Handler {
	c.Proxies, c.CORSOrigins, c.MaxBody, c.BodyTimeout, c.WriteTimeout = s.proxies, s.origins, budget.None, budget.None, budget.None
	c.NoDefaults = true
	g, err := New(c, opts...)
	if err != nil {
		panic(fmt.Sprintf("httpguard: %s: %v", call, err))
	}
	if s.gate != nil {
		*s.gate = g.Gate()
	}
	if s.key == nil {
		return g.Wrap
	}
	return func(next http.Handler) http.Handler {
		return g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// The key is this limit's alone, so other guards do not hear of it.
			v := visitOf(r)
			if s.cors && isPreflight(r) || v.conclude(w, r, v.Ticket.Identify([]keying.Identity{keying.Secret("key", s.key(r))})) {
				next.ServeHTTP(w, r)
			}
		}))
	}
}

func (s *limitSettings) config(window budget.Rate) Config {
	bySource := func(prefix string, window budget.Rate) []admission.Limit {
		return []admission.Limit{
			{Name: prefix + "address", By: admission.ByAddress, Window: window, Kind: s.kind},
			{Name: prefix + "site", By: admission.ByNetwork, IPv4Prefix: budget.None, IPv6Prefix: 48, Window: times16(window), Kind: s.kind},
		}
	}
	c := Config{Policy: admission.Policy{Limits: bySource("", window)}, QuotaHeaders: []QuotaHeaders{XRateLimit}}
	if s.key != nil {
		c.Limits = []admission.Limit{{Name: "key", By: admission.ByIdentity("key"), Window: window, Kind: s.kind}}
	}
	if s.cors {
		// A refused preflight hides the 429 that would follow it from the
		// page, so preflights must outlast the requests.
		c.Routes = []Route{{Name: "preflight", Preflight: true, Class: admission.Isolated, Limits: bySource("preflight.", times16(window))}}
	}
	return c
}

func times16(r budget.Rate) budget.Rate {
	return budget.Rate{Count: int(min(16*int64(r.Count), math.MaxInt32)), Per: r.Per}
}

func limitOption(name, instead string, set func(*limitSettings)) admission.Option {
	return option.For[limitSettings]{Set: set, Misplaced: "httpguard." + name + " is an option of Limit and Adaptive; with New, " + instead}
}

// ExposeGate makes [Adaptive] or [Limit] store its gate in *gate before it returns,
// for statistics, metrics and the operator's page. It changes nothing that is enforced.
// To show several gates together, give each a name with [admission.WithName].
func ExposeGate(gate **admission.Gate) admission.Option {
	return limitOption("ExposeGate", "call the guard's Gate method",
		func(s *limitSettings) { s.gate = gate })
}

// WithProxies tells [Limit] which proxies may name the client. A [Config] has
// fields for this.
func WithProxies(p keying.Proxies) admission.Option {
	return limitOption("WithProxies", "set Config.TrustedProxies (trusted_proxies)",
		func(s *limitSettings) { s.proxies = p })
}

// WithKey makes [Limit] count by key in place of the client's address. Only a
// fingerprint of the key is kept, and all empty keys share one budget. A client
// that can invent keys gets a budget for each, so put a Limit by address
// outside this one.
func WithKey(key func(*http.Request) string) admission.Option {
	return limitOption("WithKey", "add a limit by identity.NAME and call Identify",
		func(s *limitSettings) { s.key = key })
}

// WithSlidingWindow makes [Limit] count the period that ends now, so that a client
// cannot spend two windows' worth where they meet; see [admission.Sliding].
func WithSlidingWindow() admission.Option {
	return limitOption("WithSlidingWindow", "set a limit's Kind (kind: sliding)",
		func(s *limitSettings) { s.kind = admission.Sliding })
}

// WithCORS makes [Limit] count CORS preflights apart, 16 n for each address,
// and lets pages from the given origins read its refusals; see
// [Config.CORSOrigins].
func WithCORS(origins ...string) admission.Option {
	return limitOption("WithCORS", "set Config.CORSOrigins (cors_origins) and add a route with the preflight preset",
		func(s *limitSettings) { s.cors, s.origins = true, origins })
}
