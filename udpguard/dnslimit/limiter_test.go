package dnslimit

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	dns "golang.org/x/net/dns/dnsmessage"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/testkit/testudp"
	"github.com/weir/weir/udpguard"
)

func TestSlip(t *testing.T) {
	for slip, want := range map[int]string{0: "FFsdsdsd", 1: "FFssssss", 3: "FFsddsdd", budget.None: "FFdddddd"} {
		r := newRig(Config{ResponsesPerSecond: 2, Slip: slip})
		expect(t, r.send(victim, 8, same), want)
		if s := r.Stats(); s != (Stats{Sent: 2, Slipped: uint64(strings.Count(want, "s")), Dropped: uint64(strings.Count(want, "d"))}) {
			t.Errorf("slip %d: %+v", slip, s)
		}
		if n := strings.Count(r.log.String(), "over their limit"); n != 1 {
			t.Errorf("logged %d times:\n%s", n, &r.log)
		}
	}
}

func TestClientsAreCountedByNetwork(t *testing.T) {
	for _, c := range []struct {
		config              Config
		first, second, want string
	}{
		{Config{}, "198.51.100.7", "198.51.100.200", "s"},
		{Config{}, "198.51.100.7", "::ffff:198.51.100.8", "s"},
		{Config{}, "198.51.100.7", "198.51.101.7", "F"},
		{Config{}, "2001:db8:0:1::1", "2001:db8:0:ff::2", "s"},
		{Config{}, "2001:db8:0:1::1", "2001:db8:0:100::1", "F"},
		{Config{IPv4Prefix: 32}, "198.51.100.7", "198.51.100.8", "F"},
		{Config{IPv6Prefix: 48}, "2001:db8:0:1::1", "2001:db8:0:100::1", "s"},
		{Config{Exempt: []string{"198.51.100.8"}}, "198.51.100.7", "198.51.100.8", "F"},
	} {
		r := newRig(c.config)
		r.send(netip.MustParseAddr(c.first), 20, same)
		if got := r.send(netip.MustParseAddr(c.second), 1, same); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAClientAtTheRateIsNeverLimited(t *testing.T) {
	r := newRig(Config{})
	for range 100 {
		expect(t, r.send(victim, 20, same), strings.Repeat("F", 20))
		r.wait(time.Second)
	}
}

func TestDebtIsInProportionAndEndsWithinTheWindow(t *testing.T) {
	for _, c := range []struct {
		responses int
		recovery  time.Duration
	}{{21, 100 * time.Millisecond}, {60, 2050 * time.Millisecond}, {5000, 15050 * time.Millisecond}} {
		for wait, want := range map[time.Duration]string{c.recovery - time.Millisecond: "s", c.recovery: "F"} {
			r := newRig(Config{Slip: 1})
			r.send(victim, c.responses, same)
			r.wait(wait)
			if got := r.send(victim, 1, same); got != want {
				t.Errorf("%v after %d responses: got %s, want %s", wait, c.responses, got, want)
			}
		}
	}
}

// flood forges the victim for ten seconds, and returns bytes out over bytes in.
func flood(r *rig, perSecond int, response func(int) dns.Message) float64 {
	var in, out int
	for i := range 10 * perSecond {
		m := response(i)
		in += len(pack(dns.Message{Questions: m.Questions, Additionals: edns(0)}))
		out += len(r.Limit(victim, pack(m)))
		r.wait(time.Second / time.Duration(perSecond))
	}
	return float64(out) / float64(in)
}

var floods = map[string]func(int) dns.Message{
	"one answer": same, "random names": missing, "signed wildcard": signedWildcard, "unsigned wildcard": unsignedWildcard,
	"distinct answers": distinct,
}

func TestAFloodSendsTheVictimLessThanItCost(t *testing.T) {
	for name, response := range floods {
		r := newRig(Config{})
		ratio := flood(r, 2000, response)
		if t.Logf("%s: %.2f", name, ratio); ratio >= 1 {
			t.Errorf("%s: amplified %.2f times", name, ratio)
		}
		expect(t, r.send(bystander, 3, response), "FFF")
		if name != "distinct answers" {
			expect(t, r.send(neighbour, 3, func(i int) dns.Message { return distinct(-1 - i) }), "FFF")
		}
	}
}

func TestRatesCanBeChangedOrTurnedOff(t *testing.T) {
	r := newRig(Config{ResponsesPerSecond: 1, NXDomainsPerSecond: 3, Slip: 1})
	expect(t, r.send(victim, 4, same)+r.send(victim, 4, missing), "FsssFFFs")
	r = newRig(Config{ResponsesPerSecond: budget.None, BytesPerSecond: budget.None})
	expect(t, r.send(victim, 500, same)+r.send(victim, 500, missing), strings.Repeat("F", 1000))
	r = newRig(Config{BytesPerSecond: 100}) // less than one response
	expect(t, r.send(victim, 2, distinct), "Fs")
}

func TestAFullTableStillLimits(t *testing.T) {
	r := newRig(Config{Keys: budget.Keys{Max: 1024}})
	for i := range 20_000 {
		r.send(netip.AddrFrom4([4]byte{10, byte(i >> 8), byte(i), 1}), 1, missing)
	}
	if full := strings.Count(r.send(victim, 1000, same), "F"); full > 40 || r.rules.Load().nxdomains.tracker.Len() > 1024 {
		t.Errorf("%d in full, with %d keys", full, r.rules.Load().nxdomains.tracker.Len())
	}
	if full := strings.Count(r.send(victim, 1000, missing), "F"); full > 40 {
		t.Errorf("%d in full", full)
	}
}

func TestConcurrentResponsesAreCountedExactly(t *testing.T) {
	r := newRig(Config{})
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() { r.send(victim, 100, same) })
	}
	wg.Wait()
	if s := r.Stats(); s != (Stats{Sent: 20, Slipped: 390, Dropped: 390}) {
		t.Errorf("%+v", s)
	}
}

