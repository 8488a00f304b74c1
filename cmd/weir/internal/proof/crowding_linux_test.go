package proof

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/testkit/testprog"
)

// A nuisance is what some connections of each crowding address do, again and again: leave
// a header unfinished, stay silent or idle, or hang up on 3 s of work.
type nuisance struct {
	conns int
	send  string
	stay  time.Duration // unless the proxy closes first
}

var nuisances = []nuisance{
	{150, "GET / HTTP/1.1\r\nHost: app.example\r\nX-Slow: ", time.Minute},
	{50, "GET / HTTP/1.1\r\nHost: app.example\r\n" + strings.Repeat("a:\r\n", 15<<10), time.Minute},
	{100, "", time.Minute},
	{100, get("/"), time.Minute},
	{50, get("/slow"), 50 * time.Millisecond},
}

func (n nuisance) repeat(ctx context.Context, from, addr string) {
	for ctx.Err() == nil {
		conn, err := dialerAt(from).DialContext(ctx, "tcp", addr)
		if err == nil {
			forget := context.AfterFunc(ctx, func() { conn.Close() })
			_ = conn.SetDeadline(time.Now().Add(n.stay))
			_, _ = io.WriteString(conn, n.send)
			_, _ = io.Copy(io.Discard, conn)
			forget()
			conn.Close()
		}
		time.Sleep(500 * time.Millisecond)
	}
}

// Four addresses keep 450 connections each. Honest requests come on new connections from
// 50 others, of which half are in a network with one of the four. They wait 2 s for an
// answer. Each proxy has 1,024 descriptors, and weir GOMEMLIMIT=256MiB, which no cgroup enforces.
func BenchmarkCrowding(b *testing.B) {
	const requests, perSecond, memoryMiB = 1500, 100, 256
	printRow("proxy", "honest requests lost", "peak MiB")
	upstream := startNode(b, testprog.FreeAddr(b))
	for _, proxy := range both {
		p := proxy.start(b, setup{upstream: upstream.addr, descriptors: 1024, memory: fmt.Sprint(memoryMiB, "MiB")})
		ctx, cancel := context.WithCancel(b.Context())
		var crowd, honest sync.WaitGroup
		for network := range 4 {
			for _, n := range nuisances {
				for range n.conns {
					crowd.Go(func() { n.repeat(ctx, fmt.Sprintf("127.1.%d.1", network), p.addr) })
				}
			}
		}
		var count tally
		began := time.Now()
		for i := range requests {
			time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / perSecond)))
			from := dialerAt(fmt.Sprintf("127.1.%d.%d", i%50%8, 10+i%50))
			client := &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DialContext: from.DialContext, DisableKeepAlives: true}}
			honest.Go(func() { count.add(fetch(client, http.MethodGet, "http://"+p.addr+"/work")) })
		}
		honest.Wait()
		cancel()
		crowd.Wait()
		peak := p.peakMiB()
		printRow(proxy.name, &count, peak)
		if proxy.name == weir.name && (count.lost.Load() > requests/100 || peak > memoryMiB) {
			b.Errorf("weir lost %v honest requests in %d MiB; want at most 1%% in %d", &count, peak, memoryMiB)
		}
	}
}

// Each connection is used once, left idle until all are open, and then used again.
func BenchmarkIdleConnections(b *testing.B) {
	const conns, memoryMiB = 10_000, 320
	printRow("proxy", "idle connections lost", "peak MiB")
	upstream := startNode(b, testprog.FreeAddr(b))
	for _, proxy := range both {
		p := proxy.start(b, setup{upstream: upstream.addr})
		wires := make([]*wire, conns)
		for i := range wires {
			wires[i] = dial(p.addr)
			if got := wires[i].send(get("/")).answer(); got != "200 hello" {
				b.Fatalf("%s: connection %d: %s", proxy.name, i, got)
			}
		}
		peak, lost := p.peakMiB(), 0
		for _, w := range wires {
			_ = w.SetDeadline(time.Now().Add(5 * time.Second))
			if w.send(get("/")).answer() != "200 hello" {
				lost++
			}
			w.Close()
		}
		printRow(proxy.name, fmt.Sprintf("%d of %d", lost, conns), peak)
		if proxy.name == weir.name && (lost > 0 || peak > memoryMiB) {
			b.Errorf("weir lost %d connections in %d MiB; want none in %d", lost, peak, memoryMiB)
		}
	}
}
