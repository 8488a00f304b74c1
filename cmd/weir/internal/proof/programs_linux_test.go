package proof

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/testprog"
)

var weirBinary string

func TestMain(m *testing.M) {
	dir := must(os.MkdirTemp("", "weir-proof"))
	defer os.RemoveAll(dir)
	weirBinary = filepath.Join(dir, "weir")
	out, err := exec.Command("go", "build", "-o", weirBinary, "../..").CombinedOutput()
	if err != nil {
		panic(fmt.Sprintf("%v: %s", err, out))
	}
	m.Run()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func writeFile(tb testing.TB, name, text string) (path string) {
	path = filepath.Join(tb.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}

// A program is a server in a process group of its own, which ends with the test.
type program struct {
	cmd   *exec.Cmd
	addr  string
	admin string // weir's
}

func start(tb testing.TB, cmd *exec.Cmd, addr string) *program {
	for _, dir := range []string{"../..", "../proxy"} {
		must(os.ReadDir(dir)) // so that go test drops a cached result when the command changes
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	testprog.Start(tb, cmd, addr)
	tb.Cleanup(func() {
		if cmd.ProcessState == nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // with its workers
		}
	})
	return &program{cmd: cmd, addr: addr}
}

func (p *program) signal(tb testing.TB, s syscall.Signal) {
	if err := p.cmd.Process.Signal(s); err != nil {
		tb.Fatal(err)
	}
}

// awaitExit fails the test unless the program exits with 0 in time.
func (p *program) awaitExit(tb testing.TB, within time.Duration) {
	kill := time.AfterFunc(within, func() { _ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) })
	defer kill.Stop()
	if err := p.cmd.Wait(); err != nil {
		tb.Errorf("%s, given %v to exit: %v", p.cmd.Path, within, err)
	}
}

// peakMiB adds up the most that the program and each of its workers have had resident.
func (p *program) peakMiB() (total int) {
	pid := strconv.Itoa(p.cmd.Process.Pid)
	ours := regexp.MustCompile(`(?m)^P?Pid:\s+` + pid + `$`)
	peak := regexp.MustCompile(`VmHWM:\s+(\d+) kB`)
	for _, path := range must(filepath.Glob("/proc/[0-9]*/status")) {
		status, _ := os.ReadFile(path) // it may have ended
		if m := peak.FindSubmatch(status); m != nil && ours.Match(status) {
			total += must(strconv.Atoi(string(m[1])))
		}
	}
	return total >> 10
}

func startNode(tb testing.TB, addr string) *program {
	return start(tb, exec.Command(testprog.Find(tb, "node"), "testdata/server.js", addr), addr)
}

func startGunicorn(tb testing.TB, addr string) *program {
	cmd := exec.Command(testprog.Find(tb, "gunicorn"), "--bind", addr, "--workers", "4", "--chdir", "testdata", "server:app")
	cmd.Env = append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1")
	return start(tb, cmd, addr)
}

// A setup is what both proxies are given. What it leaves out is at their defaults.
type setup struct {
	upstream    string
	grpc        bool
	timeout     time.Duration // for a silent upstream
	descriptors int
	memory      string // as GOMEMLIMIT; nginx has no such setting
}

func (s setup) command(tb testing.TB, args ...string) *exec.Cmd {
	if s.descriptors > 0 {
		args = append([]string{testprog.Find(tb, "prlimit"), "--nofile=" + strconv.Itoa(s.descriptors)}, args...)
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = []string{"STATE_DIRECTORY=" + tb.TempDir(), "GOMEMLIMIT=" + s.memory}
	return cmd
}

type contender struct {
	name  string
	start func(testing.TB, setup) *program
	stop  syscall.Signal // that which stops it gracefully
}

var (
	weir  = contender{"weir", startWeir, syscall.SIGTERM}
	nginx = contender{"nginx", startNginx, syscall.SIGQUIT}
	both  = []contender{weir, nginx}
)

func startWeir(tb testing.TB, s setup) *program {
	addr, admin, scheme := testprog.FreeAddr(tb), testprog.FreeAddr(tb), "http://"
	if s.grpc {
		scheme = "h2c://"
	}
	args := []string{weirBinary, "proxy", "--to", scheme + s.upstream, "--listen", addr, "--admin", admin}
	if s.timeout > 0 {
		args = append(args, "--policy", writeFile(tb, "weir.yaml", fmt.Sprintf("version: 1\nhttp: {upstream_timeout: %v}\n", s.timeout)))
	}
	p := start(tb, s.command(tb, args...), addr)
	p.admin = admin
	return p
}

// startNginx gives nginx what its manual advises for pooled connections, WebSockets,
// streams and long uploads. It has a master process, without which it cannot drain.
func startNginx(tb testing.TB, s setup) *program {
	addr, dir := testprog.FreeAddr(tb), tb.TempDir()
	var user, http2, timeout string
	pass := `proxy_pass http://app; proxy_http_version 1.1; proxy_buffering off; proxy_set_header Host $host;
		proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $connection_upgrade;`
	if s.grpc {
		http2, pass = "http2", "grpc_pass grpc://app;"
	}
	if s.timeout > 0 {
		timeout = fmt.Sprintf("proxy_read_timeout %[1]v; proxy_send_timeout %[1]v;", s.timeout)
	}
	if os.Geteuid() == 0 {
		user = "user root root;"
	}
	connections := 16384
	if s.descriptors > 0 {
		connections = s.descriptors - 16 // so that it frees idle connections before it runs out
	}
	config := strings.ReplaceAll(fmt.Sprintf(`%s daemon off; pid DIR/pid; lock_file DIR/lock; error_log stderr crit;
worker_rlimit_nofile %d; events { worker_connections %d; }
http {
	access_log off; client_max_body_size 0; %s
	client_body_temp_path DIR; proxy_temp_path DIR; fastcgi_temp_path DIR; uwsgi_temp_path DIR; scgi_temp_path DIR;
	map $http_upgrade $connection_upgrade { default upgrade; "" ""; }
	upstream app { server %s; keepalive 64; }
	server { listen %s %s; server_name app.example; location / { %s } }
}`, user, connections+16, connections, timeout, s.upstream, addr, http2, pass), "DIR", dir)
	return start(tb, s.command(tb, testprog.Find(tb, "nginx"), "-e", "stderr", "-p", dir, "-c", writeFile(tb, "nginx.conf", config)), addr)
}

func dialerAt(ip string) *net.Dialer {
	return &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}, Timeout: 2 * time.Second}
}

// statusOf asks on a new connection, as a probe does. It returns 0 if there is no answer.
func statusOf(url string) int {
	client := http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get(url)
	if err != nil {
		return 0
	}
	resp.Body.Close()
	return resp.StatusCode
}

func printRow(cells ...any) {
	for _, cell := range cells {
		fmt.Printf("| %v ", cell)
	}
	fmt.Println("|")
}
