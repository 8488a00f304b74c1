package httpguard_test

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

// reading returns a policy with one request a minute for each value of the source.
func reading(t *testing.T, source, more string) httpguard.Config {
	return policy(t, `identities: {id: {`+source+`}}, limits: [{name: each, by: identity.id, window: 1/m}], `+more+`
		routes: [{name: api, match: ["/orgs/{org}/chat", "/v2/orgs/{org}", "/files/{name...}"]}]`)
}

// spelled makes a request from a target and header lines, joined by newlines.
func spelled(text string) *http.Request {
	lines := strings.Split(text, "\n")
	r := request("GET " + lines[0])
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ":")
		r.Header.Add(name, value)
	}
	return r
}

func TestNoSpellingOfAValueWinsASecondBudget(t *testing.T) {
	long := strings.Repeat("x", 8<<10+1)
	basic := func(e *base64.Encoding, pair string) string {
		return "/\nAuthorization:Basic " + e.EncodeToString([]byte(pair))
	}
	std := base64.StdEncoding
	for _, c := range []struct {
		source, more, value string
		same, malformed     []string
		other               string
	}{
		{"header: x-api-KEY", "", "k", []string{"/\nX-Api-Key:k", "/\nx-api-key: \tk ", "/\nX-Api-Key:k\nX-API-KEY:k"},
			[]string{"/\nX-Api-Key:j\nX-Api-Key:k", "/\nX-Api-Key:\nX-Api-Key:k", "/\nX-Api-Key:" + long}, "/\nX-Api-Key:K"},
		{"bearer: true", "", "k", []string{"/\nAuthorization:Bearer k", "/\nAuthorization:bEARER \t k ", "/\nAuthorization:k"},
			[]string{"/\nAuthorization:Bearer k x", "/\nAuthorization:Basic eDp5\nAuthorization:Bearer k", "/\nAuthorization:Bearer " + long}, "/\nAuthorization:Bearer j"},
		{"basic_user: true, ignore_case: true", "", "al",
			[]string{basic(std, "al:p"), basic(std, "AL :other"), basic(base64.RawURLEncoding, "al:???>"), "/\nAuthorization:bASIC YWw6cB=="},
			[]string{"/\nAuthorization:Basic !!", basic(std, "al:"+long)}, basic(std, "bo:p")},
		{"cookie: sid", "", "k+1", []string{"/\nCookie:sid=k+1", "/\nCookie:a=b;sid=\"k+1\"", "/\nCookie:a=b\nCookie: sid = %6b%2B1", "/\nCookie:sid=k%201"},
			[]string{"/\nCookie:sid=j; sid=k+1", "/\nCookie:sid=" + long}, "/\nCookie:xsid=k+1; sid=j"},
		{"query: key", "", "k 1", []string{"/?key=k+1", "/?a=b&%6bey=%6B%201", "/?key=k+1&key=k%201+", "/?a=b;key=k+1"},
			[]string{"/?key=j&key=k+1", "/?key=%zz", "/?key=" + long}, "/?key=j"},
		{"path: org", "", "acme", []string{"/orgs/acme/chat", "/orgs/%61cme/chat", "/%6frgs/acme/chat/", "/v2/orgs/acme", "/v2/orgs/acme/", "/orgs/acme/chat;x=1"},
			[]string{"/orgs/x/../acme/chat", "//orgs/acme/chat", "/orgs/acme;1/chat", "/orgs/x%2F..%2Facme/chat", "/orgs%2Facme/chat", "/orgs/" + long + "/chat"}, "/orgs/Acme/chat"},
		{"path: org", "router_ignores: [suffix, tail],", "acme", []string{"/v2/orgs/acme", "/v2/orgs/acme.json", "/v2/orgs/acme/x"}, nil, "/orgs/acme.io/chat"},
		{"path: name", "", "a/b", []string{"/files/a/b", "/files/a/%62/"}, []string{"/files/a//b", "/files/a/b;1"}, "/files/a/c"},
	} {
		g := newRig(t, reading(t, c.source, c.more))
		s := inMemory(t, g.Wrap(echoStatus))
		want := func(status int, texts ...string) {
			for _, text := range texts {
				if got := s.send(spelled(text)).status; got != status {
					t.Errorf("%s: %.80q: status %d, want %d", c.source, text, got, status)
				}
			}
		}
		want(200, c.same[0])
		want(429, c.same...)
		want(400, c.malformed...)
		want(200, c.other)
		equal(t, c.source+": left to the plain value", must(g.Gate().Peek("each", g.Client(request("GET /")), keying.ID("id", c.value))).Remaining, 0)
	}
}

