package httpguard_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

func perHour(n int, opts ...admission.Option) func(http.Handler) http.Handler {
	return httpguard.Limit(n, time.Hour, append(opts, silent)...)
}

func quotaOf(a answer) string {
	return a.header.Get("X-RateLimit-Remaining") + "/" + a.header.Get("X-RateLimit-Limit") + " " + a.header.Get("X-RateLimit-Policy")
}

func TestLimitIsAWindowWithHeadersAndNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := inMemory(t, perHour(1000)(readBody))
		end := strconv.FormatInt(time.Now().Add(time.Hour).Unix(), 10)
		equal(t, "quota", quotaOf(s.want(200, "POST /", sized(2<<20))), "999/1000 address")
		time.Sleep(time.Minute)
		for range 999 {
			s.want(200, "GET /")
		}
		a := s.want(429, "GET /")
		equal(t, "quota", quotaOf(a), "0/1000 address")
		equal(t, "reset", a.header.Get("X-RateLimit-Reset"), end)
		time.Sleep(59 * time.Minute)
		s.want(200, "GET /")
	})
}

func TestLimitBoundsAnIPv6SiteButNoIPv4Network(t *testing.T) {
	s := inMemory(t, perHour(2)(echoStatus))
	admitted := map[string]int{}
	for i := range 100 {
		for _, format := range []string{"2001:db8:1:%x::1", "198.51.100.%d"} {
			if s.send(request("GET /", from(fmt.Sprintf(format, i)))).status == 200 {
				admitted[format]++
			}
		}
	}
	equal(t, "admitted from one /48", admitted["2001:db8:1:%x::1"], 32)
	equal(t, "admitted from one /24", admitted["198.51.100.%d"], 100)
}

func TestLimitPanicsOnBadArguments(t *testing.T) {
	contains(t, panicOf(func() { httpguard.Limit(0, time.Minute) }), "Limit(0, 1m0s): want 1 to")
	contains(t, panicOf(func() { httpguard.Limit(10, 60) }), "Limit(10, 60ns)", "time.Minute")
	contains(t, panicOf(func() {
		httpguard.Limit(1, time.Second, httpguard.WithProxies(keying.Proxies{TrustedProxies: []string{"::/0"}}))
	}), "trusted_proxies[0]")
	if _, err := httpguard.New(httpguard.Config{}, httpguard.WithCORS()); err == nil {
		t.Error("New ignored an option that only Limit takes")
	}
}

func TestNestedLimitsDescribeTheRefuserOrTheTightest(t *testing.T) {
	for _, sizes := range [][2]int{{100, 1}, {1, 100}} {
		s := onSocket(t, perHour(sizes[0])(perHour(sizes[1])(echoStatus)))
		equal(t, "admitted", quotaOf(s.want(200, "GET /")), "0/1 address")
		equal(t, "refused", quotaOf(s.want(429, "GET /")), "0/1 address")
	}
	quiet := newRig(t, shared(window("inner", admission.ByAddress, 1)))
	s := inMemory(t, perHour(100)(quiet.Wrap(echoStatus)))
	s.want(200, "GET /")
	equal(t, "refused by a guard without headers", quotaOf(s.want(429, "GET /")), "/ ")
}

func TestLimitByKeyBehindAProxy(t *testing.T) {
	byHeader := func(name string) admission.Option {
		return httpguard.WithKey(func(r *http.Request) string { return r.Header.Get(name) })
	}
	outer := newRig(t, shared(window("per-key", admission.ByIdentity("key"), 1)))
	proxied := perHour(4, httpguard.WithProxies(keying.Proxies{TrustedProxies: []string{client}}))
	s := inMemory(t, outer.Wrap(proxied(perHour(1, byHeader("Token"))(echoStatus))))
	s.want(200, "GET /", header("Token", "a"))
	equal(t, "quota", quotaOf(s.want(429, "GET /", header("Token", "a"))), "0/1 key")
	s.want(200, "GET /", header("Token", "b"))
	s.want(200, "GET /")
	s.want(429, "GET /", header("Token", "c"))
	s.want(200, "GET /", header("Token", "c"), header("X-Forwarded-For", "203.0.113.7"))
	equal(t, "charged to the outer guard", outer.limit("per-key").Charged, 0)
}

func TestPreflightsHaveTheirOwnBudgetAndABrowserCanReadTheRefusal(t *testing.T) {
	s := onSocket(t, perHour(2, httpguard.WithCORS("https://app.example"))(echoStatus))
	origin := header("Origin", "https://app.example")
	for range 2 {
		s.want(200, "OPTIONS /", preflight)
		s.want(200, "POST /", origin)
	}
	s.want(200, "OPTIONS /", preflight)
	a := s.want(429, "POST /", origin)
	equal(t, "allowed origin", a.header.Get("Access-Control-Allow-Origin"), "https://app.example")
	contains(t, a.header.Get("Access-Control-Expose-Headers"), "Retry-After")
	a = s.want(429, "POST /", header("Origin", "https://other.example"))
	equal(t, "another origin", a.header.Get("Access-Control-Allow-Origin"), "")

	s.want(429, "OPTIONS /", preflight, header("Authorization", "Bearer guess"))
	for range 32 - 3 {
		s.want(200, "OPTIONS /", preflight)
	}
	s.want(429, "OPTIONS /", preflight)
}

func TestLimitAllocatesItsWriterAndItsHeadersText(t *testing.T) {
	h := httpguard.Limit(5000, time.Hour)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	w, r := httptest.NewRecorder(), request("GET /")
	equal(t, "allocations", leastAllocs(func() { clear(w.Header()); h.ServeHTTP(w, r) }), 2)
}

func TestAnOptionInTheWrongPlaceIsNamedWithItsSetting(t *testing.T) {
	_, err := httpguard.New(httpguard.Config{}, httpguard.WithCORS("*"), httpguard.WithProxies(keying.Proxies{}), httpguard.WithKey(nil))
	contains(t, fmt.Sprint(err), "WithCORS", "cors_origins", "WithProxies", "trusted_proxies", "WithKey", "Identify")
	_, err = admission.New(admission.Policy{}, httpguard.OnRefuse(nil))
	contains(t, fmt.Sprint(err), "httpguard.OnRefuse")
}
