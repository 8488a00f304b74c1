package proxy

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/testkit/testprog"
)

func TestThePathAndQueryArriveAsSent(t *testing.T) {
	for _, scheme := range []string{"http", "h2c"} {
		s := before(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Host, " ", strings.TrimPrefix(r.RequestURI, "http://app.example"))
		})
		s.To.Scheme = scheme
		p := start(t, s)
		for _, target := range []string{
			"/", "/a%2Fb/%41", "/a/../b/./c//", "//a/b", "/a;b=c?d=1;e=%zz&&f", "/a?", `/a|b%2f"{c}`, "//a|b%2F", "/é?é", "/?z=1&a=2+3%20",
		} {
			if _, got := p.ask(t, "GET "+target); got != "app.example "+target {
				t.Errorf("%s: %s arrived as %s", scheme, target, got)
			}
		}
		p.expect(t, "GET /login#x", 400)
		p.expect(t, "GET http:login", 400)
		p.expect(t, "CONNECT app.example:443", 501)
	}
}

func TestForwardingHeadersAreKeptOnlyFromATrustedPeer(t *testing.T) {
	s := before(t, func(w http.ResponseWriter, r *http.Request) { _ = r.Header.Write(w) })
	claims := []string{
		"X-Forwarded-For: 192.0.2.1", "X-Forwarded-For: 192.0.2.2", "X-Forwarded-Proto: https", "X-Forwarded-Port: 443", "Forwarded: for=192.0.2.1",
		"X-Real-IP: 192.0.2.1", "X_Forwarded_For: 192.0.2.9", "Visitor: 192.0.2.1", "Own_Header: 1", "Connection: Upgrade", "Upgrade: h2c",
	}
	for policy, want := range map[string]string{
		"{client_header: visitor}": "Own_header: 1|X-Forwarded-For: 127.0.0.1|X-Forwarded-Host: app.example|X-Forwarded-Proto: http|",
		"{trusted_proxies: [127.0.0.1]}": "Forwarded: for=192.0.2.1|Own_header: 1|Visitor: 192.0.2.1|X-Forwarded-For: 192.0.2.1, 192.0.2.2, 127.0.0.1|" +
			"X-Forwarded-Host: app.example|X-Forwarded-Port: 443|X-Forwarded-Proto: https|X-Real-Ip: 192.0.2.1|",
	} {
		if _, got := start(t, s.with(t, policy)).ask(t, "GET /", claims...); strings.ReplaceAll(got, "\r\n", "|") != want {
			t.Errorf("with %s the upstream got:\n%s", policy, got)
		}
	}
}

func TestNoContentTypeIsGuessed(t *testing.T) {
	p := start(t, before(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Type"] = nil
		fmt.Fprint(w, "<html>")
	}))
	if resp, _, _ := p.send(t, "GET / HTTP/1.0\r\n\r\n"); resp.Header["Content-Type"] != nil {
		t.Errorf("got %v", resp.Header)
	}
}

// echoSocket accepts a WebSocket's handshake, and sends back every byte.
func echoSocket(w http.ResponseWriter, _ *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	_, _ = io.Copy(conn, buffered)
}

const handshake = "GET /ws HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"

func expectEcho(t *testing.T, conn net.Conn, from *bufio.Reader) {
	t.Helper()
	fmt.Fprintln(conn, "ping")
	if line, err := from.ReadString('\n'); line != "ping\n" {
		t.Fatalf("the echo is %q, %v", line, err)
	}
}

func TestStreamsFlowAndFreeTheirSlotsButStayCounted(t *testing.T) {
	for _, scheme := range []string{"http", "h2c"} {
		s := before(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/ws" {
				echoSocket(w, r)
				return
			}
			w.Header().Set("Content-Type", r.URL.Path[1:])
			fmt.Fprintln(w, "data: 1")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		})
		s.To.Scheme = scheme
		p := start(t, s)
		resp, rest, socket := p.send(t, handshake)
		if resp.StatusCode != http.StatusSwitchingProtocols {
			t.Fatalf("%s: got %s", scheme, resp.Status)
		}
		expectEcho(t, socket, rest)
		conns := []net.Conn{socket}
		for _, kind := range []string{"text/event-stream", "application/x-ndjson"} {
			resp, _, conn := p.send(t, "GET /"+kind+" HTTP/1.1\r\nHost: a\r\n\r\n")
			if line, err := bufio.NewReader(resp.Body).ReadString('\n'); line != "data: 1\n" {
				t.Fatalf("%s: got %q, %v", kind, line, err)
			}
			conns = append(conns, conn)
		}
		eventually(t, "the streams hold no slot", func() bool { return p.limit("server").InFlight == 0 })
		if open := p.limit("address").InFlight; open != 3 {
			t.Errorf("%d streams are counted, want 3", open)
		}
		work := 0
		for _, e := range p.guard.Gate().Stats().Endpoints {
			work += e.InFlight
		}
		if work != 3 {
			t.Errorf("%d new streams are work to the auto limit, want 3", work)
		}
		for _, conn := range conns {
			conn.Close()
		}
		eventually(t, "no stream is counted", func() bool { return p.limit("address").InFlight == 0 })
	}
}

