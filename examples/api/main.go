// Api is a public API with keys and plans. It prints a key for each plan.
//
//	go run ./examples/api
//	curl -i -H "Authorization: Bearer KEY" http://127.0.0.1:8080/api/items
package main

import (
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"net/http"
	"strings"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

var policy = httpguard.Config{
	QuotaHeaders: []httpguard.QuotaHeaders{httpguard.XRateLimit, httpguard.IETFDraft12},
	Routes: []httpguard.Route{
		// The preset bounds the look-ups that one address, network or site can cause with bad keys.
		{Name: "api", Match: []string{"/api/"}, Preset: httpguard.Authentication, Limits: []admission.Limit{
			{Name: "per-key", By: admission.ByIdentity("key"), Concurrency: 8},
			{
				Name: "per-tenant", By: admission.ByIdentity("tenant"), Window: budget.PerMinute(60),
				Plans: map[string]admission.Plan{"pro": {Window: budget.PerMinute(600)}},
			},
		}},
		{Name: "search", Match: []string{"/api/search"}, Cost: 10}, // it inherits the limits of api
		{Preset: httpguard.Health, Match: []string{"GET /healthz"}},
	},
}

type account struct{ tenant, plan string }

// accounts stands for a database of keys, which it knows by fingerprint only.
type accounts map[keying.Key]account

func (db accounts) issue(a account) (token string) {
	token = rand.Text()
	db[keying.Secret("key", token).Key()] = a
	return token
}

func (db accounts) authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := keying.Secret("key", strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		if !httpguard.Identify(w, r, key) { // before the look-up
			return
		}
		a, ok := db[key.Key()]
		if !ok {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "unknown key", http.StatusUnauthorized) // a failure
			return
		}
		httpguard.Succeed(r)
		if httpguard.Identify(w, r, keying.ID("tenant", a.tenant).WithPlan(a.plan)) {
			next.ServeHTTP(w, r)
		}
	})
}

func handler(db accounts, opts ...admission.Option) (http.Handler, error) {
	guard, err := httpguard.New(policy, opts...)
	if err != nil {
		return nil, err
	}
	list := db.authenticate(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintln(w, `["sluice","spillway"]`)
	}))
	mux := http.NewServeMux()
	mux.Handle("GET /api/items", list)
	mux.Handle("GET /api/search", list)
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	return guard.Wrap(mux), nil
}

func main() {
	addr := flag.String("listen", "127.0.0.1:8080", "the address to listen on")
	flag.Parse()
	db := accounts{}
	fmt.Println("free key:", db.issue(account{"small", "free"}))
	fmt.Println("pro key: ", db.issue(account{"large", "pro"}))
	h, err := handler(db)
	if err != nil {
		log.Fatal(err)
	}
	log.Print("listening on ", *addr)
	log.Fatal(httpguard.Harden(&http.Server{Addr: *addr, Handler: h}).ListenAndServe())
}
