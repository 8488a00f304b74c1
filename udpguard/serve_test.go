package udpguard

import (
	"bytes"
	"context"
	"errors"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/keying"
)

// deliver returns once the server has done all it can with the datagrams.
func (w *wire) deliver(from string, payloads ...string) {
	for _, data := range payloads {
		w.put(from, data)
		synctest.Wait()
	}
}

func TestServeRepliesAndLeavesTheSocketUsable(t *testing.T) {
	g, pc, client := must(New(Config{Operations: []Operation{{Name: "ping", Match: text("ping")}}})), loopback(t), loopback(t)
	ctx, cancel := context.WithCancel(t.Context())
	send(t, client, pc.LocalAddr(), "junk", "ping!")
	check(t, g.Serve(ctx, pc, func(p *Packet) {
		defer cancel()
		equal(t, "sender", p.Addr, guard.AddrPort(client.LocalAddr()))
		isError(t, p.Reply([]byte(p.Operation+" "+string(p.Data))), nil)
	}))
	expect(t, client, "ping ping!")
	send(t, client, pc.LocalAddr(), "no filter and no deadline are left")
	expect(t, pc, "no filter and no deadline are left")

	pc.Close()
	isError(t, g.Serve(t.Context(), pc, func(*Packet) {}), net.ErrClosed)
}

func TestConcurrencyCapsLastAsLongAsTheHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := must(New(Config{Policy: limits(admission.Limit{Name: "busy", By: admission.ByAddress, Concurrency: 2})}))
		var started atomic.Int32
		w := serveWire(t, g, func(*Packet) {
			started.Add(1)
			time.Sleep(time.Second)
		})
		w.deliver(alice, "1", "2", "3")
		w.deliver(bob, "1")
		equal(t, "handlers", started.Load(), 3)
		time.Sleep(2 * time.Second)
		equal(t, "in flight", g.Gate().Stats().Limits[0].InFlight, 0)
		w.deliver(alice, "4")
		equal(t, "handlers", started.Load(), 4)
	})
}

func TestOnlyFailuresAndPanicsSpendAFailureBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guesses := perHour("guesses", admission.ByAddress, 3)
		guesses.Charge = admission.ChargeFailure
		var log logBuffer
		g := must(New(Config{Policy: limits(guesses), Workers: 1}, log.option()))
		w := serveWire(t, g, func(p *Packet) {
			switch data := string(p.Data); data {
			case "fail":
				p.Fail()
			case "exit":
				runtime.Goexit()
			case "secret":
				panic(data)
			default:
				_ = p.Reply(p.Data)
			}
		})
		w.deliver(alice, "x", "x", "x", "x", "fail", "secret", "exit", "x")
		w.deliver(bob, "x")
		equal(t, "replies", w.sent.Load(), 5)
		stats := g.Gate().Stats()
		equal(t, "in flight", stats.Limits[0].InFlight+stats.Routes[0].InFlight, 0)
		equal(t, "client and server errors", [2]uint64{stats.Routes[0].ClientError, stats.Routes[0].ServerError}, [2]uint64{1, 1})
		if text := log.String(); !strings.Contains(text, "panicked") || strings.Contains(text, "secret") || strings.Contains(text, "192.0.2") {
			t.Errorf("log: %s", text)
		}
	})
}

func TestAPacketThatIdentifyRefusesGetsNoReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := must(New(Config{Policy: limits(perHour("handles", admission.ByIdentity("handle"), 1))}))
		w := serveWire(t, g, func(p *Packet) {
			if p.Identify(keying.Secret("handle", string(p.Data))) {
				isError(t, p.Reply([]byte("x")), nil)
				return
			}
			equal(t, "a second try", p.Identify(), false)
			isError(t, p.Reply([]byte("x")), ErrRefused)
		})
		w.deliver(alice, "a", "b")
		w.deliver(bob, "a")
		equal(t, "replies", w.sent.Load(), 2)
		equal(t, "refusals", refused(g, admission.RateLimited), 1)
	})
}

