package httpguard_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
)

func oneProbe(match ...string) httpguard.Config {
	return routes(httpguard.Route{Preset: httpguard.Health, Match: match, Limits: limits(window("health.address", admission.ByAddress, 1))})
}

func TestAProbeOverBudgetGetsTheLastStatus(t *testing.T) {
	brake := newBrake(t)
	g := newRig(t, oneProbe("/readyz"), admission.WithBrake(brake))
	var runs, status atomic.Int32
	s := onSocket(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		runs.Add(1)
		w.WriteHeader(int(status.Load()))
	})))
	for i, change := range []func(){
		func() {},
		func() { g.advance(time.Second) },
		g.RefreshHealth,
		func() { setBrake(t, brake, admission.BrakeDrain, "") },
	} {
		want := []int{204, 503}[i%2]
		status.Store(int32(want))
		change()
		for range 5 {
			s.want(want, "GET /readyz")
			g.advance(100 * time.Millisecond)
		}
		equal(t, "runs of the handler", int(runs.Load()), i+1)
	}
	equal(t, "cached", g.route("health").Cached, 19)
	s.want(429, "POST /readyz")
}

func TestHealthFlapsMakeAFewLogLines(t *testing.T) {
	var log strings.Builder
	g := newRig(t, routes(httpguard.Route{Preset: httpguard.Health, Match: []string{"/healthz"}}),
		admission.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	s := inMemory(t, g.Wrap(echoStatus))
	for range 31 {
		for _, status := range []int{200, 204, 503, 500} {
			s.want(status, fmt.Sprint("GET /healthz?status=", status))
		}
		g.advance(2 * time.Second)
	}
	equal(t, "lines", strings.Count(log.String(), "health changed"), 4+2)
	contains(t, log.String(), "route=health status=503 flaps=1\n", "route=health status=200 flaps=60\n")
}

func TestEachCheckHasItsOwnStatus(t *testing.T) {
	for _, bound := range []bool{false, true} {
		g, mux := newRig(t, oneProbe("/livez", "/readyz")), http.NewServeMux()
		guard := g.Wrap
		if bound {
			guard = g.Route("health")
		}
		mux.Handle("/livez", guard(echoStatus))
		mux.Handle("/readyz", guard(echoStatus))
		s := inMemory(t, mux)
		s.want(200, "GET /livez")
		s.want(503, "GET /readyz?status=503")
		s.want(200, "GET /livez?status=500")
		s.want(503, "GET /readyz")
	}
}

func TestAClientCannotPoisonTheCache(t *testing.T) {
	g := newRig(t, oneProbe("/healthz"))
	s := inMemory(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Err() != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		echoStatus(w, r)
	})))
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	hangUp := func(r *http.Request) { *r = *r.WithContext(gone) }
	s.want(200, "GET /healthz")
	s.want(400, "GET /healthz?status=400", from("198.51.100.1"))
	s.want(503, "GET /healthz", from("198.51.100.2"), hangUp)
	s.want(200, "GET /healthz")

	g.advance(time.Second)
	s.want(400, "GET /healthz?status=400")
	s.want(200, "GET /healthz?status=500")
	g.advance(time.Second)
	s.want(200, "GET /healthz", hangUp)
}

func TestProbesShareOneRunOfTheHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, oneProbe("/healthz"))
		inMemory(t, g.Wrap(echoStatus)).want(200, "GET /healthz")
		g.advance(time.Second)
		var runs atomic.Int32
		s := inMemory(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			runs.Add(1)
			time.Sleep(time.Second)
			w.WriteHeader(http.StatusNoContent)
		})))
		for range 20 {
			go s.want(204, "GET /healthz")
		}
		time.Sleep(2 * time.Second)
		equal(t, "runs", runs.Load(), 1)
	})
}

func TestAProbePassesWhenBudgetAndTableAreFull(t *testing.T) {
	c := shared(window("address", admission.ByAddress, 1), window("server", admission.ByGlobal, 10))
	c.Keys = budget.Keys{Max: 64, WhenFull: budget.Refuse}
	c.Routes = []httpguard.Route{{Preset: httpguard.Health, Match: []string{"GET /healthz"}}}
	s := inMemory(t, newRig(t, c).Wrap(echoStatus))
	for i := range 200 {
		flood := from(fmt.Sprint("198.51.100.", i))
		s.send(request("GET /", flood))
		s.want(200, "GET /healthz", flood)
	}
	s.want(429, "GET /")
	s.want(200, "GET /healthz")
}

func TestA4xxDoesNotReviveADroppedStatus(t *testing.T) {
	g := newRig(t, oneProbe("/readyz"))
	s := inMemory(t, g.Wrap(echoStatus))
	s.want(200, "GET /readyz")
	g.RefreshHealth()
	s.want(410, "GET /readyz?status=410")
	s.want(410, "GET /readyz")
}

func TestAnOverflowHandlerTakesThePlaceOfTheCache(t *testing.T) {
	g := newRig(t, oneProbe("/healthz"), httpguard.WithOverflow("health", http.NotFoundHandler()))
	s := inMemory(t, g.Wrap(echoStatus))
	s.want(200, "GET /healthz")
	s.want(404, "GET /healthz")
	equal(t, "cached", g.route("health").Cached, 0)
}

func TestAnIsolatedRouteNamedHealthCachesItsStatus(t *testing.T) {
	for _, c := range []struct {
		name, match string
		class       admission.Class
		want        int
	}{
		{"health", "GET /healthz", admission.Isolated, 204},
		{"metrics", "GET /healthz", admission.Isolated, 429},
		{"health", "GET /healthz", admission.Normal, 429},
		{"health", "GET /", admission.Isolated, 429},
	} {
		s := inMemory(t, newRig(t, routes(httpguard.Route{
			Name: c.name, Match: []string{c.match}, Class: c.class, Limits: limits(window("probes", admission.ByAddress, 1)),
		})).Wrap(echoStatus))
		s.want(204, "GET /healthz?status=204")
		equal(t, fmt.Sprint(c), s.send(request("GET /healthz")).status, c.want)
	}
}
