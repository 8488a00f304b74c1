package proof

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/testprog"
)

// A protocolCase passes if weir gives one of the right outcomes. nginx's is shown beside it.
type protocolCase struct {
	name      string
	upstreams string
	right     string // outcomes, between " or "
	play      func(*wire) string
}

func asking(request string) func(*wire) string {
	return func(w *wire) string { return w.send(request).answer() }
}

func upgrading(protocol string) func(*wire) string {
	return func(w *wire) string {
		status := w.send(get("/", "Connection: Upgrade", "Upgrade: "+protocol)).status()
		if status != "101" {
			return status
		}
		return status + " " + w.send("ping").until("ping")
	}
}

const (
	ordinary = "Node gunicorn"
	chunked  = "Transfer-Encoding: chunked"
	expect   = "Expect: 100-continue"
)

var protocolCases = []protocolCase{
	{"GET", ordinary, "200 hello", asking(get("/"))},
	{"HEAD, then GET", ordinary, "200, 200 hello", func(w *wire) string {
		return w.send(head("HEAD / HTTP/1.1")).status() + ", " + w.send(get("/")).answer()
	}},
	{"Two requests, pipelined", ordinary, "200 3, 200 hello", func(w *wire) string {
		return w.send(post("/count", 3)+get("/")).answer() + ", " + w.answer()
	}},
	{"An upload of 8 MiB", ordinary, "200 8388608", asking(post("/count", 8<<20))},
	{"A chunked upload with a trailer", ordinary, "200 3", asking(head("POST /count HTTP/1.1", chunked, "Trailer: Sum") + "3\r\nabc\r\n0\r\nSum: 3\r\n\r\n")},
	{"A malformed chunk", "Node", "400", asking(head("POST /count HTTP/1.1", chunked) + "z\r\nabc\r\n0\r\n\r\n")},
	{"Two lengths in a request", "Node", "400", asking(head("POST /count HTTP/1.1", "Content-Length: 3", "Content-Length: 2") + "abc")},
	{"`Expect`, and the body after the 100", ordinary, "100, 200 3", func(w *wire) string {
		return w.send(head("POST /count HTTP/1.1", expect, "Content-Length: 3")).status() + ", " + w.send("abc").answer()
	}},
	{"`Expect`, and the body at once", ordinary, "100, 200 3 or 200 3", asking(head("POST /count HTTP/1.1", expect, "Content-Length: 3") + "abc")},
	{"`Expect`, refused at the header", "scripted", "413", func(w *wire) string {
		return w.send(head("POST /refuse HTTP/1.1", expect, "Content-Length: 3")).status()
	}},
	{"103 Early Hints", "Node", "103, 200 hello", asking(get("/hints"))},
	{"103, to an HTTP/1.0 client", "Node", "200 hello", asking(head("GET /hints HTTP/1.0"))},
	{"A 100 that nobody asked for", "scripted", "200 hello or 100, 200 hello", asking(get("/continue"))},
	{"413 before an upload of 8 MiB is read", ordinary + " scripted", "413", asking(post("/refuse", 8<<20))},
	{"A response's trailer", "Node", "200 hello, trailer", asking(get("/trailer", "TE: trailers"))},
	{"A chunked response, to an HTTP/1.0 client", ordinary, "200 hello", asking(head("GET /parts HTTP/1.0"))},
	{"HTTP/1.0 with keep-alive", "gunicorn", "200 hello, 200 hello", func(w *wire) string {
		request := head("GET / HTTP/1.0", "Connection: keep-alive")
		return w.send(request).answer() + ", " + w.send(request).answer()
	}},
	{"HTTP/1.0 with no `Host`", "gunicorn", "200 hello", asking("GET / HTTP/1.0\r\n\r\n")},
	{"A response that ends by closing", "scripted", "200 hello", asking(get("/unframed"))},
	{"304 with a length", "scripted", "304", asking(get("/unchanged"))},
	{"A response header of 16 KiB", "scripted", "200 hello", asking(get("/cookies"))},
	{"The client half-closes after its request", ordinary, "200 hello", func(w *wire) string {
		_ = w.send(get("/late")).CloseWrite()
		return w.answer()
	}},
	{"An event stream's first event", "Node", "200 data: 1", func(w *wire) string {
		return w.send(get("/events")).status() + " " + w.until("data: 1")
	}},
	{"A WebSocket", "Node", "101 ping", upgrading("websocket")},
	{"A WebSocket, half-closed", "Node", "101 ping", func(w *wire) string {
		status := w.send(get("/", "Connection: Upgrade", "Upgrade: websocket")).status()
		_ = w.send("ping").CloseWrite()
		return status + " " + w.until("ping")
	}},
	{"An upgrade to h2c, after which requests would pass unseen", "Node", "200", upgrading("h2c")},
	{"An upgrade to another protocol, which a server may decline", "Node", "200 or 101 ping", upgrading("tcp")},
	{"The upstream closes with no answer", ordinary, "502", asking(get("/close"))},
	{"It closes within its header", "scripted", "502", asking(get("/half-head"))},
	{"It closes within a body of known length", "scripted", "200 closed midway or 502", asking(get("/short"))},
	{"It closes within a chunked body", ordinary, "200 closed midway or 502", asking(get("/cut"))},
	{"It does not speak HTTP", "scripted", "502", asking(get("/garbage"))},
	{"It gives two lengths", "scripted", "502", asking(get("/lengths"))},
	{"It stalls before its header", ordinary, "504", asking(get("/stall"))},
	{"It stalls within its header", "scripted", "504", asking(get("/stall-head"))},
	{"It stalls within a body of known length", "scripted", "200 closed midway or 504", asking(get("/stall-body"))},
	{"It stalls within a chunked body", "scripted", "200 closed midway or 504", asking(get("/stall-part"))},
	{"It stalls, and reads no upload", "scripted", "504", asking(post("/stall", 32<<20))},
}

