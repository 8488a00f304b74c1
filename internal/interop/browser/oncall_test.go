package browser

import (
	"fmt"
	"net/http"
	"net/netip"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
)

var byTenant = admission.ByIdentity("tenant")

// ask makes n requests of the gate, and returns the last decision.
func (s *site) ask(n int, addr string, ids ...keying.Identity) (d admission.Decision) {
	for range n {
		var ticket admission.Ticket
		if ticket, d = s.gate.Admit(admission.Request{Addr: netip.MustParseAddr(addr)}); d.Admitted() {
			d = ticket.Identify(ids...)
		}
		ticket.Done()
	}
	return d
}

func (b *tab) lookUp(client string) {
	b.Helper()
	b.fill("#lookup [name=client]", client+"\r")
}

func (b *tab) fillBrake(mode, tenant, reason string) {
	b.Helper()
	b.click("#brake [value=" + mode + "]")
	b.fill("#brake [name=tenant]", tenant)
	b.fill("#brake [name=reason]", reason)
}

// TestOnCall runs its stories in one browser, which is slow to start.
func TestOnCall(t *testing.T) {
	browser := newTab(t)
	browser.forbidFaults()
	for name, story := range map[string]func(*tab){
		"a look-up names the limit that refuses": lookingUp,
		"the brake says what happened":           braking,
		"the lists say what happened":            denying,
		"a phone shows a restart and a reload":   onAPhone,
		"shared limits through an outage":        sharingLimits,
		"two instances share a brake":            sharingABrake,
		"a dead upstream is shown":               withADeadUpstream,
		"behind a TLS proxy":                     behindAProxy,
	} {
		t.Run(name, func(t *testing.T) { story(&tab{t, browser.ctx}) })
	}
}

func lookingUp(b *tab) {
	s := newSite(b.T)
	s.enforce(b.T, admission.Policy{NoDefaults: true, Limits: []admission.Limit{
		{Name: "address", By: admission.ByAddress, Window: budget.PerHour(6)},
		{Name: "network", By: admission.ByNetwork, Window: budget.PerHour(6)},
		{Name: "calls", By: byTenant, Window: budget.PerHour(3), Plans: map[string]admission.Plan{"pro": {Window: budget.PerHour(10)}}},
		{Name: "seats", By: admission.ByAll(byTenant, admission.ByIdentity("user")), Window: budget.PerHour(5), Kind: admission.Sliding},
	}})
	acme, bob := keying.ID("tenant", "acme").WithPlan("pro"), keying.ID("user", "bob")
	s.ask(5, "192.0.2.1", acme, bob)
	s.ask(6, "203.0.113.7")
	b.signIn(s.internal.URL)

	b.lookUp("acme ")
	b.sees("#standings", "5 of 10 left")
	b.sees("#standings", "plan pro")
	b.sees("#caveats", "http/seats (needs identity.tenant and identity.user)")
	b.click("#lookup summary")
	b.fill(`#lookup [name="identity.user"]`, "bob\r")
	b.sees("#verdict", "Refused by http/seats for 6")
	b.click(`[aria-label="Reset http/seats"]`)
	b.sees("#notice.good", "http/seats is reset: 5 of 5 left")
	if d := s.ask(1, "192.0.2.1", acme, bob); !d.Admitted() {
		b.Errorf("after the reset: %+v", d)
	}
	b.sees("#standings", "4 of 10 left") // with no new look-up

	b.fill(`#lookup [name="identity.user"]`, "")
	b.lookUp(markup)
	b.sees("#verdict", markup)
	b.sees("#caveats", "check its spelling")
	b.lookUp("203.0.113.700")
	b.sees("#notice.bad", "client: ")

	b.lookUp("203.0.113.7")
	b.sees("#verdict", "Refused by http/address for")
	b.click(`[aria-label="Reset http/address"]`)
	b.sees("#notice.would", "Still: Refused by http/network for")
	b.click(`[aria-label="Reset http/network"]`)
	b.sees("#notice.good", "No limit that was checked refuses it now")
	if d := s.ask(1, "203.0.113.7"); !d.Admitted() {
		b.Errorf("after both resets: %+v", d)
	}
}

