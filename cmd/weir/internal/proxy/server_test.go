package proxy

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/testkit/testprog"
	"github.com/weir/weir/internal/testkit/testredis"
)

const (
	onceAnHour = "limits: [{name: once, by: address, window: 1/h}]"
	testSecret = "only-for-this-test-0123456789"
)

func TestTheUpstreamsRouterIsTakenToBeLenient(t *testing.T) {
	const login = `routes: [{name: login, match: ["POST /login"], ` + onceAnHour + `}]`
	lenient, strict := start(t, before(t, hello).with(t, "{"+login+"}")), start(t, before(t, hello).with(t, "{router_ignores: [], "+login+"}"))
	lenient.expect(t, "POST /login", 200)
	strict.expect(t, "POST /login", 200, 429)
	for _, path := range []string{"/LOGIN", "/login.json", "/login/"} {
		lenient.expect(t, "POST "+path, 429)
	}
	strict.expect(t, "POST /LOGIN", 200)
}

func TestIdentitiesThatThePolicyReadsAndBytesAreLimited(t *testing.T) {
	const byKey = "{identities: {key: {header: X-Api-Key}}, limits: [{name: a, by: identity.key, %s}]}"
	described := []string{"X-Forwarded-For: 192.0.2.1", "X-Forwarded-Method: GET", "X-Forwarded-Host: a", "X-Forwarded-Uri: /"}
	// With one byte left, the second request is admitted and its response is refused.
	kilobyte := func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 1000)) }
	for name, s := range map[string]Settings{
		"requests":     before(t, hello).with(t, fmt.Sprintf(byKey, "window: 1/h")),
		"bytes":        before(t, kilobyte).with(t, fmt.Sprintf(byKey, "window: 1001/h, unit: bytes")),
		"sub-requests": Settings{ForwardAuth: true}.with(t, fmt.Sprintf(byKey, "window: 1/h")),
	} {
		p := start(t, s)
		for i, key := range []string{"a", "a", "b"} {
			if got, body := p.ask(t, "GET /", append(described, "X-Api-Key: "+key)...); got != []int{200, 429, 200}[i] {
				t.Errorf("%s, request %d: got %d %s", name, i+1, got, body)
			}
			eventually(t, "the request has ended", func() bool {
				return !slices.ContainsFunc(p.guard.Gate().Stats().Routes, func(r admission.RouteStats) bool { return r.InFlight > 0 })
			})
		}
	}
}

func TestAReloadKeepsTheProxysDefaultsAndChecks(t *testing.T) {
	s := before(t, hello).with(t, "{"+onceAnHour+"}")
	p := start(t, s)
	p.expect(t, "GET /", 200, 429)

	for _, bad := range []string{"{name: u, by: identity.user, rate: 9/s}", "{name: u, by: address, rate: fast}"} {
		s.with(t, "{trusted_proxies: [127.0.0.1], limits: ["+bad+"]}")
		if err := p.watcher.Reload("test"); err == nil || p.peers.Load().trusted != nil {
			t.Fatalf("%s: got %v, and the trusted proxies are %v", bad, err, p.peers.Load().trusted)
		}
		p.expect(t, "GET /", 429)
	}

	s.with(t, "{}")
	eventually(t, "the change is seen", func() bool {
		status, _ := p.ask(t, "GET /")
		return status == http.StatusOK
	})
	if p.limit("server").Cap == 0 {
		t.Error("the server's cap is not auto")
	}
}

