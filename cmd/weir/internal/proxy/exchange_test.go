package proxy

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/testkit/testprog"
)

// dial opens a connection from a loopback address, and writes text on it.
func (r rig) dial(t *testing.T, from, text string) net.Conn {
	t.Helper()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", r.addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(conn, text) // the proxy may have closed it
	return conn
}

// gate returns a channel that open closes, at the latest when the test ends.
func gate(t *testing.T) (_ <-chan struct{}, open func()) {
	opened := make(chan struct{})
	open = sync.OnceFunc(func() { close(opened) })
	go func() {
		<-t.Context().Done()
		open()
	}()
	return opened, open
}

func (r rig) inFlight() (n int) {
	for _, route := range r.guard.Gate().Stats().Routes {
		n += int(route.InFlight)
	}
	return n
}

func TestAHangUpFreesNoSlotWhileTheUpstreamWorks(t *testing.T) {
	for name, request := range map[string]string{
		"a GET":                  "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
		"a whole POST":           "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nab",
		"half a POST":            "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\na",
		"a header before work":   "GET /early HTTP/1.1\r\nHost: a\r\n\r\n",
		"a WebSocket's greeting": handshake,
	} {
		t.Run(name, func(t *testing.T) {
			var running atomic.Int32
			done, finish := gate(t)
			p := start(t, before(t, func(w http.ResponseWriter, r *http.Request) {
				running.Add(1)
				if r.URL.Path == "/early" {
					w.(http.Flusher).Flush()
				}
				<-done
			}).with(t, "{limits: [{name: two, by: address, concurrency: 2}]}"))
			for i := range int32(2) {
				conn := p.dial(t, "127.0.0.1", request)
				eventually(t, "the upstream has it", func() bool { return running.Load() == i+1 })
				conn.Close()
			}
			for range 20 {
				time.Sleep(5 * time.Millisecond) // for the hang-ups to be seen
				resp, _, _ := p.send(t, request)
				if resp.StatusCode != http.StatusTooManyRequests {
					t.Fatalf("got %s with %d running", resp.Status, running.Load())
				}
			}
			finish()
			eventually(t, "the slots are free", func() bool { return p.limit("two").InFlight == 0 })
			if failed := p.failures.report(); failed.LastError != "" {
				t.Errorf("the upstream is blamed: %+v", failed)
			}
		})
	}
}

func TestTheBrakeStillStopsARequestWhoseClientHasGone(t *testing.T) {
	t.Setenv("WEIR_ADMIN_TOKEN", testSecret)
	began := make(chan bool)
	s := before(t, func(_ http.ResponseWriter, r *http.Request) {
		close(began)
		<-r.Context().Done()
	}).with(t, "{upstream_timeout: 1h}")
	s.Admin = "127.0.0.1:0"
	p := start(t, s)
	conn := p.dial(t, "127.0.0.1", "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	<-began
	conn.Close()
	if err := p.guard.Gate().Brake().Set(t.Context(), admission.BrakeChange{Mode: admission.BrakeStopNow, Actor: "test", Reason: "test"}); err != nil {
		t.Fatal(err)
	}
	eventually(t, "it has ended", func() bool { return p.inFlight() == 0 })
}

func TestAClientThatClosesItsSideGetsItsAnswer(t *testing.T) {
	p := start(t, before(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 100_000)) }))
	conn := p.dial(t, "127.0.0.1", "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	_ = closeWrite(conn)
	if body, err := io.ReadAll(must(http.ReadResponse(bufio.NewReader(conn), nil)).Body); len(body) != 100_000 || err != nil {
		t.Errorf("got %d bytes, %v", len(body), err)
	}
}

