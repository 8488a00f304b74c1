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
	b.sees("#health.bad", "http/server has been overloaded since")
	b.until(`/the process uses [\d.]+ MiB of 256 MiB\.\s+Cap, at once\s+\d/.test(document.querySelector("#health").innerText)`)
}

func TestThePageShowsAnOverloadAndItsEndpoints(t *testing.T) {
	s, b := watchAnAutoLimit(t)

	// One worker can do 50 a second. It gets 30 requests in good time, and then 200 a second.
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	worker := make(chan struct{}, 1)
	send := func(addr netip.Addr) {
		ticket, d := s.gate.Wait(ctx, admission.Request{Addr: addr, Endpoint: "export"})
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
		addr := netip.AddrFrom4([4]byte{10, byte(n), 0, 1})
		send(addr)
		ticket, _ := s.gate.Admit(admission.Request{Addr: addr, Endpoint: "home"})
		ticket.Done()
	}
	clients.Go(func() {
		for ctx.Err() == nil {
			clients.Go(func() { send(netip.MustParseAddr("203.0.113.7")) })
			time.Sleep(5 * time.Millisecond)
		}
	})
	b.sees("#health.bad", "http/server has been overloaded since")
	b.until(`/export\s+[\d.,]+ m?s, usually [\d.]+ ms/.test(document.querySelector("[data-part=strained]").innerText)`)
	b.sees("[data-part=spared]", "home")
	b.sees("[data-part=networks]", "203.0.113.0/24")
	b.sees("[data-part=priorities]", "normal100%")
	b.until(`document.title.startsWith("Overloaded")`)
	b.inView("#health")
	b.lookUp("203.0.113.7")
	b.sees("#verdict.bad", "Shed by http/server on export")
	b.fitsFrom320()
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
	b.lookUp("192.0.2.1")
	b.sees("#verdict.would", "Made to wait by http/server")
	if tone := b.eval(`document.querySelector("#limits [data-part=bar]").className`); tone != "admitted" {
		t.Errorf("an auto cap that refuses nobody is drawn as %q", tone)
	}
	running.Done()
	b.until(`/\d\/s wait about [\d.]+ ms/.test(document.querySelector("#limits").textContent)`)
	b.fitsFrom320()
}
