package udpguard

import (
	"bytes"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/keying"
)

// A relay verifies whoever sends "join", and notes how their sessions end.
type relay struct {
	*Guard
	*wire
	t      *testing.T
	ends   chan string
	values chan any
}

func startRelay(t *testing.T, c Config, opts ...admission.Option) *relay {
	r := &relay{Guard: must(New(c, opts...)), t: t, ends: make(chan string, 10), values: make(chan any, 10)}
	r.wire = serveWire(t, r.Guard, func(p *Packet) {
		switch data := string(p.Data); {
		case data == "join" && p.Verify() == nil:
			peer := p.Addr.String()
			check(t, p.Attach(peer, func(why End) { r.ends <- peer + " " + string(why) }))
			isError(t, p.Attach(nil, func(End) { t.Error("a second callback ran") }), ErrAttached)
		case data == "login":
			p.Identify(keying.ID("user", "mallory"))
		case data != "join":
			r.values <- p.Value
		}
	})
	return r
}

func (r *relay) ended(want ...string) {
	r.t.Helper()
	synctest.Wait()
	if equal(r.t, "sessions ended", len(r.ends), len(want)); len(r.ends) == len(want) {
		for _, end := range want {
			equal(r.t, "end", <-r.ends, end)
		}
	}
}

func TestASessionsEndIsToldOnceAndOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r *relay
		t.Cleanup(func() { r.ended(carol + " closed") })
		c := Config{Sessions: &Sessions{Open: OnVerify, Idle: time.Minute}}
		r = startRelay(t, c)
		isError(t, r.Attach(peerOf(alice), nil, nil), ErrNoSession)
		r.deliver(alice, "join")
		time.Sleep(30 * time.Second)
		r.deliver(alice, "move")
		equal(t, "value", <-r.values, any(alice))
		time.Sleep(time.Minute - 1)
		r.ended()
		time.Sleep(time.Nanosecond)
		r.ended(alice + " idle")

		r.deliver(alice, "join")
		r.deliver(bob, "join")
		r.EndSession(peerOf(alice))
		r.ended(alice + " requested")
		check(t, r.Update(Config{}))
		r.ended(bob + " closed")
		check(t, r.Update(c))
		r.deliver(carol, "join")
	})
}

func TestAValueFollowsItsTagAndIsKeptFromForgers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRelay(t, Config{Sessions: &Sessions{Open: OnVerify, Idle: time.Minute}}, WithTag(bytes.Clone))
		r.deliver(alice, "join")
		check(t, r.VerifyTag(peerOf(alice), []byte(aliceTag)))
		r.deliver(alice, "forged", aliceTag)
		equal(t, "values", [2]any{<-r.values, <-r.values}, [2]any{nil, alice})

		check(t, r.VerifyTag(peerOf(bob), []byte(aliceTag)))
		r.ended()
		moved, _ := r.Session(peerOf(bob))
		equal(t, "value", moved.Value, any(alice))
		time.Sleep(time.Minute)
		r.ended(alice + " idle")
	})
}

func TestADeniedPeersSessionIsEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := Config{Sessions: &Sessions{Open: OnVerify, KeepDenied: true}}
		r := startRelay(t, c)
		r.deliver(alice, "join")
		r.deliver(bob, "join")
		r.deliver(carol, "join")
		c.Deny = []string{"192.0.2.1"}
		check(t, r.Update(c))
		r.ended()
		check(t, r.Gate().SetShadow("", true))
		c.Sessions.KeepDenied = false
		check(t, r.Update(c))
		r.ended()
		check(t, r.Gate().SetShadow("", false))
		r.ended(alice + " denied")
		check(t, r.Gate().SetLists(admission.Lists{Deny: []string{peerOf(bob).Addr().String()}}))
		r.ended(bob + " denied")
		mentions(t, r.Verify(peerOf(bob)), "end_denied")
	})
}

func TestABannedPeersSessionCanBeEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		address, user := perHour("address", admission.ByAddress, 2), perHour("user", admission.ByIdentity("user"), 1)
		address.Ban, user.Ban = time.Hour, time.Hour
		r := startRelay(t, Config{Policy: limits(address, user), Sessions: &Sessions{Open: OnVerify, EndBanned: true}})
		r.deliver(alice, "join")
		r.deliver(aliceAgain, "join")
		r.deliver(bob, "join")
		r.deliver(alice, "1", "2", "3")
		r.ended(alice + " banned")
		time.Sleep(time.Second)
		r.ended(aliceAgain + " banned")
		mentions(t, r.Verify(peerOf(alice)), "end_banned")

		r.deliver(bob, "login", "login")
		r.ended(bob + " banned")
	})
}

func TestThePatrolEndsWithASocketThatWasClosedBehindItsConn(t *testing.T) {
	pc := loopback(t)
	synctest.Test(t, func(t *testing.T) { // fails if a goroutine is left
		must(must(New(Config{Sessions: &Sessions{}})).Wrap(pc))
		synctest.Wait()
		check(t, pc.Close())
		time.Sleep(2 * time.Second)
	})
}
