// Udpecho echoes datagrams, up to 10 a second for each address.
//
//	go run ./examples/udpecho
//	echo hello | nc -u -w1 127.0.0.1 9000
package main

import (
	"flag"
	"log"
	"net"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/udpguard"
)

func main() {
	addr := flag.String("listen", "127.0.0.1:9000", "the UDP address to listen on")
	flag.Parse()
	pc, err := net.ListenPacket("udp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	log.Print("listening on ", pc.LocalAddr())
	log.Fatal(echo(pc))
}

func echo(pc net.PacketConn, opts ...admission.Option) error {
	guard, err := udpguard.New(udpguard.Config{
		MaxDatagram: 1400,
		Policy: admission.Policy{Limits: []admission.Limit{
			{Name: "address", By: admission.ByAddress, Rate: budget.PerSecond(10)},
			{Name: "server", By: admission.ByGlobal, Rate: budget.PerSecond(10_000)},
		}},
	}, opts...)
	if err != nil {
		return err
	}
	conn, err := guard.Wrap(pc)
	if err != nil {
		return err
	}
	defer conn.Close()

	buf := make([]byte, 1400)
	for {
		n, addr, err := conn.ReadFrom(buf) // admitted datagrams only
		if err != nil {
			return err
		}
		_, _ = conn.WriteTo(buf[:n], addr) // a failure is one more lost datagram
	}
}
