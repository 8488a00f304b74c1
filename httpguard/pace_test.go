package httpguard_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

func adaptive(h http.HandlerFunc, opts ...admission.Option) (http.Handler, *admission.Gate) {
	var gate *admission.Gate
	guarded := httpguard.Adaptive(append(opts, silent, httpguard.ExposeGate(&gate))...)(h)
	return guarded, gate
}

func slotsInUse(gate *admission.Gate) int64 { return gate.Stats().Limits[0].InFlight }

func fromNetwork(n int) tweak { return from(fmt.Sprintf("10.%d.%d.1", n/250%250, n%250)) }

// steadily calls send every gap for a time, each on a goroutine of wg.
func steadily(wg *sync.WaitGroup, gap, length time.Duration, send func(n int)) {
	for n := range int(length / gap) {
		wg.Go(func() { send(n) })
		time.Sleep(gap)
	}
}

// A stalledClient neither sends nor reads until its context ends.
type stalledClient struct {
	http.ResponseWriter
	ctx context.Context
}

func (c stalledClient) Read([]byte) (int, error)    { <-c.ctx.Done(); return 0, io.ErrUnexpectedEOF }
func (c stalledClient) Write(p []byte) (int, error) { return c.Read(p) }

func withBody(body io.Reader) tweak {
	return func(r *http.Request) { r.Body, r.ContentLength = io.NopCloser(body), -1 }
}

func TestIdleStreamsThatNeverCallReleaseCostNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, hangUp := context.WithCancel(t.Context())
		var open atomic.Int64
		h, gate := adaptive(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/events" {
				w.(http.Flusher).Flush()
				open.Add(1)
				<-ctx.Done()
			}
		})
		var wg sync.WaitGroup
		defer wg.Wait()
		defer hangUp()
		steadily(&wg, 10*time.Millisecond, 55*time.Second, func(n int) { inMemory(t, h).send(request("GET /events", fromNetwork(n))) })
		inMemory(t, h).want(http.StatusOK, "GET /")
		equal(t, "open streams", open.Load(), 5500)
		equal(t, "slots in use", slotsInUse(gate), 0)
	})
}

func TestAHijackedConnectionCostsNoAutoSlotButKeepsAFixedOne(t *testing.T) {
	g := newRig(t, shared(slots("auto", admission.ByGlobal, budget.Auto), slots("fixed", admission.ByGlobal, 5)))
	w := onSocket(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := w.(http.Hijacker).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
	}))).dial("GET / HTTP/1.1\nHost: a\n\n")
	equal(t, "status", w.answer().status, http.StatusSwitchingProtocols)
	equal(t, "auto slots", g.limit("auto").InFlight, 0)
	equal(t, "fixed slots", g.limit("fixed").InFlight, 1)
	w.Close()
	g.settled("fixed", 0)
	equal(t, "auto slots", g.limit("auto").InFlight, 0)
}

func TestAStreamIsItsEndpointsWorkUntilItIsReleased(t *testing.T) {
	auto := slots("auto", admission.ByGlobal, budget.Auto)
	auto.ShareBy = admission.ByIdentity("tenant")
	g := newRig(t, shared(auto))
	inMemory(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		httpguard.Identify(w, r, keying.ID("tenant", "acme"))
		equal(t, "slots in use", g.limit("auto").InFlight, 0)
		equal(t, "the endpoint's work", g.Gate().Stats().Endpoints[0].InFlight, 1)
		httpguard.Release(r)
		equal(t, "the endpoint's work once released", g.Gate().Stats().Endpoints[0].InFlight, 0)
	}))).want(http.StatusOK, "GET /")
}

func TestStalledClientsMakeNobodyBeShed(t *testing.T) {
	for name, stall := range map[string]func(h http.Handler, c stalledClient, n int){
		"uploaders": func(h http.Handler, c stalledClient, n int) {
			h.ServeHTTP(c.ResponseWriter, request("POST /convert", fromNetwork(n), withBody(c)))
		},
		"readers": func(h http.Handler, c stalledClient, n int) { h.ServeHTTP(c, request("POST /convert", fromNetwork(n))) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				answer := make([]byte, 4<<10)
				h, gate := adaptive(func(w http.ResponseWriter, r *http.Request) {
					_, _ = io.Copy(io.Discard, r.Body)
					time.Sleep(20 * time.Millisecond)
					_, _ = w.Write(answer)
				})
				ctx, hangUp := context.WithCancel(t.Context())
				var wg sync.WaitGroup
				defer wg.Wait()
				defer hangUp()
				wg.Go(func() {
					time.Sleep(5 * time.Second)
					steadily(&wg, 5*time.Millisecond, 25*time.Second, func(n int) { stall(h, stalledClient{httptest.NewRecorder(), ctx}, n) })
				})
				var refused atomic.Int64
				steadily(&wg, 20*time.Millisecond, 30*time.Second, func(n int) {
					if inMemory(t, h).send(request("POST /convert", fromNetwork(10_000+n), sized(100))).status != http.StatusOK {
						refused.Add(1)
					}
				})
				time.Sleep(time.Second)
				equal(t, "others refused", refused.Load(), 0)
				equal(t, "slots in use", slotsInUse(gate), 0)
			})
		})
	}
}

// A drip yields a byte every 30 ms.
type drip struct{ io.Reader }

