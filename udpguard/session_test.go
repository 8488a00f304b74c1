package udpguard

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

// spoofed returns a source in a network of its own.
func spoofed(i int) string { return fmt.Sprintf("10.%d.%d.1:9", i>>8&255, i&255) }

func TestCapsHoldInAServerThatVerifiesNobody(t *testing.T) {
	for _, mode := range []admission.Mode{admission.Enforce, admission.Shadow} {
		r := newRig(t, Config{Policy: admission.Policy{Mode: mode}, Sessions: &Sessions{Max: 4, PerAddress: 1, PerNetwork: 2}})
		r.admits(alice, "x")
		r.drops(aliceAgain, "x", admission.SessionLimit)
		r.admits(neighbour, "x")
		r.drops("192.0.2.3:1", "x", admission.SessionLimit)
		r.admits("[2001:db8::1]:1", "x")
		r.drops("[2001:db8::2]:1", "x", admission.SessionLimit)
		r.admits(bob, "x")
		r.drops(carol, "x", admission.SessionLimit)
		r.admits(alice, "x")

		check(t, r.Verify(peerOf(alice)))
		s := r.Gate().Stats()
		equal(t, "sessions, verified, most", [3]int{s.Sessions, s.VerifiedSessions, s.MaxSessions}, [3]int{4, 1, 4})
		r.EndSession(peerOf(alice))
		r.admits(carol, "x")
		equal(t, "verified", r.Gate().Stats().VerifiedSessions, 0)
	}
}

func TestNewSessionsHaveARateThatRefusalsDoNotSpend(t *testing.T) {
	c := Config{Sessions: &Sessions{Open: OnFirst, Rate: budget.PerSecond(2)}}
	c.Deny = []string{"10.0.0.0/8"}
	r := newRig(t, c)
	for i := range 10 {
		r.drops(spoofed(i), "x", admission.Denied)
	}
	r.admits(alice, "x")
	r.admits(bob, "x")
	r.drops(carol, "x", admission.SessionLimit)
	equal(t, "datagrams charged", r.Gate().Stats().Limits[0].Charged, 2)
	r.admits(alice, "x")
	check(t, r.Update(c))
	r.drops(carol, "x", admission.SessionLimit)
	r.wait(time.Second / 2)
	r.admits(carol, "x")
}

func TestOnlyTheRightFirstDatagramOpensASession(t *testing.T) {
	r := newRig(t, Config{Sessions: &Sessions{}, Operations: []Operation{
		{Name: "join", Match: text("j"), First: []Pattern{{Offset: 1, Text: "v1"}}, MinFirst: 5},
		{Name: "proof", Match: text("p"), From: SessionPeer},
		{Name: "data", From: VerifiedPeer},
	}})
	for _, data := range []string{"jv2..", "jv1.", "proof", "data"} {
		r.drops(alice, data, admission.Malformed)
	}
	equal(t, "a session", r.hasSession(alice), false)
	equal(t, "datagrams charged", r.Gate().Stats().Limits[0].Charged, 0)
	isError(t, r.Verify(peerOf(alice)), ErrNoSession)

	r.admits(alice, "jv1..")
	r.admits(alice, "j")
	r.admits(alice, "proof")
	r.drops(alice, "data", admission.Malformed)
	check(t, r.Verify(peerOf("[::ffff:192.0.2.1]:1000")))
	r.admits(alice, "data")
	r.drops(aliceAgain, "data", admission.Malformed)
}

func TestIdleSessionsExpire(t *testing.T) {
	r := newRig(t, Config{Sessions: &Sessions{Idle: time.Minute, UnverifiedIdle: time.Second}, Operations: []Operation{
		{Name: "lease", Match: text("lease"), Idle: time.Hour}, {Name: "rest"},
	}})
	r.admits(alice, "lease")
	r.verified(bob)
	r.verified(carol)
	r.admits(carol, "lease")
	r.admits(carol, "a shorter operation does not cut the lease")
	for _, step := range []struct {
		peer string
		left time.Duration
	}{{alice, time.Second}, {bob, 59 * time.Second}, {carol, 59 * time.Minute}} {
		r.wait(step.left - 1)
		check(t, r.write(step.peer, 1))
		r.wait(1)
		isError(t, r.write(step.peer, 1), ErrNoSession)
	}
	r.admits(carol, "x")
	s, _ := r.Session(peerOf(carol))
	equal(t, "verified after expiry", s.Verified, false)
}

