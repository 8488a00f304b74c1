package udpguard

import (
	"bytes"
	"fmt"
	"maps"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
)

type counts = map[admission.Cause]uint64

func sameCounts(t *testing.T, what string, got, want counts) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func TestOnVerifyAStrangerIsAnsweredAndOpensNothing(t *testing.T) {
	r := newRig(t, Config{Sessions: &Sessions{Open: OnVerify, Max: 1}})
	isError(t, r.write(alice, 1), ErrNoSession)
	r.admits(alice, "1234")
	r.admits(bob, "1")
	r.admits(alice, "5")
	equal(t, "sessions", r.Gate().Stats().Sessions, 0)
	isError(t, r.write(alice, 16), ErrAmplification)
	check(t, r.write(alice, 15))
	isError(t, r.write(alice, 0), ErrAmplification)
	r.wait(5 * time.Second)
	isError(t, r.write(bob, 1), ErrNoSession)

	check(t, r.Verify(peerOf(alice)))
	check(t, r.write(alice, 1400))
	err := r.Verify(peerOf(bob))
	isError(t, err, ErrSessionRefused)
	mentions(t, err, "sessions.max")
	isError(t, r.Verify(netip.AddrPort{}), ErrNoSession)
	s := r.Gate().Stats()
	sameCounts(t, "refused writes", s.RefusedWrites, counts{"no_session": 2, "amplification": 2})
	sameCounts(t, "refused sessions", s.RefusedSessions, counts{"sessions.max": 1})

	_, err = New(Config{Sessions: &Sessions{Open: OnVerify}, Operations: []Operation{{Name: "proof", From: SessionPeer}}})
	mentions(t, err, "operations[0].from", "anybody or verified")
}

func TestOnVerifyTheRateCountsOnlyProvedPeers(t *testing.T) {
	r := newRig(t, Config{Sessions: &Sessions{Open: OnVerify, Rate: budget.PerHour(1)}})
	for i := range 10 {
		r.admits(spoofed(i), "x")
	}
	r.verified(alice)
	mentions(t, r.Verify(peerOf(bob)), "sessions.rate")
}

func TestASlowHandlerCanAnswerAStrangerWithinTheBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := must(New(Config{Policy: limits(), Sessions: &Sessions{Open: OnVerify}}))
		w := serveWire(t, g, func(p *Packet) {
			switch string(p.Data) {
			case "slow":
				time.Sleep(time.Minute) // the guard has forgotten the peer by now
				check(t, p.Reply(make([]byte, 12)))
				equal(t, "a reply beyond the bound is sent", p.Reply([]byte("x")) == nil, false)
				check(t, p.Verify())
				check(t, p.Reply(make([]byte, 100)))
			case "conn":
				check(t, p.Reply(make([]byte, 5)))
				_, err := p.Conn().WriteToUDPAddrPort(make([]byte, 7), p.Addr)
				check(t, err)
				isError(t, p.Reply([]byte("x")), ErrAmplification)
			}
		})
		w.deliver(alice, "slow")
		w.deliver(bob, "conn")
		time.Sleep(2 * time.Minute)
		equal(t, "bytes sent", w.sent.Load(), 124)
	})
}

var handshake = []Operation{
	{Name: "hello", Match: text("hello")}, {Name: "proof", Match: text("proof"), From: SessionPeer}, {Name: "data", From: VerifiedPeer},
}

func TestAProvedPeerDisplacesAnUnprovedOne(t *testing.T) {
	for name, forged := range map[string]func(int) string{
		"address": func(i int) string { return fmt.Sprint("192.0.2.1:", 5000+i) },
		"network": func(i int) string { return fmt.Sprintf("192.0.2.%d:9", 2+i) },
		"table":   spoofed,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Config{Sessions: &Sessions{PerNetwork: 100, Max: 150}, Operations: handshake})
			for try := range 10 {
				for i := range 160 {
					r.passes(forged(i), "hello")
				}
				owner := fmt.Sprint("192.0.2.1:", 1000+try)
				r.admits(owner, "hello")
				check(t, r.write(owner, 15))
				r.admits(owner, "proof")
				check(t, r.Verify(peerOf(owner)))
				r.admits(owner, "data")
				r.wait(time.Second)
			}
			s := r.Gate().Stats()
			equal(t, "verified", s.VerifiedSessions, 10)
			equal(t, "sessions", s.Sessions, map[string]int{"address": 64, "network": 100, "table": 150}[name])
			sameCounts(t, "ended", s.EndedSessions, counts{"displaced": 10})
		})
	}
}

