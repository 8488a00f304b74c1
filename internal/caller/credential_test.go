package caller

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/overload"
)

func as(credential ...any) http.Header {
	return http.Header{"Authorization": {fmt.Sprint(credential...)}}
}

func jwt(header, claims string, signature int) string {
	encode := base64.RawURLEncoding.EncodeToString
	return fmt.Sprintf("Bearer %s.%s.%043d", encode([]byte(header)), encode([]byte(claims)), signature)
}

// signers make the credential of a user's nth call.
var signers = map[string]func(user string, n int) string{
	"SigV4": func(user string, n int) string {
		return fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/2000010%d/us-east-1/s3/aws4_request, SignedHeaders=host;x-amz-date, Signature=%064x", user, n%9, n)
	},
	"OAuth 1": func(user string, n int) string {
		return fmt.Sprintf(`OAuth oauth_consumer_key="app", oauth_nonce="%d", oauth_signature="%[1]d%%3D", oauth_signature_method="HMAC-SHA1", oauth_timestamp="%[1]d", oauth_token=%q`, n, user)
	},
	"Hawk": func(user string, n int) string {
		return fmt.Sprintf(`Hawk id=%q, ts="%d", nonce="%[2]d", mac="%[2]d="`, user, n)
	},
	"SharedKey": func(user string, n int) string { return fmt.Sprintf("SharedKey %s:%d=", user, n) },
	"JWT": func(user string, n int) string {
		return jwt(`{"alg":"HS256"}`, fmt.Sprintf(`{"iat":%d,"iss":"app","sub":%q,"jti":"%[1]d","exp":%[1]d}`, n, user), n)
	},
	"JWT that only names its key": func(user string, n int) string {
		return jwt(fmt.Sprintf(`{"alg":"ES256","kid":%q}`, user), fmt.Sprintf(`{"exp": %d, "aud": "api"}`, n), n)
	},
	"a key with a colon": func(user string, _ int) string { return "Token v1:" + user },
	"not quite a JWT":    func(user string, _ int) string { return "Bearer eyJ!." + user + ".x" },
}

func TestACredentialThatChangesIsPacedAndKeptApart(t *testing.T) {
	for name, sign := range signers {
		synctest.Test(t, func(t *testing.T) {
			c, _ := clientOf(func(r *http.Request) (*http.Response, error) {
				if r.URL.Path == "/refuse" {
					return answer(429, http.Header{"Retry-After": {"7"}})
				}
				return answer(200, nil)
			}, Settings{Gap: 2 * time.Second, NoRetries: true})
			for n, step := range []struct {
				user, path string
				waits      time.Duration
			}{{"ann", "", 0}, {"ann", "refuse", 2}, {"bob", "", 0}, {"bob", "", 2}, {"ann", "", 5}} {
				began := time.Now()
				_, err := get(t.Context(), c, api+step.path, as(sign(step.user, n)))
				if err != nil || time.Since(began)/time.Second != step.waits {
					t.Errorf("%s, step %d: %v, after %v", name, n, err, time.Since(began))
				}
			}
		})
	}
}

func TestTokensThatAreUsedOnceMeetAQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, transport := clientOf(windowed(40, func(left, reset int) http.Header {
			return http.Header{"Ratelimit": {fmt.Sprintf("a;r=%d;t=%d", left, reset)}}
		}), Settings{})
		began := time.Now()
		var n, served atomic.Int64
		var all sync.WaitGroup
		for range 50 {
			all.Go(func() {
				for range 20 {
					if status, _ := get(t.Context(), c, api, as("Bearer ", n.Add(1))); status == 200 {
						served.Add(1)
					}
				}
			})
		}
		all.Wait()
		if s := transport.Stats(); served.Load() != 1000 || s.Refused >= 100 || time.Since(began) > 250*time.Second {
			t.Errorf("%d served in %v: %+v", served.Load(), time.Since(began), s)
		}
	})
}

func TestUsersWhoCallOnceDoNotWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, transport := clientOf(func(r *http.Request) (*http.Response, error) {
			if r.URL.Path == "/0" || r.URL.Path == "/1" {
				return answer(429, http.Header{"Retry-After": {"7"}})
			}
			return answer(200, nil)
		}, Settings{Gap: time.Second})
		for i := range 100 {
			_, _ = get(t.Context(), c, fmt.Sprint(api, i%10), as("Bearer ", i))
		}
		if s := transport.Stats(); s.Delayed+s.NotSent > 0 {
			t.Errorf("%+v", s)
		}
	})
}

func TestCredentialsThatWereTakenForOneAreKeptApartAgain(t *testing.T) {
	for name, event := range map[string]func(call func(path, user string)){
		"one is reused": func(call func(path, user string)) { call("", "0") },
		"time passes":   func(func(path, user string)) { time.Sleep(takenForOne) },
	} {
		synctest.Test(t, func(t *testing.T) {
			c, _ := clientOf(func(r *http.Request) (*http.Response, error) {
				if r.URL.Path == "/refuse" {
					return answer(429, nil)
				}
				return answer(200, nil)
			}, Settings{NoRetries: true})
			var waited bool
			call := func(path, user string) {
				began := time.Now()
				_, _ = get(t.Context(), c, api+path, as("Bearer ", user))
				waited = time.Since(began) > 0
			}
			for i := range refusedInARow {
				call("refuse", fmt.Sprint(i))
			}
			call("", "ann")
			wereOne := waited
			event(call)
			call("refuse", "bob")
			call("", "cy")
			if !wereOne || waited {
				t.Errorf("%s: waited before: %t, and after: %t", name, wereOne, waited)
			}
		})
	}
}

func TestEachCredentialHasItsOwnRetries(t *testing.T) {
	for _, status := range []int{429, 503} {
		synctest.Test(t, func(t *testing.T) {
			c, transport := clientOf(func(r *http.Request) (*http.Response, error) {
				if r.URL.Path == "/serve" {
					return answer(200, nil)
				}
				return answer(status, nil)
			}, Settings{})
			retriesOf := func(calls int, path string, user func(int) any) uint64 {
				before := transport.Stats().Retries
				for i := range calls {
					_, _ = get(t.Context(), c, api+path, as("Bearer ", user(i)))
				}
				return transport.Stats().Retries - before
			}
			named := func(name string) func(int) any { return func(int) any { return name } }
			retriesOf(100, "serve", named("cy"))
			ann, bob := retriesOf(100, "", named("ann")), retriesOf(100, "", named("bob"))
			crowd := retriesOf(600, "", func(i int) any { return i / 2 })
			earned := retriesOf(100, "", named("cy"))
			if ann != retryReserve || bob != retryReserve || ann+bob+crowd != hostReserve || earned != 10 {
				t.Errorf("after %d: ann had %d, bob %d, a crowd %d, and cy %d for 100 successes", status, ann, bob, crowd, earned)
			}
		})
	}
}

func BenchmarkCredential(b *testing.B) {
	for _, c := range []struct {
		name, signer string
		variants     int
	}{{"SigV4", "SigV4", 1 << 14}, {"OAuth1", "OAuth 1", 1 << 14}, {"JWT-reused", "JWT", 1}, {"JWT-fresh", "JWT", 1 << 14}} {
		b.Run(c.name, func(b *testing.B) {
			ok := &http.Response{StatusCode: http.StatusOK}
			transport := New(roundTrip(func(*http.Request) (*http.Response, error) { return ok, nil }), Settings{})
			r, _ := http.NewRequestWithContext(b.Context(), http.MethodGet, api, nil)
			r.Header = as()
			credentials := make([]string, c.variants)
			for n := range credentials {
				credentials[n] = signers[c.signer]("ann", n)
			}
			b.ReportAllocs()
			for n := 0; b.Loop(); n++ {
				r.Header["Authorization"][0] = credentials[n%c.variants]
				_, _ = transport.RoundTrip(r, overload.Normal) //nolint:bodyclose // it has none
			}
		})
	}
}