func BenchmarkProtocol(b *testing.B) {
	upstreams := []struct {
		name  string
		start func(testing.TB, string) *program
	}{{"Node", startNode}, {"gunicorn", startGunicorn}, {"scripted", startScripted}}

	printRow("case", "upstream", "weir", "nginx")
	for _, upstream := range upstreams {
		s := setup{upstream: upstream.start(b, testprog.FreeAddr(b)).addr, timeout: 2 * time.Second}
		ours, theirs := weir.start(b, s), nginx.start(b, s)
		for _, c := range protocolCases {
			if strings.Contains(c.upstreams, upstream.name) {
				judge(b, c.name, upstream.name, c.right, c.through(ours), c.through(theirs))
			}
		}
	}
}

// These cases need no other program, so every test run has them.
func TestAnUpstreamsOddAnswersReachTheClient(t *testing.T) {
	proxy := weir.start(t, setup{upstream: startScripted(t, testprog.FreeAddr(t)).addr, timeout: time.Second})
	var cases sync.WaitGroup
	for _, c := range protocolCases {
		if !strings.Contains(c.upstreams, "scripted") {
			continue
		}
		cases.Go(func() {
			if got := c.through(proxy); !slices.Contains(strings.Split(c.right, " or "), got) {
				t.Errorf("%s: got %q, want %q", c.name, got, c.right)
			}
		})
	}
	cases.Wait()
}

func (c protocolCase) through(proxy *program) string {
	w := dial(proxy.addr)
	defer w.Close()
	return c.play(w)
}

func judge(b *testing.B, name, upstream, right, ours, theirs string) {
	outcomes := strings.Split(right, " or ")
	if !slices.Contains(outcomes, theirs) {
		theirs = fmt.Sprintf("*%s*", theirs)
	}
	printRow(name, upstream, ours, theirs)
	if !slices.Contains(outcomes, ours) {
		b.Errorf("%s, with %s: weir gave %q, want %q", name, upstream, ours, right)
	}
}
