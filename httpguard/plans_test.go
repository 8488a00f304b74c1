package httpguard_test

import (
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/httpguard"
)

const plannedKeys = `identities: {key: {header: K}}, limits: [{name: calls, by: identity.key, window: 60/h, plans: {pro: {window: 600/h}}}]`

// admittedAtOnce is admitted, with all the requests in flight together.
func (s site) admittedAtOnce(n int, line string, tweaks ...tweak) int {
	var count atomic.Int32
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() { count.Add(int32(s.admitted(1, line, tweaks...))) })
	}
	wg.Wait()
	return int(count.Load())
}

// lookUpPlan takes 5 ms to find the plan, or the status, that the query has.
var lookUpPlan = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	time.Sleep(5 * time.Millisecond)
	key, _ := httpguard.IdentityOf(r, "key")
	if q := r.URL.Query(); !q.Has("plan") || httpguard.Identify(w, r, key.WithPlan(q.Get("plan"))) {
		echoStatus(w, r)
	}
})

func withPlans(t *testing.T, section string, test func(s site)) {
	synctest.Test(t, func(t *testing.T) {
		test(inMemory(t, must(httpguard.New(policy(t, section), silent)).Wrap(lookUpPlan)))
	})
}

func TestACustomerWhoUpgradesIsServedAtOnce(t *testing.T) {
	withPlans(t, plannedKeys, func(s site) {
		equal(s.t, "before", s.admitted(100, "GET /?plan=", header("K", "k")), 60)
		equal(s.t, "after", s.admitted(100, "GET /?plan=pro", header("K", "k")), 100)
	})
}

func TestAKeysFirstCallsAtOnceAreJudgedOnItsPlan(t *testing.T) {
	for query, want := range map[string]int{"plan=pro": 100, "plan=": 60, "none": 60} {
		withPlans(t, plannedKeys, func(s site) {
			s.want(200, "GET /?plan=pro", header("K", "another"))
			equal(s.t, query+", beside a known key", s.admittedAtOnce(100, "GET /?"+query, header("K", "k")), want)
		})
	}
	withPlans(t, plannedKeys, func(s site) {
		equal(s.t, "on a fresh instance", s.admittedAtOnce(100, "GET /?plan=pro", header("K", "k")), 100)
	})
	withPlans(t, `identities: {key: {header: K}}, limits: [{name: c, by: identity.key, concurrency: 2, plans: {pro: {concurrency: 50}}}]`, func(s site) {
		equal(s.t, "under a cap", s.admittedAtOnce(50, "GET /?plan=pro", header("K", "k")), 50)
	})
}

func TestAnInventedKeyGetsTheLimitsOwnNumbers(t *testing.T) {
	g := newRig(t, policy(t, plannedKeys))
	lookUps := 0
	s := inMemory(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		lookUps++
		w.WriteHeader(http.StatusUnauthorized)
	})))
	s.admitted(300, "GET /", header("K", "invented"))
	equal(t, "look-ups", lookUps, 60)
	for range 10 {
		g.advance(time.Second)
		s.admitted(20, "GET /", header("K", "invented"))
	}
	equal(t, "and one a second", lookUps, 70)
	equal(t, "refusals counted", strconv.FormatUint(g.limit("calls").Refused, 10), "430")
}
