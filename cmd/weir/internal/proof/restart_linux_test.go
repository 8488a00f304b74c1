package proof

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/testprog"
)

type tally struct{ sent, lost atomic.Int64 }

func (t *tally) String() string { return fmt.Sprintf("%d of %d", t.lost.Load(), t.sent.Load()) }

func (t *tally) add(err error) {
	t.sent.Add(1)
	if err != nil {
		t.lost.Add(1)
	}
}

// fetch returns nil for a whole answer of 200.
func fetch(client *http.Client, method, url string) error {
	var body io.Reader
	if method == http.MethodPost {
		body = strings.NewReader("an order")
	}
	resp, err := client.Do(must(http.NewRequest(method, url, body)))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err == nil && (resp.StatusCode != http.StatusOK || string(text) != "hello") {
		return errors.New(resp.Status)
	}
	return err
}

// A load is 32 clients that ask 20 ms after each answer. Half send GET and half POST, and
// half of each keep their connection. A client stops when its connection is refused,
// which loses nothing: it can safely go elsewhere.
type load struct {
	gets, posts tally
	stopped     atomic.Bool
	clients     sync.WaitGroup
}

func startLoad(addr string) *load {
	l := new(load)
	for i := range 32 {
		method, count := http.MethodGet, &l.gets
		if i%2 == 1 {
			method, count = http.MethodPost, &l.posts
		}
		client := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: i%4 < 2}}
		l.clients.Go(func() {
			defer client.CloseIdleConnections()
			for !l.stopped.Load() {
				err := fetch(client, method, "http://"+addr+"/work")
				if errors.Is(err, syscall.ECONNREFUSED) {
					return
				}
				count.add(err)
				time.Sleep(20 * time.Millisecond)
			}
		})
	}
	return l
}

func (l *load) stop() {
	l.stopped.Store(true)
	l.clients.Wait()
}

// report fails if weir has lost a request, but for POSTs that the upstream took and dropped.
func (l *load) report(b *testing.B, scene string, proxy contender, dropped int64) {
	printRow(scene, proxy.name, &l.gets, &l.posts)
	if proxy.name == weir.name && (l.gets.lost.Load() > 0 || l.posts.lost.Load() > dropped || l.posts.sent.Load() == 0) {
		b.Errorf("%s: weir lost %v GETs and %v POSTs, and the upstream dropped %d", scene, &l.gets, &l.posts, dropped)
	}
}

var noAnswers = regexp.MustCompile(`weir_upstream_errors_total\{.*cause="no_answer".*\} (\d+)`)

// droppedByUpstream is weir's count of the requests that it had sent when the upstream
// closed. Nobody can tell whether those have run, so a POST must not be sent again.
func (p *program) droppedByUpstream() int64 {
	if p.admin == "" {
		return 0
	}
	resp := must(http.Get("http://" + p.admin + "/metrics"))
	defer resp.Body.Close()
	m := noAnswers.FindSubmatch(must(io.ReadAll(resp.Body)))
	if m == nil {
		return 0
	}
	return must(strconv.ParseInt(string(m[1]), 10, 64))
}

func BenchmarkUpstreamRestarts(b *testing.B) {
	printRow("scene", "proxy", "GETs lost", "POSTs lost")
	restart(b, "gunicorn replaces its workers 5 times, on SIGHUP", startGunicorn, syscall.SIGHUP)
	restart(b, "gunicorn stops and starts 5 times", startGunicorn, syscall.SIGTERM)
	restart(b, "Node stops and starts 5 times", startNode, syscall.SIGTERM)
}

func restart(b *testing.B, scene string, startUpstream func(testing.TB, string) *program, signal syscall.Signal) {
	for _, proxy := range both {
		upstream := startUpstream(b, testprog.FreeAddr(b))
		p := proxy.start(b, setup{upstream: upstream.addr})
		l := startLoad(p.addr)
		for range 5 {
			time.Sleep(time.Second)
			upstream.signal(b, signal)
			if signal == syscall.SIGTERM {
				upstream.awaitExit(b, 10*time.Second)
				upstream = startUpstream(b, upstream.addr)
			}
		}
		time.Sleep(time.Second)
		l.stop()
		var dropped int64
		if signal == syscall.SIGTERM {
			dropped = p.droppedByUpstream()
		}
		l.report(b, scene, proxy, dropped)
	}
}

// No balancer takes the clients away, so they ask until they are refused.
func BenchmarkProxyStops(b *testing.B) {
	printRow("scene", "proxy", "GETs lost", "POSTs lost")
	upstream := startNode(b, testprog.FreeAddr(b))
	for _, proxy := range both {
		p := proxy.start(b, setup{upstream: upstream.addr})
		l := startLoad(p.addr)
		time.Sleep(time.Second)
		p.signal(b, proxy.stop)
		p.awaitExit(b, 30*time.Second)
		l.stop()
		l.report(b, "The proxy is told to stop", proxy, 0)
	}
}
