package datagram

import (
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/udpguard"
)

// serveDNS returns the count of the queries that reach the handler.
func serveDNS(t *testing.T, pc net.PacketConn) *atomic.Int32 {
	queries, started := new(atomic.Int32), make(chan struct{})
	server := &dns.Server{
		PacketConn: pc, NotifyStartedFunc: func() { close(started) },
		Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			queries.Add(1)
			if _, ok := w.RemoteAddr().(*net.UDPAddr); !ok {
				t.Errorf("the client is a %T", w.RemoteAddr())
			}
			_ = w.WriteMsg(new(dns.Msg).SetReply(query))
		}),
	}
	stopped := make(chan error)
	go func() { stopped <- server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() {
		check(t, server.Shutdown())
		check(t, <-stopped)
	})
	return queries
}

func question() *dns.Msg { return new(dns.Msg).SetQuestion("weir.test.", dns.TypeA) }

func TestDNSAnswersWithinTheLimitAndIsSilentPastIt(t *testing.T) {
	observer, awaitRefusals := refusals(t)
	_, conn := guarded(t, "127.0.0.1:0", udpguard.Config{
		Policy:      admission.Policy{Limits: []admission.Limit{{Name: "address", By: admission.ByAddress, Rate: budget.PerHour(10)}}},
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
	for _, c := range []udpguard.Config{{}, {Sessions: &udpguard.Sessions{UnverifiedIdle: patience}}} {
		_, conn := guarded(t, ":0", c)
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