func TestExpiredSessionsNeverCountAgainstACap(t *testing.T) {
	r := newRig(t, Config{Policy: limits(), Sessions: &Sessions{Max: 1001, PerAddress: 1}})
	for i := range 1000 {
		r.admits(spoofed(i), "x")
	}
	r.admits(alice, "x")
	r.wait(time.Minute)
	r.admits(aliceAgain, "x")
	if left := len(r.sessions.peers); left < 900 {
		t.Errorf("one datagram swept the table down to %d sessions", left)
	}
	equal(t, "sessions", r.Gate().Stats().Sessions, 1)
	equal(t, "addresses kept", len(r.sessions.groups[byAddress]), 1)
}

func TestAmplificationIsBoundedUntilThePeerIsVerified(t *testing.T) {
	for _, mode := range []admission.Mode{admission.Enforce, admission.Shadow} {
		r := newRig(t, Config{Policy: admission.Policy{Mode: mode}, MaxDatagram: 10, Sessions: &Sessions{Amplification: 2}})
		isError(t, r.write(alice, 1), ErrNoSession)
		r.admits(alice, "1234")
		r.admits(alice, "5")
		r.drops(alice, "this earns nothing", admission.TooLarge)
		isError(t, r.write(aliceAgain, 1), ErrNoSession)
		isError(t, r.write(alice, 11), ErrAmplification)
		check(t, r.write(alice, 10))
		isError(t, r.write(alice, 1), errMessageSize())
		equal(t, "bytes sent", r.wire.sent.Load(), 10)
		check(t, r.Verify(peerOf(alice)))
		check(t, r.write(alice, 1400))
	}
	r := newRig(t, Config{Sessions: &Sessions{Amplification: budget.None}})
	isError(t, r.write(alice, 1), ErrNoSession)
	r.admits(alice, "x")
	check(t, r.write(alice, 1400))
}

func TestShadowModeAdmitsAndCounts(t *testing.T) {
	c := Config{Policy: limits(perHour("address", admission.ByAddress, 1)), Sessions: &Sessions{}}
	r := newRig(t, c, admission.WithShadow(true))
	r.admits(alice, "x")
	r.admits(alice, "x")
	equal(t, "would refuse", r.Gate().Stats().Routes[0].WouldRefuse[admission.RateLimited], 1)
}

func TestAForgerCannotSpendOrBanAVerifiedPeer(t *testing.T) {
	limit := perHour("address", admission.ByAddress, 3)
	limit.Ban = 24 * time.Hour
	for name, c := range map[string]Config{
		"shared": {Policy: limits(limit)},
		"used": {Policy: limits(), Operations: []Operation{
			{Name: "owner", Match: text("owner"), Limits: []admission.Limit{limit}}, {Name: "user", Use: []string{"address"}},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c.Sessions = &Sessions{Idle: 48 * time.Hour}
			r := newRig(t, c)
			r.verified(alice)
			r.admits(aliceAgain, "x")
			r.admits(aliceAgain, "x")
			for range 20 {
				r.drops(aliceAgain, "x", admission.RateLimited)
			}
			for range 3 {
				r.admits(alice, "x")
			}
			r.drops(alice, "this one is her own doing", admission.Banned)
			r.wait(2 * time.Hour)
			r.drops(alice, "x", admission.Banned)
		})
	}
}

func TestStrangersCannotSpendTheReserve(t *testing.T) {
	server := perHour("server", admission.ByGlobal, 20)
	server.Reserve.Percent = 25
	r := newRig(t, Config{Policy: limits(server), Sessions: &Sessions{}})
	r.verified(alice)
	for i := range 100 {
		equal(t, "a stranger passes", r.passes(spoofed(i), "x"), i < 14)
	}
	r.drops(aliceAgain, "x", admission.RateLimited)
	for range 5 {
		r.admits(alice, "x")
	}
	r.drops(alice, "x", admission.RateLimited)
}

func TestAVerifiedPeerKeepsEverythingBesideASpoofedFlood(t *testing.T) {
	c := Config{Sessions: &Sessions{Max: 500}}
	c.Keys.Max = 6000
	r := newRig(t, c)
	r.verified(alice)
	for i := range 40_000 {
		r.wait(time.Microsecond)
		r.passes(spoofed(i), "x")
		r.passes(fmt.Sprint("192.0.2.1:", 2000+i), "x")
		if i%50 == 0 {
			r.admits(alice, "x")
		}
	}
	equal(t, "sessions", r.Gate().Stats().Sessions, 500)
}

const aliceTag = "tag-of-alice"

func taggedRig(t *testing.T) *rig {
	server := perHour("server", admission.ByGlobal, 100)
	server.Reserve.Count = 97
	r := newRig(t, Config{Policy: limits(server), Sessions: &Sessions{Idle: time.Minute}, Operations: []Operation{
		{Name: "data", Match: text("data"), From: VerifiedPeer}, {Name: "rest"},
	}}, WithTag(func(b []byte) []byte { return b[min(len(b), 5):] }))
	r.admits(alice, "hello")
	check(t, r.VerifyTag(peerOf(alice), []byte(aliceTag)))
	return r
}

