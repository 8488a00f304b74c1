package httpguard_test

import (
	"bufio"
	"encoding/json"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/faketime"
)

// patience bounds waits for things that must happen. No passing test uses it up.
const patience = 20 * time.Second

var silent = admission.WithLogger(slog.New(slog.DiscardHandler))

// A rig is a guard whose clock moves only when told to.
type rig struct {
	*httpguard.Guard
	t     *testing.T
	clock faketime.Clock
}

func newRig(t *testing.T, c httpguard.Config, opts ...admission.Option) *rig {
	t.Helper()
	g := &rig{t: t}
	clock := admission.WithClock(g.clock.Now)
	var err error
	if g.Guard, err = httpguard.New(c, append([]admission.Option{silent, clock}, opts...)...); err != nil {
		t.Fatal(err)
	}
	return g
}

func (g *rig) advance(d time.Duration) { g.clock.Advance(d) }

func (g *rig) limit(name string) admission.LimitStats {
	g.t.Helper()
	for _, l := range g.Gate().Stats().Limits {
		if l.Name == name {
			return l
		}
	}
	g.t.Fatalf("no limit is named %q", name)
	return admission.LimitStats{}
}

func (g *rig) route(name string) admission.RouteStats {
	g.t.Helper()
	for _, r := range g.Gate().Stats().Routes {
		if r.Name == name {
			return r
		}
	}
	g.t.Fatalf("no route is named %q", name)
	return admission.RouteStats{}
}

// settled waits until the named limit has n slots or holds in use.
func (g *rig) settled(name string, n int64) {
	g.t.Helper()
	eventually(g.t, name+" has "+strconv.FormatInt(n, 10)+" in flight", func() bool { return g.limit(name).InFlight == n })
}

// left returns the tokens that addr has of the named limit.
func (g *rig) left(name, addr string) int {
	g.t.Helper()
	q, err := g.Gate().Peek(name, g.Client(request("GET /", from(addr))))
	if err != nil {
		g.t.Fatal(err)
	}
	return q.Remaining
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func limits(l ...admission.Limit) []admission.Limit { return l }

func shared(l ...admission.Limit) httpguard.Config {
	return httpguard.Config{Policy: admission.Policy{Limits: l, NoDefaults: len(l) > 0}}
}

func routes(r ...httpguard.Route) httpguard.Config { return httpguard.Config{Routes: r} }

func window(name string, by admission.By, n int) admission.Limit {
	return admission.Limit{Name: name, By: by, Window: budget.PerMinute(n)}
}

func slots(name string, by admission.By, n int) admission.Limit {
	return admission.Limit{Name: name, By: by, Concurrency: n}
}

func failures(name string, by admission.By, n int) admission.Limit {
	return admission.Limit{Name: name, By: by, Window: budget.PerMinute(n), Charge: admission.ChargeFailure}
}

// echoStatus answers with the status in the query, or 200.
var echoStatus = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	if status, err := strconv.Atoi(r.URL.Query().Get("status")); err == nil {
		w.WriteHeader(status)
	}
})

const (
	client   = "192.0.2.1" // httptest's
	loopback = "127.0.0.1"
)

type tweak func(*http.Request)

func from(addr string) tweak {
	return func(r *http.Request) { r.RemoteAddr = net.JoinHostPort(addr, "1234") }
}

func header(name, value string) tweak { return func(r *http.Request) { r.Header.Add(name, value) } }

func sized(n int) tweak {
	return func(r *http.Request) {
		r.Body, r.ContentLength = io.NopCloser(strings.NewReader(strings.Repeat("x", n))), int64(n)
	}
}

func chunked(r *http.Request) { r.ContentLength = -1 }

func preflight(r *http.Request) {
	r.Header.Set("Origin", "https://app.example")
	r.Header.Set("Access-Control-Request-Method", http.MethodPost)
}

// request makes a server's request from a line such as "GET /path".
func request(line string, tweaks ...tweak) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequest(method, target, nil)
	for _, f := range tweaks {
		f(r)
	}
	return r
}

