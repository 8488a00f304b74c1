package admin_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

// A shop is an HTTP guard around some work, and its handler.
type shop struct {
	*rig
	server http.Handler
}

type arrivalKey struct{}

func newShop(t *testing.T, c httpguard.Config, work func(*http.Request)) *shop {
	t.Helper()
	quiet := slog.New(slog.DiscardHandler)
	r := &rig{TB: t}
	r.brake, _ = admission.NewBrake(t.Context(), admission.BrakeConfig{Logger: quiet})
	c.NoDefaults = true
	g, err := httpguard.New(c, admission.WithBrake(r.brake), admission.WithLogger(quiet))
	if err != nil {
		t.Fatal(err)
	}
	r.web = g.Gate()
	r.handler, err = admin.New(admin.Config{Gates: []*admission.Gate{r.web}, Allow: []string{"127.0.0.1"}, Token: testToken(t), Logger: quiet})
	if err != nil {
		t.Fatal(err)
	}
	return &shop{r, g.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		*r.Context().Value(arrivalKey{}).(*time.Time) = time.Now()
		work(r)
	}))}
}

// A response is a real one. Waited is the time until the handler began, or the refusal.
type response struct {
	Status      int
	Code, Limit string
	Retry       float64 `json:"retry_after"`
	Waited      time.Duration
}

