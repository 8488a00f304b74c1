package httpguard_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/secure/precis"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

// docs/recipes.md quotes this file.

func TestRecipePlansAfterALookUp(t *testing.T) {
	lookUps := 0
	lookUp := func(token string) (plan string, ok bool) {
		lookUps++
		return "pro", token == "paid"
	}
	s := inMemory(t, newRig(t, policy(t, "no_defaults: true, limits: ["+plans+"]")).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := r.Header.Get("X-Api-Key")
		key := keying.Secret("key", token)
		if !httpguard.Identify(w, r, key) { // shields the database
			return
		}
		plan, ok := lookUp(token)
		if !ok {
			http.Error(w, "unknown key", http.StatusUnauthorized)
			return
		}
		if !httpguard.Identify(w, r, key.WithPlan(plan)) { // corrects the first charge
			return
		}
	})))
	equal(t, "unknown key", s.admitted(100, "GET /", header("X-Api-Key", "guess")), 0)
	equal(t, "its look-ups", lookUps, 60)
	equal(t, "paid key", s.admitted(700, "GET /", header("X-Api-Key", "paid")), 600)
}

func TestRecipeCostAfterParsing(t *testing.T) {
	g := newRig(t, policy(t, "identities: {key: {bearer: true}}, limits: ["+plans+"]"))
	s := inMemory(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var batch []json.RawMessage
		if err := json.NewDecoder(r.Body).Decode(&batch); err != nil {
			http.Error(w, "want a JSON array", http.StatusBadRequest)
			return
		}
		key, _ := httpguard.IdentityOf(r, "key")
		if !httpguard.Identify(w, r, key.WithCost(len(batch))) {
			return
		}
	})))
	eight := func(r *http.Request) {
		r.Body, r.ContentLength = io.NopCloser(strings.NewReader("[1,2,3,4,5,6,7,8]")), -1
	}
	equal(t, "batches of 8 within 60", s.admitted(20, "POST /", header("Authorization", "Bearer k"), eight), 7)
}

func TestRecipeBasicChallengesAndSlowLogins(t *testing.T) {
	c := policy(t, `limits: [{name: guesses, by: address, window: 5/m, charge: failure, wait: 5s}]`)
	synctest.Test(t, func(t *testing.T) {
		verify := func(_, password string) bool {
			time.Sleep(300 * time.Millisecond)
			return password == "right"
		}
		s := inMemory(t, must(httpguard.New(c, silent)).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			user, password, given := r.BasicAuth()
			if !given || !verify(user, password) {
				w.Header().Set("WWW-Authenticate", `Basic realm="api"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			httpguard.Succeed(r) // before the slow work
			time.Sleep(time.Minute)
		})))
		with := func(password string) tweak { return func(r *http.Request) { r.SetBasicAuth("al", password) } }
		var office sync.WaitGroup
		for range 20 {
			office.Go(func() {
				s.want(401, "GET /")
				s.want(200, "GET /", with("right"))
			})
		}
		office.Wait()
		for range 5 {
			s.want(401, "GET /", with("wrong"))
		}
		s.want(429, "GET /", with("wrong"))
	})
}

func TestRecipeNormalisingUserNames(t *testing.T) {
	g := newRig(t, policy(t, `limits: [{name: guesses, by: identity.user+address, window: 1/m}]`))
	s := inMemory(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, err := precis.UsernameCaseMapped.String(strings.TrimSpace(r.FormValue("user")))
		if err != nil {
			http.Error(w, "bad user name", http.StatusBadRequest)
			return
		}
		if !httpguard.Identify(w, r, keying.Secret("user", user)) {
			return
		}
	})))
	s.want(200, "GET /?user=zoë")
	for _, same := range []string{"ZOË", "+zoe%CC%88", "ｚｏë"} {
		s.want(429, "GET /?user="+same)
	}
	s.want(200, "GET /?user=zoë", from("198.51.100.1"))
}

func TestRecipeAFakeClock(t *testing.T) {
	c := policy(t, `limits: [{name: monthly, by: address, window: 1/month, kind: calendar}]`)
	now := time.Date(2030, time.January, 31, 23, 0, 0, 0, time.UTC)
	guard, err := httpguard.New(c, admission.WithClock(func() time.Time { return now }))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []int{200, 429, 200} { // the third is in February
		w := httptest.NewRecorder()
		guard.Wrap(echoStatus).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		if w.Code != want {
			t.Errorf("at %v: status %d, want %d", now, w.Code, want)
		}
		now = now.Add(30 * time.Minute)
	}
}