// helloSniffer recognises "hello", rejects "bad", and takes the time that it is told to.
func helloSniffer(spend func()) admission.Option {
	return admission.WithSniffer(admission.SnifferFunc(func(first []byte) (admission.Hint, error) {
		spend()
		return admission.Hint{Verdict: map[string]admission.SniffVerdict{"hello": admission.Recognised, "bad": admission.Rejected}[string(first)]}, nil
	}))
}

func TestWhatTheSnifferRefusesSpendsNoSessions(t *testing.T) {
	var r *rig
	c := Config{Sessions: &Sessions{}}
	c.Unrecognised = admission.Deny
	r = newRig(t, c, helloSniffer(func() { r.wait(25 * time.Microsecond) }))
	for i := range 16_000 {
		r.wait(100 * time.Microsecond)
		if r.passes(spoofed(i), [...]string{"bad", "junk"}[i%2]) {
			t.Fatal("junk was admitted")
		}
		if i%160 == 0 {
			r.admits(fmt.Sprintf("198.51.%d.1:1", i/160), "hello")
		}
	}
	equal(t, "sniffed", refused(r.Guard, admission.Sniffed), 16_000)

	_, err := New(c)
	mentions(t, err, "unrecognised", "WithSniffer")
}

func TestASlowSnifferLeavesTheReaderItsShareOfTheTime(t *testing.T) {
	var r *rig
	var sniffing time.Duration
	r = newRig(t, Config{Sessions: &Sessions{SniffTime: 250 * time.Millisecond}}, helloSniffer(func() {
		r.wait(time.Millisecond)
		sniffing += time.Millisecond
	}))
	r.verified(alice)
	for i, end := 0, r.now.Add(4*time.Second); r.now.Before(end); i++ {
		r.wait(500 * time.Microsecond)
		r.passes(spoofed(i), "bad")
		r.admits(alice, "x")
	}
	if sniffing < time.Second || sniffing > 1100*time.Millisecond || r.Gate().Stats().Drops["sessions.sniff_time"] == 0 {
		t.Errorf("the sniffer ran for %v of 4s, with drops %v", sniffing, r.Gate().Stats().Drops)
	}
}

func TestEachCauseOfADropIsCountedApart(t *testing.T) {
	r := newRig(t, Config{
		MinDatagram: 2, MaxDatagram: 10, Sessions: &Sessions{Open: OnFirst, Max: 3, PerAddress: 1, PerNetwork: 2, Rate: budget.PerHour(4)},
		Operations: []Operation{{Name: "join", Match: text("j"), First: text("join"), MinFirst: 4}, {Name: "proof", Match: text("p"), From: SessionPeer}},
	})
	for _, data := range []string{"j", "join.......", "other", "proof", "joi", "jump"} {
		r.passes(alice, data)
	}
	for _, peer := range []string{alice, aliceAgain, neighbour, "192.0.2.3:1", bob, carol} {
		r.passes(peer, "join")
	}
	r.EndSession(peerOf(bob))
	r.admits(carol, "join")
	r.passes(bob, "join")
	r.wire.put(alice, "join")
	_, _, _ = r.conn.ReadFrom(make([]byte, 3))
	sameCounts(t, "drops", r.Gate().Stats().Drops, counts{
		"min_datagram": 1, "max_datagram": 1, "match": 1, "from": 1, "min_first": 1, "first": 1, "read_buffer": 1,
		"sessions.per_address": 1, "sessions.per_network": 1, "sessions.max": 1, "sessions.rate": 1,
	})
}

