package httpguard_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
)

func TestARouteCannotBeDodged(t *testing.T) {
	g := newRig(t, routes(
		httpguard.Route{Name: "login", Match: []string{"POST /login", "POST /api/login"}, Limits: limits(window("logins", admission.ByAddress, 1))},
		httpguard.Route{Name: "api", Match: []string{"/api/"}},
	))
	s := onSocket(t, g.Wrap(echoStatus))
	s.want(200, "POST /login/")
	for _, path := range []string{
		"/login", "/login/", "//login", "/login//", "/x/../login", "/./login", "/%6cogin", "/login%2F", "/%2Flogin", "/x/%2e%2e/login",
		"/x%2F..%2Flogin", "/api/login/", "/api//login", "/api%2Flogin", "/api/../login", "http://elsewhere.example/login",
	} {
		a := s.dial("POST " + path + " HTTP/1.1\nHost: x\n\n").answer()
		equal(t, path, fmt.Sprint(a.status, g.Match(request("POST "+path))), "429login")
	}
	for _, line := range []string{"GET /login", "POST /logins", "POST /api/other"} {
		s.want(200, line)
	}
}

func TestAnOddPathWinsNoPrivilege(t *testing.T) {
	c := shared(admission.Limit{Name: "server", By: admission.ByGlobal, Window: budget.PerMinute(50), Reserve: budget.Reserve{Count: 49}})
	c.Routes = []httpguard.Route{
		{Preset: httpguard.Health, Match: []string{"GET /healthz"}},
		{Name: "renew", Match: []string{"/leases/{id}"}, Class: admission.Critical},
		{Name: "hooks", Match: []string{"/hooks/"}, Class: admission.Isolated, MaxBody: budget.None},
	}
	s := inMemory(t, newRig(t, c).Wrap(echoStatus))
	s.want(200, "GET /")
	for _, path := range []string{"/healthz", "/leases/1", "/leases/%31", "/hooks/a", "/hooks/a//b"} {
		s.want(200, "GET "+path)
	}
	for _, path := range []string{
		"/healthz/", "//healthz", "/search/../healthz", "/%68ealthz", "/x/../leases/1", "/leases/..", "/leases/..%2Fsearch",
		"/hooks", "/hooks/../search", "/hooks/%2e%2e/search", "/hooks/../healthz",
	} {
		s.want(429, "GET "+path)
	}
	s.want(200, "POST /hooks/a", sized(2<<20))
	s.want(413, "POST /hooks/../search", sized(2<<20))
}

func TestNeitherAnOddPathNorAPreflightPassesAnAllowList(t *testing.T) {
	s := inMemory(t, newRig(t, routes(
		httpguard.Route{Name: "ops", Match: []string{"/ops/", "ops.example/"}, Allow: []string{"10.0.0.1"}},
		httpguard.Route{Name: "login", Match: []string{"/login"}},
		httpguard.Route{Preset: httpguard.Preflight},
	)).Wrap(echoStatus))
	for _, path := range []string{"/ops", "/ops/../login", "/login/../ops/x", "/%6fps/x", "http://ops.example:80/", "http://OPS.example./"} {
		s.want(403, "GET "+path)
		s.want(403, "OPTIONS "+path, preflight)
		s.want(200, "GET "+path, from("10.0.0.1"))
	}
}

