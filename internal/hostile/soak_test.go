package hostile

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
	"github.com/weir/weir/tcpguard"
	"github.com/weir/weir/udpguard"
)

var soak = flag.Duration("soak", 0, "how long to run TestSoak; at most 10m")

// soakPolicy differs from one reload to the next in its rates and its room.
func soakPolicy(reload int, slots bool) admission.Policy {
	tenth := budget.Reserve{Percent: 10}
	p := admission.Policy{
		Keys: budget.Keys{Max: 2048 << (reload % 2), OverflowRows: 256 << (reload % 3)},
		Limits: []admission.Limit{
			{Name: "address", By: admission.ByAddress, Rate: budget.PerMinute(2 + reload%3), Burst: 5000, Reserve: budget.Reserve{Count: 4000}},
			{Name: "server", By: admission.ByGlobal, Rate: budget.PerSecond(100 + 50*(reload%2)), Burst: 500, Reserve: budget.Reserve{Count: 300}},
		},
	}
	if slots {
		p.Limits = append(p.Limits, admission.Limit{Name: "slots", By: admission.ByGlobal, Concurrency: 24, Reserve: tenth})
	}
	return p
}

func soakHTTP(reload int) httpguard.Config {
	return httpguard.Config{Policy: soakPolicy(reload, true), BodyTimeout: 300 * time.Millisecond, Routes: []httpguard.Route{
		{Name: "renew", Match: []string{"PUT /lease"}, Class: admission.Critical},
		{Match: []string{"GET /healthz"}, Preset: httpguard.Health},
		{Match: []string{"/login"}, Preset: httpguard.Authentication, Limits: []admission.Limit{
			{Name: "user", By: admission.ByIdentity("user"), Window: budget.PerMinute(3), Concurrency: 2},
		}},
	}}
}

func soakUDP(reload int) udpguard.Config {
	return udpguard.Config{Policy: soakPolicy(reload, false), Sessions: &udpguard.Sessions{Max: 512, UnverifiedIdle: time.Second}}
}

func soakTCP(reload int) tcpguard.Config {
	return tcpguard.Config{Policy: soakPolicy(reload, true), PeekTimeout: 200 * time.Millisecond, IdleTimeout: 300 * time.Millisecond}
}

// stranger dials from anywhere in 127.64.0.0/10.
func stranger(network, addr string) (net.Conn, error) {
	ip := net.IPv4(127, byte(64+rand.IntN(64)), byte(rand.IntN(256)), byte(1+rand.IntN(254)))
	d := net.Dialer{LocalAddr: &net.TCPAddr{IP: ip}, Timeout: 5 * time.Second}
	if network == "udp" {
		d.LocalAddr = &net.UDPAddr{IP: ip}
	}
	return d.Dial(network, addr)
}

// pester sends one opening, and then waits for the answer, stalls or aborts.
func pester(addr, opening string, patience time.Duration) {
	conn, err := stranger("tcp", addr)
	if err != nil {
		return
	}
	defer conn.Close()
	_ = conn.(*net.TCPConn).SetLinger(0)
	_, _ = io.WriteString(conn, opening)
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	_, _ = conn.Read(make([]byte, 1))
}

func serveSoakHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/login":
		if httpguard.Identify(w, r, keying.Secret("user", r.URL.RawQuery)) {
			w.WriteHeader(http.StatusUnauthorized)
		}
	case "/panic":
		panic("drill")
	case "/stream":
		httpguard.Release(r)
		<-r.Context().Done()
	case "/later":
		time.AfterFunc(20*time.Millisecond, httpguard.Hold(r))
	default:
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