// An answer is a response that has been read.
type answer struct {
	status int
	header http.Header
	body   string
	closed bool
}

type problem struct {
	Type, Title, Code, Limit string
	Status                   int
	RetryAfter               int      `json:"retry_after"`
	Violated                 []string `json:"violated-policies"`
}

func (a answer) problem(t *testing.T) (p problem) {
	t.Helper()
	equal(t, "Content-Type", a.header.Get("Content-Type"), "application/problem+json")
	if err := json.Unmarshal([]byte(a.body), &p); err != nil {
		t.Fatalf("status %d, body %q: %v", a.status, a.body, err)
	}
	equal(t, "the problem's status", p.Status, a.status)
	return p
}

// A site answers requests, in memory or over a socket.
type site struct {
	t    *testing.T
	send func(*http.Request) answer
	*httptest.Server
}

func inMemory(t *testing.T, h http.Handler) site {
	return site{t: t, send: func(r *http.Request) answer {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, r)
		return answer{status: w.Code, header: w.Result().Header, body: w.Body.String()}
	}}
}

func useHTTP2(s *httptest.Server) { s.EnableHTTP2 = true }

// overBoth runs test with each version of HTTP.
func overBoth(t *testing.T, test func(t *testing.T, version func(*httptest.Server))) {
	t.Run("HTTP1", func(t *testing.T) { test(t, func(*httptest.Server) {}) })
	t.Run("HTTP2", func(t *testing.T) { test(t, useHTTP2) })
}

func onSocket(t *testing.T, h http.Handler, setup ...func(*httptest.Server)) site {
	server := httptest.NewUnstartedServer(h)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	for _, f := range setup {
		f(server)
	}
	if server.EnableHTTP2 {
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	s := site{t: t, Server: server}
	s.send = func(r *http.Request) answer { return read(t, s.open(r)) }
	return s
}

// open returns once the response's header has come.
func (s site) open(r *http.Request) *http.Response {
	s.t.Helper()
	scheme, host, _ := strings.Cut(s.URL, "://")
	r.RequestURI, r.URL.Scheme, r.URL.Host = "", scheme, host
	resp, err := s.Client().Transport.RoundTrip(r)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { resp.Body.Close() })
	return resp
}

func read(t *testing.T, resp *http.Response) answer {
	t.Helper()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return answer{resp.StatusCode, resp.Header, string(body), resp.Close}
}

// want sends a request and checks its status.
func (s site) want(status int, line string, tweaks ...tweak) answer {
	s.t.Helper()
	a := s.send(request(line, tweaks...))
	if a.status != status {
		s.t.Errorf("%s: status %d, want %d; body %q", line, a.status, status, a.body)
	}
	return a
}

// A wire is an HTTP/1 connection for a client that misbehaves.
type wire struct {
	t *testing.T
	*net.TCPConn
	reader *bufio.Reader
}

// dial sends text, in which each newline stands for CRLF.
func (s site) dial(text string) wire {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.Listener.Addr().String())
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	w := wire{s.t, conn.(*net.TCPConn), bufio.NewReader(conn)}
	w.say(text)
	return w
}

func (w wire) say(text string) {
	w.t.Helper()
	if _, err := io.WriteString(w, strings.ReplaceAll(text, "\n", "\r\n")); err != nil {
		w.t.Fatal(err)
	}
}

func (w wire) answer() answer {
	w.t.Helper()
	resp, err := http.ReadResponse(w.reader, nil)
	if err != nil {
		w.t.Fatal(err)
	}
	defer resp.Body.Close()
	return read(w.t, resp)
}

func (w wire) wantClosed() {
	w.t.Helper()
	if _, err := w.reader.ReadByte(); err != io.EOF {
		w.t.Errorf("reading on gives %v, want the connection closed", err)
	}
}

func panicOf(f func()) (message string) {
	defer func() { message, _ = recover().(string) }()
	f()
	return ""
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("missing %q in:\n%s", part, text)
		}
	}
}
