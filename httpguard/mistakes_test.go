package httpguard_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

var acmeOrg = keying.ID("org", "acme")

func (g *rig) leftTo(name string, id keying.Identity) int {
	return must(g.Gate().Peek(name, g.Client(request("GET /")), id)).Remaining
}

func TestASpendThatCannotBeChargedIsRefusedAndLoggedOnce(t *testing.T) {
	for cause, h := range map[string]http.HandlerFunc{
		"identity=org": func(w http.ResponseWriter, r *http.Request) {
			_ = httpguard.Spend(w, r, "tokens", 500) && httpguard.Identify(w, r, acmeOrg)
		},
		"unit=token": func(w http.ResponseWriter, r *http.Request) {
			_ = httpguard.Identify(w, r, acmeOrg) && httpguard.Spend(w, r, "token", 500)
		},
	} {
		var log strings.Builder
		s := inMemory(t, newRig(t, policy(t, `limits: [`+tokenLimit+`, {name: org, by: identity.org, window: 1000/h, unit: tokens}]`), logTo(&log)).Wrap(h))
		equal(t, cause+": admitted", s.admitted(20, "GET /"), 0)
		equal(t, cause+": code", s.want(500, "GET /").problem(t).Code, "uncharged")
		equal(t, cause+": warnings", fmt.Sprint(strings.Count(log.String(), "level=WARN"), strings.Count(log.String(), cause)), "1 1")
	}
}

func TestSpendNeedsNoIdentityThatIsOptionalOrShadowed(t *testing.T) {
	for _, section := range []string{
		`identities: {org: {header: Org, optional: true}}, limits: [{name: org, by: identity.org, window: 9/h, unit: tokens}]`,
		`limits: [{name: org, by: identity.org, window: 9/h, unit: tokens, mode: shadow}]`,
	} {
		inMemory(t, newRig(t, policy(t, section)).Wrap(complete)).want(200, "GET /?estimate=500&actual=500")
	}
}

func TestAnIdentifyOutsideTheGuardIsCharged(t *testing.T) {
	const limit = `limits: [{name: org, by: identity.org, window: 2/h}]`
	identifies := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if httpguard.Identify(w, r, acmeOrg) {
				next.ServeHTTP(w, r.Clone(r.Context()))
			}
		})
	}
	guarded := func() http.Handler { return newRig(t, policy(t, limit)).Wrap(echoStatus) }
	between, before := newRig(t, policy(t, `routes: [{name: api, `+limit+`}]`)), newRig(t, policy(t, `routes: [{name: api, `+limit+`}]`))
	for name, h := range map[string]http.Handler{
		"outside":                identifies(guarded()),
		"inside a Limit":         perHour(99)(identifies(guarded())),
		"inside Adaptive":        httpguard.Adaptive(silent)(identifies(guarded())),
		"between Wrap and Route": between.Wrap(identifies(between.Route("api")(echoStatus))),
		"before Wrap and Route":  identifies(before.Wrap(before.Route("api")(echoStatus))),
	} {
		equal(t, name, inMemory(t, h).admitted(20, "GET /"), 2)
	}
}

func TestALaterRefusalGivesBackWhatTheIdentitiesHaveSpent(t *testing.T) {
	const (
		key    = `identities: {key: {header: K}}, limits: [{name: key, by: identity.key, window: 10/d}, {name: ip, by: address, window: 99/d}, `
		tenant = `{name: tenant, by: identity.tenant, window: 1/d}`
	)
	for name, c := range map[string]struct {
		more  string
		inner http.Handler
	}{
		"Identify":                 {tenant, identifyAs("tenant")},
		"Spend":                    {`{name: t, by: address, window: 1/d, unit: tokens}`, complete},
		"an inner guard":           {"", perHour(1)(echoStatus)},
		"an inner guard's tenants": {"", newRig(t, policy(t, "limits: ["+tenant+"]")).Wrap(identifyAs("tenant"))},
	} {
		g := newRig(t, policy(t, key+c.more+"]"))
		equal(t, name+": admitted", inMemory(t, g.Wrap(c.inner)).admitted(10, "GET /?estimate=1&actual=1", header("K", "k")), 1)
		equal(t, name+": left to the key and the address", fmt.Sprint(g.leftTo("key", aKey), g.left("ip", client)), "9 89")
	}
}

