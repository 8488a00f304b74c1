package caller

import (
	"cmp"
	"hash/maphash"
	"net/http"
	"strings"
)

var credentialHeaders = [...]string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "X-Auth-Token", "Private-Token"}

// keyOf hashes r's host and credential. If its headers have none, that is the cookies, in
// any order.
func (t *Transport) keyOf(r *http.Request, cookies []string) (key uint64, isByCookies bool) {
	key, isByCookies = maphash.String(t.seed, r.URL.Host), len(cookies) > 0
	for _, name := range credentialHeaders {
		for _, value := range r.Header[name] {
			key, isByCookies = 31*key+t.signerOf(value), false
		}
	}
	if !isByCookies {
		return key, false
	}
	for _, line := range cookies {
		for pair := range strings.SplitSeq(line, ";") {
			key += maphash.String(t.seed, strings.TrimSpace(pair))
		}
	}
	return key, true
}

// followCookies gives p to r's cookies as resp has changed them too. Some hosts
// change a cookie with each answer, and what they have said would be forgotten each time.
// A cookie that is new, as after a login, makes a new credential.
func (t *Transport) followCookies(r *http.Request, resp *http.Response, p *pacer) {
	if r.Header["Cookie"] == nil || resp.Header["Set-Cookie"] == nil {
		return
	}
	changed := map[string]*http.Cookie{}
	for _, c := range resp.Cookies() {
		changed[c.Name] = c
	}
	var pairs []string
	for _, c := range r.Cookies() {
		c = cmp.Or(changed[c.Name], c)
		pairs = append(pairs, (&http.Cookie{Name: c.Name, Value: c.Value, Quoted: c.Quoted}).String())
	}
	if key, isByCookies := t.keyOf(r, pairs); isByCookies {
		t.mu.Lock()
		defer t.mu.Unlock()
		if !t.pacers.Contains(key) {
			t.pacers.Add(key, p)
		}
	}
}
