package httpguard_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

// try returns the response of h to one request.
func try(h http.Handler, method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return w
}

func ExampleExposeGate() {
	var handler http.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	var gate *admission.Gate
	handler = httpguard.Adaptive(httpguard.ExposeGate(&gate))(handler)

	try(handler, http.MethodGet, "/")
	fmt.Println(gate.Stats().Limits[0].Charged)
	// Output: 1
}

func ExampleWithEndpoint() {
	var handler http.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	handler = httpguard.Adaptive(httpguard.WithEndpoint(func(r *http.Request) string {
		if r.URL.Query().Get("format") == "pdf" {
			return "export"
		}
		return ""
	}))(handler)

	fmt.Println(try(handler, http.MethodGet, "/orders?format=pdf").Code)
	// Output: 200
}

func ExampleLimit() {
	var handler http.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	handler = httpguard.Limit(2, time.Minute)(handler)

	for range 3 {
		w := try(handler, http.MethodGet, "/")
		fmt.Println(w.Code, w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 1
	// 200 0
	// 429 0
}

func ExampleWithProxies() {
	limit := httpguard.Limit(100, time.Minute, httpguard.WithProxies(keying.Proxies{
		TrustedProxies: []string{"192.0.2.0/24"},
	}))

	handler := limit(http.NotFoundHandler())
	for _, client := range []string{"203.0.113.7", "203.0.113.8"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("X-Forwarded-For", client)
		handler.ServeHTTP(w, r)
		fmt.Println(w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 99
	// 99
}

func ExampleNew() {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /login", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })

	guard, err := httpguard.New(httpguard.Config{
		Routes: []httpguard.Route{
			{Name: "login", Match: []string{"POST /login"}, Limits: []admission.Limit{
				{Name: "guesses", By: admission.ByAddress, Window: budget.PerMinute(2), Charge: admission.ChargeFailure},
				{Name: "guesses.network", By: admission.ByNetwork, Window: budget.PerMinute(4), Charge: admission.ChargeFailure},
				{Name: "guesses.site", By: admission.ByNetwork, IPv4Prefix: 20, IPv6Prefix: 48, Window: budget.PerMinute(8), Charge: admission.ChargeFailure},
			}},
			{Preset: httpguard.Health, Match: []string{"GET /healthz"}},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	server := httpguard.Harden(&http.Server{Addr: "127.0.0.1:8080", Handler: guard.Wrap(mux)})

	for range 3 {
		fmt.Println(try(server.Handler, http.MethodPost, "/login").Code)
	}
	// Output:
	// 401
	// 401
	// 429
}

func ExampleIdentify() {
	guard, err := httpguard.New(httpguard.Config{Policy: admission.Policy{Limits: []admission.Limit{
		{Name: "per-tenant", By: admission.ByIdentity("tenant"), Window: budget.PerHour(1)},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	handler := guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		org, token := r.FormValue("org"), r.Header.Get("Authorization")
		if !httpguard.Identify(w, r, keying.ID("tenant", org), keying.Secret("key", token)) {
			return // the refusal is written
		}
	}))

	for _, org := range []string{"a", "a", "b"} {
		fmt.Println(org, try(handler, http.MethodGet, "/?org="+org).Code)
	}
	// Output:
	// a 200
	// a 429
	// b 200
}

func ExampleGuard_Route() {
	guard, err := httpguard.New(httpguard.Config{Routes: []httpguard.Route{
		{Name: "export", Limits: []admission.Limit{{Name: "exports", By: admission.ByAddress, Window: budget.PerHour(1)}}},
	}})
	if err != nil {
		log.Fatal(err)
	}
	export := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

	mux := http.NewServeMux()
	mux.Handle("GET /export", guard.Route("export")(export))
	handler := guard.Wrap(mux)

	for range 2 {
		fmt.Println(try(handler, http.MethodGet, "/export").Code)
	}
	// Output:
	// 200
	// 429
}

func ExampleHold() {
	guard, err := httpguard.New(httpguard.Config{Policy: admission.Policy{Limits: []admission.Limit{
		{Name: "jobs", By: admission.ByGlobal, Concurrency: 1},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	finish := make(chan struct{})
	defer close(finish)
	work := func() { <-finish }

	handler := guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		done := httpguard.Hold(r)
		go func() {
			defer done()
			work()
		}()
		w.WriteHeader(http.StatusAccepted)
	}))

	for range 2 {
		fmt.Println(try(handler, http.MethodPost, "/").Code)
	}
	// Output:
	// 202
	// 503
}

func ExampleOnRefuse() {
	inPlainText := httpguard.OnRefuse(func(w http.ResponseWriter, _ *http.Request, refusal httpguard.Refusal) {
		http.Error(w, "Try again in "+refusal.RetryAfter.String(), refusal.Status)
	})

	handler := httpguard.Limit(1, time.Minute, inPlainText, admission.WithClock(func() time.Time { return time.Time{} }))(http.NotFoundHandler())
	try(handler, http.MethodGet, "/")
	fmt.Print(try(handler, http.MethodGet, "/").Body)
	// Output: Try again in 1m0s
}

func ExampleAdaptive() {
	var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	handler = httpguard.Adaptive()(handler)

	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Code, w.Body)
	// Output: 200 hello
}
