package web

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testprog"
	"github.com/weir/weir/keying"
)

// A proxy starts a real program that listens on front, and passes requests to back.
type proxy func(t *testing.T, front, back string)

func nginx(directive string) proxy {
	return func(t *testing.T, front, back string) {
		testprog.StartNginx(t, fmt.Sprintf("server { listen %s; location / { proxy_pass http://%s; %s } }", front, back, directive), front)
	}
}

func caddy(t *testing.T, front, back string) { testprog.StartCaddy(t, "reverse_proxy "+back, front) }

func traefik(t *testing.T, front, back string) {
	testprog.StartTraefik(t, fmt.Sprintf(`
[http.routers.guard]
rule = 'PathPrefix("/")'
service = "guard"
[[http.services.guard.loadBalancer.servers]]
url = "http://%s"`, back), front)
}

func haproxy(directive string) proxy {
	return func(t *testing.T, front, back string) {
		program, path := testprog.Find(t, "haproxy"), filepath.Join(t.TempDir(), "config")
		config := fmt.Sprintf(`
global
	maxconn 64
	nbthread 1
listen front
	mode http
	timeout connect 1m
	timeout client 1m
	timeout server 1m
	bind %s
	%s
	server guard %s
`, front, directive, back)
		if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		testprog.Start(t, exec.Command(program, "-db", "-f", path), front)
	}
}

// start puts the proxy in front of url, and returns its own.
func (p proxy) start(t *testing.T, url string) string {
	front := testprog.FreeAddr(t)
	p(t, front, strings.TrimPrefix(url, "http://"))
	return "http://" + front
}

// forge sends a request from a loopback address, claiming in every way to be another.
func forge(t *testing.T, url, from, claim string) (*http.Response, string) {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
	r := must(http.NewRequest(http.MethodGet, url, nil))
	r.Header = http.Header{"X-Forwarded-For": {claim, claim}, "X-Real-Ip": {claim}, "Forwarded": {"for=" + claim}}
	resp := must((&http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}).RoundTrip(r))
	defer resp.Body.Close()
	return resp, string(must(io.ReadAll(resp.Body)))
}

func TestClientsBehindRealProxiesCannotForgeTheirAddress(t *testing.T) {
	const noisy, honest = "127.0.0.2", "127.0.0.3"
	spare, err := net.Listen("tcp", noisy+":0")
	if err != nil {
		t.Skipf("this system has only one loopback address: %v", err)
	}
	spare.Close()

	appending := nginx("proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;")
	for name, c := range map[string]struct {
		header string
		chain  []proxy // from the guard outwards
	}{
		"nginx":             {"", []proxy{appending}},
		"nginx X-Real-IP":   {"X-Real-IP", []proxy{nginx("proxy_set_header X-Real-IP $remote_addr;")}},
		"HAProxy":           {"", []proxy{haproxy("option forwardfor")}},
		"HAProxy Forwarded": {"Forwarded", []proxy{haproxy(`http-request add-header Forwarded 'for="%[src]:%[src_port]"'`)}},
		"Caddy":             {"", []proxy{caddy}},
		"Traefik":           {"", []proxy{traefik}},
		"both":              {"", []proxy{haproxy("option forwardfor"), appending}},
	} {
		t.Run(name, func(t *testing.T) {
			g := must(httpguard.New(httpguard.Config{
				Policy:  admission.Policy{NoDefaults: true, Limits: []admission.Limit{{Name: "address", By: admission.ByAddress, Window: budget.PerHour(1)}}},
				Proxies: keying.Proxies{TrustedProxies: []string{"127.0.0.1"}, ClientHeader: c.header},
			}, silent))
			url := serve(t, g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.WriteString(w, g.Client(r).String())
			})))
			for _, p := range c.chain {
				url = p.start(t, url)
			}
			if _, client := forge(t, url, noisy, honest); client != noisy {
				t.Errorf("the client is %q, want %s", client, noisy)
			}
			if resp, body := forge(t, url, noisy, "203.0.113.7"); resp.StatusCode != http.StatusTooManyRequests ||
				resp.Header.Get("Retry-After") == "" || !strings.Contains(body, "rate_limited") {
				t.Errorf("a second request got %s, %v, %s", resp.Status, resp.Header, body)
			}
			if _, client := forge(t, url, honest, noisy); client != honest {
				t.Errorf("the client is %q, want %s", client, honest)
			}
		})
	}
}
