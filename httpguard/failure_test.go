package httpguard_test

import (
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
)

func guesses(n int) httpguard.Config { return shared(failures("guesses", admission.ByAddress, n)) }

func TestOnlyFailuresSpendAFailureBudget(t *testing.T) {
	g := newRig(t, guesses(2))
	s := inMemory(t, g.Wrap(echoStatus))
	s.want(401, "GET /?status=401")
	for _, status := range []int{200, 302, 400, 404, 500} {
		s.want(status, "GET /?status="+strconv.Itoa(status))
	}
	s.want(403, "GET /?status=403")
	inMemory(t, g.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("the handler ran on an exhausted budget")
	}))).want(429, "GET /")
}

func TestFailureStatusesAreTheRoutes(t *testing.T) {
	g := newRig(t, routes(httpguard.Route{Preset: httpguard.Webhook, Match: []string{"/"}}))
	s := inMemory(t, g.Wrap(echoStatus))
	for _, status := range []int{200, 400, 422, 500} {
		s.want(status, "POST /?status="+strconv.Itoa(status))
	}
	equal(t, "failures left", g.left("webhook.failures", client), 498)
}

func TestTheHoldEndsAtTheFirstVerdict(t *testing.T) {
	for name, c := range map[string]struct {
		act   http.HandlerFunc
		spent int
	}{
		"Fail": {func(_ http.ResponseWriter, r *http.Request) { httpguard.Fail(r); httpguard.Fail(r) }, 1},
		"Succeed": {func(w http.ResponseWriter, r *http.Request) {
			httpguard.Succeed(r)
			w.WriteHeader(http.StatusForbidden)
		}, 0},
		"a header": {func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusForbidden)
			httpguard.Succeed(r)
		}, 1},
		"a write":  {func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("x")) }, 0},
		"a string": {func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "x") }, 0},
		"a flush":  {func(w http.ResponseWriter, _ *http.Request) { w.(http.Flusher).Flush() }, 0},
		"a ReadFrom": {func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader("x"))
		}, 0},
		"a hijack": {func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := w.(http.Hijacker).Hijack()
			t.Cleanup(func() { conn.Close() })
		}, 0},
		"hints, then a header": {func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusUnauthorized)
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			limit := failures("guesses", admission.ByAddress, 5)
			limit.Concurrency = 1
			outer, inner := newRig(t, shared(limit)), newRig(t, shared(limit))
			returned := make(chan struct{})
			guarded := outer.Wrap(inner.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				equal(t, "holds before", inner.limit("guesses").InFlight, 1)
				c.act(w, r)
				equal(t, "holds after", outer.limit("guesses").InFlight+inner.limit("guesses").InFlight, 0)
			})))
			onSocket(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				defer close(returned)
				guarded.ServeHTTP(w, r)
			})).dial("GET / HTTP/1.1\nHost: x\n\n")
			<-returned
			equal(t, "left in the outer guard", outer.left("guesses", loopback), 5-c.spent)
			equal(t, "left in the inner guard", inner.left("guesses", loopback), 5-c.spent)
		})
	}
}

func TestAPanicOrAnAbortSpendsOneToken(t *testing.T) {
	for name, after := range map[string]func(http.ResponseWriter){
		"a return": func(http.ResponseWriter) {},
		"an error": func(w http.ResponseWriter) { w.WriteHeader(http.StatusInternalServerError) },
		"a 401":    func(w http.ResponseWriter) { w.WriteHeader(http.StatusUnauthorized) },
	} {
		t.Run("an abort and "+name, func(t *testing.T) {
			g := newRig(t, guesses(5))
			conn := onSocket(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				<-r.Context().Done()
				after(w)
			}))).dial("GET / HTTP/1.1\nHost: x\n\n")
			g.settled("guesses", 1)
			conn.Close()
			g.settled("guesses", 0)
			equal(t, "left", g.left("guesses", loopback), 4)
		})
	}
	g := newRig(t, guesses(5))
	onSocket(t, g.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("boom") }))).
		dial("GET / HTTP/1.1\nHost: x\n\n").wantClosed()
	equal(t, "left after a panic", g.left("guesses", loopback), 4)
}