func TestALimitBySessionSparesThePeersNeighboursAndIgnoresForgers(t *testing.T) {
	limit := perHour("player", admission.BySession, 2)
	limit.Ban = time.Hour
	r := newRig(t, Config{Policy: limits(limit), Sessions: &Sessions{}}, WithTag(bytes.Clone))
	r.admits(alice, "x")
	check(t, r.VerifyTag(peerOf(alice), []byte(aliceTag)))
	r.verified(aliceAgain)
	r.admits(alice, "forged")
	r.admits(alice, "forged")
	r.drops(alice, "forged", admission.RateLimited)
	r.admits(alice, aliceTag)
	r.admits(alice, aliceTag)
	r.drops(alice, aliceTag, admission.Banned)
	r.admits(aliceAgain, "x")

	mentions(t, r.Gate().Reset("player.verified", peerOf(alice).Addr()), "by session")
	check(t, r.Gate().Reset("player.verified", netip.Addr{}, keying.ID("session", alice)))
	r.admits(alice, aliceTag)

	_, err := New(Config{Policy: limits(perHour("player", admission.BySession, 2))})
	mentions(t, err, "limits[0].by", "sessions are off")
	_, err = admission.New(limits(perHour("player", admission.BySession, 2)))
	mentions(t, err, "limits[0].by", "only datagram peers")
}

func TestACriticalOperationAndThenVerifiedPeersHaveTheirReserves(t *testing.T) {
	server := admission.Limit{Name: "server", By: admission.ByGlobal, Rate: budget.PerSecond(100), Reserve: budget.Reserve{Percent: 20}}
	for _, flooder := range []string{bob, carol} {
		r := newRig(t, Config{Policy: limits(server), Sessions: &Sessions{}, Operations: []Operation{
			{Name: "renew", Match: text("renew"), Class: admission.Critical}, {Name: "data"},
		}})
		r.verified(alice)
		r.verified(bob)
		for range 40 {
			r.wait(200 * time.Millisecond)
			for range 200 {
				r.passes(carol, "renew") // a stranger's is not critical
				r.passes(flooder, "data")
			}
			if r.admits(alice, "renew"); flooder == carol {
				r.admits(alice, "data")
			}
		}
	}
}

func TestSlowStrangersLeaveWorkersForVerifiedPeers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var served atomic.Int32
		w := serveWire(t, must(New(Config{Sessions: &Sessions{}})), func(p *Packet) {
			switch {
			case p.Verified:
				served.Add(1)
			case string(p.Data) == "proof":
				check(t, p.Verify())
			default:
				time.Sleep(500 * time.Millisecond)
			}
		})
		w.deliver(alice, "proof")
		for i := range int32(1800) {
			time.Sleep(time.Second / 900)
			w.deliver(spoofed(int(i)), "hello")
			if w.deliver(alice, "move"); served.Load() != i+1 {
				t.Fatalf("the verified peer's datagram %d had to wait", i)
			}
		}
	})
}

func TestALimitOfBytesCountsAndPacesDatagrams(t *testing.T) {
	limit := admission.Limit{Name: "bytes", By: admission.ByAddress, Rate: budget.PerSecond(10), Unit: "bytes"}
	r := newRig(t, Config{Policy: limits(limit)})
	r.admits(alice, "123456")
	r.drops(alice, "12345", admission.RateLimited)
	r.admits(alice, "1234")
	r.drops(bob, "more than the burst", admission.TooCostly)

	limit.Wait = 5 * time.Second
	mentions(t, r.Update(Config{Policy: limits(limit)}), "limits[0].wait")
	synctest.Test(t, func(t *testing.T) {
		start, handled := time.Now(), make(chan time.Duration, 3)
		w := serveWire(t, must(New(Config{Policy: limits(limit)})), func(*Packet) { handled <- time.Since(start) })
		w.deliver(alice, "1234567890", "12345", "1234567890")
		equal(t, "times", fmt.Sprint(<-handled, <-handled, <-handled), "0s 500ms 1.5s")
	})

	limit.Unit = "tokens"
	_, err := New(Config{Policy: limits(limit)})
	mentions(t, err, "limits[0].unit", "want bytes")
}

