package main

import (
	"crypto/subtle"
	"net/http"
	"strings"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

// Stand-ins for real accounts: token to name.
var (
	tenants   = map[string]string{"acme-demo": "acme", "globex-demo": "globex"}
	operators = map[string]string{"operator-demo": "on-call"}
)

func (s *service) routes() (http.Handler, error) {
	mux := http.NewServeMux()
	mux.Handle("POST /projects/{project}/jobs", asTenant(s.submit))
	mux.Handle("GET /jobs", asTenant(s.list))
	mux.Handle("GET /jobs/{id}", asTenant(s.get))
	mux.Handle("DELETE /jobs/{id}", asTenant(s.withdraw))
	mux.Handle("POST /projects/{project}/uploads", asTenant(s.upload))
	mux.Handle("DELETE /projects/{project}/uploads/{id}", asTenant(s.deleteUpload))
	mux.Handle("GET /usage", asTenant(s.sumUsage))
	mux.Handle("PUT /brake", authenticate(operators, s.setBrake))

	var config httpguard.Config
	config.Limits = []admission.Limit{{Name: "tenant", By: admission.ByIdentity("tenant"), Rate: budget.PerSecond(100)}}
	config.Routes = []httpguard.Route{
		// Under the brake, tenants can still look and clean up.
		{Name: "keep", Match: []string{"GET /", "DELETE /"}, StayOpen: true},
		{Name: "operator", Match: []string{"PUT /brake"}, Class: admission.Isolated, Limits: []admission.Limit{
			{Name: "operator", By: admission.ByAddress, Window: budget.PerMinute(30)},
		}},
	}
	guard, err := httpguard.New(config, admission.WithBrake(s.queue.Brake()), admission.WithLogger(s.logger))
	if err != nil {
		return nil, err
	}
	return guard.Wrap(mux), nil
}

// An endpoint answers an authenticated caller.
type endpoint func(w http.ResponseWriter, r *http.Request, caller string)

func authenticate(accounts map[string]string, next endpoint) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		given := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		for token, name := range accounts {
			if subtle.ConstantTimeCompare([]byte(given), []byte(token)) == 1 {
				next(w, r, name)
				return
			}
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		http.Error(w, "unknown token", http.StatusUnauthorized)
	}
}

// asTenant also tells the guard who is asking, which applies the tenant's rate
// limit and brake.
func asTenant(next endpoint) http.HandlerFunc {
	return authenticate(tenants, func(w http.ResponseWriter, r *http.Request, tenant string) {
		if httpguard.Identify(w, r, keying.ID("tenant", tenant)) {
			next(w, r, tenant)
		}
	})
}