func TestARequestThatKillsItsConnectionIsRepeatedOnceAndOnlyIfThatIsSafe(t *testing.T) {
	for request, want := range map[string]int32{"GET /crash": 2, "POST /crash": 1, "DELETE /crash": 1} {
		const pooled = 30
		var arrived sync.WaitGroup
		var crashes atomic.Int32
		arrived.Add(pooled)
		p := start(t, before(t, func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/crash" {
				crashes.Add(1)
				panic(http.ErrAbortHandler)
			}
			arrived.Done()
			arrived.Wait()
		}))
		var warming sync.WaitGroup
		for range pooled {
			warming.Go(func() { p.ask(t, "GET /") })
		}
		warming.Wait()
		if status, _ := p.ask(t, request, "Idempotency-Key: 1"); status != 502 || crashes.Load() != want || p.failures.report().Errors["no_answer"] != 1 {
			t.Errorf("%s: got %d after %d tries, want 502 after %d; %+v", request, status, crashes.Load(), want, p.failures.report())
		}
	}
}

// rawUpstream runs serve on each connection, and then closes it.
func rawUpstream(t *testing.T, serve func(conn net.Conn, in *bufio.Reader)) Settings {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn, bufio.NewReader(conn))
			}()
		}
	}()
	return Settings{To: must(ParseUpstream(listener.Addr().String()))}
}

// The upstream drops what comes after two seconds, as one does whose close has crossed it.
func TestNoConnectionIsReusedThatTheUpstreamMayBeClosing(t *testing.T) {
	t.Parallel()
	var opened atomic.Int32
	p := start(t, rawUpstream(t, func(conn net.Conn, in *bufio.Reader) {
		opened.Add(1)
		for last := time.Now(); ; last = time.Now() {
			r, err := http.ReadRequest(in)
			if err != nil || time.Since(last) >= 2*time.Second {
				return
			}
			_, _ = io.Copy(io.Discard, r.Body)
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
		}
	}))
	post := func() {
		if resp, _, _ := p.send(t, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\na"); resp.StatusCode != http.StatusOK {
			t.Fatalf("got %s", resp.Status)
		}
	}
	for range 10 {
		post()
	}
	if opened.Load() > 5 {
		t.Errorf("%d connections for 10 requests", opened.Load())
	}
	time.Sleep(2 * time.Second)
	post()
}

func TestARequestWaitsForAnUpstreamThatIsRestarting(t *testing.T) {
	addr := testprog.FreeAddr(t)
	p := start(t, Settings{To: must(ParseUpstream(addr))})
	conn := p.dial(t, "127.0.0.1", "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nab")
	eventually(t, "it is on its way", func() bool { return p.inFlight() == 1 })
	time.Sleep(20 * time.Millisecond) // for a dial to fail
	app := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })}
	listener := must(net.Listen("tcp", addr))
	go func() { _ = app.Serve(listener) }()
	defer app.Close()
	if body := must(io.ReadAll(must(http.ReadResponse(bufio.NewReader(conn), nil)).Body)); string(body) != "ab" {
		t.Errorf("got %s", body)
	}
}

func TestOnlyHTTP11HearsEarlyHints(t *testing.T) {
	p := start(t, before(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusOK)
	}))
	for version, want := range map[string]int{"1.0": 200, "1.1": 103} {
		if resp, _, _ := p.send(t, "GET / HTTP/"+version+"\r\nHost: a\r\n\r\n"); resp.StatusCode != want {
			t.Errorf("HTTP/%s: got %s first", version, resp.Status)
		}
	}
}