func TestByDefaultNewcomersJoinThroughAFloodThatCameFirst(t *testing.T) {
	for name, operations := range map[string][]Operation{"no operations": nil, "a handshake": handshake} {
		t.Run(name, func(t *testing.T) {
			const leadIn, every, roundTrip = 8000, 80, 800 // in hellos
			r, joined := newRig(t, Config{Sessions: &Sessions{}, Operations: operations}), 0
			newcomer := func(i int) (peer string, due bool) {
				return fmt.Sprintf("198.51.%d.1:1", (i-leadIn)/every), i >= leadIn && i < leadIn+100*every && i%every == 0
			}
			answered := map[string]bool{}
			for i := range leadIn + 100*every + roundTrip {
				r.wait(time.Second / 8000)
				r.passes(spoofed(i), "hello")
				if peer, due := newcomer(i); due {
					answered[peer] = r.passes(peer, "hello") && r.write(peer, 15) == nil
				}
				if peer, due := newcomer(i - roundTrip); due && answered[peer] && r.passes(peer, "proof") && r.Verify(peerOf(peer)) == nil {
					check(t, r.write(peer, 1400))
					joined++
				}
			}
			equal(t, "newcomers", joined, 100)
			if n := r.Gate().Stats().Sessions; n > 6400 {
				t.Errorf("%d sessions in 2.1 s at 2,000 a second", n)
			}
		})
	}
}

func TestBeyondTheRateAStrangerWaitsForItsSessionAndKeepsItsCredit(t *testing.T) {
	r := newRig(t, Config{Sessions: &Sessions{Rate: budget.PerSecond(1)}})
	r.admits(alice, "x")
	r.admits(bob, "12")
	equal(t, "a session", r.hasSession(bob), false)
	r.wait(time.Second)
	r.admits(bob, "3")
	equal(t, "a session", r.hasSession(bob), true)
	check(t, r.write(bob, 9))
	isError(t, r.write(bob, 1), ErrAmplification)

	r.verified(carol)
	r.admits(neighbour, "x")
	mentions(t, r.Verify(peerOf(neighbour)), "sessions.rate")
}

func TestTheRateHoldsInAServerThatNeitherVerifiesNorBoundsAnswers(t *testing.T) {
	r := newRig(t, Config{Sessions: &Sessions{Rate: budget.PerSecond(1), Amplification: budget.None}})
	r.admits(alice, "x")
	r.drops(bob, "x", admission.SessionLimit)
	check(t, r.Verify(peerOf(alice)))
	r.admits(bob, "x")
}

func TestByDefaultADenyEndsTheSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, keep := range []bool{false, true} {
			r := newRig(t, Config{Sessions: &Sessions{KeepDenied: keep}})
			r.verified(alice)
			check(t, r.Gate().SetLists(admission.Lists{Deny: []string{"192.0.2.1"}}))
			synctest.Wait()
			equal(t, "it can be written to", r.write(alice, 1) == nil, keep)
		}
	})
}

func TestStrangersCannotDrainAGlobalRateThatNamesNoReserve(t *testing.T) {
	server := admission.Limit{Name: "server", By: admission.ByGlobal, Rate: budget.PerSecond(100)}
	r, strangers := newRig(t, Config{Policy: limits(server), Sessions: &Sessions{}}), 0
	r.verified(alice)
	for i := range 10_000 {
		r.wait(time.Millisecond)
		if r.passes(spoofed(i), "x") {
			strangers++
		}
		if i%50 == 0 {
			r.admits(alice, "x")
		}
	}
	if strangers < 800 {
		t.Errorf("strangers got %d of the 800 that the verified peer left", strangers)
	}
}

func TestTheDefaultReserveLeavesRoomForACostlyOperation(t *testing.T) {
	server := admission.Limit{Name: "server", By: admission.ByGlobal, Rate: budget.PerSecond(10)}
	newRig(t, Config{Policy: limits(server), Sessions: &Sessions{}, Operations: []Operation{{Name: "join", Cost: 10}}}).admits(alice, "x")
}
