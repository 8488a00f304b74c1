package overload

import (
	"log/slog"
	"net/http"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testload"
)

var quiet = admission.WithLogger(slog.New(slog.DiscardHandler))

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A contender makes a fresh guard. Only weir reads the routes.
type contender struct {
	name string
	make func(routes []httpguard.Route) testload.Middleware
}

var contenders = []contender{
	{"weir", adaptive},
	{"no guard", func([]httpguard.Route) testload.Middleware { return testload.Unguarded }},
	{"failsafe-go", failsafe},
	{"Vegas", func([]httpguard.Route) testload.Middleware {
		return concurrencyLimits(limit.NewDefaultVegasLimit("", limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance))
	}},
	{"Gradient2", func([]httpguard.Route) testload.Middleware {
		return concurrencyLimits(limit.NewDefaultGradient2Limit("", limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance))
	}},
}

func adaptive(routes []httpguard.Route) testload.Middleware {
	if routes == nil {
		return httpguard.Adaptive(quiet)
	}
	return capped(budget.Auto, routes)
}

func capped(concurrency int, routes []httpguard.Route) testload.Middleware {
	policy := admission.Policy{NoDefaults: true, Limits: []admission.Limit{{Name: "server", By: admission.ByGlobal, Concurrency: concurrency}}}
	return must(httpguard.New(httpguard.Config{Policy: policy, Routes: routes}, quiet)).Wrap
}

// permitting adapts a limiter that gives permits. A request whose client has
// gone is reported to it as dropped.
func permitting(acquire func(*http.Request) (served, dropped func())) testload.Middleware {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			served, dropped := acquire(r)
			if served == nil {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			if next.ServeHTTP(w, r); r.Context().Err() != nil {
				dropped()
			} else {
				served()
			}
		})
	}
}

func failsafe([]httpguard.Route) testload.Middleware {
	l := adaptivelimiter.NewWithDefaults[struct{}]()
	return permitting(func(*http.Request) (served, dropped func()) {
		if permit, ok := l.TryAcquirePermit(); ok {
			return permit.Record, permit.Drop
		}
		return nil, nil
	})
}

// concurrencyLimits has the windows of limiter.NewDefaultLimiterWithDefaults.
func concurrencyLimits(algorithm core.Limit) testload.Middleware {
	l := must(limiter.NewDefaultLimiter(algorithm, 1e9, 1e9, 1e5, 100,
		strategy.NewSimpleStrategy(algorithm.EstimatedLimit()), limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance))
	return permitting(func(r *http.Request) (served, dropped func()) {
		if listener, ok := l.Acquire(r.Context()); ok {
			return listener.OnSuccess, listener.OnDropped
		}
		return nil, nil
	})
}
