package httpguard_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/keying"
)

func TestZeroConfigEnforcesTheDefaults(t *testing.T) {
	s := inMemory(t, newRig(t, httpguard.Config{}).Wrap(echoStatus))
	s.want(413, "POST /", sized(1<<20+1))
	for range admission.DefaultLimits()[0].Burst {
		s.send(request("GET /"))
	}
	s.want(429, "GET /", header("X-Forwarded-For", "203.0.113.7"))
	s.want(200, "GET /", from("198.51.100.1"))
}

func TestARequestCostsOneAllocationAndItsHeadersTwo(t *testing.T) {
	oneLimit := shared(window("address", admission.ByAddress, 5000))
	oneLimit.WriteTimeout = budget.None
	with := func(h ...httpguard.QuotaHeaders) httpguard.Config { return httpguard.Config{QuotaHeaders: h} }
	for name, c := range map[string]struct {
		config          httpguard.Config
		metrics, braked bool
		want            float64
	}{
		"nothing held":          {config: oneLimit, want: 0},
		"zero config":           {want: 1},
		"metrics":               {config: oneLimit, metrics: true, want: 1},
		"a brake":               {metrics: true, braked: true, want: 1},
		"X-RateLimit":           {config: with(httpguard.XRateLimit), metrics: true, want: 3},
		"everything":            {config: with(httpguard.XRateLimit, httpguard.IETFDraft12), metrics: true, braked: true, want: 3},
		"a route with patterns": {config: routes(httpguard.Route{Name: "items", Match: []string{"/items/{id}"}}), want: 1},
	} {
		for _, r := range []*http.Request{request("GET /items/7", from("2001:db8::7")), request("PUT /other", sized(10))} {
			var opts []admission.Option
			if c.braked {
				opts = append(opts, admission.WithBrake(new(admission.Brake)))
			}
			g, w := newRig(t, c.config, opts...), httptest.NewRecorder()
			if c.metrics {
				engine.Of(g.Gate()).CountOutcomes()
			}
			h := g.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			equal(t, name, leastAllocs(func() { clear(w.Header()); h.ServeHTTP(w, r) }), c.want)
			equal(t, "the answer", w.Body.String(), "")
		}
	}
}

// leastAllocs is not a mean, since under the race detector pools drop items at random.
func leastAllocs(f func()) float64 {
	least := testing.AllocsPerRun(1, f)
	for range 50 {
		least = min(least, testing.AllocsPerRun(1, f))
	}
	return least
}

func TestWhoIsTheClient(t *testing.T) {
	const xff = "X-Forwarded-For"
	local := keying.Proxies{TrustedProxies: []string{loopback}}
	with := func(change func(*keying.Proxies)) keying.Proxies {
		p := local
		change(&p)
		return p
	}
	chain := header(xff, "192.0.2.1,203.0.113.7,198.51.100.10")
	for name, c := range map[string]struct {
		proxies keying.Proxies
		headers []tweak
		charged string
	}{
		"a port":            {local, []tweak{header(xff, "203.0.113.7:50001")}, "203.0.113.7"},
		"IPv6 with a port":  {local, []tweak{header(xff, "[2001:db8::7]:443")}, "2001:db8::7"},
		"an untrusted peer": {keying.Proxies{}, []tweak{header(xff, "203.0.113.7"), header("CF-Connecting-IP", "203.0.113.7")}, loopback},
		"two lines":         {local, []tweak{header(xff, "192.0.2.1"), header(xff, "203.0.113.7")}, "203.0.113.7"},
		"another header":    {local, []tweak{header("Forwarded", "for=192.0.2.1"), header(xff, "203.0.113.7")}, "203.0.113.7"},
		"no header":         {local, nil, loopback},
		"mapped":            {local, []tweak{header(xff, "::ffff:192.0.2.1")}, "192.0.2.1"},
		"NAT64":             {local, []tweak{header(xff, "64:ff9b::c000:201")}, "192.0.2.1"},
		"a hop count":       {with(func(p *keying.Proxies) { p.ProxyHops = 2 }), []tweak{chain}, "203.0.113.7"},
		"a trusted balancer": {
			keying.Proxies{TrustedProxies: []string{loopback, "198.51.100.10"}}, []tweak{chain}, "203.0.113.7",
		},
		"always a port": {
			with(func(p *keying.Proxies) { p.ClientHeader = "CloudFront-Viewer-Address" }),
			[]tweak{header("CloudFront-Viewer-Address", "192.0.2.9:4321")}, "192.0.2.9",
		},
	} {
		t.Run(name, func(t *testing.T) {
			config := shared(window("address", admission.ByAddress, 5))
			config.Proxies = c.proxies
			g := newRig(t, config)
			onSocket(t, g.Wrap(echoStatus)).want(200, "GET /", c.headers...)
			equal(t, "tokens left to "+c.charged, g.left("address", c.charged), 4)
		})
	}
}

