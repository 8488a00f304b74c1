package admin_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/admission"
	"github.com/weir/weir/keying"
)

func TestStatusTotalsWhatTheGatesDid(t *testing.T) {
	r := newRig(t)
	for _, want := range []string{"none", "none", "rate_limited"} {
		r.meets(r.web, "203.0.113.7", want)
	}
	r.call("status", "", 200, `"admitted":2,"refused":1,"would_refuse":0`, `"refused":{"rate_limited":1}`,
		`"window":"2/h"`, `"size":1000,"remaining":998`, `"can_reload":true`, `"name":"udp"`)
}

func TestEveryChangeNeedsAnActor(t *testing.T) {
	r := newRig(t)
	for _, endpoint := range []string{"reload", "lists", "reset", "shadow", "brake", "networks"} {
		for _, body := range []string{`{}`, `null`, `{"actor":" "}`, `{"actor":"a\nb"}`, `{"actor":"` + strings.Repeat("a", 257) + `"}`} {
			r.call(endpoint, body, 400, "actor: ")
		}
	}
	r.neverLogged("operator change")
}

func TestBadRequestsAreExplained(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		endpoint, body string
		status         int
		want           string
	}{
		{"shadow", ` `, 400, "empty"},
		{"shadow", `[]`, 400, "send an object"},
		{"shadow", `{"actor":"a"`, 400, "unexpected EOF"},
		{"shadow", `{"actor":"a"}`, 400, "on: missing"},
		{"shadow", `{"actor":"a","on":"yes"}`, 400, `"on: cannot be a JSON string`},
		{"shadow", `{"actor":"a","on":true,"limt":"address"}`, 400, "limt"},
		{"shadow", `{"actor":"a","on":true}{}`, 400, "goes on"},
		{"shadow", `{"actor":"a","on":true,"gate":"tcp"}`, 404, "udp"},
		{"shadow", `{"actor":"a","on":true,"gate":"udp","limit":"http-all"}`, 404, "http-all"},
		{"shadow", `{"actor":"a","on":true,"limit":""}`, 400, "limit: is empty"},
		{"shadow", `{"actor":"a","on":true,"gate":null}`, 400, "gate: is empty"},
		{"brake", `{"actor":"a","reason":"r","mode":"drain","Tenant": "" }`, 400, "Tenant: is empty"},
		{"lists", `{"actor":"a","list":"deny","add":["192.0.2.1"],"ADD":["192.0.2.2"]}`, 400, "ADD: is given twice"},
		{"peek", `{"gate":"http","limit":"slots"}`, 400, "only caps concurrency"},
		{"shadow", ``, 405, "POST"},
		{"brake", `{"actor":"a","reason":"r"}`, 400, "mode: missing"},
		{"brake", `{"actor":"a","reason":"r","mode":"halt"}`, 400, "stop-now"},
		{"brake", `{"actor":"a","mode":"drain"}`, 400, "reason"},
		{"lists", `{"actor":"a","add":["192.0.2.1"]}`, 400, "allow or deny"},
		{"lists", `{"actor":"a","list":"deny"}`, 400, "0 entries"},
		{"lists", `{"actor":"a","list":"deny","add":["192.0.2.1","192.0.2.1/24"]}`, 400, "add[1]"},
		{"lists", `{"actor":"a","list":"deny","add":["192.0.2.1"],"remove":["192.0.2.66"]}`, 409, "remove[0]"},
		{"peek", `{}`, 400, "limit: missing"},
		{"peek", `{"limit":"address","address":"192.0.2.1"}`, 400, "name one"},
		{"peek", `{"gate":"http","limit":"address"}`, 400, "one IP address"},
		{"peek", `{"gate":"http","limit":"key","address":"192.0.2.1"}`, 400, "identity.key"},
		{"reset", `{"actor":"a","limit":"http-all","address":"192.0.2.1"}`, 400, "global"},
		{"reload", `{"actor":"` + strings.Repeat("a", 1<<20) + `"}`, 413, "1 MiB"},
	} {
		r.call(c.endpoint, c.body, c.status, c.want)
	}
	chunked := request("/api/v1/reload", `{"actor":"a"}`+strings.Repeat(" ", 1<<20))
	chunked.ContentLength = -1
	r.expect(chunked, 413)
	r.neverLogged("operator change")
	r.meets(r.web, "192.0.2.1", "none")
}

func TestWhatAProgramLacksIsSaid(t *testing.T) {
	h, err := admin.New(admin.Config{Gates: []*admission.Gate{newGate(t, "http")}, Allow: []string{"127.0.0.1"}, Token: testToken(t)})
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{TB: t, handler: h}
	for _, endpoint := range []string{"reload", "brake", "networks"} {
		r.call(endpoint, `{"actor":"oncall"}`, 501, "this program")
	}
	r.call("status", "", 200, `"can_reload":false`)
	r.call("brake", "", 200, `{"engaged":[],"audit":[]}`)
}