func TestWithoutItsTagAPeersAddressIsAStrangers(t *testing.T) {
	r := taggedRig(t)
	r.drops(alice, "data:tag-of-alicf", admission.Malformed)
	r.admits(alice, "forged")
	r.admits(alice, "forged")
	r.drops(alice, "forged", admission.RateLimited)
	r.admits(alice, "data:"+aliceTag)

	r = taggedRig(t)
	r.wait(59 * time.Second)
	r.admits(alice, "forged")
	r.wait(time.Second)
	equal(t, "a session kept alive by a forger", r.hasSession(alice), false)
	r.drops(alice, "data:"+aliceTag, admission.Malformed)

	mentions(t, r.VerifyTag(peerOf(alice), []byte("short")), "8 or more")
	mentions(t, newRig(t, Config{Sessions: &Sessions{}}).VerifyTag(peerOf(alice), []byte(aliceTag)), "WithTag")
}

func TestATagVouchesForOneNewAddress(t *testing.T) {
	r, data := taggedRig(t), "data:"+aliceTag
	for i := range 5 {
		r.passes(spoofed(i), "x")
	}
	r.admits(bob, data)
	r.drops(carol, data, admission.Malformed)
	isError(t, r.write(bob, 3*len(data)+1), ErrAmplification)

	check(t, r.VerifyTag(peerOf(bob), []byte(aliceTag)))
	check(t, r.write(bob, 1400))
	equal(t, "the old session", r.hasSession(alice), false)
	equal(t, "verified sessions", r.Gate().Stats().VerifiedSessions, 1)
	r.admits(carol, data)
}

func TestTheSnifferReadsTheFirstDatagramOfASession(t *testing.T) {
	var shown []string
	sniffer := admission.SnifferFunc(func(first []byte) (admission.Hint, error) {
		switch shown = append(shown, string(first)); string(first) {
		case "bad":
			return admission.Hint{Verdict: admission.Rejected}, nil
		case "trap":
			return admission.Hint{}, errors.New("trap")
		}
		return admission.Hint{Verdict: admission.Recognised, Host: string(first)}, nil
	})
	c := Config{Policy: limits(perHour("hosts", admission.ByIdentity("host"), 1)), Sessions: &Sessions{Max: 2}}
	c.Deny = []string{"10.0.0.0/8"}
	r := newRig(t, c, admission.WithSniffer(sniffer))
	r.drops(spoofed(1), "denied", admission.Denied)
	r.drops(alice, "bad", admission.Sniffed)
	r.drops(alice, "trap", admission.Sniffed)
	equal(t, "a session", r.hasSession(alice), false)
	r.admits(alice, "a.test")
	r.admits(alice, "bad")
	r.drops(bob, "a.test", admission.RateLimited)
	r.admits(bob, "b.test")
	r.drops(carol, "no room", admission.SessionLimit)

	equal(t, "shown", strings.Join(shown, " "), "bad trap a.test a.test b.test")
	s, _ := r.Session(peerOf(alice))
	equal(t, "hint", s.Hint.Host, "a.test")
}

func TestUpdateChangesSessionsWithoutEvicting(t *testing.T) {
	r := newRig(t, Config{})
	check(t, r.write(alice, 1))
	check(t, r.Update(Config{Sessions: &Sessions{}}))
	isError(t, r.write(alice, 1), ErrNoSession)
	r.verified(alice)
	r.admits(bob, "x")

	check(t, r.Update(Config{Sessions: &Sessions{Max: 1}}))
	r.drops(carol, "x", admission.SessionLimit)
	r.admits(bob, "x")
	check(t, r.write(alice, 1400))

	check(t, r.Update(Config{}))
	r.admits(carol, "x")
	equal(t, "sessions", r.Gate().Stats().Sessions, 0)
}

func TestTheTableAgreesWithASlowModel(t *testing.T) {
	for _, open := range []Opening{OnFirst, Auto} {
		t.Run(string(open), func(t *testing.T) { compareWithModel(t, open) })
	}
}