func (s *shop) get(addr, target string, header ...string) response {
	sent, began := time.Now(), new(time.Time)
	r := httptest.NewRequestWithContext(context.WithValue(context.Background(), arrivalKey{}, began), http.MethodGet, target, nil)
	r.RemoteAddr = addr + ":4000"
	for pair := range slices.Chunk(header, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	w := serve(s.server, r)
	got := response{Status: w.Code, Waited: began.Sub(sent)}
	if began.IsZero() {
		_ = json.Unmarshal(w.Body.Bytes(), &got) // a cached answer has no body
		got.Waited = time.Since(sent)
	}
	return got
}

type verdict struct {
	Outcome, Reason, Limit, Endpoint string

	Retry   float64 `json:"retry_seconds"`
	Wait    float64 `json:"wait_seconds"`
	MaxWait float64 `json:"max_wait_seconds"`
	Shed    float64 `json:"shed_share"`
}

// foretell returns the worst verdict of a look-up.
func (r *rig) foretell(query map[string]any) verdict {
	r.Helper()
	body, _ := json.Marshal(query)
	var found struct {
		Outcome  string
		Refused  bool
		Verdicts []verdict
	}
	if err := json.Unmarshal(r.call("lookup", string(body), 200).Body.Bytes(), &found); err != nil || len(found.Verdicts) == 0 {
		r.Fatalf("%s: no verdict: %v", body, err)
	}
	v := found.Verdicts[0]
	if found.Outcome != v.Outcome || found.Refused != (v.Outcome == "shed" || v.Outcome == "refused") {
		r.Errorf("%s: the answer disagrees with itself: %+v", body, found)
	}
	return v
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func drawLimit(r *rand.Rand, name string) admission.Limit {
	l := admission.Limit{Name: name, By: pick(r, admission.ByAddress, admission.ByNetwork, admission.ByGlobal, byTenant, admission.ByIdentity("key"))}
	switch r.IntN(7) {
	case 0:
		l.Rate, l.Burst = budget.PerSecond(1+r.IntN(2)), 2+r.IntN(2)
	case 1:
		l.Rate, l.Burst, l.Wait, l.MaxWaiting = budget.PerSecond(1), 2, 3*time.Second, pick(r, 1, 100)
	case 2:
		l.Window, l.Kind = budget.PerMinute(10+r.IntN(30)), pick(r, admission.Sliding, "")
	case 3:
		l.Window = budget.PerMinute(20)
		if l.By != admission.ByGlobal {
			l.Ban = 20 * time.Second
		}
	case 4:
		l.Concurrency = 1 + r.IntN(2)
	case 5:
		l.By, l.Concurrency, l.Wait = admission.ByGlobal, 1, pick(r, 200*time.Millisecond, 5*time.Second)
	default:
		l.Window, l.Mode = budget.PerMinute(3), admission.Shadow
	}
	return l
}

func drawConfig(r *rand.Rand) (c httpguard.Config) {
	c.Identities = map[string]httpguard.Source{"tenant": {Header: "X-Tenant", IgnoreCase: true}, "key": {Query: "key"}}
	c.Deny = []string{"198.51.100.9"}
	c.Limits = []admission.Limit{
		{Name: "floor", By: admission.ByAddress, Rate: budget.PerSecond(1000)},
		{Name: "pair", By: admission.ByAll(byTenant, admission.ByIdentity("key")), Rate: budget.PerSecond(1000)},
		drawLimit(r, "first"), drawLimit(r, "second"),
	}
	c.Routes = []httpguard.Route{
		{Name: "export", Match: []string{"/export"}, Cost: 2, Limits: []admission.Limit{drawLimit(r, "exports")}},
		{Name: "pay", Match: []string{"/pay"}, Class: admission.Critical},
		{Name: "staff", Match: []string{"/staff"}, Allow: []string{"192.0.2.1"}, StayOpen: true, Priority: keying.PriorityHigh},
	}
	return c
}

// agrees reports whether a response is the one foretold. A forecast of a line is sure only
// of that line: where it ends, and what the request meets then, depend on the others.
func (v verdict) agrees(got response) bool {
	switch v.Outcome {
	case "served":
		return got.Status == http.StatusOK && got.Waited == 0
	case "waits":
		return got.Waited > 0
	case "shed":
		return got.Code == v.Reason && got.Limit == v.Limit || v.Reason == "overloaded" && got.Waited > 0
	}
	startsBan := got.Code == "banned" && v.Reason == "rate_limited"
	sameTime := v.Retry == 0 || math.Ceil(v.Retry) == got.Retry
	return startsBan || got.Waited > 0 || got.Code == v.Reason && got.Limit == v.Limit && sameTime
}

func TestAVerdictIsTheNextResponse(t *testing.T) {
	foretold, right := map[string]int{}, map[string]int{}
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 27))
			takes := time.Duration(pick(r, 3, 130, 700, 1900)) * time.Millisecond
			s := newShop(t, drawConfig(r), func(*http.Request) { time.Sleep(takes) })
			draw := func() (addr, target, tenant string) {
				addr = pick(r, "192.0.2.1", "192.0.2.1", "192.0.2.1", "192.0.2.2", "192.0.2.2", "203.0.113.5", "203.0.113.5", "198.51.100.9")
				return addr, pick(r, "/", "/", "/export", "/export", "/pay", "/staff") + pick(r, "?key=a%40b", "?key=c"), pick(r, "acme", "Acme", "globex")
			}
			var others sync.WaitGroup
			defer others.Wait()
			for step := range 40 {
				for range r.IntN(4) {
					addr, target, tenant := draw()
					others.Go(func() { s.get(addr, target, "X-Tenant", tenant) })
					time.Sleep(time.Duration(1 + r.Int64N(int64(200*time.Millisecond))))
				}
				time.Sleep(50 * time.Millisecond)
				if step >= 36 {
					s.call("brake", fmt.Sprintf(`{"actor":"a","reason":"r","mode":%q%s}`, pick(r, "drain", "released"), pick(r, "", `,"tenant":"acme"`, `,"tenant":"Acme"`)), 200)
				}
				synctest.Wait()
				addr, target, tenant := draw()
				v := s.foretell(map[string]any{"address": addr, "client": tenant, "route": "GET " + target})
				got := s.get(addr, target, "X-Tenant", tenant)
				if !v.agrees(got) {
					t.Errorf("seed %d, step %d: foretold %+v, and got %+v", seed, step, v, got)
				}
				foretold[v.Outcome]++
				if isServed := v.Outcome == "served" || v.Outcome == "waits"; isServed == (got.Status == http.StatusOK) {
					right[v.Outcome]++
				}
			}
		})
	}
	t.Logf("foretold %v, of which ended so %v", foretold, right)
	for _, outcome := range []string{"served", "waits", "shed", "refused"} {
		if foretold[outcome] < 50 || 10*right[outcome] < 9*foretold[outcome] {
			t.Errorf("%s: foretold %d times, and %d ended so", outcome, foretold[outcome], right[outcome])
		}
	}
}

func TestAWaitThatCannotBeMetIsARefusal(t *testing.T) {
	for name, c := range map[string]struct {
		limit    admission.Limit
		outcomes []string // as each further request comes, 0.3 s after the last
		status   int
	}{
		"a rate": {admission.Limit{Name: "l", By: admission.ByAddress, Rate: budget.PerSecond(1), Burst: 1, Wait: 2 * time.Second}, []string{"served", "waits", "waits", "refused"}, 429},
		"a slot": {admission.Limit{Name: "l", By: admission.ByGlobal, Concurrency: 1, Wait: 200 * time.Millisecond}, []string{"served", "shed", "shed"}, 503},
	} {
		synctest.Test(t, func(t *testing.T) {
			var config httpguard.Config
			config.Limits = []admission.Limit{c.limit}
			s := newShop(t, config, func(*http.Request) { time.Sleep(4 * time.Second) })
			last := make([]response, len(c.outcomes))
			var clients sync.WaitGroup
			for i, want := range c.outcomes {
				if v := s.foretell(map[string]any{"client": "192.0.2.1"}); v.Outcome != want || want == "waits" && v.Wait == 0 {
					t.Errorf("%s: request %d: %+v, want %s", name, i, v, want)
				}
				clients.Go(func() { last[i] = s.get("192.0.2.1", "/") })
				time.Sleep(300 * time.Millisecond)
			}
			clients.Wait()
			if got := last[len(last)-1]; got.Status != c.status {
				t.Errorf("%s: the last got %+v", name, got)
			}
		})
	}
}

func TestAnOverloadIsToldAsItIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c httpguard.Config
		c.Limits = []admission.Limit{{Name: "server", By: admission.ByGlobal, Concurrency: budget.Auto}}
		workers := make(chan struct{}, 2)
		s := newShop(t, c, func(r *http.Request) {
			if r.URL.Path == "/search" {
				workers <- struct{}{}
				time.Sleep(50 * time.Millisecond)
				<-workers
			}
			time.Sleep(time.Millisecond)
		})
		for i := range 60 {
			s.get(fmt.Sprintf("10.0.%d.1", i), "/search")
			s.get(fmt.Sprintf("10.0.%d.1", i), "/home")
		}
		flood, stop := context.WithCancel(t.Context())
		var loops sync.WaitGroup
		for i := range 60 {
			loops.Go(func() {
				for flood.Err() == nil {
					time.Sleep(time.Duration(1000+37*i) * time.Microsecond)
					s.get("203.0.113.7", "/search")
				}
			})
		}
		time.Sleep(40 * time.Second)

		ask := func(addr, route string) verdict { return s.foretell(map[string]any{"client": addr, "route": route}) }
		for i := range 20 {
			for _, route := range []string{"", "GET /search"} {
				if v := ask("203.0.113.7", route); v.Outcome != "shed" || v.Limit != "server" || v.Endpoint != "GET /search" {
					t.Errorf("the heavy client, on %q: %+v", route, v)
				}
			}
			if v, got := ask("203.0.113.7", "/home"), s.get("203.0.113.7", "/home"); v.Outcome != "served" || !v.agrees(got) {
				t.Errorf("the heavy client, on a healthy endpoint: foretold %+v, and got %+v", v, got)
			}
			light := fmt.Sprintf("10.1.%d.1", i)
			if v, got := ask(light, "/search"), s.get(light, "/search"); v.Outcome == "shed" || got.Status != http.StatusOK {
				t.Errorf("a light client: foretold %+v, and got %+v", v, got)
			}
			time.Sleep(317 * time.Millisecond)
		}
		s.call("status", "", 200, `"overload":{"cause":"latency"`, `"networks":[{"network":"203.0.113.0/24"`, `"high":0,"normal":`)
		past := s.history().Gates["http"]
		if n := len(past.Served) - 1; n < 45 || past.Served[n] < 30 || past.Refused[n] < 3*past.Served[n] || past.Refused[0] > 0 {
			t.Errorf("the history is %+v", past)
		}

		stop()
		loops.Wait()
		time.Sleep(30 * time.Second)
		if status := s.call("status", "", 200).Body.String(); strings.Contains(status, `"overload":`) || strings.Contains(status, "203.0.113") {
			t.Errorf("half a minute after the last request: %s", status)
		}
	})
}

func TestAnIdentityIsLookedUpAsItWasSent(t *testing.T) {
	for _, c := range []struct {
		source         httpguard.Source
		target, header string
		spellings      []string
	}{
		{httpguard.Source{Header: "X-Org", IgnoreCase: true}, "/", "X-Org: ACME", []string{"Acme", "acme", "x-org: Acme"}},
		{httpguard.Source{Bearer: true}, "/", "Authorization: Bearer k-123", []string{"Bearer k-123", "k-123", "Authorization: bearer k-123"}},
		{httpguard.Source{BasicUser: true}, "/", "Authorization: Basic YW5uOnB3", []string{"Basic YW5uOnB3", "ann"}},
		{httpguard.Source{Cookie: "sid"}, "/", `Cookie: a=b; sid="x%2Fy"`, []string{"x%2Fy", "x/y", "sid=x%2Fy"}},
		{httpguard.Source{Query: "user"}, "/?user=ann%40shop.example", "", []string{"ann%40shop.example", "ann@shop.example", "user=ann%40shop.example"}},
		{httpguard.Source{Path: "org", IgnoreCase: true}, "/orgs/B%C3%BCro/x", "", []string{"B%C3%BCro", "büro"}},
	} {
		config := httpguard.Config{Identities: map[string]httpguard.Source{"key": c.source}, Routes: []httpguard.Route{{Name: "orgs", Match: []string{"/orgs/{org}/"}}}}
		config.Limits = []admission.Limit{
			{Name: "address", By: admission.ByAddress, Window: budget.PerHour(100)},
			{Name: "calls", By: admission.ByIdentity("key"), Window: budget.PerMinute(2)},
		}
		s := newShop(t, config, func(*http.Request) {})
		var header []string
		if c.header != "" {
			header = strings.Split(c.header, ": ")
		}
		for _, sent := range c.spellings {
			if got := []int{s.get("192.0.2.1", c.target, header...).Status, s.get("192.0.2.1", c.target, header...).Status}; got[0]+got[1] != 400 {
				t.Errorf("before %q: %v", sent, got)
			}
			if v := s.foretell(map[string]any{"client": sent}); v.Outcome != "refused" || v.Limit != "calls" {
				t.Errorf("%q: %+v", sent, v)
			}
			s.call("reset", fmt.Sprintf(`{"actor":"a","limit":"calls","identity":%q}`, sent), 200, `"forgiven":2`)
			s.call("reset", fmt.Sprintf(`{"actor":"a","limit":"calls","client":%q}`, sent), 200, `"forgiven":0`)
		}
	}
}