func TestReloadPassesTheActorAndShowsTheError(t *testing.T) {
	r := newRig(t)
	r.call("reload", `{"actor":"deploy","reason":"release"}`, 200)
	if status := r.call("status", "", 200).Body.String(); strings.Contains(status, "reload_error") {
		t.Errorf("nothing is wrong, but: %s", status)
	}
	r.reloadErr.Store(new(errors.New("http.deny[0]: 192.0.2.9/24 has host bits")))
	r.call("status", "", 200, `"reload_error":"http.deny[0]`)
	r.call("reload", `{"actor":"oncall"}`, 422, "http.deny[0]")
	if !slices.Equal(r.reloaders, []string{"deploy", "oncall"}) {
		t.Errorf("reloaded by %q", r.reloaders)
	}
	r.logged("action=reload actor=deploy reason=release ok=true", "action=reload actor=oncall ok=false")
	r.neverLogged("192.0.2.9")
}

func TestListEntriesComeAndGoInAnySpelling(t *testing.T) {
	r := newRig(t)
	r.call("lists", `{"actor":"oncall","list":"deny","add":["203.0.113.7/32","203.0.113.7","2001:DB8:1:2::9","10.0.0.5-10.0.0.9"]}`, 200,
		`"udp":{"allow":[],"deny":["203.0.113.7","2001:db8:1:2::9","10.0.0.5-10.0.0.9"]}`)
	r.meets(r.web, "203.0.113.7", "denied")
	r.call("lists", `{"actor":"oncall","gate":"http","list":"deny","remove":["::ffff:203.0.113.7"]}`, 200)
	r.meets(r.web, "203.0.113.7", "none")
	r.meets(r.web, "10.0.0.6", "denied")
	r.meets(r.udp, "203.0.113.7", "denied")
	r.logged("action=list actor=oncall", "203.0.113.0/24 2001:db8:1::/48 10.0.0.0/24", "removed=1")
	r.neverLogged("203.0.113.7", "1:2::9", "10.0.0.5")
}

func TestAFirstAllowEntryMustBeConfirmed(t *testing.T) {
	r := newRig(t)
	r.call("lists", `{"actor":"oncall","gate":"udp","list":"allow","add":["10.0.0.0/8"]}`, 409, "refuse_others")
	r.meets(r.udp, "203.0.113.7", "none")
	r.call("lists", `{"actor":"oncall","gate":"udp","list":"allow","add":["10.0.0.0/8"],"refuse_others":true}`, 200)
	r.meets(r.udp, "203.0.113.7", "denied")
	r.call("lists", `{"actor":"oncall","gate":"udp","list":"allow","add":["203.0.113.7"]}`, 200)
	r.meets(r.udp, "203.0.113.7", "none")
}

func TestAListChangeAppliesToAllGatesOrNone(t *testing.T) {
	r := newRig(t)
	var full admission.Lists
	for i := range 10000 {
		full.Deny = append(full.Deny, fmt.Sprintf("10.0.%d.%d", i>>8, i&255))
	}
	if err := r.udp.SetLists(full); err != nil {
		t.Fatal(err)
	}
	r.call("lists", `{"actor":"oncall","list":"deny","add":["203.0.113.7"]}`, 409, "deny_files")
	r.meets(r.web, "203.0.113.7", "none")
}

func TestConcurrentListChangesAreAllKept(t *testing.T) {
	r := newRig(t)
	var wg sync.WaitGroup
	for operator := range 8 {
		wg.Go(func() {
			for i := range 20 {
				r.call("lists", fmt.Sprintf(`{"actor":"bot","list":"deny","add":["10.0.%d.%d"]}`, operator, i), 200)
			}
		})
	}
	wg.Wait()
	if web, udp := len(r.web.Lists().Deny), len(r.udp.Lists().Deny); web != 160 || udp != 160 {
		t.Errorf("%d and %d entries, want 160", web, udp)
	}
}

