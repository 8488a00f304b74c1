package httpguard_test

import (
	"fmt"
	"net/http"
	"reflect"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/config"
	"github.com/weir/weir/httpguard"
)

const adminRoute = `{name: admin, match: [/admin/], allow: [10.0.0.0/8], limits: [{name: calls, by: address, window: 5/h}]}`

var insider = from("10.0.0.1")

// nested serves some routes, as resolved, once it has seen that resolving again changes nothing.
func nested(t *testing.T, settings string) site {
	t.Helper()
	c := must(policy(t, settings).Resolve())
	if again := must(c.Resolve()); !reflect.DeepEqual(again, c) {
		t.Errorf("resolved once: %+v\ntwice: %+v", c.Routes, again.Routes)
	}
	return inMemory(t, newRig(t, c).Wrap(echoStatus))
}

func TestANarrowerRouteKeepsTheListAndSharesTheBudget(t *testing.T) {
	for _, match := range []string{"POST /admin/upload", "/admin/{x}", "POST /admin/", "example.com/admin/", "example.com/", "/ADMIN/upload"} {
		s := nested(t, `routes: [{name: upload, match: ["`+match+`"], max_body: 9MiB}, `+adminRoute+`]`)
		s.want(403, "POST /admin/upload")
		s.want(403, "POST /ADMIN/upload")
		s.want(200, "GET /admin/a/b", insider)
		equal(t, match, s.admitted(20, "POST /admin/upload", insider), 4)
	}
}

func TestARouteCanOptOut(t *testing.T) {
	for _, how := range []string{"inherit: false", "class: isolated", "preset: health, class: critical"} {
		s := nested(t, `routes: [`+adminRoute+`, {name: open, match: [GET /admin/open], `+how+`}]`)
		equal(t, how, s.admitted(20, "GET /admin/open"), 20)
		s.want(403, "GET /admin/open.json")
	}
	s := nested(t, `routes: [`+adminRoute+`, {name: open, match: [/admin/open/], inherit: false}, {name: x, match: [/admin/open/x]}]`)
	equal(t, "within a route that has opted out", s.admitted(20, "GET /admin/open/x"), 20)
}

func TestALimitOfTheSameNameOverrides(t *testing.T) {
	s := nested(t, `routes: [{name: x, match: [/admin/bulk/x]}, {name: other, match: [/other], use: [calls]},
		{name: bulk, match: [/admin/bulk/], limits: [{name: calls, by: address, window: 8/h}]}, `+adminRoute+`]`)
	s.want(403, "GET /admin/bulk/x")
	equal(t, "admitted", s.admitted(3, "GET /admin/bulk/", insider)+s.admitted(20, "GET /admin/bulk/x", insider), 8)
	equal(t, "limit", s.want(429, "GET /admin/bulk/", insider).problem(t).Limit, "calls.bulk")
	equal(t, "the wider budget", s.admitted(2, "GET /other", insider)+s.admitted(20, "GET /admin/", insider), 5)
}

func TestANarrowerRouteKeepsTheCostTheFailuresAndTheTighterBounds(t *testing.T) {
	s := nested(t, `routes: [{name: a, match: [/a/], cost: 5, max_body: 10, limits: [{name: calls, by: address, window: 10/h}]}, {name: ax, match: [/a/x]},
		{name: b, match: [/b/], failure_statuses: [404], max_body: none, limits: [{name: misses, by: address, window: 1/h, charge: failure}]}, {name: bx, match: [/b/x]}]`)
	s.want(413, "PUT /a/x", sized(11))
	equal(t, "admitted", s.admitted(20, "GET /a/x"), 2)
	s.want(413, "PUT /b/x", sized(2<<20))
	s.want(404, "GET /b/x?status=404")
	s.want(429, "GET /b/x")
}

func TestANarrowerRouteKeepsAnIdentityInThePath(t *testing.T) {
	s := nested(t, `identities: {org: {path: org}}, routes: [{name: orgs, match: ["/orgs/{org}/"], limits: [{name: calls, by: identity.org, window: 3/h}]},
		{name: export, match: ["/orgs/{id}/export"]}, {name: acme, match: [/orgs/acme/x]}]`)
	for _, path := range []string{"/orgs/acme/", "/orgs/acme/export", "/orgs/acme/x"} {
		s.want(200, "GET "+path)
	}
	s.want(429, "GET /orgs/acme/export")
	s.want(200, "GET /orgs/acme.example/export")
}

func TestAnInheritedLimitByACredentialMarksAPOSTAsNoLoginForm(t *testing.T) {
	s := nested(t, `identities: {key: {bearer: true}}, routes: [{name: api, match: [/api/], limits: [{name: calls, by: identity.key, window: 999/h}]},
		{name: orders, match: [POST /api/orders], preset: authentication}]`)
	equal(t, "valid calls", s.admitted(200, "POST /api/orders", header("Authorization", "Bearer valid")), 200)
}

func TestPreflightsInheritNoLimitByIdentity(t *testing.T) {
	for _, route := range []string{"{preset: preflight}", "{name: options, match: [OPTIONS /api/]}"} {
		s := nested(t, `identities: {key: {bearer: true}}, routes: [{name: api, match: [/api/], limits: [{name: calls, by: identity.key, window: 1/h}]}, `+route+`]`)
		equal(t, route, s.admitted(20, "OPTIONS /api/x", preflight), 20)
	}
}

func TestWhatCannotBeInheritedDoesNotLoad(t *testing.T) {
	for route, want := range map[string]string{
		`match: [/admin/hook], allow: [10.1.0.0/16, 192.0.2.0/24]`:            `routes[2].allow: "192.0.2.0/24" is refused by route "admin"`,
		`match: [/login, /admin/login]`:                                       "or add inherit: false",
		`match: [/dear/x], limits: [{name: few, by: address, window: 9/h}]`:   "add cost: 5 or cost: 1",
		`match: [/other], limits: [{name: calls, by: address, window: 9/h}]`:  "rename one",
		`match: [/admin/x], limits: [{name: calls, by: address, window: -1}]`: "routes[2].limits[0].window",
		`match: ["POST /a, /b"]`:                                              "space or comma",
		`match: ["/users/<id>"]`:                                              "letter for letter",
		`match: ["/login$"]`:                                                  "letter for letter",
		`match: ["/app#login"]`:                                               "fragment",
		`match: ["GET|POST /login"]`:                                          "one method",
	} {
		_, err := config.Parse("weir.yaml", []byte(`{version: 1, http: {routes: [`+adminRoute+`, {name: dear, match: [/dear/], cost: 5}, {name: x, `+route+`}]}}`))
		contains(t, fmt.Sprint(err), want)
	}
}

func TestStalledRequestsDoNotUseUpAPreset(t *testing.T) {
	for _, preset := range []httpguard.Preset{httpguard.Webhook, httpguard.Link, httpguard.Health, httpguard.Preflight} {
		synctest.Test(t, func(t *testing.T) {
			route, line := httpguard.Route{Preset: preset, Match: []string{"/x"}}, "POST /x"
			if preset == httpguard.Preflight {
				route.Match, line = nil, "OPTIONS /x"
			}
			g, finish := newRig(t, routes(route)), make(chan struct{})
			defer close(finish)
			stalling := inMemory(t, g.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-finish })))
			for network := range 40 {
				for range 64 {
					go stalling.send(request(line, preflight, from(fmt.Sprintf("11.%d.0.1", network))))
				}
				synctest.Wait()
			}
			equal(t, string(preset), inMemory(t, g.Wrap(echoStatus)).admitted(20, line, preflight), 20)
		})
	}
}