func TestALargeUploadAndTrailersPassBothWays(t *testing.T) {
	const size = 16 << 20
	for _, scheme := range []string{"http", "h2c"} {
		s := before(t, func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			w.Header().Set("Trailer", "Seen")
			_, _ = io.Copy(w, r.Body)
			w.Header().Set("Seen", r.Proto+" "+r.Trailer.Get("Sum"))
		})
		s.To.Scheme = scheme
		transport := &http.Transport{Protocols: new(http.Protocols)}
		transport.Protocols.SetUnencryptedHTTP2(scheme == "h2c")
		transport.Protocols.SetHTTP1(scheme == "http")
		r := must(http.NewRequest(http.MethodPut, start(t, s).url, io.MultiReader(bytes.NewReader(make([]byte, size)))))
		r.Trailer = http.Header{"Sum": {"7"}}
		resp := must(transport.RoundTrip(r))
		n, err := io.Copy(io.Discard, resp.Body)
		if resp.Body.Close(); n != size || err != nil || resp.Trailer.Get("Seen") != resp.Proto+" 7" {
			t.Errorf("%s: got %s, %d bytes, %v, trailers %v", scheme, resp.Status, n, err, resp.Trailer)
		}
	}
}

func TestABadBodyIsTheClientsFault(t *testing.T) {
	p := start(t, before(t, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }).with(t,
		`{max_body: 4, routes: [{name: slow, match: [/slow], body_timeout: 50ms}]}`))
	const chunked = " HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
	for request, want := range map[string]int{
		"PUT /" + chunked + "8\r\n12345678\r\n0\r\n\r\n": 413, "PUT /" + chunked + "zz\r\n": 400, "PUT /slow" + chunked + "1\r\n1\r\n": 408,
	} {
		if resp, _, _ := p.send(t, request); resp.StatusCode != want {
			t.Errorf("%q: got %s, want %d", request, resp.Status, want)
		}
	}
}

// A pipeWriter is a ResponseWriter whose read deadline is a pipe's.
type pipeWriter struct {
	http.ResponseWriter
	conn net.Conn
}

func (w pipeWriter) SetReadDeadline(at time.Time) error { return w.conn.SetReadDeadline(at) }

type endless struct{}

func (endless) awaitClient()    {}
func (endless) resumeUpstream() {}
func (endless) awaitUpstream()  {}

func TestAnUploadMustKeepPace(t *testing.T) {
	for name, c := range map[string]struct {
		each     int // bytes every ten seconds
		answered bool
		want     error
	}{
		"a slow link":    {each: 32 << 10},
		"a trickle":      {each: 100, want: os.ErrDeadlineExceeded},
		"a conversation": {each: 1, answered: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			client, server := net.Pipe()
			go func() {
				defer client.Close()
				for range 50 {
					time.Sleep(10 * time.Second)
					_, _ = client.Write(make([]byte, c.each))
				}
			}()
			u := newUpload(pipeWriter{conn: server}, &http.Request{ContentLength: -1}, endless{})
			if u.source = server; c.answered {
				u.answered(http.Header{})
			}
			_, _ = io.Copy(io.Discard, u)
			if err := u.failure(); (err == nil) != (c.want == nil) || c.want != nil && !os.IsTimeout(err) {
				t.Errorf("%s: got %v, want %v", name, err, c.want)
			}
			server.Close()
			time.Sleep(time.Hour)
		})
	}
}

func TestADeadUpstreamGives502AndCountsAsAFailure(t *testing.T) {
	p := start(t, Settings{To: must(ParseUpstream(testprog.FreeAddr(t)))})
	engine.Of(p.guard.Gate()).CountOutcomes()
	first := p.limit("server").Cap
	for range 200 {
		p.expect(t, "GET /", 502)
	}
	eventually(t, "all have ended", func() bool { return p.limit("server").InFlight == 0 })
	var failed uint64
	for _, route := range p.guard.Gate().Stats().Routes {
		failed += route.ServerError
	}
	if now := p.limit("server").Cap; failed != 200 || first == 0 || now != first {
		t.Errorf("%d failures, and the cap went from %d to %d", failed, first, now)
	}
}

func TestAResponseThatIsCutShortDoesNotLookWhole(t *testing.T) {
	s := before(t, func(w http.ResponseWriter, r *http.Request) {
		for range 64 {
			_, _ = w.Write(make([]byte, 16<<10))
		}
		if r.URL.Path == "/crash" {
			panic(http.ErrAbortHandler)
		}
	})
	for path, policy := range map[string]string{"/crash": "{}", "/": "{limits: [{name: a, by: address, window: 200000/h, unit: bytes}]}"} {
		resp, _, _ := start(t, s.with(t, policy)).send(t, "GET "+path+" HTTP/1.1\r\nHost: a\r\n\r\n")
		if n, err := io.Copy(io.Discard, resp.Body); err == nil || os.IsTimeout(err) {
			t.Errorf("%s: got %s, %d bytes, %v", path, resp.Status, n, err)
		}
	}
}

func TestBadUpstreamsAreRefused(t *testing.T) {
	for _, text := range []string{"", ":3000", "ftp://a", "http://a/api", "http://u:p@a", "http://a?b", "http://a:0", "a:70000"} {
		if u, err := ParseUpstream(text); err == nil {
			t.Errorf("%q is taken for %v", text, u)
		}
	}
}