func TestAKeyCanBeSeenAndResetWithoutBeingLogged(t *testing.T) {
	r := newRig(t)
	for _, want := range []string{"none", "none", "rate_limited"} {
		r.meets(r.web, "203.0.113.7", want, keying.Secret("key", "k-12345").WithPlan("pro"))
	}
	r.call("peek", `{"gate":"http","limit":"address","address":"203.0.113.7"}`, 200, `"size":2,"remaining":0`)
	r.call("peek", `{"gate":"http","limit":"key","identity":"k-12345","plan":"pro"}`, 200, `"size":50,"remaining":48`)
	r.call("reset", `{"actor":"support","gate":"http","limit":"key","identity":"k-12345"}`, 200, `"remaining":5`)
	r.meets(r.web, "203.0.113.7", "rate_limited")
	r.call("reset", `{"actor":"support","gate":"http","limit":"address","address":"203.0.113.7"}`, 200, `"remaining":2`)
	r.meets(r.web, "203.0.113.7", "none")
	r.call("reset", `{"actor":"support","gate":"http","limit":"address","address":"2002:cb00:7107::1"}`, 200, `"remaining":2`)
	r.logged("action=reset actor=support", "by=identity.key", "203.0.113.0/24")
	r.neverLogged("203.0.113.7", "k-12345", "cb00:7107")
}

func TestShadowSwitchesALimitOrEverything(t *testing.T) {
	r := newRig(t)
	r.meets(r.web, "203.0.113.7", "none")
	r.meets(r.web, "203.0.113.7", "none")
	r.call("shadow", `{"actor":"oncall","gate":"http","limit":"address","on":true}`, 200, `"shadow_switch":true`)
	r.meets(r.web, "203.0.113.7", "would rate_limited")
	r.meets(r.web, "192.0.2.66", "denied")
	r.call("shadow", `{"actor":"oncall","limit":"address","on":false}`, 200)
	r.meets(r.web, "203.0.113.7", "rate_limited")
	r.call("shadow", `{"actor":"oncall","on":true}`, 200, `"kill_switch":true`)
	r.meets(r.web, "203.0.113.7", "would rate_limited")
	r.meets(r.udp, "192.0.2.66", "would denied")
	r.logged("action=shadow actor=oncall gates=[http] limit=address on=true", `gates="[http udp]" limit="" on=true`)
}

func TestTheBrakeHoldsUntilResumedAndLeavesAdminOpen(t *testing.T) {
	r := newRig(t)
	r.call("brake", `{"actor":"oncall","reason":"runaway job","mode":"drain","tenant":"acme"}`, 200, `"engaged_count":1`)
	r.meets(r.web, "203.0.113.1", "braked", keying.ID("tenant", "acme"))
	r.meets(r.web, "203.0.113.2", "none", keying.ID("tenant", "globex"))
	r.call("brake", `{"actor":"oncall","reason":"bad deploy","mode":"stop-now"}`, 200)
	r.meets(r.udp, "203.0.113.2", "braked")
	r.call("brake", `{"actor":"oncall","reason":"rolled back","mode":"released"}`, 200)
	r.meets(r.udp, "203.0.113.2", "none")
	r.call("brake", "", 200, `"engaged":[{"tenant":"acme"`, "bad deploy", "rolled back")
	r.logged(`action=brake actor=oncall reason="bad deploy" mode=stop-now global=true`)
	r.neverLogged("acme")
}

// FuzzChange checks that any body gets a JSON answer, that a refused change
// leaves no trace, and that an accepted one is logged on one line.
func FuzzChange(f *testing.F) {
	endpoints := []string{"reload", "lists", "reset", "shadow", "brake", "networks"}
	for i, seed := range []string{
		`{"actor":"a"}`,
		`{"actor":"a","list":"deny","add":["10.0.0.5-10.0.0.9","::/0"]}`,
		`{"actor":"a","gate":"udp","limit":"address","address":"fe80::1%eth0"}`,
		`{"actor":"a","limit":"key","on":true}`,
		`{"actor":"a","reason":"r","mode":"drain","tenant":"t"}`,
		`{"actor":"a","on":true}`,
	} {
		f.Add(uint8(i), seed)
	}
	token := testToken(f)
	f.Fuzz(func(t *testing.T, endpoint uint8, body string) {
		r := newRigWith(t, token)
		state := func() string {
			return fmt.Sprint(r.web.Stats(), r.udp.Stats(), r.web.Lists(), r.udp.Lists(), r.brake.Audit(), r.reloaders)
		}
		before := state()
		w := serve(r.handler, request("/api/v1/"+endpoints[int(endpoint)%len(endpoints)], body+" "))
		lines := strings.Count(r.log.String(), "\n")
		switch {
		case !json.Valid(w.Body.Bytes()) || w.Code >= 500:
			t.Errorf("status %d: %s", w.Code, w.Body)
		case w.Code == http.StatusOK && lines != 1:
			t.Errorf("the change logged %q", &r.log)
		case w.Code != http.StatusOK && (lines != 0 || state() != before):
			t.Errorf("status %d, but something changed", w.Code)
		}
	})
}
