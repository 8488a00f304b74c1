// Relay puts a guard in front of a UDP server that answers each request with
// one datagram. A client gets the backend's answer to its own request, byte for
// byte and at most once, or else nothing.
//
//	go run ./examples/udpecho &
//	go run ./examples/relay -backend 127.0.0.1:9000 &
//	echo hello | nc -u -w1 127.0.0.1 9001
//
// The relay cannot tell whether a source is forged, so it sends none more than
// three times the bytes that came from it. Clients that expect large answers
// must pad their requests.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"os"
	"os/signal"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/udpguard"
)

const maxDatagram = 1400

// Each exchange holds a socket and a worker, so the concurrency caps bound both.
var config = udpguard.Config{
	MinDatagram: 1,
	MaxDatagram: maxDatagram,
	Workers:     256,
	Sessions:    &udpguard.Sessions{Max: 16384, PerAddress: 16},
	Policy: admission.Policy{Limits: []admission.Limit{
		{Name: "address", By: admission.ByAddress, Rate: budget.PerSecond(20), Concurrency: 4},
		{Name: "network", By: admission.ByNetwork, Rate: budget.PerSecond(200), Concurrency: 32},
		{Name: "backend", By: admission.ByGlobal, Rate: budget.PerSecond(5000), Concurrency: 256},
	}},
}

func main() {
	listen := flag.String("listen", "127.0.0.1:9001", "the UDP address to listen on")
	backend := flag.String("backend", "127.0.0.1:9000", "the UDP address of the server to guard")
	timeout := flag.Duration("timeout", 2*time.Second, "how long to wait for the backend's answer")
	flag.Parse()
	if err := run(*listen, *backend, *timeout); err != nil {
		log.Fatal(err)
	}
}

func run(listen, backend string, timeout time.Duration) error {
	to, err := net.ResolveUDPAddr("udp", backend)
	if err != nil {
		return err
	}
	guard, err := udpguard.New(config)
	if err != nil {
		return err
	}
	pc, err := net.ListenPacket("udp", listen)
	if err != nil {
		return err
	}
	defer pc.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	log.Printf("relaying %s to %s", pc.LocalAddr(), to)
	return guard.Serve(ctx, pc, relay{to, timeout}.exchange)
}

type relay struct {
	backend *net.UDPAddr
	timeout time.Duration
}

// exchange gives each request a connected socket of its own. The kernel then
// discards whatever does not come from the backend, and closing the socket
// discards a second or a late answer.
func (r relay) exchange(p *udpguard.Packet) {
	conn, err := net.DialUDP("udp", nil, r.backend)
	if err != nil {
		return
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(p.Context(), r.timeout)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })

	if _, err := conn.Write(p.Data); err != nil {
		return
	}
	answer := make([]byte, maxDatagram+1) // one more, to tell an answer that was cut
	if n, err := conn.Read(answer); err == nil && n <= maxDatagram {
		_ = p.Reply(answer[:n]) // a refusal is one more lost datagram
	}
}