func TestWhatTheProxyCannotEnforceIsAnError(t *testing.T) {
	proxy, auth := before(t, hello), Settings{ForwardAuth: true}
	for _, c := range []struct {
		mode         Settings
		policy, want string
	}{
		{proxy, "limits: [{name: a, by: identity.user, rate: 1/s}]", `weir.yaml:2: http.limits[0].by: "identity.user": only Go code`},
		{proxy, "limits: [{name: a, by: address+identity.user, rate: 1/s}]", `http.limits[0].by: "identity.user"`},
		{proxy, "limits: [{name: a, by: global, concurrency: auto, share_by: identity.org}]", `http.limits[0].share_by: "identity.org"`},
		{proxy, "routes: [{name: r, match: [/], limits: [{name: a, by: address, rate: 1/s, unit: tokens}]}]", `http.routes[0].limits[0].unit: "tokens"`},
		{proxy, "identities: {k: {header: K}}, limits: [{name: a, by: identity.k, rate: 1/s, plans: {pro: {rate: 2/s}}}]", "http.limits[0].plans: only Go code"},
		{proxy, "routes: [{preset: webhook}]", "http.routes[0].match: is missing"},
		{proxy, "limits: [{name: a, by: address, rate: 1/s, scope: shared}]", "--redis URL"},
		{proxy, "countries: {deny: [AQ]}", "--geo FILE"},
		{auth, "limits: [{name: a, by: global, concurrency: auto}]", "http.limits[0].concurrency: needs to see a request end"},
		{auth, "limits: [{name: a, by: address, rate: 1/s, charge: failure}]", "http.limits[0].charge: needs"},
		{auth, "limits: [{name: a, by: address, rate: 1/s, unit: bytes}]", "http.limits[0].unit: needs"},
		{auth, "routes: [{preset: authentication, match: [/login]}]", "http.routes[0].preset: needs"},
		{auth, "max_body: 1MiB", "http.max_body: needs"},
	} {
		if _, err := Listen(filled(c.mode.with(t, "{"+c.policy+"}"))); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %s", c.policy, err, c.want)
		}
	}
}

func TestBadSettingsNameTheirFlag(t *testing.T) {
	for _, name := range []string{"WEIR_SECRET", "WEIR_SECRET_FILE", "WEIR_ADMIN_TOKEN", "WEIR_ADMIN_TOKEN_FILE"} {
		t.Setenv(name, "")
	}
	own, missing := testprog.FreeAddr(t), filepath.Join(t.TempDir(), "missing")
	for want, s := range map[string]Settings{
		"--listen: ":                    {Listen: "8080"},
		"the proxy's own address":       {Listen: own},
		"--geo: ":                       {Geo: missing},
		"--tls-cert ":                   {TLSCert: missing, TLSKey: missing},
		"$WEIR_ADMIN_TOKEN is empty":    {Admin: "127.0.0.1:0"},
		"--redis: WEIR_SECRET":          {Redis: "redis://" + own},
		"put it in WEIR_REDIS_PASSWORD": {Redis: "redis://:hunter2@" + own},
	} {
		s.To = must(ParseUpstream(own))
		if _, err := Listen(filled(s)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestDrainingLetsRequestsAndWebSocketsFinish(t *testing.T) {
	began, finish := make(chan bool), make(chan bool)
	s := before(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/ws" {
			echoSocket(w, r)
			return
		}
		close(began)
		<-finish
	})
	s.Drain = time.Hour
	p := start(t, s)
	_, rest, socket := p.send(t, handshake)
	stopped := make(chan error, 1)
	go func() {
		<-began
		go func() { stopped <- p.stop() }()
		for conn, err := net.Dial("tcp", p.addr); err == nil; conn, err = net.Dial("tcp", p.addr) {
			conn.Close()
			time.Sleep(5 * time.Millisecond)
		}
		close(finish)
	}()
	p.expect(t, "GET /slow", 200)
	expectEcho(t, socket, rest)
	if len(stopped) > 0 {
		t.Fatal("it stopped with a WebSocket open")
	}
	socket.Close()
	if err := <-stopped; err != nil {
		t.Error(err)
	}
}

func TestWhatOutlastsTheDrainIsClosed(t *testing.T) {
	s := before(t, echoSocket)
	s.Drain = 10 * time.Millisecond
	p := start(t, s)
	_, rest, _ := p.send(t, handshake)
	if err := p.stop(); err != nil {
		t.Error(err)
	}
	if _, err := io.ReadAll(rest); err != nil {
		t.Errorf("the WebSocket was not closed: %v", err)
	}
}

func TestTLSServesHTTP2(t *testing.T) {
	donor := httptest.NewUnstartedServer(nil) // for its certificate, and a client that trusts it
	donor.EnableHTTP2 = true
	donor.StartTLS()
	defer donor.Close()
	s := before(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Seen", r.Header.Get("X-Forwarded-Proto"))
	})
	s.TLSCert, s.TLSKey = writePair(t, donor.TLS.Certificates[0])
	p := start(t, s)
	write(t, s.TLSCert, "half written")
	if p.watcher.Reload("test") == nil {
		t.Error("a broken certificate was not noticed")
	}
	resp := must(donor.Client().Get(p.url))
	if resp.Body.Close(); resp.ProtoMajor != 2 || resp.Header.Get("Seen") != "https" {
		t.Errorf("got %s, %v", resp.Proto, resp.Header)
	}
}