func TestAFullBacklogKeepsRoomForVerifiedPeers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := must(New(Config{Workers: 1, Backlog: 4, Sessions: &Sessions{}}))
		var order string
		release := make(chan struct{})
		w := serveWire(t, g, func(p *Packet) {
			if string(p.Data) == "proof" {
				isError(t, p.Verify(), nil)
				return
			}
			<-release
			equal(t, "verified", p.Verified, p.Addr == peerOf(alice))
			order += string(p.Data)
		})
		w.deliver(alice, "proof")
		w.deliver(bob, "1", "2", "3", "4", "5")
		w.deliver(carol, "6")
		w.deliver(alice, "A", "B")
		close(release)
		synctest.Wait()
		equal(t, "handled", order, "1A234")
		equal(t, "dropped", refused(g, admission.Unavailable), 3)
		equal(t, "sessions", g.Gate().Stats().Sessions, 2)
	})
}

func TestWorkersFollowUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := must(New(Config{}))
		var running, handled atomic.Int32
		w := serveWire(t, g, func(*Packet) {
			running.Add(1)
			time.Sleep(time.Second)
			running.Add(-1)
			handled.Add(1)
		})
		for _, workers := range []int{2, 5, 1, 64} {
			check(t, g.Update(Config{Workers: workers}))
			w.deliver(alice, slices.Repeat([]string{"x"}, workers+5)...)
			equal(t, "handlers at once", int(running.Load()), workers)
			time.Sleep(time.Minute)
			equal(t, "handled", int(handled.Swap(0)), workers+5)
		}
	})
}

func TestServeFinishesWhatItAdmitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var handled atomic.Int32
		t.Cleanup(func() { equal(t, "handled when Serve returned", handled.Load(), 3) })
		w := serveWire(t, must(New(Config{Workers: 1})), func(p *Packet) {
			<-p.Context().Done()
			handled.Add(1)
		})
		w.deliver(alice, "1", "2", "3")
	})
}

func TestStopNowCancelsAHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		brake, cause := new(admission.Brake), make(chan error, 1)
		w := serveWire(t, must(New(Config{}, admission.WithBrake(brake))), func(p *Packet) {
			<-p.Context().Done()
			cause <- context.Cause(p.Context())
		})
		w.deliver(alice, "x")
		check(t, brake.Set(t.Context(), admission.BrakeChange{Mode: admission.BrakeStopNow, Actor: "test", Reason: "test"}))
		if _, ok := errors.AsType[*admission.BrakeError](<-cause); !ok {
			t.Error("the cause is not the brake")
		}
	})
}

func TestEveryPacketOfASessionHasItsHint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sniffer := admission.SnifferFunc(func(first []byte) (admission.Hint, error) {
			return admission.Hint{Verdict: admission.Recognised, Key: string(first)}, nil
		})
		keys := make(chan string, 2)
		w := serveWire(t, must(New(Config{Sessions: &Sessions{}}, admission.WithSniffer(sniffer))), func(p *Packet) { keys <- p.Hint.Key })
		w.deliver(alice, "first", "second")
		equal(t, "keys", <-keys+" "+<-keys, "first first")
	})
}

func TestAReplyToADatagramWithoutItsPeersTagIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const peer, tag = "192.0.2.1:1", "unguessable"
		g := must(New(Config{Sessions: &Sessions{}}, WithTag(bytes.Clone)))
		replies := make(chan error, 1)
		w := serveWire(t, g, func(p *Packet) {
			if string(p.Data) == "proof" {
				_ = p.VerifyTag([]byte(tag))
			}
			replies <- p.Reply(make([]byte, 24))
		})
		for _, step := range []struct {
			data string
			want error
		}{
			{"proof", nil},
			{tag, nil},
			{"ping", ErrAmplification},
			{"ping", nil}, // two have earned it
			{"ping", ErrAmplification},
			{tag, nil},
			{"p", ErrAmplification},
			{"proof", nil},
			{"proof", nil},
		} {
			w.put(peer, step.data)
			isError(t, <-replies, step.want)
		}
	})
}