func TestARefusalAfterTheWorkHasBegunGivesNothingBack(t *testing.T) {
	g := newRig(t, policy(t, `identities: {key: {header: K}}, limits: [{name: key, by: identity.key, window: 10/d}, `+tokenLimit+`]`))
	inMemory(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = httpguard.Spend(w, r, "tokens", 600) && httpguard.Spend(w, r, "tokens", 500)
	}))).want(429, "GET /", header("K", "k"))
	equal(t, "left", fmt.Sprint(g.leftTo("key", aKey), g.left("tokens", client)), "9 400")
}

func TestSpendIsAllOrNoneAcrossGuards(t *testing.T) {
	outer := newRig(t, policy(t, `limits: [{name: tokens, by: address, window: 100/d, unit: tokens}]`))
	inner := newRig(t, policy(t, `limits: [{name: tokens, by: address, window: 1000/d, unit: tokens}]`))
	equal(t, "admitted", inMemory(t, outer.Wrap(inner.Wrap(complete))).admitted(5, "GET /?estimate=100&actual=100"), 1)
	equal(t, "the inner has left", inner.left("tokens", client), 900)
}

func TestAStrangerCannotSpendAnothersQuota(t *testing.T) {
	for name, c := range map[string]struct {
		source, route string
		status, left  int
	}{
		"401":                 {"path: org", `preset: authentication, match: ["/orgs/{org}/"]`, 401, 100},
		"403":                 {"path: org", `preset: authentication, match: ["/orgs/{org}/"]`, 403, 100},
		"a member's bad call": {"path: org", `preset: authentication, match: ["/orgs/{org}/"]`, 400, 0},
		"nothing else bounds": {"path: org", `match: ["/orgs/{org}/"]`, 401, 0},
		"attempts at a form":  {"path: org", `preset: authentication, match: ["POST /orgs/{org}/"]`, 401, 0},
		"attempts at a user":  {"basic_user: true", `preset: authentication, match: ["/orgs/{org}/"]`, 401, 0},
		"a wrong key":         {"query: api_key", `preset: authentication, match: ["/orgs/{org}/"]`, 401, 0},
	} {
		g := newRig(t, policy(t, `identities: {org: {`+c.source+`}}, routes: [{name: api, `+c.route+`, limits: [{name: org, by: identity.org, window: 100/d}]}]`))
		inMemory(t, g.Wrap(echoStatus)).admitted(100, fmt.Sprint("POST /orgs/acme/x?api_key=acme&status=", c.status), func(r *http.Request) { r.SetBasicAuth("acme", "guess") })
		equal(t, name, g.leftTo("org", acmeOrg), c.left)
	}
}

func TestATenantsBrakeStopsAnIdentityThatTheGuardReads(t *testing.T) {
	for _, limit := range []string{"", `, limits: [{name: t, by: identity.tenant, window: 99/h}]`} {
		brake := new(admission.Brake)
		g := newRig(t, policy(t, `identities: {tenant: {header: X-Tenant}}`+limit), admission.WithBrake(brake))
		s := inMemory(t, g.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/stop" {
				equal(t, "the brake's error", brake.Set(t.Context(), admission.BrakeChange{Tenant: "acme", Mode: admission.BrakeStopNow, Actor: "ann", Reason: "a test"}), nil)
				equal(t, "running work is cancelled", r.Context().Err() != nil, true)
			}
		})))
		s.want(200, "GET /stop", header("X-Tenant", "acme"))
		for range 20 {
			s.want(503, "GET /", header("X-Tenant", "acme"))
		}
		s.want(400, "GET /", header("X-Tenant", "acme"), header("X-Tenant", "other"))
		s.want(200, "GET /", header("X-Tenant", "other"))
		s.want(200, "GET /")
	}
}
