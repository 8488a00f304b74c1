package httpguard_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
)

func TestEveryFaultIsReportedAtOnce(t *testing.T) {
	c := httpguard.Config{
		MaxBody: -2, BodyTimeout: -time.Second, FailureStatuses: []httpguard.Status{99},
		QuotaHeaders: []httpguard.QuotaHeaders{"ietf", httpguard.IETFDraft11, httpguard.IETFDraft12},
		CORSOrigins:  []string{"https://app.example/"},
		Routes: []httpguard.Route{
			{Name: "a", Match: []string{"GET /{x}/b", "/api/*", "/users/:id", "get /x", "/{", "POST/x", "/a?b"}},
			{Name: "b", Match: []string{"GET /a/{y}"}, Preset: "login", Use: []string{"missing"}},
			{Preset: httpguard.Health, Match: []string{"/health/"}},
			{Preset: httpguard.Preflight, Match: []string{"OPTIONS /o/p/q"}},
			{Name: "c", Preflight: true},
			{Name: "d", Preflight: true, MaxBody: -5},
		},
	}
	c.TrustedProxies, c.Policy.Routes = []string{"0.0.0.0/0"}, []admission.Route{{Name: "x"}}
	_, err := httpguard.New(c)
	_, resolveErr := c.Resolve()
	equal(t, "Resolve's error", fmt.Sprint(resolveErr), fmt.Sprint(err))
	text := "\n" + fmt.Sprint(err)
	for _, setting := range strings.Fields(`routes max_body body_timeout failure_statuses[0] quota_headers[0] quota_headers
		cors_origins[0] trusted_proxies[0] routes[0].match[1] routes[0].match[2] routes[0].match[3] routes[0].match[4]
		routes[0].match[5] routes[0].match[6] routes[1].preset routes[1].use[0] routes[2].match[0] routes[3].match
		routes[5].preflight routes[5].max_body`) {
		contains(t, text, "\n"+setting+": ")
	}
	contains(t, text, `routes[1].match[0]: "GET /a/{y}": conflicts with "GET /{x}/b"`)
}

func TestStrictNeedsTheBodyBounds(t *testing.T) {
	c := shared(slots("server", admission.ByGlobal, 10))
	c.Strict = true
	_, err := c.Resolve()
	contains(t, fmt.Sprint(err), "max_body: left to its default", "body_timeout: left to its default")
	c.MaxBody, c.BodyTimeout = budget.None, time.Second
	_, err = c.Resolve()
	equal(t, "error", err, nil)
}

func TestResolveSpellsOutPresetsAndDefaults(t *testing.T) {
	given := func() httpguard.Config {
		return routes(
			httpguard.Route{Name: "github", Preset: httpguard.Webhook, MaxBody: 25 << 20},
			httpguard.Route{Preset: httpguard.Link},
			httpguard.Route{Preset: httpguard.Health},
			httpguard.Route{Preset: httpguard.Authentication},
			httpguard.Route{Name: "share", Preset: httpguard.Link, Limits: limits(slots("share.total", admission.ByGlobal, 99))},
		)
	}
	c := given()
	resolved, err := c.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	for _, r := range resolved.Routes {
		fmt.Fprintln(&got, r.Name, r.Class, r.MaxBody, r.BodyTimeout, r.FailureStatuses, r.CacheStatus)
		for _, l := range r.Limits {
			fmt.Fprintf(&got, " %s %s %s [%v%v] %d %d\n", l.Name, l.By, l.Charge, l.Rate, l.Window, l.Burst, l.Concurrency)
		}
	}
	equal(t, "routes", got.String(), `github isolated 26214400 10s [4xx] false
 github.address address request [] 0 64
 github.total global request [] 0 1024
 github.failures address failure [50/s] 500 0
 github.network network failure [100/s] 1000 0
 github.site network failure [200/s] 2000 0
link normal 1048576 30s [401 403] false
 link.address address request [1/s] 20 2
 link.total global request [] 0 1024
health isolated 1048576 30s [401 403] true
 health.address address request [5/s] 20 4
 health.total global request [] 0 1024
authentication normal 1048576 30s [4xx] false
 authentication.failures address failure [120/m] 0 0
 authentication.network network failure [240/m] 0 0
 authentication.site network failure [480/m] 0 0
share normal 1048576 30s [401 403] false
 share.total global request [] 0 99
 share.address address request [1/s] 20 2
`)
	if !reflect.DeepEqual(c, given()) {
		t.Error("Resolve changed its argument")
	}
	if again, err := resolved.Resolve(); err != nil || !reflect.DeepEqual(again, resolved) {
		t.Errorf("resolving again gives %+v, %v", again, err)
	}
}

func FuzzStatus(f *testing.F) {
	for _, seed := range []string{"401", "4xx", "4XX", "4", "+401", "401xx", "2xx", "1xx", "600", ""} {
		f.Add(seed)
	}
	valid := map[string]bool{"2xx": true, "3xx": true, "4xx": true, "5xx": true}
	for code := 200; code < 600; code++ {
		valid[fmt.Sprint(code)] = true
	}
	f.Fuzz(func(t *testing.T, text string) {
		var s httpguard.Status
		err := s.UnmarshalText([]byte(text))
		equal(t, "accepted", err == nil, valid[strings.ToLower(text)])
		if back, _ := s.MarshalText(); err == nil {
			equal(t, "text form", string(back), strings.ToLower(text))
		}
	})
}
