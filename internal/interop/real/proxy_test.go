package real

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/testprog"
)

const (
	gunicornWorkers = 4
	staticFiles     = 20
)

const application = `
import time

def app(environ, start_response):
    if environ["PATH_INFO"].startswith("/app/chats/"):
        start_response("200 OK", [("Content-Type", "text/event-stream")])
        return events()
    time.sleep(0.2)
    start_response("200 OK", [("Content-Type", "text/plain"), ("Content-Length", "5")])
    return [b"hello"]

def events():
    for i in range(10):
        yield b"data: %d\n\n" % i
        time.sleep(0.2)
`

func BenchmarkProxy(b *testing.B) {
	for _, c := range []struct {
		name, path string
		service    time.Duration // as the application has it
		load       float64       // in capacities
	}{
		{"pages", "/app/orders/%d", 200 * time.Millisecond, 1.5},
		{"pages", "/app/orders/%d", 200 * time.Millisecond, 5},
		{"streams", "/app/chats/%d", 2 * time.Second, 5},
	} {
		for _, guard := range []string{"weir", "none"} {
			b.Run(fmt.Sprintf("%s-%vx/%s", c.name, c.load, guard), func(b *testing.B) {
				addr := startSite(b)
				if guard == "weir" {
					addr = startProxy(b, addr)
				}
				capacity := gunicornWorkers / c.service.Seconds()
				sceneFor(c.service).run(b, "http://"+addr,
					&flow{name: c.name, path: c.path, ids: 1e6, usual: capacity / 2, during: c.load * capacity, capacity: capacity},
					&flow{name: "static", path: "/static/%d.css", ids: staticFiles, usual: 100, during: 100})
			})
		}
	}
}

// startSite starts nginx, which serves /static/ itself and passes /app/ to gunicorn.
func startSite(b *testing.B) (addr string) {
	dir := b.TempDir()
	write := func(name string, content []byte) {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			b.Fatal(err)
		}
	}
	write("site_app.py", []byte(application))
	for i := range staticFiles {
		write(fmt.Sprintf("%d.css", i), make([]byte, 8<<10))
	}

	app := testprog.FreeAddr(b)
	gunicorn := exec.Command(testprog.Find(b, "gunicorn"), "--workers", fmt.Sprint(gunicornWorkers), "--bind", app, "--chdir", dir, "site_app:app")
	testprog.Start(b, gunicorn, app)
	b.Cleanup(func() { // if it were killed, its workers would outlive it
		_ = gunicorn.Process.Signal(os.Interrupt)
		_ = gunicorn.Wait()
	})

	addr = testprog.FreeAddr(b)
	testprog.StartNginx(b, fmt.Sprintf(`server {
		listen %s;
		location /static/ { alias %q; }
		location /app/ { proxy_pass http://%s; proxy_http_version 1.1; proxy_buffering off; }
	}`, addr, dir+"/", app), addr)
	return addr
}

// startProxy builds the command, and runs it with no policy.
func startProxy(b *testing.B, to string) (addr string) {
	weir := filepath.Join(b.TempDir(), "weir")
	if out, err := exec.Command("go", "-C", "../../..", "build", "-o", weir, "./cmd/weir").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	addr = testprog.FreeAddr(b)
	b.Setenv("STATE_DIRECTORY", b.TempDir())
	proxy := exec.Command(weir, "proxy", "--to", to, "--listen", addr)
	testprog.Start(b, proxy, addr)
	b.Cleanup(func() {
		if log, ok := proxy.Stderr.(*os.File); ok && *timeline {
			text, _ := os.ReadFile(log.Name())
			fmt.Printf("%s", text)
		}
	})
	return addr
}
