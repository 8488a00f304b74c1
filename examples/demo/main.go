// Command demo shows weir at work on loopback. It overloads one of an HTTP server's
// two endpoints, with and without weir. Then it floods a guarded HTTP server and a
// guarded UDP echo server beside an honest client, and prints what both clients got.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/udpguard"
)

var policy = admission.Policy{Limits: []admission.Limit{
	{Name: "address", By: admission.ByAddress, Rate: budget.PerSecond(50), Burst: 100},
	{Name: "server", By: admission.ByGlobal, Rate: budget.PerSecond(500)},
}}

func main() {
	slog.SetLogLoggerLevel(slog.LevelError) // the tables below say it all
	showOverload()
	results, err := run(2 * time.Second)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("\nA flood beside an honest client. Each address may send 50 a second, with a burst of 100.")
	fmt.Printf("\n%-5s %-8s %8s %8s\n", "", "client", "sent", "served")
	for _, r := range results {
		fmt.Printf("%-5s %-8s %8d %8d\n", r.protocol, r.client, r.sent, r.served)
	}
}

type result struct {
	protocol, client string
	sent, served     int
}

func run(duration time.Duration) ([]result, error) {
	web, err := httpguard.New(httpguard.Config{Policy: policy})
	if err != nil {
		return nil, err
	}
	udp, err := udpguard.New(udpguard.Config{Policy: policy})
	if err != nil {
		return nil, err
	}

	// Linux and Windows have all of 127.0.0.0/8. On macOS the second client is
	// ::1, with sockets of its own under the same guards.
	flood := client{name: "flood", from: "127.0.0.1", most: 200_000}
	honest := client{name: "honest", from: "127.0.0.2", most: 1000, pause: 40 * time.Millisecond}
	flood.to, err = serve("127.0.0.1", web, udp)
	if err != nil {
		return nil, err
	}
	defer flood.to.close()
	honest.to = flood.to
	if !canBind(honest.from) {
		honest.from = "::1"
		honest.to, err = serve("::1", web, udp)
		if err != nil {
			return nil, err
		}
		defer honest.to.close()
	}

	var results []result
	for _, send := range []func(client, time.Time) (result, error){client.sendHTTP, client.sendUDP} {
		var pair [2]result
		var errs [2]error
		var wg sync.WaitGroup
		end := time.Now().Add(duration)
		for i, c := range []client{honest, flood} {
			wg.Go(func() { pair[i], errs[i] = send(c, end) })
		}
		wg.Wait()
		if err := errors.Join(errs[:]...); err != nil {
			return nil, err
		}
		results = append(results, pair[:]...)
	}
	return results, nil
}

func canBind(ip string) bool {
	pc, err := net.ListenPacket("udp", net.JoinHostPort(ip, "0"))
	return err == nil && pc.Close() == nil
}

type servers struct {
	http net.Listener
	udp  net.PacketConn
}

func (s servers) close() {
	s.http.Close()
	s.udp.Close()
}

func serve(ip string, web *httpguard.Guard, udp *udpguard.Guard) (s servers, err error) {
	s.http, err = net.Listen("tcp", net.JoinHostPort(ip, "0"))
	if err != nil {
		return s, err
	}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	go func() { _ = httpguard.Harden(&http.Server{Handler: web.Wrap(hello)}).Serve(s.http) }()

	pc, err := net.ListenPacket("udp", net.JoinHostPort(ip, "0"))
	if err != nil {
		return s, err
	}
	s.udp, err = udp.Wrap(pc)
	if err != nil {
		return s, err
	}
	go func() {
		buf := make([]byte, 1500)
		for {
			n, peer, err := s.udp.ReadFrom(buf)
			if err != nil {
				return
			}
			_, _ = s.udp.WriteTo(buf[:n], peer)
		}
	}()
	return s, nil
}

type client struct {
	name, from string
	to         servers
	most       int
	pause      time.Duration
}

func (c client) sendHTTP(end time.Time) (result, error) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(c.from)}}
	web := http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}, Timeout: 10 * time.Second}
	defer web.CloseIdleConnections()
	r := result{protocol: "HTTP", client: c.name}
	for ; r.sent < c.most && time.Now().Before(end); time.Sleep(c.pause) {
		resp, err := web.Get("http://" + c.to.http.Addr().String())
		if err != nil {
			return r, err
		}
		_, _ = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
		r.sent++
		if resp.StatusCode == http.StatusOK {
			r.served++
		}
	}
	return r, nil
}

func (c client) sendUDP(end time.Time) (result, error) {
	r := result{protocol: "UDP", client: c.name}
	dialer := net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(c.from)}}
	conn, err := dialer.Dial("udp", c.to.udp.LocalAddr().String())
	if err != nil {
		return r, err
	}
	defer conn.Close()
	if err := conn.SetReadDeadline(end.Add(500 * time.Millisecond)); err != nil {
		return r, err
	}
	var sent atomic.Int64
	go func() {
		// The flood comes in bursts that even a small socket buffer can hold.
		for i := 0; i < c.most && time.Now().Before(end); i++ {
			if _, err := conn.Write([]byte("ping")); err == nil {
				sent.Add(1)
			}
			time.Sleep(c.pause)
			if i%100 == 99 {
				time.Sleep(time.Millisecond)
			}
		}
	}()
	for buf := make([]byte, 16); ; r.served++ {
		if _, err := conn.Read(buf); errors.Is(err, os.ErrDeadlineExceeded) {
			r.sent = int(sent.Load())
			return r, nil
		} else if err != nil {
			return r, err
		}
	}
}