func TestWeirsOwnRefusalIsNoFailure(t *testing.T) {
	c := shared(failures("guesses", admission.ByAddress, 5), window("per-key", byKey, 1))
	c.FailureStatuses = []httpguard.Status{httpguard.Any4xx}
	g := newRig(t, c)
	s := inMemory(t, g.Wrap(perHour(2)(identifyAs("key"))))
	s.want(200, "GET /")
	equal(t, "limit", s.want(429, "GET /").problem(t).Limit, "per-key")
	equal(t, "limit", s.want(429, "GET /").problem(t).Limit, "address")
	equal(t, "left", g.left("guesses", client), 5)
}

func TestConcurrentGuessesNeverPassTheLimit(t *testing.T) {
	const attempts = 60
	g := newRig(t, guesses(5))
	var lookups, arrived atomic.Int32
	answer := make(chan struct{})
	s := onSocket(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		lookups.Add(1)
		arrived.Add(1)
		<-answer
		w.WriteHeader(http.StatusUnauthorized)
	})))
	var wg sync.WaitGroup
	for range attempts {
		wg.Go(func() {
			if s.send(request("POST /login")).status == http.StatusTooManyRequests {
				arrived.Add(1)
			}
		})
	}
	eventually(t, "every attempt is refused or waiting", func() bool { return arrived.Load() == attempts })
	close(answer)
	wg.Wait()
	s.want(429, "POST /login")
	equal(t, "look-ups", lookups.Load(), 5)
}

func TestAGoodLoginLeavesTheAddressItsFailures(t *testing.T) {
	g := newRig(t, shared(failures("guesses", admission.ByAddress, 5), failures("account", byKey, 3)))
	s := inMemory(t, g.Wrap(identifyAs("key")))
	for _, account := range []string{"a", "b", "c", "d"} {
		s.want(401, "POST /?status=401&id="+account)
	}
	s.want(200, "POST /?id=e")
	equal(t, "left", g.left("guesses", client), 1)
}

func TestABanOutlastsTheWindowUntilItIsReset(t *testing.T) {
	c := guesses(1)
	c.Limits[0].Ban = 15 * time.Minute
	g := newRig(t, c)
	s := inMemory(t, g.Wrap(echoStatus))
	s.want(401, "GET /?status=401")
	equal(t, "wait", s.want(429, "GET /").problem(t).RetryAfter, 900)
	g.advance(10 * time.Minute)
	equal(t, "code", s.want(429, "GET /").problem(t).Code, "banned")
	equal(t, "resetting", g.Gate().Reset("guesses", g.Client(request("GET /"))), nil)
	s.want(200, "GET /")
}

func TestACopyOfNothingIsNoVerdict(t *testing.T) {
	g := newRig(t, guesses(1))
	s := onSocket(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if _, err := io.Copy(w, iotest.ErrReader(os.ErrPermission)); err != nil {
			w.WriteHeader(http.StatusForbidden)
		}
	})))
	s.want(403, "GET /")
	s.want(429, "GET /")
}

func TestABoundRouteKeepsTheFailureStatusesOfTheMatchedOne(t *testing.T) {
	g := newRig(t, routes(
		httpguard.Route{Preset: httpguard.Webhook, Match: []string{"/hooks/"}},
		httpguard.Route{Name: "bound", FailureStatuses: []httpguard.Status{500}, Limits: limits(failures("own", admission.ByAddress, 9))},
	))
	s := inMemory(t, g.Wrap(g.Route("bound")(echoStatus)))
	s.want(401, "POST /?status=401")
	equal(t, "left where nothing matched", g.left("own", client), 9)
	s.want(400, "POST /hooks/a?status=400")
	s.want(500, "POST /hooks/a?status=500")
	equal(t, "left", g.left("webhook.failures", client), 498)
}
