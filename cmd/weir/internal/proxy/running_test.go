package proxy

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/cmd/weir/internal/accesslog"
	"github.com/weir/weir/cmd/weir/internal/replay"
	"github.com/weir/weir/config"
	"github.com/weir/weir/internal/testkit/testredis"
)

func TestTheUpstreamMayBeOnAUnixSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	app := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Proto, " ", r.Host)
	})}
	app.Protocols.SetHTTP1(true)
	app.Protocols.SetUnencryptedHTTP2(true)
	listener := must(net.Listen("unix", path))
	go func() { _ = app.Serve(listener) }()
	defer app.Close()
	for prefix, want := range map[string]string{"unix:": "HTTP/1.1", "unix://": "HTTP/1.1", "unix+h2c:": "HTTP/2.0"} {
		if _, got := start(t, Settings{To: must(ParseUpstream(prefix + path))}).ask(t, "GET /"); got != want+" app.example" {
			t.Errorf("%s: got %s", prefix, got)
		}
	}
}

func get(t *testing.T, client *http.Client, url string) (status int, body string) {
	t.Helper()
	resp, err := client.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode, string(must(io.ReadAll(resp.Body)))
}

func TestReadinessFailsWhileItStillServes(t *testing.T) {
	s := before(t, hello)
	s.Admin, s.DrainDelay = "127.0.0.1:0", 2*time.Second
	p, node := start(t, s), clientAt(t, "127.0.0.2")
	probe := func(path string) int {
		status, _ := get(t, node, p.operator.url()+path)
		return status
	}
	for path, want := range map[string]int{"/healthz": 200, "/readyz": 200, "/metrics": 403, "/admin/": 404} {
		if got := probe(path); got != want {
			t.Errorf("%s: got %d, want %d", path, got, want)
		}
	}
	began := time.Now()
	go func() { _ = p.stop() }()
	eventually(t, "readiness fails", func() bool { return probe("/readyz") == http.StatusServiceUnavailable })
	if resp, _, _ := p.send(t, "GET / HTTP/1.1\r\nHost: a\r\n\r\n"); resp.StatusCode != http.StatusOK || !resp.Close || probe("/healthz") != 200 {
		t.Errorf("during the delay: got %s, closing: %v", resp.Status, resp.Close)
	}
	if err := p.stop(); err != nil || time.Since(began) < s.DrainDelay {
		t.Errorf("it stopped after %v: %v", time.Since(began), err)
	}
}

func TestReplayReadsTheAccessLogAndRefusesTheSame(t *testing.T) {
	s := before(t, hello).with(t, `{trusted_proxies: [127.0.0.1], client_header: Visitor, routes: [{name: login, match: ["/login"], `+onceAnHour+`}]}`)
	s.AccessLog = filepath.Join(t.TempDir(), "access.log")
	p := start(t, s)
	for i := range 10 {
		p.ask(t, `GET /login?a="b\`, fmt.Sprintf("Visitor: 192.0.2.%d", i%3), "Authorization: hunter2")
	}
	var text string
	eventually(t, "all are logged", func() bool {
		text = string(must(os.ReadFile(s.AccessLog)))
		return strings.Count(text, "\n") == 10
	})
	if strings.Count(text, `"route":"login","refused":"rate_limited","limit":"once"`) != 7 || strings.Contains(text, "hunter2") {
		t.Errorf("the log is:\n%s", text)
	}
	report := must(replay.Run(replay.Setup{Config: must(config.Load(s.Policy)).HTTP}, accesslog.Log{Name: "log", Reader: strings.NewReader(text)}))
	if report.Requests != 10 || report.Refused != 7 {
		t.Errorf("replay says %+v", report)
	}

	if err := os.Rename(s.AccessLog, s.AccessLog+".1"); err != nil || p.access.reopen() != nil {
		t.Fatal("no rotation: ", err)
	}
	p.expect(t, "GET /new", 200)
	eventually(t, "the new file is used", func() bool { return strings.Contains(string(must(os.ReadFile(s.AccessLog))), "/new") })
}

// expectShared asks two proxies for many clients, whose keys lie on every node.
func expectShared(t *testing.T, proxies ...rig) {
	t.Helper()
	for client := range 12 {
		served := 0
		for i := range 6 {
			eventually(t, "Redis answers in time", func() bool {
				status, _ := proxies[i%2].ask(t, "GET /", fmt.Sprintf("X-Forwarded-For: 192.0.2.%d", client))
				if status == http.StatusOK {
					served++
				}
				return status != http.StatusServiceUnavailable
			})
		}
		// A call that timed out on a busy machine may have been charged.
		if served > 3 || served == 0 {
			t.Fatalf("client %d was served %d times, want 3", client, served)
		}
	}
}

func TestEveryKindOfRedisSharesALimit(t *testing.T) {
	t.Setenv("WEIR_SECRET", testSecret)
	s := before(t, hello).with(t, "{trusted_proxies: [127.0.0.1], limits: [{name: a, by: address, window: 3/h, scope: shared, outage: closed}]}")
	t.Run("a cluster", func(t *testing.T) {
		nodes := testredis.Cluster(t)
		one, two := s, s
		one.Redis, two.Redis = "redis://"+nodes[0].Addr, "redis://"+nodes[1].Addr+"?addr="+nodes[2].Addr
		expectShared(t, start(t, one), start(t, two))
	})
	t.Run("a server that is down at first", func(t *testing.T) {
		server := testredis.Start(t)
		server.Kill()
		s.Redis = "redis://" + server.Addr
		early := start(t, s)
		server.Restart()
		expectShared(t, early, start(t, s))
	})
	t.Run("the manual's user, in another database", func(t *testing.T) {
		server := testredis.Start(t)
		var acl []any
		for word := range strings.FieldsSeq(regexp.MustCompile("ACL SETUSER[^`]+").FindString(string(must(os.ReadFile("../../../../docs/redis.md"))))) {
			acl = append(acl, word)
		}
		server.Do(acl...)
		t.Setenv("WEIR_REDIS_PASSWORD", "PASSWORD")
		s.Redis = "redis://weir@" + server.Addr + "/1"
		expectShared(t, start(t, s), start(t, s))
	})
}