func TestListsMatchTheResolvedClient(t *testing.T) {
	c := httpguard.Config{Proxies: keying.Proxies{TrustedProxies: []string{loopback}}}
	c.Deny = []string{"127.0.0.0/8", "192.0.2.1"}
	s := onSocket(t, newRig(t, c).Wrap(echoStatus))
	s.want(200, "GET /", header("X-Forwarded-For", "203.0.113.7"))
	s.want(403, "GET /", header("X-Forwarded-For", "64:ff9b::c000:201"))
}

func TestUnixSocketPeers(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("socket paths are short or missing elsewhere")
	}
	for trusted, second := range map[bool]int{true: 200, false: 429} {
		c := shared(window("address", admission.ByAddress, 1))
		c.TrustUnixSocket = trusted
		path := filepath.Join(t.TempDir(), "s")
		s := onSocket(t, newRig(t, c).Wrap(echoStatus), func(s *httptest.Server) {
			s.Listener.Close()
			var err error
			if s.Listener, err = net.Listen("unix", path); err != nil {
				t.Fatal(err)
			}
		})
		s.URL = "http://socket"
		s.Client().Transport.(*http.Transport).DialContext = func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", path)
		}
		s.want(200, "GET /", header("X-Forwarded-For", "203.0.113.7"))
		s.want(second, "GET /", header("X-Forwarded-For", "203.0.113.8"))
	}
}

func TestUntrustedHeadersAreCountedAndWarnedAboutOnce(t *testing.T) {
	var log strings.Builder
	g := newRig(t, httpguard.Config{}, admission.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	s := inMemory(t, g.Wrap(echoStatus))
	for _, peer := range []string{"10.1.2.3", "10.1.2.3", "198.51.100.1"} {
		s.want(200, "GET /", from(peer), header("X-Forwarded-For", "203.0.113.7"))
	}
	equal(t, "untrusted headers", g.Gate().Stats().UntrustedHeaders, 2)
	equal(t, "warnings", strings.Count(log.String(), "trusted_proxies"), 1)
	if strings.Contains(log.String(), "10.1.2") || strings.Contains(log.String(), "203.0.113") {
		t.Errorf("the log shows an address: %s", &log)
	}
}

func TestUpdateKeepsWhatWasSpentAndIsAllOrNothing(t *testing.T) {
	g := newRig(t, shared(window("address", admission.ByAddress, 10)))
	s := inMemory(t, g.Wrap(echoStatus))
	for range 4 {
		s.want(200, "GET /")
	}
	three := shared(window("address", admission.ByAddress, 3))
	badPattern, badLimit := three, shared(admission.Limit{Name: "address"})
	badPattern.Routes, badLimit.MaxBody = []httpguard.Route{{Name: "bad", Match: []string{"/*"}}}, 1
	if g.Update(badPattern) == nil || g.Update(badLimit) == nil {
		t.Fatal("a bad config was accepted")
	}
	s.want(200, "POST /", sized(2))
	if err := g.Update(three); err != nil {
		t.Fatal(err)
	}
	s.want(429, "GET /")
}

func TestUpdatesUnderLoadNeverMixTwoPolicies(t *testing.T) {
	named := func(name string) httpguard.Config {
		c := routes(httpguard.Route{Name: name, Match: []string{"/"}})
		c.Limits, c.NoDefaults = limits(slots("server", admission.ByGlobal, 100)), true
		return c
	}
	g := newRig(t, named("a"))
	s := inMemory(t, g.Wrap(echoStatus))
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 300 {
				s.want(200, "GET /")
			}
		})
	}
	for i := range 100 {
		if err := g.Update(named([]string{"b", "a"}[i%2])); err != nil {
			t.Error(err)
		}
	}
	wg.Wait()
	equal(t, "in flight", g.limit("server").InFlight, 0)
}