func writePair(t *testing.T, pair tls.Certificate) (cert, key string) {
	cert, key = filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	write(t, cert, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})))
	write(t, key, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))})))
	return cert, key
}

func TestTheSecondListenerHasMetricsAndThePage(t *testing.T) {
	token := filepath.Join(t.TempDir(), "token")
	write(t, token, testSecret+"\n")
	t.Setenv("WEIR_ADMIN_TOKEN", "")
	t.Setenv("WEIR_ADMIN_TOKEN_FILE", token)
	s := before(t, hello).with(t, "{"+onceAnHour+"}")
	s.Admin = "127.0.0.1:0"
	p := start(t, s)
	p.expect(t, "GET /metrics", 200, 429) // the upstream's

	for _, c := range []struct {
		from, path, token string
		status            int
		want              string
	}{
		{"127.0.0.1", "/metrics", "", 200, `"once"`},
		{"127.0.0.1", "/admin/api/v1/status", testSecret, 200, `"once"`},
		{"127.0.0.1", "/admin/api/v1/status", "wrong", 401, ""},
		{"127.0.0.2", "/metrics", "", 403, ""},
	} {
		r := must(http.NewRequest(http.MethodGet, p.operator.url()+c.path, nil))
		r.Header.Set("Authorization", "Bearer "+c.token)
		resp := must(clientAt(t, c.from).Do(r))
		body := string(must(io.ReadAll(resp.Body)))
		if resp.Body.Close(); resp.StatusCode != c.status || !strings.Contains(body, c.want) {
			t.Errorf("%+v: got %s: %s", c, resp.Status, body)
		}
	}
}

func TestCountriesComeFromTheDatabase(t *testing.T) {
	s := before(t, hello).with(t, "{trusted_proxies: [127.0.0.1], countries: {deny: [SE]}}")
	s.Geo = "../../../../keying/geo/testdata/se.mmdb" // which has 192.0.2.0/24
	p := start(t, s)
	for client, want := range map[string]int{"192.0.2.1": 403, "198.51.100.1": 200} {
		if got, _ := p.ask(t, "GET /", "X-Forwarded-For: "+client); got != want {
			t.Errorf("%s: got %d, want %d", client, got, want)
		}
	}
}

func TestProxiesShareALimitThroughRedis(t *testing.T) {
	server, secretFile := testredis.Start(t), filepath.Join(t.TempDir(), "secret")
	write(t, secretFile, testSecret+"\n")
	s := before(t, hello).with(t, "{limits: [{name: once, by: address, window: 1/h, scope: shared, outage: closed}]}")
	s.Redis = "redis://" + server.Addr
	t.Setenv("WEIR_SECRET", testSecret)
	first := start(t, s)
	t.Setenv("WEIR_SECRET", "")
	t.Setenv("WEIR_SECRET_FILE", secretFile)
	second := start(t, s)

	// On a busy machine the store's timeout can pass, which is a 503.
	answer := func(p rig) (status int) {
		eventually(t, "Redis answers in time", func() bool {
			status, _ = p.ask(t, "GET /")
			return status != http.StatusServiceUnavailable
		})
		return status
	}
	answer(first)
	if got := answer(second); got != http.StatusTooManyRequests {
		t.Errorf("the second proxy answered %d", got)
	}
}
