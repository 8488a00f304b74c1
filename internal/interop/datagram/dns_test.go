package datagram

import (
	"fmt"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/testkit/testudp"
	"github.com/weir/weir/udpguard"
	"github.com/weir/weir/udpguard/dnslimit"
)

// serveDNS returns the count of the queries that reach the handler.
func serveDNS(t *testing.T, pc net.PacketConn) *atomic.Int32 {
	queries := new(atomic.Int32)
	startDNS(t, &dns.Server{
		PacketConn: pc,
		Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			queries.Add(1)
			if _, ok := w.RemoteAddr().(*net.UDPAddr); !ok {
				t.Errorf("the client is a %T", w.RemoteAddr())
			}
			_ = w.WriteMsg(new(dns.Msg).SetReply(query))
		}),
	})
	return queries
}

func startDNS(t *testing.T, server *dns.Server) {
	started, stopped := make(chan struct{}), make(chan error)
	server.NotifyStartedFunc = func() { close(started) }
	go func() { stopped <- server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() {
		check(t, server.Shutdown())
		check(t, <-stopped)
	})
}

func question() *dns.Msg { return new(dns.Msg).SetQuestion("weir.test.", dns.TypeA) }

func TestDNSAnswersWithinTheLimitAndIsSilentPastIt(t *testing.T) {
	observer, awaitRefusals := refusals(t)
	_, conn := guarded(t, "127.0.0.1:0", udpguard.Config{
		Policy:      admission.Policy{NoDefaults: true, Limits: []admission.Limit{{Name: "address", By: admission.ByAddress, Rate: budget.PerHour(10)}}},
		MinDatagram: 12,
		Operations:  []udpguard.Operation{{Name: "query", Match: []udpguard.Pattern{{Offset: 2, Hex: "00", Mask: "f8"}}}},
	}, observer)
	queries, client := serveDNS(t, conn), &dns.Client{Timeout: patience}
	for range 10 {
		_, _, err := client.Exchange(question(), conn.LocalAddr().String())
		check(t, err)
	}
	var last *net.UDPConn
	for range 90 {
		last = listen(t, "127.0.0.1:0")
		must(last.WriteTo(must(question().Pack()), conn.LocalAddr()))
	}
	awaitRefusals(90)
	silent(t, last)
	if n := queries.Load(); n != 10 {
		t.Errorf("the handler saw %d queries, want 10", n)
	}
}

func TestDNSOnAWildcardRepliesFromTheAddressThatWasAsked(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the guard selects a reply's source on Linux")
	}
	_, plain := guarded(t, ":0", udpguard.Config{})
	_, withSessions := guarded(t, ":0", udpguard.Config{Sessions: &udpguard.Sessions{UnverifiedIdle: patience}})
	limited := must(must(dnslimit.New(must(udpguard.New(udpguard.Config{}, quietly)), dnslimit.Config{})).Wrap(listen(t, ":0")))
	for _, conn := range []net.PacketConn{plain, withSessions, limited} {
		serveDNS(t, conn)

		// One client socket has questions outstanding at several addresses.
		client, asked := listen(t, "127.0.0.1:0"), map[uint16]string{}
		for id := range uint16(8) {
			query, to := question(), &net.UDPAddr{IP: net.IPv4(127, 0, 0, byte(1+id)), Port: conn.LocalAddr().(*net.UDPAddr).Port}
			query.Id, asked[id] = id, to.String()
			must(client.WriteTo(must(query.Pack()), to))
		}
		check(t, client.SetReadDeadline(time.Now().Add(patience)))
		for range asked {
			b, reply := make([]byte, 512), new(dns.Msg)
			n, from, err := client.ReadFrom(b)
			check(t, err)
			check(t, reply.Unpack(b[:n]))
			if from.String() != asked[reply.Id] {
				t.Errorf("asked %s, and %s answered", asked[reply.Id], from)
			}
		}
	}
}

// limitedServer is the recipe in the docs.
func limitedServer(pc net.PacketConn, handler dns.Handler, opts ...admission.Option) (*dns.Server, *dnslimit.Limiter, error) {
	guard, err := udpguard.New(udpguard.Config{}, opts...)
	if err != nil {
		return nil, nil, err
	}
	limiter, err := dnslimit.New(guard, dnslimit.Config{})
	if err != nil {
		return nil, nil, err
	}
	conn, err := limiter.Wrap(pc)
	if err != nil {
		return nil, nil, err
	}
	return &dns.Server{PacketConn: conn, Handler: handler, UDPSize: 1232}, limiter, nil
}

