// Relay stands in front of a UDP game server. A player proves its address with a
// cookie, and then has a socket of its own to the server for as long as its
// session lasts. Datagrams flow both ways, in order.
//
//	go run ./examples/udpecho &
//	go run ./examples/relay -backend 127.0.0.1:9000 &
//	go run ./examples/relay -join 127.0.0.1:9001    # then type lines
package main

import (
	"context"
	_ "embed"
	"flag"
	"log"
	"net"
	"os"
	"os/signal"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/config"
	"github.com/weir/weir/udpguard"
)

//go:embed weir.yaml
var policy []byte

func main() {
	listen := flag.String("listen", "127.0.0.1:9001", "the UDP address to listen on")
	backend := flag.String("backend", "127.0.0.1:9000", "the UDP address of the game server")
	join := flag.String("join", "", "play through the relay at this address, in place of being one")
	flag.Parse()
	var err error
	if *join != "" {
		err = play(*join, os.Stdin, os.Stdout)
	} else {
		err = run(*listen, *backend)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(listen, backend string) error {
	r, err := newRelay(backend)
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
	log.Printf("relaying %s to %s", pc.LocalAddr(), r.backend)
	return r.guard.Serve(ctx, pc, r.handle)
}

func newRelay(backend string, opts ...admission.Option) (*relay, error) {
	file, err := config.Parse("weir.yaml", policy)
	if err != nil {
		return nil, err
	}
	r := new(relay)
	r.backend, err = net.ResolveUDPAddr("udp", backend)
	if err != nil {
		return nil, err
	}
	r.cookies, err = udpguard.NewCookies(udpguard.CookieConfig{})
	if err != nil {
		return nil, err
	}
	r.guard, err = udpguard.New(file.UDP, append(opts, udpguard.WithTag(tokenOf))...)
	return r, err
}
