package main

import (
	"crypto/hmac"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

// Keeping a lease is critical: it may use the reserve that new leases cannot.
var httpConfig = httpguard.Config{
	MaxBody: 1024,
	Policy: admission.Policy{Limits: []admission.Limit{
		{Name: "address", By: admission.ByAddress, Rate: budget.PerSecond(20), Burst: 100, Reserve: budget.Reserve{Percent: 20}},
		{Name: "network", By: admission.ByNetwork, Rate: budget.PerSecond(200), Burst: 1000, Reserve: budget.Reserve{Percent: 20}},
		{Name: "server", By: admission.ByGlobal, Concurrency: 1024, Reserve: budget.Reserve{Percent: 20}},
	}},
	Routes: []httpguard.Route{
		{Name: "create", Match: []string{"POST /leases"}, Limits: []admission.Limit{
			{Name: "new-leases", By: admission.ByAddress, Rate: budget.PerMinute(30)},
		}},
		{Name: "keep", Match: []string{"PUT /leases/{id}", "DELETE /leases/{id}"}, Class: admission.Critical, Limits: []admission.Limit{
			{Name: "renewals", By: admission.ByIdentity("lease"), Rate: budget.PerMinute(30)},
		}},
	},
}

// A grant is the answer to POST /leases. The ID and the secrets are hexadecimal.
type grant struct {
	ID        string `json:"id"`
	Host      string `json:"host"`
	Guest     string `json:"guest"`
	Renewal   string `json:"renewal"`
	ExpiresIn int    `json:"expires_in"`
}

func (s *server) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /leases", s.create)
	mux.HandleFunc("PUT /leases/{id}", s.asOwner(s.leases.renew))
	mux.HandleFunc("DELETE /leases/{id}", s.asOwner(s.leases.delete))
	return s.web.Wrap(mux)
}

func (s *server) create(w http.ResponseWriter, _ *http.Request) {
	id, ok := s.leases.create(s.now())
	if !ok {
		w.Header().Set("Retry-After", "10")
		http.Error(w, "no room for another lease", http.StatusServiceUnavailable)
		return
	}
	secret := func(r role) string { return hex.EncodeToString(s.capability(id, r)) }
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(http.StatusCreated)
	_ = json.NewEncoder(w).Encode(grant{hex.EncodeToString(id[:]), secret(host), secret(guest), secret(owner), int(leaseLife.Seconds())})
}

func (s *server) asOwner(change func(leaseID, time.Time) bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id, ok := s.owned(r)
		switch {
		case !ok:
			http.Error(w, "want the lease's renewal token as a bearer token", http.StatusForbidden)
		case !httpguard.Identify(w, r, keying.Secret("lease", string(id[:]))):
		case !change(id, s.now()):
			http.Error(w, "the lease has ended", http.StatusGone)
		default:
			w.WriteHeader(http.StatusNoContent)
		}
	}
}

// owned returns the lease that r names, if r has its renewal token. It reads
// the path itself, since the guard calls it before any router has.
func (s *server) owned(r *http.Request) (id leaseID, ok bool) {
	named, err := hex.DecodeString(strings.TrimPrefix(r.URL.Path, "/leases/"))
	if err != nil || len(named) != len(id) {
		return id, false
	}
	id = leaseID(named)
	want := "Bearer " + hex.EncodeToString(s.capability(id, owner))
	return id, hmac.Equal([]byte(r.Header.Get("Authorization")), []byte(want))
}