// bigZone has 1,200 bytes to say of every name that starts with "big", and no others.
func bigZone(w dns.ResponseWriter, query *dns.Msg) {
	m, name := new(dns.Msg).SetReply(query).SetEdns0(1232, false), query.Question[0].Name
	if m.Compress = true; strings.HasPrefix(name, "big") {
		header := dns.RR_Header{Name: name, Rrtype: dns.TypeTXT, Class: dns.ClassINET}
		m.Answer = []dns.RR{&dns.TXT{Hdr: header, Txt: slices.Repeat([]string{fmt.Sprintf("%230s", name)}, 5)}}
	} else {
		m.Rcode, m.Ns = dns.RcodeNameError, []dns.RR{must(dns.NewRR("weir.test. SOA ns.weir.test. admin.weir.test. 1 1 1 1 1"))}
	}
	_ = w.WriteMsg(m)
}

type limitedDNS struct {
	udp, tcp string
	limiter  *dnslimit.Limiter
	elapsed  atomic.Int64 // on the guard's clock
}

func serveLimitedDNS(t *testing.T) *limitedDNS {
	pc, ln := listen(t, "127.0.0.1:0"), must(net.Listen("tcp", "127.0.0.1:0"))
	s := &limitedDNS{udp: pc.LocalAddr().String(), tcp: ln.Addr().String()}
	server, limiter, err := limitedServer(pc, dns.HandlerFunc(bigZone), quietly, admission.WithClock(func() time.Time { return time.Unix(0, s.elapsed.Load()) }))
	check(t, err)
	s.limiter = limiter
	startDNS(t, server)
	startDNS(t, &dns.Server{Listener: ln, Handler: server.Handler})
	return s
}

func text(name string) *dns.Msg {
	return new(dns.Msg).SetQuestion(name+".weir.test.", dns.TypeTXT).SetEdns0(1232, false)
}

func TestAResolverThatChangesItsPortGetsEveryLargeAnswer(t *testing.T) {
	s, client := serveLimitedDNS(t), &dns.Client{Timeout: patience}
	for i := range 150 {
		reply, _, err := client.Exchange(text(fmt.Sprint("big", i%10)), s.udp)
		if err != nil || reply.Truncated || len(reply.Answer) != 1 {
			t.Fatalf("query %d: %v, %v", i, reply, err)
		}
		s.elapsed.Add(int64(10 * time.Millisecond))
	}
}

// The flood comes from the victim's own socket, which is all that a server can
// see of a forgery. It is 2,000 queries a second for five seconds of the guard's time.
func TestAForgedDNSFloodIsNotAmplifiedAndTheVictimResolvesOverTCP(t *testing.T) {
	for kind, name := range map[string]func(int) string{
		"one answer":   func(int) string { return "big" },
		"random names": func(i int) string { return fmt.Sprint("r", i) },
		"a wildcard":   func(i int) string { return fmt.Sprint("big", i) },
	} {
		t.Run(kind, func(t *testing.T) {
			const queries, atOnce = 10_000, 40
			s, victim := serveLimitedDNS(t), listen(t, "127.0.0.1:0")
			check(t, victim.SetDeadline(time.Now().Add(4*patience)))
			server, b, last := must(net.ResolveUDPAddr("udp", s.udp)), make([]byte, 1500), new(dns.Msg)
			var in, out int
			var sent, received uint64
			for sent < queries {
				for range atOnce {
					in += must(victim.WriteTo(must(text(name(int(sent))).Pack()), server))
					sent++
				}
				var stats dnslimit.Stats
				testudp.Eventually(t, "every query is dealt with", func() bool {
					stats = s.limiter.Stats()
					return stats.Sent+stats.Slipped+stats.Dropped == sent
				})
				for ; received < stats.Sent+stats.Slipped; received++ {
					n := must(victim.Read(b))
					check(t, last.Unpack(b[:n]))
					out += n
				}
				s.elapsed.Add(int64(atOnce * time.Second / 2000))
			}
			if t.Logf("%d bytes out for %d in: %.2f", out, in, float64(out)/float64(in)); out >= in {
				t.Error("the flood was amplified")
			}
			if !last.Truncated {
				t.Fatalf("nothing sends the victim to TCP: %v", last)
			}
			reply, _, err := (&dns.Client{Net: "tcp", Timeout: patience}).Exchange(text(name(queries)), s.tcp)
			if err != nil || len(reply.Answer)+len(reply.Ns) != 1 {
				t.Errorf("over TCP: %v, %v", reply, err)
			}
		})
	}
}
