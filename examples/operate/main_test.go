package main

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/config"
)

const token = "only-for-this-test-0123456789"

// A drill is the service, running on a copy of its policy.
type drill struct {
	*testing.T
	on     sockets
	policy string
}

func start(t *testing.T) *drill {
	t.Setenv("WEIR_ADMIN_TOKEN", token)
	d := &drill{T: t, policy: filepath.Join(t.TempDir(), "weir.yaml")}
	d.writePolicy()
	s, err := newService(d.policy, config.Overrides{}, slog.New(slog.DiscardHandler))
	d.must(err)
	d.on, err = listen(0, 0, 0)
	d.must(err)
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- s.serve(ctx, d.on) }()
	t.Cleanup(func() {
		stop()
		d.must(<-ended)
	})
	return d
}

func (d *drill) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

// writePolicy installs the example's policy with some text replaced.
func (d *drill) writePolicy(oldNew ...string) {
	text, err := os.ReadFile("weir.yaml")
	d.must(err)
	d.must(os.WriteFile(d.policy+".new", []byte(strings.NewReplacer(oldNew...).Replace(string(text))), 0o600))
	d.must(os.Rename(d.policy+".new", d.policy))
}

// ask returns the status and the body, as in "200 OK: done". With a body it posts.
func (d *drill) ask(server net.Listener, path, body string) string {
	d.Helper()
	req, err := http.NewRequestWithContext(d.Context(), http.MethodGet, "http://"+server.Addr().String()+path, strings.NewReader(body))
	d.must(err)
	if body != "" {
		req.Method = http.MethodPost
		req.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(req)
	d.must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	d.must(err)
	return response.Status + ": " + string(text)
}

func (d *drill) expect(server net.Listener, path, body, want string) {
	d.Helper()
	if got := d.ask(server, path, body); !strings.Contains(got, want) {
		d.Fatalf("%s: no %q in %s", path, want, got)
	}
}

func (d *drill) awaitMetric(line string) {
	d.Helper()
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if strings.Contains(d.ask(d.on.internal, "/metrics", ""), line) {
			return
		}
	}
	d.expect(d.on.internal, "/metrics", "", line)
}

// echo returns a connection that has had an answer.
func (d *drill) echo(addr net.Addr) net.Conn {
	d.Helper()
	conn, err := net.Dial(addr.Network(), addr.String())
	d.must(err)
	d.Cleanup(func() { conn.Close() })
	d.must(conn.SetDeadline(time.Now().Add(30 * time.Second)))
	_, err = io.WriteString(conn, "ping")
	d.must(err)
	_, err = io.ReadFull(conn, make([]byte, 4))
	d.must(err)
	return conn
}

func TestAChangedPolicyTakesEffectAndABrokenOneDoesNot(t *testing.T) {
	d := start(t)
	d.writePolicy("{name: server, by: global, concurrency: 64, reserve: 10%}", "{name: hourly, by: address, window: 1/h}")
	d.awaitMetric(`weir_limit_keys{gate="http",limit="hourly"} 0`)
	d.expect(d.on.web, "/", "", "200 OK")
	d.expect(d.on.web, "/", "", "429 Too")

	d.writePolicy("50/s", "50/sec0")
	d.expect(d.on.internal, "/admin/api/v1/reload", `{"actor": "oncall"}`, "weir.yaml:4: http.limits[0].rate")
	d.expect(d.on.web, "/", "", "429 Too")

	d.expect(d.on.internal, "/admin/api/v1/shadow", `{"actor": "oncall", "on": true}`, "200 OK")
	d.expect(d.on.web, "/", "", "200 OK")
	d.awaitMetric(`weir_requests_total{gate="http",outcome="rate_limited",route="(none)"} 2`)
	d.awaitMetric(`weir_requests_total{gate="http",outcome="would_rate_limited",route="(none)"} 1`)
}

func TestOneBrakeStopsAllThreeServers(t *testing.T) {
	d := start(t)
	datagrams, stream := d.echo(d.on.udp.LocalAddr()), d.echo(d.on.tcp.Addr())
	d.awaitMetric(`weir_requests_total{gate="udp",outcome="ok",route="(none)"} 1`)
	d.awaitMetric(`weir_in_flight{gate="tcp",route="(none)"} 1`)

	d.expect(d.on.internal, "/admin/api/v1/brake", `{"actor": "oncall", "reason": "drill", "mode": "stop-now"}`, "200 OK")
	if _, err := stream.Read(make([]byte, 1)); err == nil || os.IsTimeout(err) {
		t.Errorf("the connection was not closed: %v", err)
	}
	_, err := io.WriteString(datagrams, "ping")
	d.must(err)
	d.awaitMetric(`weir_requests_total{gate="udp",outcome="braked",route="(none)"} 1`)
	d.awaitMetric(`weir_brake{gate="http"} 2`)
	d.expect(d.on.web, "/work?tenant=acme", "", `"code":"braked"`)
	d.expect(d.on.web, "/export", "", "200 OK")
	d.expect(d.on.web, "/healthz", "", "200 OK")

	d.expect(d.on.internal, "/admin/api/v1/brake", `{"actor": "oncall", "reason": "drill over", "mode": "released"}`, "200 OK")
	d.expect(d.on.web, "/work?tenant=acme", "", "done")
	d.echo(d.on.tcp.Addr())
}