func TestTheGuardsShadowModeOnlyCounts(t *testing.T) {
	for _, shadow := range []func(*udpguard.Guard) error{
		func(g *udpguard.Guard) error { return g.Gate().SetShadow("", true) },
		func(g *udpguard.Guard) error {
			return g.Update(udpguard.Config{Policy: admission.Policy{Mode: admission.Shadow}})
		},
	} {
		r := newRig(Config{ResponsesPerSecond: 1})
		if err := shadow(r.guard); err != nil {
			t.Fatal(err)
		}
		if expect(t, r.send(victim, 3, same), "FFF"); r.Stats() != (Stats{Sent: 3, WouldLimit: 2}) {
			t.Errorf("%+v", r.Stats())
		}
	}
}

func TestTheServersOwnQueriesAreNotLimited(t *testing.T) {
	notify := func(int) dns.Message { return dns.Message{Header: dns.Header{OpCode: 4}} }
	expect(t, newRig(Config{ResponsesPerSecond: 1}).send(victim, 3, notify), "FFF")
}

func TestNewNamesEachFault(t *testing.T) {
	_, err := New(must(udpguard.New(udpguard.Config{Sessions: &udpguard.Sessions{}})), Config{
		ResponsesPerSecond: -5, BytesPerSecond: 1<<31 - 1, Window: time.Millisecond, Slip: 11,
		IPv4Prefix: 33, IPv6Prefix: -1, Exempt: []string{"nobody"}, Keys: budget.Keys{Max: -3},
	})
	for _, want := range []string{"sessions: on", "responses_per_second: -5", "bytes_per_second: 2147483647", "window: 1ms", "slip: 11", "ipv4_prefix: 33", "ipv6_prefix: -1", "exempt[0]", "keys.max: -3"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q in %v", want, err)
		}
	}
	if _, err := New(nil, Config{}); err == nil {
		t.Error("a nil guard was accepted")
	}
	newRig(Config{Window: time.Hour})
	newRig(Config{Window: time.Second, BytesPerSecond: 1<<30 - 1})
}

func TestSessionsTurnedOnLaterAreLogged(t *testing.T) {
	r := newRig(Config{})
	conn := must(r.Wrap(testudp.Listen(t, "127.0.0.1")))
	if err := r.guard.Update(udpguard.Config{Sessions: &udpguard.Sessions{}}); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if _, err := conn.WriteTo(pack(same(0)), conn.LocalAddr().(*net.UDPAddr)); !errors.Is(err, udpguard.ErrNoSession) {
			t.Errorf("got %v", err)
		}
	}
	if strings.Count(r.log.String(), "sessions are on") != 1 {
		t.Errorf("logged:\n%s", &r.log)
	}
}

// BenchmarkAmplification runs in virtual time, so its figure is the same everywhere.
func BenchmarkAmplification(b *testing.B) {
	for name, response := range floods {
		b.Run(name, func(b *testing.B) {
			var ratio float64
			for b.Loop() {
				ratio = flood(newRig(Config{}), 2000, response)
			}
			b.ReportMetric(ratio, "out/in")
		})
	}
}

func BenchmarkLimit(b *testing.B) {
	r, wire := newRig(Config{}), pack(signedWildcard(0))
	b.ReportAllocs()
	for b.Loop() {
		r.wait(time.Second / 20)
		r.Limit(victim, wire)
	}
}

func TestAnUpdateKeepsTheDebtsOfTheRatesThatItLeaves(t *testing.T) {
	r := newRig(Config{ResponsesPerSecond: 1, Slip: 1})
	expect(t, r.send(victim, 2, same)+r.send(victim, 2, missing), "FsFs")
	if r.Update(Config{ResponsesPerSecond: 100, Slip: 11}) == nil {
		t.Error("a faulty update was accepted")
	}
	if err := r.Update(Config{ResponsesPerSecond: 1, NXDomainsPerSecond: 2, Slip: budget.None}); err != nil {
		t.Fatal(err)
	}
	expect(t, r.send(victim, 1, same)+r.send(victim, 3, missing), "dFFd")
}
