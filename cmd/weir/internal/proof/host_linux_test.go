package proof

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/testprog"
)

// A host stands in for a pod or a machine. It has an app, and moves the ports and paths
// of the files in examples/sidecar to loopback and to directories of the test.
type host struct {
	t             *testing.T
	app           *httptest.Server
	public, admin string
	config, state string
	moved         *strings.Replacer

	begun, finish chan struct{} // of the app's one long request
}

func newHost(t *testing.T) *host {
	h := &host{t: t, config: t.TempDir(), state: t.TempDir(), begun: make(chan struct{}), finish: make(chan struct{})}
	h.app = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/long" {
			close(h.begun)
			select {
			case <-h.finish:
			case <-t.Context().Done():
			}
		}
		_, _ = io.WriteString(w, "hello")
	}))
	t.Cleanup(h.app.Close)
	h.public, h.admin = testprog.FreeAddr(t), testprog.FreeAddr(t)
	h.moved = strings.NewReplacer("127.0.0.1:3000", h.app.Listener.Addr().String(), ":8080", h.public,
		"127.0.0.1:9090", h.admin, ":9090", h.admin, "/etc/weir", h.config, "/var/lib/weir", h.state)
	return h
}

func (h *host) write(path, text string) {
	if err := os.WriteFile(h.moved.Replace(path), []byte(text), 0o600); err != nil {
		h.t.Fatal(err)
	}
}

// command gives the program no environment but env.
func (h *host) command(args []string, env ...string) *exec.Cmd {
	cmd := exec.Command(args[0])
	if filepath.Base(args[0]) == "weir" {
		cmd = exec.Command(weirBinary)
	}
	for _, arg := range args[1:] {
		cmd.Args = append(cmd.Args, h.moved.Replace(arg))
	}
	cmd.Env = []string{}
	for _, pair := range env {
		cmd.Env = append(cmd.Env, h.moved.Replace(pair))
	}
	return cmd
}

func (h *host) expect(url string, want int) {
	h.t.Helper()
	if got := statusOf(h.moved.Replace(url)); got != want {
		h.t.Errorf("%s: got %d, want %d", url, got, want)
	}
}

func (h *host) await(what string, done func() bool) {
	h.t.Helper()
	for deadline := time.Now().Add(15 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			h.t.Fatalf("waited in vain until %s", what)
		}
	}
}

// stop sends SIGTERM during a long request, and follows the steps that the guide gives.
func (h *host) stop(proxy *program, liveness, readiness string) {
	h.expect(liveness, http.StatusOK)
	h.expect(readiness, http.StatusOK)
	h.expect("http://:8080/", http.StatusOK)
	long := make(chan error, 1)
	go func() { long <- fetch(http.DefaultClient, http.MethodGet, "http://"+h.public+"/long") }()
	select {
	case <-h.begun:
	case err := <-long:
		h.t.Fatalf("the long request did not reach the app: %v", err)
	}

	proxy.signal(h.t, syscall.SIGTERM)
	h.await("readiness fails", func() bool { return statusOf(h.moved.Replace(readiness)) == http.StatusServiceUnavailable })
	h.expect("http://:8080/", http.StatusOK)
	h.await("the port closes", func() bool {
		conn, err := net.Dial("tcp", h.public)
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
	h.expect(liveness, http.StatusOK)
	close(h.finish)
	if err := <-long; err != nil {
		h.t.Errorf("the request that was open during the drain: %v", err)
	}
	proxy.awaitExit(h.t, 10*time.Second)
	if len(must(filepath.Glob(filepath.Join(h.state, "*.state")))) != 1 {
		h.t.Error("no state file is in /var/lib/weir")
	}
}
