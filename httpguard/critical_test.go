package httpguard_test

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/httpguard"
)

// besideCriticalFlood has one address send 1,000 requests a second to a critical route, on
// 8 workers of 40 ms. It returns how many were served of those, and of 200 others.
func besideCriticalFlood(t *testing.T, limit string) (critical, others int) {
	synctest.Test(t, func(t *testing.T) {
		g := must(httpguard.New(policy(t, `no_defaults: true, limits: [{name: server, by: global, `+limit+`}],
			routes: [{name: renew, match: [/renew], class: critical}]`), silent))
		workers := make(chan struct{}, 8)
		s := inMemory(t, g.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			workers <- struct{}{}
			time.Sleep(40 * time.Millisecond)
			<-workers
		})))
		var wg sync.WaitGroup
		var flood, rest atomic.Int32
		for ms := range 12_000 {
			if ms >= 2000 {
				wg.Go(func() { flood.Add(int32(s.admitted(1, "GET /renew"))) })
			}
			if ms%50 == 0 {
				wg.Go(func() {
					if n := s.admitted(1, "GET /", from(fmt.Sprintf("10.%d.0.1", ms/50))); ms >= 2000 {
						rest.Add(int32(n))
					}
				})
			}
			time.Sleep(time.Millisecond)
		}
		wg.Wait()
		critical, others = int(flood.Load()), int(rest.Load())
	})
	return critical, others
}

func TestUncheckedCriticalWorkCompetesBeyondItsReserve(t *testing.T) {
	for _, limit := range []string{
		"concurrency: auto", "concurrency: auto, reserve: 10%", "concurrency: 8, reserve: 2, wait: 1s", "rate: 200/s, burst: 20, reserve: 10%, wait: 1s",
	} {
		critical, others := besideCriticalFlood(t, limit)
		if others != 200 || critical < 200 {
			t.Errorf("%s: served %d critical requests and %d of 200 others", limit, critical, others)
		}
	}
}

func TestUncheckedCriticalWorkGetsItsReserve(t *testing.T) {
	for _, limit := range []string{"concurrency: 10, reserve: 3", "rate: 10/h, reserve: 3"} {
		synctest.Test(t, func(t *testing.T) {
			g := newRig(t, policy(t, `limits: [{name: server, by: global, `+limit+`}], routes: [{name: renew, match: [/renew], class: critical}]`))
			s := inMemory(t, g.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) })))
			var wg sync.WaitGroup
			wg.Go(func() { equal(t, "critical, while there is plenty", s.admittedAtOnce(4, "GET /renew"), 4) })
			synctest.Wait()
			wg.Go(func() { equal(t, "ordinary", s.admittedAtOnce(9, "GET /"), 3) })
			synctest.Wait()
			equal(t, "critical, from the reserve", s.admittedAtOnce(3, "GET /renew"), 3)
			wg.Wait()
		})
	}
}
