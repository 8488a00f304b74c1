package httpguard_test

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
)

func TestAnEditOfOneResponsesQuotaHeadersReachesNoOther(t *testing.T) {
	limited := perHour(9)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	s := inMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		limited.ServeHTTP(w, r)
		for _, values := range w.Header() {
			if r.URL.Path == "/edit" {
				values[0] = "edited"
			}
		}
	}))
	before := s.want(200, "GET /")
	equal(t, "its own", s.want(200, "GET /edit", from("198.51.100.1")).header.Get("X-RateLimit-Limit"), "edited")
	for _, h := range []http.Header{before.header, s.want(200, "GET /", from("198.51.100.2")).header} {
		equal(t, "another's", h.Get("X-RateLimit-Limit")+" "+h.Get("X-RateLimit-Remaining")+" "+h.Get("X-RateLimit-Policy"), "9 8 address")
	}
}

func TestAProxiedResponseHasOneSetOfQuotaHeaders(t *testing.T) {
	upstream := onSocket(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hints" {
			w.WriteHeader(http.StatusEarlyHints)
		}
		h, left := w.Header(), r.URL.RawQuery
		h.Set("X-RateLimit-Limit", "5000")
		h.Set("X-RateLimit-Remaining", left)
		h.Set("RateLimit", `"day";r=9000;t=5, "upstream";r=`+left+";t=5")
		h.Set("RateLimit-Policy", `"upstream";q=5000;w=60`)
	}))
	c := shared(window("ours", admission.ByAddress, 100))
	c.QuotaHeaders = []httpguard.QuotaHeaders{httpguard.XRateLimit, httpguard.IETFDraft11}
	const ours = `[100] [99] [ours] ["ours";q=100;w=60] 1`
	const theirs = `[5000] [3] [] ["upstream";q=5000;w=60] 1`
	for target, want := range map[string]string{"/?4000": ours, "/?3": theirs, "/hints?4000": ours, "/hints?3": theirs} {
		proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(upstream.URL)))
		h := onSocket(t, newRig(t, c).Wrap(proxy)).want(200, "GET "+target).header
		got := fmt.Sprint(h.Values("X-RateLimit-Limit"), h.Values("X-RateLimit-Remaining"), h.Values("X-RateLimit-Policy"),
			h.Values("RateLimit-Policy"), len(h.Values("RateLimit")))
		equal(t, target, got, want)
	}
}

func TestABucketsIETFWindowIsTheTimeToItsNextToken(t *testing.T) {
	c := shared(admission.Limit{Name: "api", By: admission.ByAddress, Rate: budget.Rate{Count: 1, Per: 4 * time.Second}, Burst: 100})
	c.QuotaHeaders = []httpguard.QuotaHeaders{httpguard.IETFDraft12}
	g := newRig(t, c)
	s := inMemory(t, g.Wrap(echoStatus))
	for left := 99; left >= 0; left-- {
		equal(t, "RateLimit", s.want(200, "GET /").header.Get("RateLimit"), fmt.Sprintf(`"api";a=%d;w=4`, left))
	}
	g.advance(time.Second)
	h := s.want(429, "GET /").header
	equal(t, "refused", h.Get("RateLimit")+" "+h.Get("Retry-After"), `"api";a=0;w=3 3`)
}

func TestPartOfAnotherSetOfQuotaHeadersIsDropped(t *testing.T) {
	h := inMemory(t, perHour(9)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Add("X-RateLimit-Limit", "10")
	}))).want(200, "GET /").header
	equal(t, "X-RateLimit-Limit", fmt.Sprint(h.Values("X-RateLimit-Limit")), "[9]")
}

func TestAProxiedUpgradeHasOneSetOfQuotaHeaders(t *testing.T) {
	upstream := onSocket(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := w.(http.Hijacker).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: chat\r\nX-RateLimit-Limit: %s\r\nX-RateLimit-Remaining: %[1]s\r\n\r\n", r.URL.RawQuery)
	}))
	for theirs, want := range map[string]string{"5": "[5] [5] []", "500": "[100] [99] [address]"} {
		s := onSocket(t, httpguard.Limit(100, time.Minute, silent)(httputil.NewSingleHostReverseProxy(must(url.Parse(upstream.URL)))))
		h := s.dial("GET /?" + theirs + " HTTP/1.1\nHost: x\nConnection: Upgrade\nUpgrade: chat\n\n").answer().header
		equal(t, "beside "+theirs, fmt.Sprint(h.Values("X-RateLimit-Limit"), h.Values("X-RateLimit-Remaining"), h.Values("X-RateLimit-Policy")), want)
	}
}

func TestAnIETFPolicySaysWhatItCounts(t *testing.T) {
	for unit, want := range map[string]string{"bytes": "content-bytes", "tokens": "tokens"} {
		g := newRig(t, policy(t, `quota_headers: [ietf-draft-11], limits: [{name: b, by: address, window: 1MiB/d, unit: `+unit+`, advertise: true}]`))
		a := inMemory(t, g.Wrap(complete)).want(200, "GET /?estimate=1&actual=1")
		equal(t, unit, a.header.Get("RateLimit-Policy"), `"b";q=1048576;w=86400;qu="`+want+`"`)
	}
}
