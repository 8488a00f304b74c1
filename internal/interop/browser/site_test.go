package browser

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
)

const (
	secret = "only-for-this-test-0123456789"
	markup = `<img src=x onerror=alert(1)>`
)

// A site is a guarded server, and its admin handler under /ops/.
type site struct {
	public, internal *httptest.Server
	guard            *httpguard.Guard
	gate, adminGate  *admission.Gate
	brake            *admission.Brake
	down, misedited  atomic.Bool
	unanswered       atomic.Uint64 // by its upstream

	options    []admission.Option
	brakeStore admission.BrakeStore
	handler    atomic.Pointer[admin.Handler]
}

func newSite(t *testing.T, options ...admission.Option) *site {
	t.Helper()
	s := &site{options: options}
	s.start(t)
	return s
}

// restart makes everything anew, behind the same internal address.
func (s *site) restart(t *testing.T) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	log, networks := slog.New(slog.DiscardHandler), new(admin.Networks)
	brake, err := admission.NewBrake(t.Context(), admission.BrakeConfig{Store: s.brakeStore, Logger: log})
	must(err)
	guard, err := httpguard.New(httpguard.Config{Policy: admission.Policy{NoDefaults: true, Limits: []admission.Limit{
		{Name: "address", By: admission.ByAddress, Window: budget.PerHour(5)},
		{Name: "server", By: admission.ByGlobal, Window: budget.PerHour(100)},
	}}}, append(s.options, admission.WithBrake(brake), admission.WithObserver(networks.Observe), admission.WithLogger(log))...)
	must(err)
	t.Setenv("WEIR_TEST_TOKEN", secret)
	token, err := admin.TokenFromEnv("WEIR_TEST_TOKEN")
	must(err)
	s.guard, s.gate, s.brake = guard, guard.Gate(), brake
	handler, err := admin.New(admin.Config{
		Gates: []*admission.Gate{guard.Gate()}, Allow: []string{"127.0.0.1"}, Token: token, Networks: networks, Logger: log,
		Upstream: func() admin.Upstream {
			return admin.Upstream{Errors: map[string]uint64{"refused": s.unanswered.Load()}, LastError: markup, LastErrorAt: time.Now()}
		},
		Reload: func(actor string) error { return errors.New(actor + " broke " + markup) },
		ReloadErr: func() error {
			if s.misedited.Load() {
				return errors.New("weir.yaml:3: " + markup)
			}
			return nil
		},
	})
	must(err)

	s.adminGate = handler.Gate()
	s.public = httptest.NewServer(guard.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	t.Cleanup(s.public.Close)
	s.handler.Store(handler)
	s.down.Store(false)
}

func (s *site) start(t *testing.T) {
	t.Helper()
	s.restart(t)
	mux := http.NewServeMux()
	mux.HandleFunc("/ops/", func(w http.ResponseWriter, r *http.Request) {
		if s.down.Load() {
			http.Error(w, "down", http.StatusBadGateway)
			return
		}
		s.handler.Load().ServeHTTP(w, r)
	})
	s.internal = httptest.NewServer(mux)
	t.Cleanup(s.internal.Close)
}

func (s *site) enforce(t *testing.T, p admission.Policy) {
	t.Helper()
	if err := s.guard.Update(httpguard.Config{Policy: p}); err != nil {
		t.Fatal(err)
	}
}

// answers makes n requests of the guarded server, and checks the last status.
func (s *site) answers(t *testing.T, n, want int) {
	t.Helper()
	for i := range n {
		response, err := s.public.Client().Get(s.public.URL)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		if i == n-1 && response.StatusCode != want {
			t.Fatalf("the server answers %d, want %d", response.StatusCode, want)
		}
	}
}
