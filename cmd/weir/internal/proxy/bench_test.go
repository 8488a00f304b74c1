package proxy

import (
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/testprog"
)

// bare starts a ReverseProxy with no guard. It keeps connections and buffers as weir
// does, since the standard library's defaults would make it an easy match.
func bare(b *testing.B, s Settings) string {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(s.To.String())))
	proxy.Transport, proxy.BufferPool, proxy.ErrorLog = &http.Transport{MaxIdleConnsPerHost: 1024}, new(buffers), log.New(io.Discard, "", 0)
	server := httptest.NewServer(proxy)
	b.Cleanup(server.Close)
	return server.URL
}

var wrkRate = regexp.MustCompile(`Requests/sec:\s+([\d.]+)`)

func wrk(b *testing.B, url string) (perSecond float64) {
	out, err := exec.Command(testprog.Find(b, "wrk"), "-t1", "-c32", "-d2s", url).CombinedOutput()
	if err != nil || regexp.MustCompile(`Non-2xx|Socket errors`).Match(out) {
		b.Fatalf("%v: %s", err, out)
	}
	return must(strconv.ParseFloat(string(wrkRate.FindSubmatch(out)[1]), 64))
}

// Each iteration is one round of weir, the bare proxy and nginx, in front of another nginx.
// wrk keeps 32 connections. The first two run in the benchmark's process, and nginx buffers responses.
func BenchmarkThroughput(b *testing.B) {
	addr := testprog.FreeAddr(b)
	testprog.StartNginx(b, "keepalive_requests 100000000; server { listen "+addr+"; return 200 hello; }", addr)
	s := Settings{To: must(ParseUpstream(addr))}
	unguarded, p := bare(b, s), start(b, s)
	other := testprog.FreeAddr(b)
	testprog.StartNginx(b, "upstream app { server "+addr+"; keepalive 64; } server { listen "+other+
		`; location / { proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""; } }`, other)

	var with, without, ratios, nginx []float64
	for b.Loop() {
		x, y := wrk(b, p.url), wrk(b, unguarded)
		with, without, ratios = append(with, x), append(without, y), append(ratios, 100*x/y)
		nginx = append(nginx, wrk(b, "http://"+other))
	}
	for unit, values := range map[string][]float64{"weir-req/s": with, "bare-req/s": without, "nginx-req/s": nginx, "%-of-bare": ratios} {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}

// pythonServer has four workers, as of a database pool, that take 50 ms a request.
const pythonServer = `
import http.server, sys, threading, time

pool = threading.Semaphore(4)

class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        with pool:
            time.sleep(0.05)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()
    def log_message(self, *args):
        pass

class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 1024

host, port = sys.argv[1].split(":")
Server((host, int(port)), Handler).serve_forever()
`

// Goodput is the answers that come within a second, as a part of the server's capacity.
func BenchmarkGoodput(b *testing.B) {
	for _, name := range []string{"weir", "bare"} {
		b.Run(name, func(b *testing.B) {
			addr := testprog.FreeAddr(b)
			testprog.Start(b, exec.Command(testprog.Find(b, "python3"), "-c", pythonServer, addr), addr)
			s := Settings{To: must(ParseUpstream(addr))}
			capacity := capacityOf(b, s.To.String())
			var url string
			if name == "weir" {
				url = start(b, s).url
			} else {
				url = bare(b, s)
			}

			const length = 20 * time.Second
			served := crowd(b, url, 10*capacity, length)
			b.ReportMetric(capacity, "capacity/s")
			b.ReportMetric(100*float64(served)/(capacity*length.Seconds()), "%-goodput")
		})
	}
}

// capacityOf returns the requests a second that url answers for eight patient clients.
func capacityOf(b *testing.B, url string) float64 {
	const clients, each = 8, 30
	client, began := clientAt(b, "127.0.0.1"), time.Now()
	var running sync.WaitGroup
	for range clients {
		running.Go(func() {
			for range each {
				if !isServed(client, url) {
					b.Error("the server failed without load")
				}
			}
		})
	}
	running.Wait()
	return clients * each / time.Since(began).Seconds()
}

// crowd sends Poisson arrivals from 50 networks, so that no limit by address has a
// part in the result. It counts those that are served in time and before the end.
func crowd(b *testing.B, url string, perSecond float64, length time.Duration) int64 {
	clients := make([]*http.Client, 50)
	for i := range clients {
		clients[i] = clientAt(b, fmt.Sprintf("127.%d.0.1", i+1))
		clients[i].Timeout = time.Second
	}
	var served atomic.Int64
	var running sync.WaitGroup
	random, end := rand.New(rand.NewPCG(1, 1)), time.Now().Add(length)
	for at := time.Now(); at.Before(end); at = at.Add(time.Duration(random.ExpFloat64() / perSecond * float64(time.Second))) {
		time.Sleep(time.Until(at))
		client := clients[random.IntN(len(clients))]
		running.Go(func() {
			if isServed(client, url) && time.Now().Before(end) {
				served.Add(1)
			}
		})
	}
	running.Wait()
	return served.Load()
}

func isServed(client *http.Client, url string) bool {
	resp, err := client.Get(url)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}