func TestRouteBindsInsideARouterAndChargesSharedLimitsOnce(t *testing.T) {
	for _, wrapped := range []bool{true, false} {
		g := newRig(t, routes(
			httpguard.Route{Name: "login", Limits: limits(failures("guesses", admission.ByAddress, 2), window("per-key", byKey, 9))},
			httpguard.Route{Name: "matched", Match: []string{"/matched"}, Limits: limits(window("calls", admission.ByAddress, 9))},
		))
		mux := http.NewServeMux()
		mux.Handle("/login", cloning(g.Route("login")(identifyAs("key"))))
		mux.Handle("/matched", g.Route("matched")(echoStatus))
		s := inMemory(t, mux)
		if wrapped {
			s = inMemory(t, g.Wrap(mux))
		}
		s.want(200, "GET /matched")
		s.want(200, "POST /login")
		s.want(401, "POST /login?status=401")
		s.want(401, "POST /login?status=401")
		equal(t, "charged", [3]uint64{g.limit("address").Charged, g.limit("per-key").Charged, g.limit("calls").Charged}, [3]uint64{4, 3, 1})
		equal(t, "limit", s.want(429, "POST /login").problem(t).Limit, "guesses")
		equal(t, "in flight", g.limit("server").InFlight+g.route("login").InFlight+g.route("").InFlight, 0)
	}
}

func TestABoundRouteHasItsOwnBodyCapUnderWrap(t *testing.T) {
	c := routes(httpguard.Route{Name: "upload", MaxBody: 100}, httpguard.Route{Name: "tiny", MaxBody: 1})
	c.MaxBody = 10
	g := newRig(t, c)
	mux := http.NewServeMux()
	mux.Handle("/upload", g.Route("upload")(readBody))
	mux.Handle("/tiny", g.Route("tiny")(readBody))
	mux.Handle("/", readBody)
	s := onSocket(t, g.Wrap(mux))
	for path, most := range map[string]int{"/upload": 100, "/tiny": 1, "/": 10} {
		s.want(200, "PUT "+path, sized(most))
		s.want(200, "PUT "+path, sized(most), chunked)
		s.want(413, "PUT "+path, sized(most+1))
		s.want(413, "PUT "+path, sized(most+1), chunked)
	}
}

func TestARouteMustExistAndStay(t *testing.T) {
	g := newRig(t, routes(httpguard.Route{Name: "login"}))
	contains(t, panicOf(func() { g.Route("logn") }), `Route("logn")`, `"login"`)
	g.Route("login")
	contains(t, fmt.Sprint(g.Update(httpguard.Config{})), `routes: none is named "login"`)
}

func TestARouteDroppedByAnEarlierPrepareFailsClosed(t *testing.T) {
	g := newRig(t, routes(httpguard.Route{Name: "login"}))
	commit, err := g.Prepare(httpguard.Config{})
	if err != nil {
		t.Fatal(err)
	}
	s := inMemory(t, g.Route("login")(echoStatus))
	s.want(200, "GET /")
	commit()
	equal(t, "code", s.want(500, "GET /").problem(t).Code, "unknown_route")
}

func TestAnOddPathMeetsEveryIdentityLimitAndTheBrake(t *testing.T) {
	brake := newBrake(t)
	c := shared(window("everywhere", byKey, 9))
	c.Routes = []httpguard.Route{
		{Name: "api", Match: []string{"/api/"}, Limits: limits(window("per-key", byKey, 9))},
		{Name: "hook", Match: []string{"/hook"}, Class: admission.Isolated, Limits: limits(window("per-sender", byKey, 9))},
	}
	g := newRig(t, c, admission.WithBrake(brake))
	inMemory(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		identifyAs("key")(w, r)
		setBrake(t, brake, admission.BrakeStopNow, "")
		eventually(t, "the brake cancels the request", func() bool { return r.Context().Err() != nil })
	}))).want(200, "GET /api/../hook")
	for _, name := range []string{"everywhere", "per-key", "per-sender"} {
		equal(t, "charged to "+name, g.limit(name).Charged, 1)
	}
}

