package caller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/cookiejar"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/overload"
)

type roundTrip func(*http.Request) (*http.Response, error)

func (f roundTrip) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func answer(status int, h http.Header) (*http.Response, error) {
	return &http.Response{StatusCode: status, Header: h, Body: http.NoBody}, nil
}

func clientOf(host roundTrip, s Settings) (*http.Client, *Transport) {
	t := New(host, s)
	return &http.Client{Transport: roundTrip(func(r *http.Request) (*http.Response, error) { return t.RoundTrip(r, overload.Normal) })}, t
}

func get(ctx context.Context, c *http.Client, url string, h http.Header) (status int, err error) {
	r, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if h != nil {
		r.Header = h
	}
	resp, err := c.Do(r)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

const api = "http://api.example/"

func TestACallThatIsCancelledBeforeItsRetryHasTheContextsError(t *testing.T) {
	for _, status := range []int{429, 503} {
		synctest.Test(t, func(t *testing.T) {
			c, _ := clientOf(func(*http.Request) (*http.Response, error) { return answer(status, http.Header{"Retry-After": {"7"}}) }, Settings{})
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, cancel)
			if got, err := get(ctx, c, api, nil); !errors.Is(err, context.Canceled) {
				t.Errorf("after a %d: %d, %v", status, got, err)
			}
		})
	}
}

func TestACallThatWaitsUntilItsDeadlineHasTheContextsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := clientOf(func(*http.Request) (*http.Response, error) {
			time.Sleep(10 * time.Second)
			return answer(200, http.Header{"Ratelimit": {"a;r=1;t=60"}})
		}, Settings{})
		_, _ = get(t.Context(), c, api, nil)
		var last sync.WaitGroup
		defer last.Wait()
		last.Go(func() { _, _ = get(t.Context(), c, api, nil) })
		synctest.Wait()
		for _, patience := range []time.Duration{time.Second, time.Second, time.Second, 0} {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			if _, err := get(ctx, c, api, nil); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("with %v: %v", patience, err)
			}
			cancel()
		}
	})
}

func TestAWaiterFailsAsSoonAsItsTimeCannotCome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := clientOf(func(*http.Request) (*http.Response, error) {
			time.Sleep(time.Second)
			return answer(429, http.Header{"Retry-After": {"200"}})
		}, Settings{Gap: 2 * time.Second})
		began := time.Now()
		go func() { _, _ = get(t.Context(), c, api, nil) }()
		synctest.Wait()
		_, err := get(t.Context(), c, api, nil)
		if e, ok := errors.AsType[*NotSentError](err); !ok || e.RetryAfter < 200*time.Second || time.Since(began) != time.Second {
			t.Errorf("%v, after %v", err, time.Since(began))
		}
	})
}

func TestSignedCallsShareOneBudgetOfRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, transport := clientOf(func(*http.Request) (*http.Response, error) { return answer(503, nil) }, Settings{})
		for i := range 200 {
			_, _ = get(t.Context(), c, api, http.Header{"Authorization": {fmt.Sprint("Signature=", i)}})
		}
		if got := transport.Stats().Retries; got != retryReserve {
			t.Errorf("%d retries", got)
		}
	})
}

func TestUsersAreKeptApartByCookiesThatChangeAndByTheURL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := 0
		anybody, _ := clientOf(func(r *http.Request) (*http.Response, error) {
			n++
			h := http.Header{"Set-Cookie": {fmt.Sprint("balancer=", n)}}
			if r.URL.Path == "/spend" {
				h.Set("Ratelimit", "a;r=0;t=7")
			}
			return answer(200, h)
		}, Settings{})
		ann, bob := *anybody, *anybody
		ann.Jar, _ = cookiejar.New(nil)
		bob.Jar, _ = cookiejar.New(nil)
		for i, step := range []struct {
			by    *http.Client
			url   string
			waits bool
		}{
			{&ann, api, false}, {&bob, api, false}, {&ann, api + "spend", false}, {&bob, api, false}, {&ann, api, true},
			{anybody, "http://cy:pw@api.example/spend", false}, {anybody, "http://di:pw@api.example/", false}, {anybody, "http://cy:pw@api.example/", true},
		} {
			began := time.Now()
			if _, err := get(t.Context(), step.by, step.url, nil); err != nil || time.Since(began) > 0 != step.waits {
				t.Errorf("step %d: %v, after %v", i, err, time.Since(began))
			}
		}
	})
}

func TestARefusalWhoseBodyStallsIsTheAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := clientOf(func(*http.Request) (*http.Response, error) {
			body, _ := io.Pipe()
			return &http.Response{StatusCode: http.StatusTooManyRequests, Body: body}, nil
		}, Settings{})
		if got, err := get(t.Context(), c, api, nil); got != http.StatusTooManyRequests {
			t.Error(got, err)
		}
	})
}

func TestAKnownRateIsReachedThoughTimersAreLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &pacer{clock: clock.New(nil), gap: int64(time.Second / 5000)}
		began := p.clock.Now()
		for range 1000 {
			_, _ = p.join(&call{deadline: began + int64(time.Minute)}, began)
		}
		for ms := range 101 {
			p.advance(began + int64(ms)*int64(time.Millisecond))
		}
		p.timer.Stop()
		if p.sent != 501 {
			t.Errorf("%d calls in 100 ms, at 5,000 a second", p.sent)
		}
	})
}

func TestAHostThatIsOnlySlowIsNotDelayed(t *testing.T) {
	for name, latency := range map[string]func(*rand.Rand, time.Duration) float64{
		"slow":   func(*rand.Rand, time.Duration) float64 { return 5000 },
		"uneven": func(r *rand.Rand, _ time.Duration) float64 { return 200 * math.Exp(r.NormFloat64()) },
		"some long polls": func(r *rand.Rand, _ time.Duration) float64 {
			return [10]float64{20000}[r.IntN(10)] + 50
		},
		"slower from now on": func(_ *rand.Rand, at time.Duration) float64 { return 200 + 800*float64(min(at/(20*time.Second), 1)) },
	} {
		for _, callers := range []int{1, 40} {
			synctest.Test(t, func(t *testing.T) {
				var mu sync.Mutex
				random, began := rand.New(rand.NewPCG(1, 2)), time.Now()
				c, transport := clientOf(func(*http.Request) (*http.Response, error) {
					mu.Lock()
					ms := latency(random, time.Since(began))
					mu.Unlock()
					time.Sleep(time.Duration(ms * float64(time.Millisecond)))
					return answer(200, nil)
				}, Settings{})
				var all sync.WaitGroup
				for i := range callers {
					all.Go(func() {
						time.Sleep(time.Duration(i) * 250 * time.Millisecond)
						for time.Since(began) < time.Minute {
							if _, err := get(t.Context(), c, api, nil); err != nil {
								time.Sleep(time.Second)
							}
						}
					})
				}
				all.Wait()
				if s := transport.Stats(); s.Delayed+s.NotSent > 0 {
					t.Errorf("%s, %d callers: %+v", name, callers, s)
				}
			})
		}
	}
}

func TestHostsCredentialsAndWaitersAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, transport := clientOf(func(*http.Request) (*http.Response, error) { return answer(200, nil) }, Settings{Gap: time.Millisecond})
		for i := range mostPacers + 100 {
			_, _ = get(t.Context(), c, fmt.Sprintf("http://%d.example/", i%300), as("Bearer ", i))
		}
		var all sync.WaitGroup
		for range 1 + mostWaiting + 7 {
			all.Go(func() { _, _ = get(t.Context(), c, api, nil) })
		}
		all.Wait()
		if s := transport.Stats(); transport.hosts.Len() != mostHosts || transport.pacers.Len() != mostPacers || s.NotSent != 7 {
			t.Errorf("%d hosts, %d credentials, %+v", transport.hosts.Len(), transport.pacers.Len(), s)
		}
	})
}
