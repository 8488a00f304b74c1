package httpguard_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
)

func TestRetryAfterIsExactAndRoundedUp(t *testing.T) {
	g := newRig(t, shared(window("api", admission.ByAddress, 1)))
	s := onSocket(t, g.Wrap(echoStatus))
	s.want(200, "GET /")
	g.advance(20 * time.Second)
	a := s.want(429, "GET /")
	equal(t, "Retry-After", a.header.Get("Retry-After"), "40")
	equal(t, "Cache-Control", a.header.Get("Cache-Control"), "no-store")
	equal(t, "body", a.body, `{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded","title":"Too Many Requests",`+
		`"status":429,"code":"rate_limited","limit":"api","violated-policies":["api"],"retry_after":40}`+"\n")
	g.advance(40*time.Second - 1)
	equal(t, "Retry-After", s.want(429, "GET /").header.Get("Retry-After"), "1")
	g.advance(1)
	s.want(200, "GET /")
}

func TestRetryAfterIsBounded(t *testing.T) {
	monthly := admission.Limit{Name: "monthly", By: admission.ByAddress, Window: budget.Rate{Count: 1, Per: 720 * time.Hour}}
	c := shared(monthly)
	c.StateFile = admission.NoStateFile
	s := inMemory(t, newRig(t, c).Wrap(echoStatus))
	s.want(200, "GET /")
	equal(t, "Retry-After", s.want(429, "GET /").header.Get("Retry-After"), "86400")
}

func TestAClientsCapIs429AndTheServers503(t *testing.T) {
	g := newRig(t, shared(slots("each", admission.ByAddress, 1), slots("all", admission.ByGlobal, 2)))
	s, holding := inMemory(t, g.Wrap(echoStatus)), inMemory(t, g.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Cleanup(httpguard.Hold(r))
	})))
	holding.want(200, "GET /")
	p := s.want(429, "GET /").problem(t)
	equal(t, "code and wait", [2]any{p.Code, p.RetryAfter}, [2]any{"client_concurrency", 1})
	holding.want(200, "GET /", from("198.51.100.1"))
	p = s.want(503, "GET /", from("198.51.100.2")).problem(t)
	equal(t, "code and wait", [2]any{p.Code, p.RetryAfter}, [2]any{"group_concurrency", 1})
	contains(t, p.Type, "#temporary-reduced-capacity")
}

func TestOnRefuseMayWatchOrWrite(t *testing.T) {
	var seen []httpguard.Refusal
	c := routes(httpguard.Route{Name: "api", Match: []string{"/"}, Limits: limits(window("calls", admission.ByAddress, 1))})
	s := inMemory(t, newRig(t, c, httpguard.OnRefuse(func(w http.ResponseWriter, r *http.Request, refusal httpguard.Refusal) {
		if seen = append(seen, refusal); r.URL.Path == "/page" {
			http.Error(w, "slow down", refusal.Status)
		}
	})).Wrap(echoStatus))
	s.want(200, "GET /")
	equal(t, "code", s.want(429, "GET /").problem(t).Code, "rate_limited")
	a := s.want(429, "GET /page")
	equal(t, "body and wait", a.body+a.header.Get("Retry-After"), "slow down\n60")
	want := httpguard.Refusal{Status: 429, Reason: admission.RateLimited, Route: "api", Limit: "calls", RetryAfter: time.Minute}
	if !slices.Equal(seen, []httpguard.Refusal{want, want}) {
		t.Errorf("the hook saw %+v", seen)
	}
}

func TestAnOverflowHandlerGetsOnlyWhatLimitsRefuse(t *testing.T) {
	c := routes(httpguard.Route{Name: "feed", Match: []string{"/feed"}, Limits: limits(window("feeds", admission.ByGlobal, 1))})
	c.Deny = []string{"198.51.100.1"}
	stale := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNonAuthoritativeInfo) })
	s := inMemory(t, newRig(t, c, httpguard.WithOverflow("feed", stale)).Wrap(echoStatus))
	s.want(200, "GET /feed")
	s.want(203, "GET /feed")
	s.want(403, "GET /feed", from("198.51.100.1"))
	if _, err := httpguard.New(c, httpguard.WithOverflow("feeds", stale)); err == nil {
		t.Error("an overflow handler for no route was accepted")
	}
}

func TestIETFHeadersFollowTheNamedDraft(t *testing.T) {
	for draft, want := range map[httpguard.QuotaHeaders]string{
		httpguard.IETFDraft11: `"api";r=18;t=45`,
		httpguard.IETFDraft12: `"api";a=18;w=45`,
	} {
		c, loose := shared(window("api", admission.ByAddress, 20)), shared(window("loose", admission.ByAddress, 90))
		c.QuotaHeaders = []httpguard.QuotaHeaders{draft}
		loose.QuotaHeaders = c.QuotaHeaders
		g := newRig(t, c)
		s := inMemory(t, g.Wrap(newRig(t, loose).Wrap(echoStatus)))
		equal(t, "on a redirect", s.want(302, "GET /?status=302").header.Get("RateLimit"), "")
		g.advance(15 * time.Second)
		h := s.want(200, "GET /").header
		equal(t, "RateLimit", h.Get("RateLimit"), want)
		equal(t, "RateLimit-Policy", h.Get("RateLimit-Policy"), `"api";q=20;w=60`)
		equal(t, "X-RateLimit-Limit", h.Get("X-RateLimit-Limit"), "")
	}
}