func TestSoak(t *testing.T) {
	if *soak == 0 || runtime.GOOS != "linux" {
		t.Skip("run make soak, on Linux")
	}
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	web, udp, tcp := must(httpguard.New(soakHTTP(0), quiet)), must(udpguard.New(soakUDP(0), quiet)), must(tcpguard.New(soakTCP(0), quiet))
	webLn, pc, tcpLn := must(net.Listen("tcp", "127.0.0.1:0")), must(net.ListenPacket("udp", "127.0.0.1:0")), tcp.Wrap(must(net.Listen("tcp", "127.0.0.1:0")))
	webAddr := webLn.Addr().String()

	var servers, clients sync.WaitGroup
	serving, stopServing := context.WithCancel(t.Context())
	srv := httpguard.Harden(&http.Server{Handler: web.Wrap(http.HandlerFunc(serveSoakHTTP)), ErrorLog: log.New(io.Discard, "", 0)})
	servers.Go(func() { _ = srv.Serve(webLn) })
	servers.Go(func() {
		_ = udp.Serve(serving, pc, func(p *udpguard.Packet) {
			if string(p.Data) == "panic" {
				panic("drill")
			} else if string(p.Data) == "proof" {
				_ = p.Verify()
			}
			_ = p.Reply(p.Data)
		})
	})
	servers.Go(func() {
		for conn, err := tcpLn.Accept(); err == nil; conn, err = tcpLn.Accept() {
			servers.Go(func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			})
		}
	})

	ctx, cancel := context.WithTimeout(t.Context(), min(*soak, 10*time.Minute))
	defer cancel()
	repeat := func(workers int, pause time.Duration, step func(i int)) {
		for range workers {
			clients.Go(func() {
				for i := 0; i < 5_000_000 && ctx.Err() == nil; i++ {
					step(i)
					time.Sleep(pause)
				}
			})
		}
	}

	// The honest clients stay within their own budgets, and must lose nothing.
	var served atomic.Int64
	honest := func(network, addr string, exchange func(net.Conn) error) {
		conn := must(net.Dial(network, addr))
		t.Cleanup(func() { conn.Close() })
		step := func(int) {
			_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
			if err := exchange(conn); err != nil {
				t.Errorf("an honest %s client: %v", network, err)
			}
			served.Add(1)
		}
		step(0)
		repeat(1, 250*time.Millisecond, step)
	}
	for _, line := range []string{"PUT /lease", "GET /healthz"} {
		honest("tcp", webAddr, func(conn net.Conn) error {
			fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: soak\r\n\r\n", line)
			resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
			if err == nil && resp.StatusCode != http.StatusOK {
				err = fmt.Errorf("%s: %s", line, resp.Status)
			}
			return err
		})
	}
	honest("udp", pc.LocalAddr().String(), func(conn net.Conn) error {
		_, _ = io.WriteString(conn, "proof")
		_, err := conn.Read(make([]byte, 16))
		return err
	})

	request := func(line string) string { return line + " HTTP/1.1\r\nHost: soak\r\n\r\n" }
	repeat(4, 0, func(i int) {
		paths := []string{"/", "/panic", "/later", fmt.Sprint("/login?", rand.Uint32())}
		pester(webAddr, request("GET "+paths[i%len(paths)]), time.Duration(i%3)*time.Second) // one in three aborts
	})
	repeat(8, time.Millisecond, func(int) { pester(webAddr, request("GET /stream"), 100*time.Millisecond) })
	repeat(32, 5*time.Millisecond, func(int) {
		pester(webAddr, "POST / HTTP/1.1\r\nHost: soak\r\nContent-Length: 100\r\n\r\nslow", time.Second)
	})
	repeat(2, 0, func(i int) { pester(tcpLn.Addr().String(), "hello", time.Duration(i%2)*time.Second) })
	repeat(32, 5*time.Millisecond, func(int) { pester(tcpLn.Addr().String(), "", time.Second) })
	repeat(1, time.Millisecond, func(int) {
		if conn, err := stranger("udp", pc.LocalAddr().String()); err == nil {
			for _, payload := range slices.Repeat([]string{"ping", "panic", string(make([]byte, 2000))}, 4) {
				_, _ = io.WriteString(conn, payload)
			}
			conn.Close()
		}
	})
	repeat(1, 100*time.Millisecond, func(i int) {
		for _, err := range []error{web.Update(soakHTTP(i)), udp.Update(soakUDP(i)), tcp.Update(soakTCP(i))} {
			if err != nil {
				t.Error(err)
			}
		}
	})
	var heap, goroutines []int
	repeat(1, *soak/40, func(int) {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		heap, goroutines = append(heap, int(m.HeapAlloc>>10)), append(goroutines, runtime.NumGoroutine())
	})
	clients.Wait()

	for name, samples := range map[string][]int{"heap in KiB": heap, "goroutines": goroutines} {
		n := len(samples) / 4
		early, late := slices.Max(samples[n:2*n]), slices.Min(samples[3*n:])
		t.Logf("%s: at most %d in the second quarter, %d to %d in the last", name, early, late, slices.Max(samples[3*n:]))
		if late > early*11/10 {
			t.Errorf("%s did not level off: %v", name, samples)
		}
	}
	for _, g := range []*admission.Gate{web.Gate(), udp.Gate(), tcp.Gate()} {
		inFlight := func() (n int64) {
			for _, l := range g.Stats().Limits {
				n += max(l.InFlight, -l.InFlight)
			}
			for _, r := range g.Stats().Routes {
				n += r.InFlight
			}
			return n
		}
		for end := time.Now().Add(5 * time.Second); inFlight() != 0 && time.Now().Before(end); {
			time.Sleep(10 * time.Millisecond)
		}
		stats := g.Stats()
		t.Logf("%s: %d ok, refused %v, %d overflowed", stats.Name, stats.Routes[0].OK, stats.Routes[0].Refused, stats.Limits[0].Overflowed)
		if n := inFlight(); n != 0 || len(stats.Routes[0].Refused) == 0 {
			t.Errorf("%s: %d in flight at the end; %+v", stats.Name, n, stats)
		}
	}
	t.Logf("%d critical requests, probes and verified datagrams", served.Load())
	stopServing()
	srv.Close()
	tcpLn.Close()
	servers.Wait()
	pc.Close()
}