// The model is a map that is searched in full at every step.
func compareWithModel(t *testing.T, open Opening) {
	type modelled struct {
		expires  time.Time
		verified bool
		credit   int
		opened   int
	}
	const most, perAddress, perNetwork = 100, 5, 30
	r := newRig(t, Config{Policy: limits(), Sessions: &Sessions{
		Open: open, Max: most, PerAddress: perAddress, PerNetwork: perNetwork, Idle: 3 * time.Second, UnverifiedIdle: time.Second,
	}})
	model, random := map[netip.AddrPort]*modelled{}, rand.New(rand.NewPCG(1, 2))
	waiting, verifies := map[netip.AddrPort]*modelled{}, false // newcomers without a session
	for step := range 20_000 {
		if r.wait(time.Duration(random.IntN(8)) * time.Millisecond); random.IntN(400) == 0 {
			r.wait(time.Duration(random.IntN(4000)) * time.Millisecond)
		}
		peer := netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, byte(random.IntN(4)), byte(random.IntN(8))}), uint16(random.IntN(8)))
		expired := func(_ netip.AddrPort, s *modelled) bool { return !s.expires.After(r.now) }
		maps.DeleteFunc(model, expired)
		maps.DeleteFunc(waiting, expired)
		var full bool
		var displaced netip.AddrPort
		for _, limit := range []struct{ bits, most int }{{32, perAddress}, {24, perNetwork}, {0, most}} {
			n, oldest, group := 0, step, netip.PrefixFrom(peer.Addr(), limit.bits)
			displaced = netip.AddrPort{}
			for other, s := range model {
				if group.Contains(other.Addr()) {
					if n++; !s.verified && s.opened < oldest {
						displaced, oldest = other, s.opened
					}
				}
			}
			if full = n >= limit.most; full {
				break
			}
		}
		s := cmp.Or(model[peer], waiting[peer])
		var got, want bool
		switch action := random.IntN(10); action {
		case 0:
			got, want = r.Verify(peer) == nil, model[peer] != nil || s != nil && (!full || displaced.IsValid())
			if want && model[peer] == nil && full {
				delete(model, displaced)
			}
			if want {
				delete(waiting, peer)
				model[peer], verifies, s.verified, s.expires = s, true, true, r.now.Add(3*time.Second)
			}
		case 1:
			if got, want = r.write(peer.String(), 5) == nil, s != nil && (s.verified || s.credit >= 5); want {
				s.credit -= 5
			}
		default:
			settled := model[peer] != nil || s != nil && open == OnFirst
			got, want = r.passes(peer.String(), "x"), settled || !full || verifies && displaced.IsValid()
			if want && !settled {
				s = cmp.Or(s, new(modelled))
				if s.opened = step; full {
					waiting[peer] = s
				} else {
					delete(waiting, peer)
					model[peer] = s
				}
			}
			if want && s.verified {
				s.expires = r.now.Add(3 * time.Second)
			} else if want {
				s.expires, s.credit = r.now.Add(time.Second), s.credit+3
			}
		}
		if got != want {
			t.Fatalf("step %d: the guard says %v, the model %v", step, got, want)
		}
	}
}

func TestCapsHoldAcrossSocketsAndUpdates(t *testing.T) {
	c := Config{Policy: limits(), Sessions: &Sessions{Max: 50, Rate: budget.PerSecond(1e6), UnverifiedIdle: time.Minute}}
	g := must(New(c))
	var readers sync.WaitGroup
	for socket := range 4 {
		readers.Go(func() {
			w := &wire{in: make(chan message, 1)}
			conn, b := must(g.Wrap(w)), make([]byte, 8)
			defer conn.Close()
			for i := range 2000 {
				w.put(spoofed(i%200+socket), "x")
				if _, peer, err := conn.ReadFromUDPAddrPort(b); err == nil && i%3 == 0 {
					_ = g.Verify(peer)
					g.EndSession(peer)
				}
				if live, _, _ := g.sessions.count(g.Gate().Now()); live > 50 {
					t.Errorf("%d sessions", live)
				}
			}
		})
	}
	for range 20 {
		check(t, g.Update(Config{}))
		check(t, g.Update(c))
	}
	readers.Wait()
}

func TestARebindingKeepsItsHintAndIsNotSniffedAgain(t *testing.T) {
	calls := 0
	sniffer := admission.SnifferFunc(func(first []byte) (admission.Hint, error) {
		if calls++; string(first) != "hello" {
			return admission.Hint{Verdict: admission.Rejected}, nil
		}
		return admission.Hint{Verdict: admission.Recognised, Key: "game"}, nil
	})
	r := newRig(t, Config{Sessions: &Sessions{}}, admission.WithSniffer(sniffer), WithTag(bytes.Clone))
	r.admits("192.0.2.1:1", "hello")
	check(t, r.VerifyTag(peerOf("192.0.2.1:1"), []byte("unguessable")))

	r.admits("198.51.100.1:1", "unguessable")
	moved, _ := r.Session(peerOf("198.51.100.1:1"))
	equal(t, "the key at the new address", moved.Hint.Key, "game")
	equal(t, "calls of the sniffer", calls, 1)
}
