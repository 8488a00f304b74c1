//go:build unix

package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/testprog"
)

func TestProxyListensOnLoopbackAndChecksItsFlags(t *testing.T) {
	c := console{out: io.Discard, err: io.Discard}
	if s, err := c.proxySettings([]string{"--to", "localhost:3000"}); err != nil || s.Listen != "127.0.0.1:8080" || s.Admin != "" {
		t.Errorf("got %+v, %v", s, err)
	}
	for args, want := range map[string]string{
		"":                                     "needs --to",
		"localhost:3000":                       "only flags",
		"--to a:1 --forward-auth":              "keep one",
		"--to a:1/api":                         "remove the path",
		"--to a:1 --listen=":                   "--listen is empty",
		"--to a:1 --tls-cert cert.pem":         "--tls-key",
		"--to a:1 --to b:1":                    "not a balancer",
		"--forward-auth --policy a --policy=b": "--policy is given twice",
		"--to unix:":                           "socket's path",
		"--to a:1 --drain-delay -1s":           "negative",
		"--to a:1 --drain -1s":                 "negative",
	} {
		if _, err := c.proxySettings(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", args, err, want)
		}
	}
}

// A lineFeed passes on what is written to it, a write at a time.
type lineFeed chan string

func (f lineFeed) Write(p []byte) (int, error) {
	f <- string(p)
	return len(p), nil
}

func TestProxyReloadsOnSIGHUPAndExitsWithZeroOnSIGTERM(t *testing.T) {
	app := httptest.NewServer(http.NotFoundHandler())
	defer app.Close()
	t.Setenv("STATE_DIRECTORY", t.TempDir())
	addr, log, status := testprog.FreeAddr(t), make(lineFeed, 100), make(chan int, 1)
	args := []string{"proxy", "--to", app.URL, "--listen", addr, "--drain-delay", "10ms", "--policy", file(t, "version: 1")}
	go func() { status <- console{err: log}.run(args) }()
	await := func(text string) {
		for {
			select {
			case line := <-log:
				if t.Log(line); strings.Contains(line, text) {
					return
				}
			case <-time.After(time.Minute):
				t.Fatalf("the log never said %q", text)
			}
		}
	}
	await("url=http://" + addr)
	_ = syscall.Kill(os.Getpid(), syscall.SIGHUP)
	await("actor=SIGHUP")
	resp, err := http.Get("http://" + addr)
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()
	_ = syscall.Kill(os.Getpid(), syscall.SIGTERM)
	if got := <-status; got != 0 || resp.StatusCode != http.StatusNotFound {
		t.Errorf("the answer was %s, and the exit status %d", resp.Status, got)
	}
}

func TestCheckAndReplaySayWhatTheProxyDoes(t *testing.T) {
	policy := file(t, `version: 1
http: {routes: [{name: login, match: ["POST /login"], limits: [{name: once, by: address, window: 1/month, kind: calendar}]}]}`)
	status, out, errs := weir(t, "", "check", "--proxy", "--strict", policy)
	if status != 0 || !strings.Contains(out, "max_body: none") || !strings.Contains(out, "auto") || strings.Contains(out, "200/s") {
		t.Errorf("status %d: %s%s", status, out, errs)
	}
	var log string
	for path, length := range map[string]string{"/login": "0", "/LOGIN": "0", "/login.json": "0", "/upload": "2097152"} {
		log += `{"time":"2026-03-02T09:15:01Z","remote_addr":"192.0.2.7","method":"POST","uri":"` + path + `","content_length":` + length + "}\n"
	}
	if r := report(t, log, "--proxy", "--policy", policy); r.Requests != 4 || r.Refused != 2 {
		t.Errorf("got %+v", r)
	}
	capped := file(t, "version: 1\nhttp: {limits: [{name: a, by: address, concurrency: 5}]}")
	if status, _, errs := weir(t, "", "check", "--forward-auth", capped); status != 1 || !strings.Contains(errs, ":2: http.limits[0].concurrency: needs to see") {
		t.Errorf("status %d: %s", status, errs)
	}
}