func TestASilentUpstreamGives504(t *testing.T) {
	if got := (times{}).forUpstream(false); got != time.Minute {
		t.Errorf("the default is %v", got)
	}
	done, _ := gate(t)
	p := start(t, before(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/patient/a", "/patient/narrow":
			time.Sleep(400 * time.Millisecond)
		case "/stream":
			w.Header().Set("Content-Type", "text/event-stream")
			w.(http.Flusher).Flush()
			time.Sleep(400 * time.Millisecond)
		case "/upload":
			_, _ = io.Copy(io.Discard, r.Body)
		case "/half":
			w.Header().Set("Content-Length", "100000")
			_, _ = w.Write(make([]byte, 50_000))
			w.(http.Flusher).Flush()
			<-done
		default:
			<-done
		}
	}).with(t, `{upstream_timeout: 200ms, routes: [{name: patient, match: [/patient/], upstream_timeout: 1m},
  {name: narrow, match: [/patient/narrow], `+onceAnHour+`}]}`))
	p.expect(t, "GET /", 504)
	p.expect(t, "GET /patient/a", 200)
	p.expect(t, "GET /patient/narrow", 200)
	p.expect(t, "GET /stream", 200)

	unread := must(http.Post(p.url, "", bytes.NewReader(make([]byte, 32<<20))))
	if unread.Body.Close(); unread.StatusCode != http.StatusGatewayTimeout {
		t.Errorf("a body that it does not read: got %s", unread.Status)
	}
	half, _, _ := p.send(t, "GET /half HTTP/1.1\r\nHost: a\r\n\r\n")
	if _, err := io.ReadAll(half.Body); err != io.ErrUnexpectedEOF { //nolint:errorlint // exactly that
		t.Errorf("half a response: got %v", err)
	}
	slow := p.dial(t, "127.0.0.1", "POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n")
	time.Sleep(400 * time.Millisecond)
	fmt.Fprint(slow, "a")
	if resp := must(http.ReadResponse(bufio.NewReader(slow), nil)); resp.StatusCode != http.StatusOK {
		t.Errorf("a slow client: got %s", resp.Status)
	}
	eventually(t, "the slots are free", func() bool { return p.inFlight() == 0 })
	if failed := p.failures.report(); failed.Errors["timeout"] != 3 {
		t.Errorf("%+v", failed)
	}
}

func TestAnEarlyAnswerArrivesThoughTheUpstreamCloses(t *testing.T) {
	p := start(t, rawUpstream(t, func(conn net.Conn, in *bufio.Reader) {
		_, _ = http.ReadRequest(in)
		fmt.Fprint(conn, "HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 3\r\n\r\nbig")
	}))
	for size, count := range map[int]int{1 << 20: 30, 8 << 20: 5} {
		request := fmt.Sprintf("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", size, strings.Repeat("a", size))
		for range count {
			resp, _, conn := p.send(t, request) // which writes all before it reads
			if body, err := io.ReadAll(resp.Body); resp.StatusCode != http.StatusRequestEntityTooLarge || string(body) != "big" {
				t.Fatalf("%d bytes: got %s, %s, %v", size, resp.Status, body, err)
			}
			conn.Close()
		}
	}
}

func TestTheUpstreamsFailuresAreInTheMetricsAndOnThePage(t *testing.T) {
	t.Setenv("WEIR_ADMIN_TOKEN", testSecret)
	s := before(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	s.Admin = "127.0.0.1:0"
	p := start(t, s)
	p.expect(t, "GET /", 502, 502)
	for path, want := range map[string]string{
		"/metrics": `weir_upstream_errors_total{cause="no_answer"} 2`, "/admin/api/v1/status": `"no_answer":2`,
	} {
		r := must(http.NewRequest(http.MethodGet, p.operator.url()+path, nil))
		r.Header.Set("Authorization", "Bearer "+testSecret)
		resp := must(clientAt(t, "127.0.0.1").Do(r))
		body := string(must(io.ReadAll(resp.Body)))
		if resp.Body.Close(); !strings.Contains(strings.ReplaceAll(body, `": `, `":`), want) {
			t.Errorf("%s lacks %s: %s", path, want, body)
		}
	}
}

func TestProbesOverTheirBudgetGetTheUpstreamsStatus(t *testing.T) {
	p := start(t, before(t, hello).with(t, `{routes: [{preset: health, match: ["GET /up"], limits: [{name: health.address, by: address, window: 1/h}]}]}`))
	p.expect(t, "GET /up", 200, 200)
	p.guard.RefreshHealth()
	if status, body := p.ask(t, "GET /up"); status != 200 || body != "hello" {
		t.Errorf("the check for everybody: got %d %s", status, body)
	}
}
