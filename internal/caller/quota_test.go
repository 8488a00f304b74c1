package caller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// windowed returns a host that serves size calls in each 10 s, each in 20 ms.
func windowed(size int, describe func(left, reset int) http.Header) roundTrip {
	var mu sync.Mutex
	began, used := time.Now(), map[time.Duration]int{}
	return func(*http.Request) (*http.Response, error) {
		mu.Lock()
		window, reset := time.Since(began)/(10*time.Second), 10-int(time.Since(began).Seconds())%10
		used[window]++
		left := size - used[window]
		mu.Unlock()
		h := describe(max(left, 0), reset)
		if left < 0 {
			h.Set("Retry-After", fmt.Sprint(reset))
			return answer(429, h)
		}
		time.Sleep(20 * time.Millisecond)
		return answer(200, h)
	}
}

func TestAWaiterThatIsWindowsBackFailsAtOnce(t *testing.T) {
	for name, describe := range map[string]func(left, reset int) http.Header{
		"draft 11": func(left, reset int) http.Header {
			return http.Header{"Ratelimit": {fmt.Sprintf(`"day";r=99;t=900, "api";r=%d;t=%d`, left, reset)}, "Ratelimit-Policy": {`"api";q=5;w=10, "day";q=1000;w=86400`}}
		},
		"draft 12": func(left, reset int) http.Header {
			return http.Header{"Ratelimit": {fmt.Sprintf(`api;a=%d;w=%d`, left, reset)}, "Ratelimit-Policy": {`"API";q=5;w=10;qu="requests"`}}
		},
		"draft 7": func(left, reset int) http.Header {
			return http.Header{"Ratelimit": {fmt.Sprintf("limit=5, remaining=%d, reset=%d", left, reset)}}
		},
		"X-RateLimit": func(left, reset int) http.Header {
			return http.Header{"X-Ratelimit-Limit": {"5"}, "X-Ratelimit-Remaining": {fmt.Sprint(left)}, "X-Ratelimit-Reset": {fmt.Sprint(reset)}}
		},
	} {
		for _, madeFirst := range []int{1, 5} { // the rest come before the quota is spent, or after
			synctest.Test(t, func(t *testing.T) {
				c, _ := clientOf(windowed(5, describe), Settings{})
				began := time.Now()
				ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
				defer cancel()
				var all sync.WaitGroup
				for i := range 30 {
					all.Go(func() {
						status, err := get(ctx, c, api, nil)
						e, isNotSent := errors.AsType[*NotSentError](err)
						failedAtOnce := isNotSent && time.Since(began) < time.Second && e.RetryAfter.Truncate(time.Second*2) == 30*time.Second
						if fits := i < 15; fits != (status == 200) || fits == failedAtOnce {
							t.Errorf("%s, call %d: %d, %v, after %v", name, i, status, err, time.Since(began))
						}
					})
					synctest.Wait()
					if i < madeFirst {
						all.Wait()
					}
				}
				all.Wait()
			})
		}
	}
}

func TestARetryThatGoesAheadFailsThoseItMakesLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var n atomic.Int64
		began := time.Now()
		c, _ := clientOf(func(*http.Request) (*http.Response, error) {
			if time.Since(began) > time.Second {
				return answer(200, nil)
			}
			time.Sleep(time.Duration(100-n.Add(1)) * time.Millisecond) // the last is refused first
			return answer(429, http.Header{"Ratelimit": {"api;r=0;t=10"}, "Ratelimit-Policy": {"api;q=5;w=10"}, "Retry-After": {"10"}})
		}, Settings{})
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		var all sync.WaitGroup
		for i := range 20 {
			all.Go(func() {
				status, err := get(ctx, c, api, nil)
				failedAtOnce := status == 429 && time.Since(began) < time.Second
				if fits := i < 5; fits != (status == 200) || fits == failedAtOnce {
					t.Errorf("call %d: %d, %v, after %v", i, status, err, time.Since(began))
				}
			})
			synctest.Wait()
		}
		all.Wait()
	})
}

func TestWindowsAreCountedFromTheReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := clientOf(windowed(5, func(left, reset int) http.Header {
			return http.Header{"Ratelimit": {fmt.Sprintf("api;r=%d;t=%d", left, reset)}, "Ratelimit-Policy": {"api;q=5;w=10"}}
		}), Settings{})
		for range 5 {
			_, _ = get(t.Context(), c, api, nil)
		}
		time.Sleep(18 * time.Second) // so two windows open in the next five
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		var all sync.WaitGroup
		for range 10 {
			all.Go(func() {
				if status, err := get(ctx, c, api, nil); status != 200 {
					t.Error(status, err)
				}
			})
		}
		all.Wait()
	})
}

func TestAPolicyThatSaysNothingOfTheCallsFailsNone(t *testing.T) {
	for _, policy := range []string{`"other";q=1;w=200`, `"api";q=1;w=200;qu="concurrent-requests"`, `"api";q=0;w=200`, `"api";q=-1;w=NaN`, `;;=,`} {
		synctest.Test(t, func(t *testing.T) {
			c, _ := clientOf(windowed(5, func(left, reset int) http.Header {
				return http.Header{"Ratelimit": {fmt.Sprintf(`"api";r=%d;t=%d`, left, reset)}, "Ratelimit-Policy": {policy}}
			}), Settings{})
			var all sync.WaitGroup
			for range 30 {
				all.Go(func() {
					if status, err := get(t.Context(), c, api, nil); status != 200 {
						t.Errorf("%s: %d, %v", policy, status, err)
					}
				})
			}
			all.Wait()
		})
	}
}
