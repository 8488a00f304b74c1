package httpguard_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testload"
)

// A remote is a host behind a Transport, in virtual time.
type remote struct {
	t         *testing.T
	transport *httpguard.RoundTripper
	began     time.Time

	mu   sync.Mutex
	seen []string // when each call came, and its path
}

// calling gives test a host whose nth answer has the status and headers of answers[n],
// such as "429|Retry-After: 3". Its later answers are 200.
func calling(t *testing.T, answers []string, test func(*remote), opts ...httpguard.TransportOption) {
	synctest.Test(t, func(t *testing.T) {
		h := &remote{t: t, began: time.Now()}
		_, next := testload.InMemory(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h.mu.Lock()
			defer h.mu.Unlock()
			n, status := len(h.seen), http.StatusOK
			h.seen = append(h.seen, fmt.Sprint(time.Since(h.began).Truncate(time.Second), r.URL.Path))
			if n < len(answers) {
				parts := strings.Split(answers[n], "|")
				_, _ = fmt.Sscan(parts[0], &status)
				for _, header := range parts[1:] {
					name, value, _ := strings.Cut(header, ": ")
					w.Header().Add(name, value)
				}
			}
			w.WriteHeader(status)
			fmt.Fprint(w, "answer ", n)
			if r.Body != nil {
				_, _ = io.Copy(w, r.Body)
			}
		}))
		h.transport = httpguard.Transport(next, opts...)
		test(h)
	})
}

// call returns the status and the body, or the error.
func (h *remote) call(ctx context.Context, method, url string, body io.Reader, headers ...string) (string, error) {
	r, _ := http.NewRequestWithContext(ctx, method, url, body)
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	resp, err := h.transport.RoundTrip(r)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	read, err := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(read)), err
}

func (h *remote) get(path string, headers ...string) string {
	answer, err := h.call(h.t.Context(), http.MethodGet, "http://api.example"+path, nil, headers...)
	if err != nil {
		h.t.Error(err)
	}
	return answer
}

func (h *remote) wantSeen(want string) {
	h.t.Helper()
	equal(h.t, "the host saw", strings.Join(h.seen, " "), want)
}

func TestTransportObeysEachWayOfSayingWhen(t *testing.T) {
	const midnight = 946684800 // when virtual time begins
	for answer, want := range map[string]string{
		"429|Retry-After: 7":                             "7s",
		"503|Retry-After: 7":                             "7s",
		"429|Retry-After: Sat, 01 Jan 2000 00:00:07 GMT": "7s",
		"429|Retry-After: Sat, 01 Jan 2000 05:00:07 GMT|Date: Sat, 01 Jan 2000 05:00:00 GMT": "7s",
		`200|RateLimit: "day";r=50;t=9000, "api";r=0;t=7`:                                    "7s",
		`200|RateLimit: "api";a=0;w=7`:                                                       "7s",
		"200|RateLimit: limit=10, remaining=0, reset=7":                                      "7s",
		"200|RateLimit-Remaining: 0|RateLimit-Reset: 7":                                      "7s",
		"200|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 7.2":                                "7s",
		fmt.Sprint("403|X-RateLimit-Remaining: 0|X-RateLimit-Reset: ", midnight+7):           "7s",
		fmt.Sprint("200|X-RateLimit-Remaining: 0|X-RateLimit-Reset: ", midnight+7, "000"):    "7s",
		"429": "1s",
		"200|X-RateLimit-Remaining: 1|X-RateLimit-Reset: 7":         "0s",
		"200|X-RateLimit-Remaining: NaN|X-RateLimit-Reset: 7":       "0s",
		"200|X-RateLimit-Remaining: 0|X-RateLimit-Reset: never":     "0s",
		"200|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 7|Age: 60": "0s",
		"200|RateLimit: " + strings.Repeat(",", 2100) + "a;r=0;t=7": "0s",
		"403|Retry-After: 7":  "7s",
		"200|Retry-After: 7":  "0s",
		"503|Retry-After: -7": "0s",
	} {
		t.Run(fmt.Sprintf("%.80s", answer), func(t *testing.T) {
			calling(t, []string{answer}, func(h *remote) {
				h.get("/a")
				h.get("/b")
				h.wantSeen("0s/a " + want + "/b")
			}, httpguard.WithoutRetries())
		})
	}
}

func TestTransportKeepsHostsAndCredentialsApart(t *testing.T) {
	calling(t, []string{"429|Retry-After: 7"}, func(h *remote) {
		h.get("/ann", "Authorization", "Bearer ann")
		h.get("/bob", "Authorization", "Bearer bob")
		_, _ = h.call(h.t.Context(), http.MethodGet, "http://other.example/elsewhere", nil, "Authorization", "Bearer ann")
		h.get("/ann", "Authorization", "Bearer ann")
		h.wantSeen("0s/ann 0s/bob 0s/elsewhere 7s/ann")
	}, httpguard.WithoutRetries())
}