func TestUnderWrapABoundRoutesCostSparesTheLimitsChargedAlready(t *testing.T) {
	c := shared(window("address", admission.ByAddress, 20), window("per-key", byKey, 20))
	c.Routes = []httpguard.Route{{Name: "export", Cost: 5, Limits: limits(window("exports", admission.ByAddress, 20))}}
	g := newRig(t, c)
	bound := g.Route("export")(identifyAs("key"))
	inMemory(t, g.Wrap(bound)).want(200, "GET /")
	equal(t, "left under Wrap", [2]int{g.left("address", client), g.left("exports", client)}, [2]int{19, 15})
	inMemory(t, bound).want(200, "GET /")
	equal(t, "left alone", [2]int{g.left("address", client), g.left("exports", client)}, [2]int{14, 10})
	inMemory(t, g.Wrap(bound)).want(200, "GET /")
	inMemory(t, g.Wrap(bound)).want(200, "GET /")
	equal(t, "limit", inMemory(t, g.Wrap(identifyAs("key"))).want(429, "GET /").problem(t).Limit, "per-key")
}

func TestWhatARouterIgnoresOpensNoWayAround(t *testing.T) {
	const always = httpguard.Leniency("")
	for line, needs := range map[string]httpguard.Leniency{
		"POST /login;x=1": always, "POST /login;": always, "POST /;a/login": always, "POST /x/..;/login": always,
		"POST /login;a/b": always, "POST /login/;jsessionid=7": always, "GET /admin;v=1/7": always,
		"POST /login.json": httpguard.IgnoresSuffix, "POST /login.tar.gz": httpguard.IgnoresSuffix, "POST /login.json/": httpguard.IgnoresSuffix,
		"POST /login.": httpguard.IgnoresSuffix, "POST /login%2ejson;x": httpguard.IgnoresSuffix,
		"POST /LOGIN": httpguard.IgnoresCase, "POST /%4cogin/": httpguard.IgnoresCase, "GET /apikeys": httpguard.IgnoresCase,
		"GET /api%E2%84%AAeys": httpguard.IgnoresCase, "GET /Admin/7": httpguard.IgnoresCase,
		"GET /admin/7/x": httpguard.IgnoresTail, "GET /admin/7/x/y/z/": httpguard.IgnoresTail, "POST /login/x": httpguard.IgnoresTail,
	} {
		for _, ignores := range [][]httpguard.Leniency{nil, {}, {httpguard.IgnoresSuffix}, {httpguard.IgnoresCase}, {httpguard.IgnoresTail}} {
			c := routes(httpguard.Route{Name: "inside", Match: []string{"POST /login", "GET /admin/{id}", "GET /apiKeys"}, Allow: []string{"10.0.0.0/8"}})
			c.RouterIgnores = ignores
			want := 200
			if needs == always || ignores == nil || len(ignores) > 0 && ignores[0] == needs {
				want = 403
			}
			inMemory(t, newRig(t, c).Wrap(echoStatus)).want(want, line)
		}
	}
}

func TestLenienciesCombineAndWinNoClass(t *testing.T) {
	c := routes(
		httpguard.Route{Name: "login", Match: []string{"POST /login"}, Limits: limits(window("logins", admission.ByAddress, 1))},
		httpguard.Route{Name: "status", Match: []string{"GET /Status.json"}, Class: admission.Isolated},
	)
	c.Limits = limits(window("all", admission.ByAddress, 2))
	c.RouterIgnores = []httpguard.Leniency{httpguard.IgnoresSuffix, httpguard.IgnoresCase, httpguard.IgnoresTail}
	s := inMemory(t, newRig(t, c).Wrap(echoStatus))
	s.want(200, "POST /login")
	equal(t, "the limit", s.want(429, "POST /LOGIN.json;x=1").problem(t).Limit, "logins")
	s.want(200, "GET /Status.json")
	s.want(429, "GET /status.json")
	s.want(429, "GET /Status.json/x")
	s.want(200, "GET /Status.json")

	c.RouterIgnores = append(c.RouterIgnores, "slash")
	c.Routes[1].Match = []string{"POST /Login"}
	_, err := httpguard.New(c)
	contains(t, err.Error(), `router_ignores[3]: "slash": want suffix, case or tail`, "only in case")
}
