package web

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	"github.com/ulule/limiter/v3/drivers/store/memory"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/interop/peer"
	"github.com/weir/weir/metrics"
)

// Each client has a quota of 5,000 an hour, which no benchmark may use up.
const liveKeys, quota = 8192, 5000

type middleware = func(http.Handler) http.Handler

// A sink is a response that costs only the clearing of its headers.
type sink struct {
	header http.Header
	served int
}

func (s *sink) Header() http.Header         { return s.header }
func (s *sink) Write(p []byte) (int, error) { return len(p), nil }

func (s *sink) WriteHeader(status int) {
	if status == http.StatusOK {
		s.served++
	}
}

// measure sends GETs from 8,192 addresses in turn through guard, on as many
// threads as -cpu says. A third of the addresses are IPv6. Each thread reuses one Request, since a server's is
// fresh in the cache too.
func measure(b *testing.B, name string, guard func() middleware) {
	b.Run(name, func(b *testing.B) {
		h := guard()(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }))
		peers := make([]string, liveKeys)
		for i := range peers {
			peers[i] = netip.AddrPortFrom(peer.Client(i), 50000).String()
		}
		send := func(next int, more func() bool) {
			w, r := &sink{header: http.Header{}}, httptest.NewRequest(http.MethodGet, "/api/items/7", nil)
			sent := 0
			for ; more(); sent++ {
				r.RemoteAddr = peers[(next+sent)%liveKeys]
				h.ServeHTTP(w, r)
				clear(w.header)
			}
			if w.served != sent {
				b.Errorf("%d of %d requests were refused", sent-w.served, sent)
			}
		}
		warm := 0
		send(0, func() bool { warm++; return warm <= liveKeys })
		var threads atomic.Int32
		b.ReportAllocs()
		b.ResetTimer()
		b.RunParallel(func(pb *testing.PB) { send(int(threads.Add(1))*liveKeys/3, pb.Next) })
	})
}

// guardOf returns a guard whose metrics are on.
func guardOf(c httpguard.Config, opts ...admission.Option) func() middleware {
	return func() middleware {
		g := must(httpguard.New(c, append(opts, silent)...))
		observe(g.Gate())
		return g.Wrap
	}
}

func observe(gate *admission.Gate) {
	must(metrics.Register(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())), gate))
}

// observed returns Limit or Adaptive with its metrics on.
func observed(build func(...admission.Option) middleware) func() middleware {
	return func() middleware {
		var gate *admission.Gate
		m := build(silent, httpguard.ExposeGate(&gate))
		observe(gate)
		return m
	}
}

func xrateLRU() middleware {
	limiter := peer.NewLRU(quota/3600, quota, 2*liveKeys)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if host, _, _ := net.SplitHostPort(r.RemoteAddr); limiter.Allow(host) {
				next.ServeHTTP(w, r)
			} else {
				w.WriteHeader(http.StatusTooManyRequests)
			}
		})
	}
}

// byAddress returns httprate keyed as its documentation advises for a server
// with no proxy.
func byAddress(opts ...httprate.Option) func() middleware {
	return func() middleware {
		return httprate.LimitBy(quota, time.Hour, func(r *http.Request) (string, error) {
			host, _, err := net.SplitHostPort(r.RemoteAddr)
			return httprate.CanonicalizeIP(host), err
		}, opts...)
	}
}

var noHeaders = httprate.WithResponseHeaders(httprate.ResponseHeaders{})

func BenchmarkMiddlewareOneLimit(b *testing.B) {
	measure(b, "weir", guardOf(httpguard.Config{Policy: admission.Policy{
		NoDefaults: true,
		Limits:     []admission.Limit{{Name: "address", By: admission.ByAddress, Rate: budget.PerHour(quota)}},
	}}))
	measure(b, "xrate+lru", xrateLRU)
	measure(b, "httprate-no-headers", byAddress(noHeaders))
}

func BenchmarkMiddlewareWithHeaders(b *testing.B) {
	measure(b, "weir", observed(func(opts ...admission.Option) middleware { return httpguard.Limit(quota, time.Hour, opts...) }))
	measure(b, "httprate", byAddress())
	measure(b, "go-limiter", func() middleware {
		store := must(memorystore.New(&memorystore.Config{Tokens: quota, Interval: time.Hour}))
		b.Cleanup(func() { store.Close(b.Context()) })
		return must(httplimit.NewMiddleware(store, httplimit.IPKeyFunc())).Handle
	})
	measure(b, "ulule", func() middleware {
		return stdlib.NewMiddleware(ulule.New(memory.NewStore(), ulule.Rate{Period: time.Hour, Limit: quota})).Handler
	})
	measure(b, "throttled", func() middleware {
		quota := throttled.RateQuota{MaxRate: throttled.PerHour(quota), MaxBurst: quota}
		limiter := must(throttled.NewGCRARateLimiterCtx(must(memstore.NewCtx(2*liveKeys)), quota))
		return (&throttled.HTTPRateLimiterCtx{RateLimiter: limiter, VaryBy: &throttled.VaryBy{RemoteAddr: true}}).RateLimit
	})
}

func BenchmarkMiddlewareDefaultPolicy(b *testing.B) {
	var c httpguard.Config
	measure(b, "weir", guardOf(c))
	measure(b, "weir-with-a-brake", guardOf(c, admission.WithBrake(new(admission.Brake))))
	measure(b, "weir-with-ietf-headers", guardOf(httpguard.Config{QuotaHeaders: []httpguard.QuotaHeaders{httpguard.IETFDraft12}}))
	c.Routes = []httpguard.Route{
		{Preset: httpguard.Authentication, Match: []string{"POST /login"}},
		{Preset: httpguard.Health, Match: []string{"GET /healthz"}},
		{Name: "api", Match: []string{"/api/"}},
		{Name: "item", Match: []string{"GET /api/items/{id}"}},
	}
	measure(b, "weir-with-routes", guardOf(c))
	measure(b, "httprate", byAddress())
}

func BenchmarkMiddlewareIdleAdaptive(b *testing.B) {
	measure(b, "weir", observed(httpguard.Adaptive))
	measure(b, "httprate", byAddress())
}