func TestAMissingValue(t *testing.T) {
	for source, want := range map[string]int{"header: K": 1, "bearer: true": 1, "header: K, optional: true": 3, "path: org": 3} {
		equal(t, source, inMemory(t, newRig(t, reading(t, source, "")).Wrap(echoStatus)).admitted(3, "GET /"), want)
	}
	supplied := inMemory(t, newRig(t, reading(t, "header: K, optional: true", "")).Wrap(identifyAs("id")))
	equal(t, "supplied by the handler", supplied.admitted(3, "GET /?id=a"), 1)
}

func TestAMalformedValueIsRefusedOnlyWhereALimitIsEnforced(t *testing.T) {
	s := inMemory(t, newRig(t, policy(t, `identities: {id: {query: id}}, routes: [
		{name: real, match: [/real], limits: [{name: real, by: identity.id, window: 9/m}]},
		{name: trial, match: [/trial], limits: [{name: trial, by: identity.id, window: 9/m, mode: shadow}]}]`)).Wrap(echoStatus))
	equal(t, "code", s.want(400, "GET /real?id=a&id=b").problem(t).Code, "malformed")
	s.want(200, "GET /trial?id=a&id=b")
	s.want(200, "GET /other?id=a&id=b")
}

func TestABoundRouteReadsItsRoutersPathValue(t *testing.T) {
	g := newRig(t, policy(t, `identities: {org: {path: org}, key: {header: K}}, limits: [{name: key, by: identity.key, window: 9/m}],
		routes: [{name: api, limits: [{name: both, by: identity.org+identity.key, window: 1/m}]}]`))
	mux := http.NewServeMux()
	mux.Handle("/orgs/{org}", g.Route("api")(echoStatus))
	s := inMemory(t, g.Wrap(mux))
	s.want(200, "GET /orgs/acme", header("K", "1"))
	s.want(429, "GET /orgs/%61cme", header("K", "1"))
	s.want(200, "GET /orgs/acme", header("K", "2"))
	s.want(200, "GET /orgs/other", header("K", "1"))
	equal(t, "charged to the keys", g.limit("key").Charged, 4)
}

func TestAPlanCorrectsWhatTheGuardHasRead(t *testing.T) {
	var log strings.Builder
	c := policy(t, "identities: {key: {header: K}}, limits: ["+plans+"]")
	for _, h := range []http.HandlerFunc{
		identifyTwice(aKey.WithPlan("pro")),
		func(w http.ResponseWriter, r *http.Request) {
			key, read := httpguard.IdentityOf(r, "key")
			equal(t, "read, and secret", read && key.Value() == "", true)
			httpguard.Identify(w, r, key.WithPlan("pro"))
		},
	} {
		s := inMemory(t, newRig(t, c, logTo(&log)).Wrap(h))
		equal(t, "admitted", s.admitted(100, "GET /", header("K", "k")), 100)
		equal(t, "quota", quotaOf(s.want(200, "GET /", header("K", "k"))), "499/600 calls")
	}
	equal(t, "log", log.String(), "")
}

func TestAnotherValueThanTheGuardHasReadIsChargedToo(t *testing.T) {
	s := inMemory(t, newRig(t, policy(t, `identities: {key: {header: K}}, limits: [{name: l, by: identity.key, window: 2/m}]`)).Wrap(identifyTwice(aKey)))
	for i, status := range []int{200, 200, 429} {
		s.want(status, "GET /", header("K", strings.Repeat("invented", i+1)))
	}
}

func TestABadSourceIsAFault(t *testing.T) {
	for source, want := range map[httpguard.Source]string{
		{}: "identities.id: names 0 places", {Bearer: true, Query: "k"}: "names 2 places",
		{Header: "X Key"}: "identities.id.header", {Header: "authorization"}: "use bearer", {Header: "host"}: "r.Host",
		{Cookie: "a=b"}: "identities.id.cookie", {Path: "{org}"}: "without braces",
	} {
		_, err := httpguard.New(httpguard.Config{Identities: map[string]httpguard.Source{"id": source}})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v, want %q", source, err, want)
		}
	}
}
