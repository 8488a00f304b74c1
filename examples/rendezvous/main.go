// Rendezvous introduces two peers behind NATs to each other.
//
// The host takes a lease over HTTP, and passes the lease's ID and the guest's
// capability to its guest. Each then binds its capability, over UDP, to the
// address that the server sees. When both have, each is told once where the
// other is.
//
//	go run ./examples/rendezvous
//	curl -X POST 127.0.0.1:8080/leases
//	curl -X PUT -H "Authorization: Bearer $renewal" 127.0.0.1:8080/leases/$id
//
// wire.go describes the datagrams. The two sides have separate guards, and a
// datagram that proves no capability takes no lock that HTTP needs, so a UDP
// flood leaves leases alone. In production, serve the HTTP side over TLS.
package main

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/udpguard"
)

func main() {
	httpAddr := flag.String("http", "127.0.0.1:8080", "the TCP address to serve leases on")
	udpAddr := flag.String("udp", "127.0.0.1:9002", "the UDP address to serve introductions on")
	flag.Parse()
	if err := run(*httpAddr, *udpAddr); err != nil {
		log.Fatal(err)
	}
}

func run(httpAddr, udpAddr string) error {
	s, err := newServer(time.Now)
	if err != nil {
		return err
	}
	ln, err := net.Listen("tcp", httpAddr)
	if err != nil {
		return err
	}
	defer ln.Close()
	pc, err := net.ListenPacket("udp", udpAddr)
	if err != nil {
		return err
	}
	defer pc.Close()
	log.Printf("leases on http://%s, introductions on udp %s", ln.Addr(), pc.LocalAddr())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	web, ended := httpguard.Harden(&http.Server{Handler: s.handler()}), make(chan error, 2)
	defer web.Close()
	go func() { ended <- web.Serve(ln) }()
	go func() { ended <- s.udp.Serve(ctx, pc, s.handlePacket) }()
	return <-ended
}

type server struct {
	now    func() time.Time
	secret []byte
	web    *httpguard.Guard
	udp    *udpguard.Guard
	leases leases
}

func newServer(now func() time.Time, opts ...admission.Option) (s *server, err error) {
	s = &server{now: now, secret: []byte(rand.Text()), leases: leases{byID: map[leaseID]*lease{}}}
	opts = append(opts, admission.WithClock(now))
	s.udp, err = udpguard.New(udpConfig, opts...)
	if err != nil {
		return nil, err
	}
	mayRenew := httpguard.WithCriticalCheck(func(r *http.Request, _ string) bool {
		_, ok := s.owned(r)
		return ok
	})
	s.web, err = httpguard.New(httpConfig, append(opts, mayRenew)...)
	return s, err
}

// capability derives a role's secret from the lease's ID, so that checking one
// needs no look-up.
func (s *server) capability(id leaseID, r role) []byte { return sign(s.secret, append(id[:], byte(r))) }

func sign(key, message []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(message)
	return mac.Sum(nil)[:macSize]
}