func TestCallersWaitInOrder(t *testing.T) {
	calling(t, nil, func(h *remote) {
		var callers sync.WaitGroup
		for i := range 4 {
			callers.Go(func() { h.get(fmt.Sprint("/", i)) })
			synctest.Wait()
		}
		callers.Wait()
		h.wantSeen("0s/0 2s/1 4s/2 6s/3")
		equal(h.t, "stats", h.transport.Stats(), httpguard.TransportStats{Calls: 4, Delayed: 3, Delay: 12 * time.Second})
	}, httpguard.WithRate(budget.Rate{Count: 30, Per: time.Minute}))
}

func TestACallThatCannotBeSentInTimeFailsAtOnce(t *testing.T) {
	for retryAfter, want := range map[string]time.Duration{"20": 20 * time.Second, "99999999999999999999": 5 * time.Minute, "Fri, 01 Jan 2100 00:00:00 GMT": 5 * time.Minute} {
		calling(t, []string{"429|Retry-After: " + retryAfter}, func(h *remote) {
			ctx, cancel := context.WithTimeout(h.t.Context(), 10*time.Second)
			defer cancel()
			first, _ := h.call(ctx, http.MethodGet, "http://api.example/a", nil)
			_, err := h.call(ctx, http.MethodGet, "http://api.example/b", nil)
			notSent, ok := errors.AsType[*httpguard.NotSentError](err)
			if first != "429 answer 0" || !ok || notSent.RetryAfter < want || notSent.RetryAfter > want+time.Second || time.Since(h.began) > 0 {
				h.t.Fatalf("%q, then %v, after %v", first, err, time.Since(h.began))
			}
			time.Sleep(notSent.RetryAfter)
			equal(h.t, "when it said to", h.get("/c"), "200 answer 1")
		})
	}
}

func TestOnlyWhatIsSafeIsSentAgain(t *testing.T) {
	replayable := func() io.Reader { return strings.NewReader(" body") }
	oneShot := func() io.Reader { return io.MultiReader(replayable()) }
	for _, c := range []struct {
		answers, method string
		body            func() io.Reader
		headers         []string
		want            string
	}{
		{"429", http.MethodPost, replayable, nil, "200 answer 1 body"},
		{"429", http.MethodPut, oneShot, nil, "429 answer 0 body"},
		{"503", http.MethodPost, replayable, nil, "503 answer 0 body"},
		{"503", http.MethodPost, replayable, []string{"Idempotency-Key", "k"}, "200 answer 1 body"},
		{"503", http.MethodPut, replayable, nil, "200 answer 1 body"},
		{"500", http.MethodPut, replayable, nil, "500 answer 0 body"},
		{"503 503 429 503 429 503", http.MethodPut, replayable, nil, "429 answer 4 body"},
	} {
		calling(t, strings.Fields(c.answers), func(h *remote) {
			got, _ := h.call(h.t.Context(), c.method, "http://api.example/", c.body(), c.headers...)
			equal(h.t, c.method+" after "+c.answers, got, c.want)
		})
	}
}

func TestRetriesComeToATenthOfTheSuccesses(t *testing.T) {
	answers := slices.Concat(slices.Repeat([]string{"503"}, 1064), slices.Repeat([]string{"200"}, 100), slices.Repeat([]string{"503"}, 1000))
	calling(t, answers, func(h *remote) {
		for _, c := range []struct{ calls, retries uint64 }{{1000, 64}, {100, 64}, {100, 74}} {
			for range c.calls {
				h.get("/")
			}
			equal(h.t, "retries", h.transport.Stats().Retries, c.retries)
		}
	})
}

func transported(next http.RoundTripper) http.RoundTripper { return httpguard.Transport(next) }

func TestAThousandCallsAgainstAQuotaAllSucceed(t *testing.T) {
	for section, least := range map[string]time.Duration{
		"limits: [{name: l, by: address, window: 100/10s}], quota_headers: [x-ratelimit]":         90 * time.Second,
		"limits: [{name: l, by: address, window: 20/10s}], quota_headers: [ietf-draft-11]":        490 * time.Second,
		"limits: [{name: l, by: address, rate: 10/s, burst: 20}], quota_headers: [ietf-draft-12]": 98 * time.Second,
		"limits: [{name: l, by: address, window: 100/10s}]":                                       90 * time.Second,
	} {
		synctest.Test(t, func(t *testing.T) {
			g, err := httpguard.New(policy(t, section), silent)
			if err != nil {
				t.Fatal(err)
			}
			got := testload.AgainstQuota(testload.InMemory, transported, g.Wrap)
			t.Logf("%s: %+v", section, got)
			if got.Succeeded != 1000 || got.Refused >= 0.1 || got.Took > least+least/6 {
				t.Errorf("want all to succeed in about %v, with under a tenth refused", least)
			}
		})
	}
}