func TestShadowModeRelaxesNeitherBodyCapsNorAllowLists(t *testing.T) {
	c := shared(window("address", admission.ByAddress, 1))
	c.Mode, c.MaxBody, c.QuotaHeaders = admission.Shadow, 10, []httpguard.QuotaHeaders{httpguard.XRateLimit}
	c.Routes = []httpguard.Route{{Name: "ops", Match: []string{"/ops"}, Allow: []string{"10.0.0.1"}}}
	g := newRig(t, c)
	s := inMemory(t, g.Wrap(readBody))
	s.want(200, "GET /")
	equal(t, "a shadowed limit's header", s.want(200, "GET /").header.Get("X-RateLimit-Remaining"), "")
	equal(t, "would be refused", g.route("").WouldRefuse[admission.RateLimited], 1)
	s.want(413, "POST /", sized(11))
	s.want(413, "POST /", sized(11), chunked)
	s.want(403, "GET /ops")
}

func TestOutcomesAreCountedOnceAskedFor(t *testing.T) {
	holdsNothing := shared(window("address", admission.ByAddress, 100))
	holdsNothing.WriteTimeout = budget.None
	for name, c := range map[string]httpguard.Config{"with a ticket": {}, "with none": holdsNothing} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, c)
			engine.Of(g.Gate()).CountOutcomes()
			s := inMemory(t, g.Wrap(echoStatus))
			s.want(200, "GET /")
			s.want(302, "GET /?status=302")
			s.want(404, "GET /?status=404")
			s.want(502, "POST /?status=502", sized(10))
			panicking := inMemory(t, g.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				equal(t, "in flight in the handler", g.route("").InFlight, 1)
				panic("boom")
			})))
			equal(t, "the panic", panicOf(func() { panicking.want(0, "GET /") }), "boom")
			got := g.route("")
			equal(t, "OK, client errors, server errors", [3]uint64{got.OK, got.ClientError, got.ServerError}, [3]uint64{2, 1, 2})
			equal(t, "in flight", got.InFlight, 0)
		})
	}
}

func TestARequestWithNoTicketIsCountedOnce(t *testing.T) {
	c := shared(window("address", admission.ByAddress, 1))
	c.WriteTimeout = budget.None
	g := newRig(t, c)
	engine.Of(g.Gate()).CountOutcomes()
	s := inMemory(t, g.Wrap(echoStatus))
	s.want(404, "GET /?status=404")
	s.want(429, "GET /")
	if err := g.Gate().SetShadow("address", true); err != nil {
		t.Fatal(err)
	}
	s.want(502, "GET /?status=502")
	got := g.route("")
	equal(t, "OK, client errors, server errors", [3]uint64{got.OK, got.ClientError, got.ServerError}, [3]uint64{0, 1, 0})
	equal(t, "refused, and would be", [2]uint64{got.Refused[admission.RateLimited], got.WouldRefuse[admission.RateLimited]}, [2]uint64{1, 1})
}

func setBrake(t *testing.T, b *admission.Brake, mode admission.BrakeMode, tenant string) {
	t.Helper()
	if err := b.Set(t.Context(), admission.BrakeChange{Mode: mode, Tenant: tenant, Actor: "ops", Reason: "drill"}); err != nil {
		t.Fatal(err)
	}
}