func TestATenantIsBrakedAsItWasSent(t *testing.T) {
	c := httpguard.Config{Identities: map[string]httpguard.Source{"tenant": {Header: "X-Tenant", IgnoreCase: true}}}
	c.Limits = []admission.Limit{
		{Name: "address", By: admission.ByAddress, Window: budget.PerMinute(9)},
		{Name: "calls", By: byTenant, Window: budget.PerMinute(9)},
	}
	s := newShop(t, c, func(*http.Request) {})
	for _, step := range []struct{ mode, want string }{{"drain", "braked"}, {"released", ""}} {
		s.call("brake", `{"actor":"a","reason":"r","tenant":"Acme","mode":"`+step.mode+`"}`, 200, `"changed":true`)
		if v, got := s.foretell(map[string]any{"client": "ACME"}), s.get("192.0.2.1", "/", "X-Tenant", "ACME"); v.Reason != step.want || got.Code != step.want {
			t.Errorf("after %s: foretold %+v, and got %+v", step.mode, v, got)
		}
	}
}

func TestALookUpOfARoute(t *testing.T) {
	c := httpguard.Config{Identities: map[string]httpguard.Source{"key": {Query: "key"}}, Routes: []httpguard.Route{
		{Name: "login", Match: []string{"GET /login"}, Limits: []admission.Limit{
			{Name: "tries", By: admission.ByAddress, Window: budget.PerMinute(1)},
			{Name: "keys", By: admission.ByIdentity("key"), Window: budget.PerMinute(9)},
		}},
		{Name: "probe", Match: []string{"/up"}, Class: admission.Isolated, CacheStatus: true, Limits: []admission.Limit{
			{Name: "probes", By: admission.ByAddress, Window: budget.PerMinute(1)},
		}},
	}}
	s := newShop(t, c, func(*http.Request) {})
	for _, target := range []string{"/login", "/up", "/up"} {
		s.get("192.0.2.1", target)
	}
	for route, want := range map[string]string{
		"": "refused", "login": "refused", "get /login HTTP/1.1": "refused", "https://shop.example/x/../login": "refused",
		"POST /login": "served", "/": "served", "/up": "cached",
	} {
		if v := s.foretell(map[string]any{"client": "192.0.2.1", "route": route}); v.Outcome != want {
			t.Errorf("%q: %+v, want %s", route, v, want)
		}
	}
	s.call("lookup", `{"client":"192.0.2.1"}`, 200, `"routes":["login"],"outcome":"refused"`, `"routes":[""],"outcome":"served"`)
	s.call("lookup", `{"client":"192.0.2.1","route":"logn"}`, 400, `is not among [\"login\" \"probe\"]`)
	s.call("lookup", `{"client":"192.0.2.1","route":"/login?key=a&key=b"}`, 400, "cannot decode its key")
	s.call("lookup", `{"identities":{"key":"100%"}}`, 400, "as it was sent")
	s.call("status", "", 200, `"admitted":3,"refused":0`) // a cached answer is no refusal
}

func TestAMistypedAddressIsNoTenant(t *testing.T) {
	r := newRig(t)
	for _, text := range []string{"203.0.113", "203.0.113.7,", "203.0.113.o7", "2o3.0.113.7", "203,0,113,7", "2001:db8:::7", "2001:db8::g", "2001:db8:0:0:7"} {
		r.call("lookup", fmt.Sprintf(`{"client":%q}`, text), 400, "client: ")
	}
	for _, text := range []string{"acme", "42", "v1.2.3", "team::ops", "2030-01-30", "02:00:5e:10:00:01", "a.b.example.com", "db:1:2"} {
		r.call("lookup", fmt.Sprintf(`{"client":%q}`, text), 200)
	}
	r, _ = withPolicy(t, admission.Policy{Deny: []string{"203.0.113.7"}})
	r.call("lookup", `{"client":"203.o"}`, 400, "only an address can be looked up")
}