func braking(b *tab) {
	s := newSite(b.T)
	b.signIn(s.internal.URL)
	b.fillBrake("drain", "acme", "runaway job")
	b.doubleClick("#brake button")
	b.sees("#notice.good", "The brake for tenant acme is set to drain")

	b.click("#brake [value=stop-now]")
	b.fill("#brake [name=reason]", "still running\r")
	b.sees("#confirm", "Stop tenant acme only now?")
	b.click("#confirm-yes")
	b.sees("#engaged", "stop-now for tenant acme")

	b.fillBrake("stop-now", "", "a slip\r")
	b.sees("#confirm", "Stop everybody now?")
	b.press("\r")
	b.fillBrake("released", "acne", "a typo\r")
	b.sees("#notice.would", "Nothing changed: there was no brake for tenant acne. Still braked: tenant acme.")
	b.fillBrake("released", "acme", "mended\r")
	b.sees("#notice.good", "The brake for tenant acme is released")

	b.click("#history-title")
	b.sees("#history", "runaway job")
	b.sees("#history", "released for tenant acme")
	if audit := s.brake.Audit(); len(audit) != 3 || s.brake.Engaged("") {
		b.Errorf("the trail is %v, want a drain, a stop and a release of one tenant", audit)
	}
}

func denying(b *tab) {
	s := newSite(b.T)
	s.enforce(b.T, admission.Policy{Deny: []string{"10.0.0.0/23"}})
	var added admission.Lists
	for i := range 110 {
		added.Deny = append(added.Deny, fmt.Sprintf("10.0.%d.0/24", i))
	}
	b.must(s.gate.SetLists(added))
	b.signIn(s.internal.URL)
	b.sees("#rules", "10.0.0.0/23")

	b.doubleClick("#lists button")
	b.sees("#notice.good", "10.0.109.0/24 is no longer denied")
	b.click("#lists-more")
	b.click(`[aria-label="Remove 10.0.0.0/24"]`)
	b.sees("#notice.would", "10.0.0.0/24 is refused by the policy's deny list of http")

	b.fill("#deny [name=entry]", "0.0.0.0/0\r")
	b.sees("#confirm", "every IPv4 address")
	b.click("#confirm-no")
	s.answers(b.T, 1, http.StatusOK)
	if n := len(s.gate.Lists().Deny); n != 108 {
		b.Errorf("%d entries, want 108", n)
	}

	b.must(s.gate.SetShadow("", true))
	b.fill("#deny [name=entry]", "127.0.0.0/24\r")
	b.sees("#notice.would", "is listed, but not denied. The entry is not enforced on http, whose kill switch is on")
	b.sees("#lists", "not enforced on http")
	s.answers(b.T, 1, http.StatusOK)
}

func onAPhone(b *tab) {
	s := newSite(b.T)
	b.must(s.gate.SetLists(admission.Lists{Deny: []string{"192.0.2.0/24"}}))
	b.must(s.brake.Set(b.Context(), admission.BrakeChange{Mode: admission.BrakeDrain, Actor: "ops", Reason: "drill"}))
	b.do(chromedp.EmulateViewport(390, 740))
	defer b.do(chromedp.EmulateReset())
	b.signIn(s.internal.URL)
	b.lookUp("192.0.2.1")
	b.sees("#verdict", "Refused by a deny entry added here")
	b.lookUp("198.51.100.1")
	b.sees("#verdict", "Refused by the brake")
	b.until(`[...document.querySelectorAll("#limits td, #standings button")].every((e) => e.checkVisibility() && e.getBoundingClientRect().right <= 390)`)

	s.misedited.Store(true)
	b.click("#reload")
	b.sees("#notice.bad", "broke")
	s.misedited.Store(false)
	b.until(`document.querySelector("#reload-error").hidden && !document.querySelector("#notice").textContent`)

	b.eval("scrollTo(0, document.body.scrollHeight)")
	s.down.Store(true)
	b.sees("#offline", "The figures are from")
	b.inView("#offline")
	b.sees(".stale .gate", "http")

	s.restart(b.T)
	b.sees("#restart", "The server restarted at")
	b.sees("#restart", "Gone: the brake for everybody, deny 192.0.2.0/24.")
	b.sees("#restart", "Clients start afresh at http/address, http/server.")
	b.sees("#reach", "A deny or a shadow switchThis instance only. A restart forgets it.")
	b.inView("#restart")
	b.until(`!document.querySelector(".stale")`)
	b.fitsFrom320()
}

func withADeadUpstream(b *tab) {
	s := newSite(b.T)
	b.signIn(s.internal.URL)
	b.sees("#health.good", "Nothing is wrong")
	s.unanswered.Add(7)
	b.sees("#health.bad", "The upstream is failing")
	b.sees("#health", "In all: refused 7.")
	b.sees("#health", markup)
}