func (d drip) Read(p []byte) (int, error) {
	time.Sleep(30 * time.Millisecond)
	return d.Reader.Read(p[:1])
}

func TestASlowUploadCountsFromItsLastByte(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, gate := adaptive(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			time.Sleep(time.Second)
		})
		go inMemory(t, h).want(http.StatusOK, "POST /", withBody(drip{strings.NewReader(strings.Repeat("x", 50))}))
		for second, want := range []int64{0, 1, 0} {
			time.Sleep(time.Second)
			equal(t, fmt.Sprint("slots after second ", second+1), slotsInUse(gate), want)
		}
		equal(t, "baseline", gate.Stats().Endpoints[0].Baseline, time.Second)
	})
}

func TestUploadsThatEndTogetherStayWithinTheCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const uploads, most = 40, 4
		auto := slots("auto", admission.ByGlobal, budget.Auto)
		auto.MaxConcurrency, auto.Wait, auto.Window = most, 450*time.Millisecond, budget.PerMinute(uploads)
		g, err := httpguard.New(shared(auto), silent)
		if err != nil {
			t.Fatal(err)
		}
		var working, served atomic.Int64
		h := g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, err := io.Copy(io.Discard, r.Body); err != nil {
				http.Error(w, "bad body", http.StatusBadRequest)
				return
			}
			if n := working.Add(1); n > most {
				t.Errorf("%d are at work", n)
			}
			time.Sleep(100 * time.Millisecond)
			working.Add(-1)
			served.Add(1)
		}))
		rest, send := io.Pipe()
		var wg sync.WaitGroup
		steadily(&wg, 10*time.Millisecond, uploads*10*time.Millisecond, func(n int) {
			a := inMemory(t, h).send(request("POST /", fromNetwork(n), withBody(rest)))
			if a.status != http.StatusOK {
				equal(t, "status", a.status, http.StatusServiceUnavailable)
				equal(t, "code", a.problem(t).Code, "overloaded")
			}
		})
		send.Close()
		wg.Wait()
		equal(t, "served, in five turns", served.Load(), 5*most)
		equal(t, "slots in use", slotsInUse(g.Gate()), 0)
	})
}

func TestAnOverloadIsControlledThoughEveryBodyComesLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		workers := make(chan struct{}, 4)
		h, _ := adaptive(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			workers <- struct{}{}
			time.Sleep(100 * time.Millisecond)
			<-workers
		})
		var prompt atomic.Int64
		send := func(n int) {
			began := time.Now()
			a := inMemory(t, h).send(request("POST /", fromNetwork(n), withBody(drip{strings.NewReader("x")})))
			if a.status == http.StatusOK && time.Since(began) < 3*time.Second {
				prompt.Add(1)
			}
		}
		var wg sync.WaitGroup
		defer wg.Wait()
		steadily(&wg, 50*time.Millisecond, 10*time.Second, send)
		steadily(&wg, 5*time.Millisecond, 10*time.Second, send)
		prompt.Store(0)
		steadily(&wg, 5*time.Millisecond, 20*time.Second, send)
		if n := prompt.Load(); n < 800*9/10 {
			t.Errorf("%d prompt answers, and the workers can give 800", n)
		}
	})
}

func TestAnAnswerThatIsReadSlowlyStillShowsWhatItTookToMake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, gate := adaptive(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(time.Second)
			_, _ = io.WriteString(w, strings.Repeat("x", 4<<10))
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		h.ServeHTTP(stalledClient{httptest.NewRecorder(), ctx}, request("GET /"))
		equal(t, "baseline", gate.Stats().Endpoints[0].Baseline, time.Second)
	})
}

func TestEndpointsAreLearntOrNamedAtEveryStage(t *testing.T) {
	auto, byTenant := slots("auto", admission.ByGlobal, budget.Auto), slots("auto", admission.ByGlobal, budget.Auto)
	byTenant.ShareBy = admission.ByIdentity("tenant")
	for name, c := range map[string]httpguard.Config{
		"source":   {Policy: admission.Policy{NoDefaults: true, Limits: limits(auto)}, Routes: []httpguard.Route{{Name: "api"}}},
		"identity": {Policy: admission.Policy{NoDefaults: true, Limits: limits(byTenant)}, Routes: []httpguard.Route{{Name: "api"}}},
		"route":    routes(httpguard.Route{Name: "api", Limits: limits(auto)}),
	} {
		g := newRig(t, c, httpguard.WithEndpoint(func(r *http.Request) string { return r.Header.Get("Operation") }))
		s := inMemory(t, g.Wrap(g.Route("api")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			httpguard.Identify(w, r, keying.ID("tenant", "acme"))
		}))))
		for n := range 50 {
			s.want(http.StatusOK, fmt.Sprintf("GET /users/%d/posts", n), fromNetwork(n))
			s.want(http.StatusOK, "POST /graphql", fromNetwork(n), header("Operation", "search"))
		}
		endpoints := g.Gate().Stats().Endpoints
		for _, want := range []string{"GET /users/*/posts", "search"} {
			if !slices.ContainsFunc(endpoints, func(e admission.EndpointStats) bool { return e.Name == want && e.Admitted > 30 }) {
				t.Errorf("%s: no %s in %+v", name, want, endpoints)
			}
		}
	}
}