func TestAChainOfServicesRecoversWhenItsLastDoes(t *testing.T) {
	for name, guard := range map[string]func() testload.Middleware{
		"unguarded": func() testload.Middleware { return testload.Unguarded },
		"guarded":   func() testload.Middleware { return httpguard.Adaptive(silent) },
	} {
		synctest.Test(t, func(t *testing.T) {
			got := testload.Chain(testload.InMemory, transported, guard())
			t.Logf("%s: %+v", name, got)
			if got.Load >= 1.2 || got.Healed < 0.99 || got.During < 0.25 { // it can serve a third
				t.Error("want a load under 1.2, a quarter served, and then 99%")
			}
		})
	}
}

func TestAHealthyHostIsNeverDelayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var transport *httpguard.RoundTripper
		got := testload.AgainstQuota(testload.InMemory, func(next http.RoundTripper) http.RoundTripper {
			transport = httpguard.Transport(next)
			return transport
		}, httpguard.Limit(5000, time.Hour))
		equal(t, "time", got.Took, 400*time.Millisecond)
		equal(t, "stats", transport.Stats(), httpguard.TransportStats{Calls: 1000})
	})
}

func TestPriorityIsBelievedOnlyFromNamedPeersThatCallDirectly(t *testing.T) {
	var carried string
	_, last := testload.InMemory(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { carried = r.Header.Get("Weir-Priority") }))
	transport := httpguard.Transport(last)
	g := newRig(t, policy(t, `trust_priority_from: [10.0.0.0/8], trusted_proxies: [10.0.0.9],
		routes: [{name: batch, match: [/batch], priority: low}, {name: pay, match: [/pay], class: critical}]`))
	s := inMemory(t, g.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if resp, err := transport.RoundTrip(r); err == nil { // with its client's headers, as a reverse proxy would
			resp.Body.Close()
		}
	})))
	high := header("Weir-Priority", "high")
	for name, c := range map[string]struct {
		r    *http.Request
		want string
	}{
		"an ordinary request":       {request("GET /"), ""},
		"a low route":               {request("GET /batch"), "low"},
		"a critical route":          {request("GET /pay"), "high"},
		"a named peer":              {request("GET /", from("10.0.0.1"), high), "high"},
		"a stranger":                {request("GET /", from("198.51.100.1"), high), ""},
		"a trusted proxy":           {request("GET /", from("10.0.0.9"), high), ""},
		"a proxy that is not named": {request("GET /", from("10.0.0.1"), high, header("X-Forwarded-For", "198.51.100.1")), ""},
		"a claim to be critical":    {request("GET /", from("10.0.0.1"), header("Weir-Priority", "critical")), ""},
	} {
		carried = "nothing was sent"
		s.send(c.r)
		equal(t, name, carried, c.want)
	}
}

func TestPriorityComesFromTheInnermostGuardThatGivesOne(t *testing.T) {
	var carried string
	_, last := testload.InMemory(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { carried = r.Header.Get("Weir-Priority") }))
	transport := httpguard.Transport(last)
	outer := newRig(t, policy(t, `routes: [{name: batch, match: [/batch/], priority: low}, {name: pay, match: [/pay], class: critical}]`))
	inner := newRig(t, policy(t, `limits: [{name: slots, by: global, concurrency: 9}],
		routes: [{name: urgent, match: [/batch/urgent], priority: high}, {name: usual, match: [/batch/usual], priority: normal}]`))
	s := inMemory(t, outer.Wrap(inner.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if resp, err := transport.RoundTrip(r); err == nil {
			resp.Body.Close()
		}
	}))))
	for path, want := range map[string]string{"/": "", "/batch/": "low", "/pay": "high", "/batch/urgent": "high", "/batch/usual": ""} {
		carried = "nothing was sent"
		s.send(request("GET " + path))
		equal(t, path, carried, want)
	}
}

type answersAtOnce struct{ *http.Response }

func (a answersAtOnce) RoundTrip(*http.Request) (*http.Response, error) { return a.Response, nil }

func BenchmarkTransport(b *testing.B) {
	for name, h := range map[string]http.Header{
		"plain":      {"Content-Type": {"application/json"}},
		"with-ietf":  {"Ratelimit": {`"api";r=4000;t=60`}, "Ratelimit-Policy": {`"api";q=5000;w=60`}},
		"with-quota": {"Date": {time.Now().UTC().Format(http.TimeFormat)}, "X-Ratelimit-Remaining": {"4000"}, "X-Ratelimit-Reset": {fmt.Sprint(time.Now().Unix() + 60)}},
	} {
		b.Run(name, func(b *testing.B) {
			transport := httpguard.Transport(answersAtOnce{&http.Response{StatusCode: http.StatusOK, Header: h}})
			r, _ := http.NewRequestWithContext(b.Context(), http.MethodGet, "https://api.example/v1/items/7", nil)
			r.Header.Set("Authorization", "Bearer 0123456789abcdef0123456789abcdef")
			b.ReportAllocs()
			for b.Loop() {
				if _, err := transport.RoundTrip(r); err != nil { //nolint:bodyclose // it has none
					b.Fatal(err)
				}
			}
		})
	}
}
