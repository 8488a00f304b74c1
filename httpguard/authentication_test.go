package httpguard_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/httpguard"
)

const presetOnAPI = `routes: [{preset: authentication, match: [/api/]}]`

func TestEveryAttemptAtAFormCountsUntilItSucceeds(t *testing.T) {
	for _, status := range []int{200, 302, 303, 400, 401, 422, 500} {
		guesses := 0
		s := inMemory(t, newRig(t, policy(t, `routes: [{preset: authentication, match: ["POST /login"]}]`)).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("right") {
				httpguard.Succeed(r)
				return
			}
			guesses++
			w.WriteHeader(status)
		})))
		equal(t, "logins", s.admitted(130, "POST /login?right"), 130)
		s.admitted(200, "POST /login")
		equal(t, fmt.Sprint("guesses answered with ", status), guesses, 120)
	}
}

func TestAnAPIOfPostsIsNoForm(t *testing.T) {
	g := newRig(t, policy(t, `identities: {key: {bearer: true}},
		routes: [{preset: authentication, match: ["POST /chat"], limits: [{name: calls, by: identity.key, window: 999/m}]}]`))
	s := inMemory(t, g.Wrap(echoStatus))
	equal(t, "admitted", s.admitted(200, "POST /chat"), 200)
	s.want(404, "POST /chat?status=404")
	equal(t, "failures left", g.left("authentication.failures", client), 119)
}

func TestValidCallsAtOnceAreServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(200 * time.Millisecond) })
		equal(t, "admitted", inMemory(t, newRig(t, policy(t, presetOnAPI)).Wrap(slow)).admittedAtOnce(50, "GET /api/x"), 50)
	})
}

func TestACancelledCallIsAFailureOnlyWithoutAGoodAnswer(t *testing.T) {
	for query, left := range map[string]int{"status=200": 120, "status=401": 110, "status=500": 110, "nothing": 110} {
		g := newRig(t, policy(t, presetOnAPI))
		for range 10 {
			ctx, cancel := context.WithCancel(t.Context())
			inMemory(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				cancel()
				echoStatus(w, r)
			}))).send(request("GET /api/x?" + query).WithContext(ctx))
		}
		equal(t, query, g.left("authentication.failures", client), left)
	}
}

func TestAChallengeIsNoGuess(t *testing.T) {
	for name, c := range map[string]struct {
		challenge, line string
		tweak           tweak
		spent           int
	}{
		"a browser":        {`Basic realm="x"`, "GET /", header("Sec-Fetch-Mode", "navigate"), 0},
		"a registry":       {`Bearer realm="x"`, "GET /v2/", header("Accept", "*/*"), 0},
		"a password":       {`Basic realm="x"`, "GET /", header("Authorization", "Basic eDp5"), 1},
		"a key":            {"Bearer", "GET /", header("X-Api-Key", "guess"), 1},
		"a key in the URL": {"Bearer", "GET /?access_token=guess", header("Accept", "*/*"), 1},
		"the policy's key": {"Bearer", "GET /", header("K", "guess"), 1},
		"a body":           {`Basic realm="x"`, "POST /token", sized(20), 1},
		"another scheme":   {"Cookie", "GET /", header("Accept", "*/*"), 1},
		"no challenge":     {"", "GET /", header("Accept", "*/*"), 1},
	} {
		g := newRig(t, policy(t, `identities: {key: {header: K}}, limits: [{name: guesses, by: address, window: 5/m, charge: failure, ban: 15m}]`))
		inMemory(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("WWW-Authenticate", c.challenge)
			w.WriteHeader(http.StatusUnauthorized)
		}))).want(401, c.line, c.tweak)
		equal(t, name, 5-g.left("guesses", client), c.spent)
	}
}
