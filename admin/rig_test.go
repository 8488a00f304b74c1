package admin_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
)

const secret = "only-for-this-test-0123456789"

// A rig is a handler over two gates, "http" and "udp", that share a brake.
type rig struct {
	testing.TB
	handler   *admin.Handler
	web, udp  *admission.Gate
	brake     *admission.Brake
	networks  admin.Networks
	log       bytes.Buffer // the handler's own
	reloadErr atomic.Pointer[error]
	reloaders []string
}

func testToken(tb testing.TB) admin.Token {
	tb.Helper()
	tb.Setenv("WEIR_TEST_TOKEN", secret)
	token, err := admin.TokenFromEnv("WEIR_TEST_TOKEN")
	if err != nil {
		tb.Fatal(err)
	}
	return token
}

func newGate(tb testing.TB, name string, opts ...admission.Option) *admission.Gate {
	tb.Helper()
	g, err := admission.New(admission.Policy{Deny: []string{"192.0.2.66"}, Limits: []admission.Limit{
		{Name: "address", By: admission.ByAddress, Window: budget.PerHour(2)},
		{Name: name + "-all", By: admission.ByGlobal, Window: budget.PerHour(1000)},
		{Name: "slots", By: admission.ByGlobal, Concurrency: 1000},
		{Name: "key", By: admission.ByIdentity("key"), Window: budget.PerHour(5), Plans: map[string]admission.Plan{"pro": {Window: budget.PerHour(50)}}},
	}}, append(opts, admission.WithName(name), admission.WithLogger(slog.New(slog.DiscardHandler)))...)
	if err != nil {
		tb.Fatal(err)
	}
	return g
}

func newRig(tb testing.TB) *rig {
	tb.Helper()
	return newRigWith(tb, testToken(tb))
}

func newRigWith(tb testing.TB, token admin.Token) *rig {
	tb.Helper()
	r := &rig{TB: tb}
	var err error
	if r.brake, err = admission.NewBrake(tb.Context(), admission.BrakeConfig{Logger: slog.New(slog.DiscardHandler)}); err != nil {
		tb.Fatal(err)
	}
	r.web = newGate(tb, "http", admission.WithBrake(r.brake), admission.WithObserver(r.networks.Observe))
	r.udp = newGate(tb, "udp", admission.WithBrake(r.brake))
	r.handler, err = admin.New(admin.Config{
		Gates: []*admission.Gate{r.web, r.udp}, Allow: []string{"127.0.0.0/24", "::1"}, Token: token,
		Hosts: []string{"Ops.example"}, Networks: &r.networks, Logger: slog.New(slog.NewTextHandler(&r.log, nil)),
		ReloadErr: func() error { return *cmp.Or(r.reloadErr.Load(), new(error)) },
		Reload: func(actor string) error {
			r.reloaders = append(r.reloaders, actor)
			return *cmp.Or(r.reloadErr.Load(), new(error))
		},
	})
	if err != nil {
		tb.Fatal(err)
	}
	return r
}

// request is an operator's: a POST if it has a body.
func request(path, body string) *http.Request {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req := httptest.NewRequest(method, "http://127.0.0.1:9090"+path, strings.NewReader(body))
	req.RemoteAddr = "127.0.0.1:50000"
	req.Header.Set("Authorization", "Bearer "+secret)
	return req
}

func serve(h http.Handler, req *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, req)
	return w
}

// expect makes a request, and checks its status and that its answer has each part.
func (r *rig) expect(req *http.Request, status int, parts ...string) *httptest.ResponseRecorder {
	r.Helper()
	w := serve(r.handler, req)
	if w.Code != status {
		r.Errorf("%s %s: status %d, want %d: %.300s", req.Method, req.URL.Path, w.Code, status, w.Body)
	}
	for _, part := range parts {
		if !strings.Contains(w.Body.String(), part) {
			r.Errorf("%s %s: no %s in %.2000s", req.Method, req.URL.Path, part, w.Body)
		}
	}
	return w
}

func (r *rig) call(endpoint, body string, status int, parts ...string) *httptest.ResponseRecorder {
	r.Helper()
	return r.expect(request("/api/v1/"+endpoint, body), status, parts...)
}

type noisy struct {
	Network  string
	Refusals int
}

func (r *rig) noisiest() []noisy {
	r.Helper()
	var status struct{ Networks struct{ Top []noisy } }
	if err := json.Unmarshal(r.call("status", "", 200).Body.Bytes(), &status); err != nil {
		r.Fatal(err)
	}
	return status.Networks.Top
}

// meets checks what a client's next request meets: "none", a reason, or "would " and a reason.
func (r *rig) meets(g *admission.Gate, addr, want string, ids ...keying.Identity) {
	r.Helper()
	ticket, d := g.Admit(admission.Request{Addr: netip.MustParseAddr(addr)})
	defer ticket.Done()
	if d.Reason == 0 {
		d = ticket.Identify(ids...)
	}
	got := d.Reason.String()
	if d.Shadow {
		got = "would " + got
	}
	if got != want {
		r.Errorf("%s on %s meets %s, want %s", addr, g.Name(), got, want)
	}
}

func (r *rig) logged(parts ...string) {
	r.Helper()
	for _, part := range parts {
		if !strings.Contains(r.log.String(), part) {
			r.Errorf("no %s in the log:\n%s", part, &r.log)
		}
	}
}

func (r *rig) neverLogged(parts ...string) {
	r.Helper()
	for _, part := range parts {
		if strings.Contains(r.log.String(), part) {
			r.Errorf("%s is in the log:\n%s", part, &r.log)
		}
	}
}