func newBrake(t *testing.T) *admission.Brake {
	t.Helper()
	b, err := admission.NewBrake(t.Context(), admission.BrakeConfig{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestTheBrakeClosesAllButOpenRoutes(t *testing.T) {
	brake := newBrake(t)
	g := newRig(t, routes(
		httpguard.Route{Name: "export", Match: []string{"/export"}, StayOpen: true},
		httpguard.Route{Preset: httpguard.Health, Match: []string{"GET /healthz"}},
	), admission.WithBrake(brake))
	s := inMemory(t, g.Wrap(identifyAs("tenant")))

	setBrake(t, brake, admission.BrakeDrain, "acme")
	equal(t, "code", s.want(503, "GET /?id=acme").problem(t).Code, "braked")
	s.want(200, "GET /?id=other")
	s.want(200, "GET /export?id=acme")

	setBrake(t, brake, admission.BrakeDrain, "")
	if a := s.want(503, "GET /"); strings.Contains(a.body, "drill") {
		t.Errorf("the operator's reason reached the client: %s", a.body)
	}
	s.want(200, "GET /export")
	s.want(200, "GET /healthz")
	s.want(503, "GET /x/../export")

	setBrake(t, brake, admission.BrakeReleased, "")
	s.want(200, "GET /")
}

func TestStopNowCancelsActiveWorkAndIsNoFailure(t *testing.T) {
	brake := newBrake(t)
	g := newRig(t, shared(failures("failures", admission.ByAddress, 5)), admission.WithBrake(brake))
	inMemory(t, g.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		setBrake(t, brake, admission.BrakeDrain, "")
		equal(t, "the context's error while draining", r.Context().Err(), nil)
		setBrake(t, brake, admission.BrakeStopNow, "")
		eventually(t, "the context is cancelled", func() bool { return r.Context().Err() != nil })
		if _, ok := errors.AsType[*admission.BrakeError](context.Cause(r.Context())); !ok {
			t.Errorf("the cause is %v, want the brake", context.Cause(r.Context()))
		}
	}))).want(200, "GET /")
	equal(t, "failures left", g.left("failures", client), 5)
}

func TestACriticalRequestMustPassTheCheck(t *testing.T) {
	c := shared(admission.Limit{Name: "server", By: admission.ByGlobal, Window: budget.PerMinute(3), Reserve: budget.Reserve{Count: 2}})
	c.Routes = []httpguard.Route{{Name: "renew", Match: []string{"PUT /leases/{id}"}, Class: admission.Critical}}
	s := inMemory(t, newRig(t, c, httpguard.WithCriticalCheck(func(r *http.Request, route string) bool {
		return route == "renew" && r.Header.Get("Mac") == "good"
	})).Wrap(echoStatus))
	s.want(200, "GET /")
	s.want(429, "GET /", header("Mac", "good"))
	s.want(429, "PUT /leases/1", header("Mac", "bad"))
	s.want(200, "PUT /leases/1", header("Mac", "good"))
}

func TestThePublicCannotSpendTheOperatorsBudget(t *testing.T) {
	s := inMemory(t, newRig(t, routes(httpguard.Route{
		Name: "ops", Match: []string{"/ops/"}, Class: admission.Isolated, Allow: []string{"2001:db8::1"},
		Limits: limits(window("ops", admission.ByGlobal, 1)),
	})).Wrap(echoStatus))
	s.want(403, "GET /ops/")
	s.want(403, "GET /ops/", from("2001:db8::2"))
	s.want(200, "GET /ops/", from("2001:db8::1"))
}

func TestExemptAddressesSkipOnlyTheLimitsBySource(t *testing.T) {
	c := shared(window("address", admission.ByAddress, 1), window("server", admission.ByGlobal, 2))
	c.Exempt = []string{client}
	s := inMemory(t, newRig(t, c).Wrap(echoStatus))
	s.want(200, "GET /")
	s.want(200, "GET /")
	equal(t, "limit", s.want(429, "GET /").problem(t).Limit, "server")
}

func TestTheServersRequestLearnsThePatternAndTheForm(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /files/{id}", func(_ http.ResponseWriter, r *http.Request) {
		equal(t, "parsing", r.ParseMultipartForm(0), nil)
	})
	r := request("POST /files/1", header("Content-Type", "multipart/form-data; boundary=b"), chunked)
	r.Body = io.NopCloser(strings.NewReader("--b\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n--b--\r\n"))
	inMemory(t, newRig(t, httpguard.Config{}).Wrap(mux)).send(r)
	equal(t, "pattern", r.Pattern, "POST /files/{id}")
	if r.MultipartForm == nil {
		t.Error("the server would never remove the form's temporary files")
	}
}
