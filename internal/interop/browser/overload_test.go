package browser

import (
	"context"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testload"
)

func watchAnAutoLimit(t *testing.T) (*site, *tab) {
	s, b := newSite(t), newTab(t)
	var c httpguard.Config
	c.NoDefaults = true
	c.Limits = []admission.Limit{{Name: "server", By: admission.ByGlobal, Concurrency: budget.Auto}}
	if err := s.guard.Update(c); err != nil {
		t.Fatal(err)
	}
	b.forbidFaults()
	b.do(chromedp.Navigate(s.internal.URL + "/ops/"))
	b.tabTo("#sign-in [name=actor]")
	b.press("oncall\t" + secret + "\r")
	b.sees("#limits", "auto cap")
	return s, b
}

func TestThePageSaysThatMemoryIsShort(t *testing.T) {
	s, b := watchAnAutoLimit(t)
	testload.FillMemory(t, func() bool {
		ticket, d := s.gate.Admit(admission.Request{Addr: netip.MustParseAddr("192.0.2.1")})
		t.Cleanup(ticket.Done)
		return d.Admitted()
	})
	b.sees(".gate", "server is overloaded since")
	b.until(`/the process uses [\d.]+ MiB of 256 MiB\. It admits \d+ at once/.test(document.querySelector(".gate").textContent)`)
}

func TestThePageShowsAnOverloadAndItsEndpoints(t *testing.T) {
	s, b := watchAnAutoLimit(t)

	// One worker can do 50 a second. It gets 30 requests in good time, and then 200 a second.
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	worker := make(chan struct{}, 1)
	send := func(n int) {
		ticket, d := s.gate.Wait(ctx, admission.Request{Addr: netip.AddrFrom4([4]byte{10, byte(n), 0, 1}), Endpoint: "export"})
		defer ticket.Done()
		if !d.Admitted() {
			return
		}
		select {
		case worker <- struct{}{}:
			time.Sleep(20 * time.Millisecond)
			<-worker
		case <-ctx.Done():
		}
	}
	for n := range 30 {
		send(n)
	}
	clients.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			clients.Go(func() { send(n) })
			time.Sleep(5 * time.Millisecond)
		}
	})
	b.sees(".gate", "server is overloaded since")
	b.until(`/admits \d+ at once\.\nexport: [\d.]+ m?s, usually [\d.]+ ms/.test(document.querySelector(".gate").textContent)`)
	b.do(chromedp.EmulateViewport(360, 740))
	b.until("document.documentElement.scrollWidth <= 360")
}

func TestThePageShowsTheCapTheLineAndTheWaits(t *testing.T) {
	s, b := newSite(t), newTab(t)
	var c httpguard.Config
	c.NoDefaults = true
	c.Limits = []admission.Limit{
		{Name: "server", By: admission.ByGlobal, Concurrency: budget.Auto, MaxConcurrency: 1, Wait: time.Minute, MaxWaiting: 50},
	}
	if err := s.guard.Update(c); err != nil {
		t.Fatal(err)
	}
	b.forbidFaults()
	b.do(chromedp.Navigate(s.internal.URL + "/ops/"))
	b.tabTo("#sign-in [name=actor]")
	b.press("oncall\t" + secret + "\r")
	b.sees("#limits", "auto cap, 1 to 1 · waits up to 60 s · shared by network")
	b.sees("#limits", "0 of 50 waiting")

	request := admission.Request{Addr: netip.MustParseAddr("192.0.2.1")}
	running, _ := s.gate.Admit(request)
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for range 3 {
		clients.Go(func() {
			for ctx.Err() == nil {
				ticket, _ := s.gate.Wait(ctx, request)
				time.Sleep(20 * time.Millisecond)
				ticket.Done()
			}
		})
	}
	b.sees("#limits", "1 of 1 in flight")
	b.sees("#limits", "3 of 50 waiting")
	b.sees(".gate", "3 waiting")
	if tone := b.eval(`document.querySelector("#limits [data-part=bar]").className`); tone != "admitted" {
		t.Errorf("an auto cap that refuses nobody is drawn as %q", tone)
	}
	running.Done()
	b.until(`/\d\/s wait about [\d.]+ ms/.test(document.querySelector("#limits").textContent)`)
	b.do(chromedp.EmulateViewport(360, 740))
	b.until("document.documentElement.scrollWidth <= 360")
}
