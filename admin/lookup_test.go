package admin_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/engine"
	lifetime "github.com/weir/weir/internal/request"
	"github.com/weir/weir/keying"
)

// withPolicy returns a rig over one gate, whose clock moves only through *now.
func withPolicy(t *testing.T, p admission.Policy) (r *rig, now *time.Time) {
	t.Helper()
	now = new(time.Date(2030, 1, 30, 12, 0, 0, 0, time.UTC))
	quiet := slog.New(slog.DiscardHandler)
	gate, err := admission.New(p, admission.WithName("http"), admission.WithLogger(quiet), admission.WithClock(func() time.Time { return *now }))
	if err != nil {
		t.Fatal(err)
	}
	h, err := admin.New(admin.Config{Gates: []*admission.Gate{gate}, Allow: []string{"127.0.0.0/8"}, Token: testToken(t), Logger: quiet})
	if err != nil {
		t.Fatal(err)
	}
	return &rig{TB: t, handler: h, web: gate}, now
}

func (r *rig) spend(n int, addr string, ids ...keying.Identity) {
	r.Helper()
	for range n {
		r.meets(r.web, addr, "none", ids...)
	}
}

var byTenant = admission.ByIdentity("tenant")

func TestALookUpKnowsATenantsTerms(t *testing.T) {
	r, _ := withPolicy(t, admission.Policy{NoDefaults: true, Limits: []admission.Limit{{
		Name: "calls", By: byTenant, Window: budget.PerHour(3), Ceiling: admission.Plan{Window: budget.PerHour(100)},
		Plans: map[string]admission.Plan{"pro": {Window: budget.PerHour(10)}, "all": {Window: budget.Rate{Count: budget.None}}},
	}}})
	tenant := func(name string) keying.Identity { return keying.ID("tenant", name) }
	r.spend(5, "192.0.2.1", tenant("acme").WithPlan("pro"))
	r.spend(5, "192.0.2.1", tenant("raised").WithRaised(keying.Raised{Count: 40}))
	r.spend(1, "192.0.2.1", tenant("lowered").WithPlan("pro").WithLowered(keying.Lowered{Count: 1}))
	r.spend(5, "192.0.2.1", tenant("unlimited").WithPlan("all"))
	for range 5 {
		ticket, _ := r.web.Admit(admission.Request{})
		ticket.Identify(tenant("late"))
		ticket.Identify(tenant("late").WithPlan("pro"))
		ticket.Done()
	}
	for i := range 20000 {
		r.spend(1, "192.0.2.1", tenant(fmt.Sprint("stranger", i)))
	}

	r.call("lookup", `{"client":"acme "}`, 200, `"refused":false`, `"size":10,"remaining":5`, `"plan":"pro"`)
	r.call("peek", `{"limit":"calls","identity":"acme"}`, 200, `"size":10,"remaining":5`)
	r.call("lookup", `{"client":"late"}`, 200, `"size":10,"remaining":5`)
	r.call("lookup", `{"client":"raised"}`, 200, `"size":40,"remaining":35`, `"adjusted":true`)
	r.call("lookup", `{"client":"lowered"}`, 200, `"refused":true`, `"size":1,"remaining":0`, `"retry_seconds":3600`)
	r.call("lookup", `{"client":"unlimited"}`, 200, `"unlimited":true`)
	r.call("lookup", `{"client":"unseen"}`, 200, `"size":3,"remaining":3`, `"plan_assumed":true`)
	r.call("lookup", `{"client":"unseen","plan":"pro"}`, 200, `"size":10,"remaining":10`)

	r.meets(r.web, "192.0.2.1", "rate_limited", tenant("acme")) // its plan has lapsed
	r.call("lookup", `{"client":"acme"}`, 200, `"refused":true`, `"size":3,"remaining":0`)
}

func TestALookUpForetellsTheNextDecision(t *testing.T) {
	for name, l := range map[string]admission.Limit{
		"bucket":   {Rate: budget.PerMinute(7), Burst: 3},
		"fixed":    {Window: budget.PerMinute(3)},
		"sliding":  {Window: budget.PerMinute(3), Kind: admission.Sliding},
		"calendar": {Window: budget.Rate{Count: 30, Per: budget.Month}, Kind: admission.Calendar, Timezone: "Europe/Berlin"},
		"ban":      {Window: budget.PerMinute(3), Ban: 2 * time.Minute},
		"slots":    {Concurrency: 2},
		"failures": {Window: budget.PerMinute(3), Charge: admission.ChargeFailure},
		"overflow": {Window: budget.PerMinute(3), MaxKeys: 1},
	} {
		t.Run(name, func(t *testing.T) {
			l.Name, l.By = name, byTenant
			r, now := withPolicy(t, admission.Policy{NoDefaults: true, StateFile: admission.NoStateFile, Limits: []admission.Limit{l}})
			random, refusals := rand.New(rand.NewPCG(1, 2)), 0
			var running [6]admission.Ticket
			for step := range 150 {
				*now = now.Add(time.Duration(random.IntN(4000)) * time.Millisecond)
				tenant := fmt.Sprint("t", random.IntN(2))
				var foretold struct {
					Limits []struct {
						Reason string
						Retry  float64 `json:"retry_seconds"`
					}
				}
				if err := json.Unmarshal(r.call("lookup", `{"client":"`+tenant+`"}`, 200).Body.Bytes(), &foretold); err != nil {
					t.Fatal(err)
				}
				ticket, _ := r.web.Admit(admission.Request{})
				d, got := ticket.Identify(keying.ID("tenant", tenant)), foretold.Limits[0]
				startsBan := d.Reason == admission.Banned && d.RetryAfter == l.Ban && got.Reason == "rate_limited"
				sameReason := got.Reason == d.Reason.String() || got.Reason == "" && d.Admitted()
				sameWait := got.Retry == d.RetryAfter.Seconds() || d.Reason == admission.ClientConcurrency
				if !startsBan && (!sameReason || !sameWait) {
					t.Fatalf("step %d: foretold %+v, and met %+v", step, got, d)
				}
				if !d.Admitted() {
					refusals++
				}
				old := &running[step%len(running)]
				old.Fail()
				old.Done()
				*old = ticket
			}
			if refusals == 0 {
				t.Error("nothing was refused")
			}
		})
	}
}

func TestALookUpNamesTheLimitThatStillRefuses(t *testing.T) {
	r, _ := withPolicy(t, admission.Policy{Exempt: []string{"198.51.100.1"}, Limits: []admission.Limit{
		{Name: "address", By: admission.ByAddress, Window: budget.PerMinute(2)},
		{Name: "network", By: admission.ByNetwork, Window: budget.PerHour(2)},
	}})
	r.spend(2, "203.0.113.7")
	const network = `"limits":[{"gate":"http","limit":"network","by":"network","refuses":true,"reason":"rate_limited","retry_seconds":3600`
	for _, spelling := range []string{" 203.0.113.7 ", "203.0.113.7:4000", "[::ffff:203.0.113.7]"} {
		r.call("lookup", `{"client":"`+spelling+`"}`, 200, network, `"by":"address","refuses":true`)
	}
	r.call("reset", `{"actor":"a","limit":"address","client":"203.0.113.7"}`, 200)
	r.call("lookup", `{"client":"203.0.113.7"}`, 200, `"refused":true`, network, `"by":"address","refuses":false`)
	r.call("lookup", `{"client":"203.0.113.0/24"}`, 200, network, `"limit":"address","needs":["address"]`)
	r.call("lookup", `{"client":"198.51.100.1"}`, 200, `"exempt":true`)
	r.call("shadow", `{"actor":"a","limit":"network","on":true}`, 200)
	r.call("lookup", `{"client":"203.0.113.7"}`, 200, `"refused":false`, `"reason":"rate_limited"`, `"shadow":true`)
}

func TestALookUpOfSeveralIdentitiesUnitsAndCosts(t *testing.T) {
	r, _ := withPolicy(t, admission.Policy{
		Limits: []admission.Limit{
			{Name: "pair", By: admission.ByAll(byTenant, admission.ByIdentity("user"), admission.ByAddress), Window: budget.PerHour(1)},
			{Name: "words", By: byTenant, Window: budget.PerHour(100), Unit: "words"},
			{Name: "calls", By: byTenant, Window: budget.PerHour(5)},
			{Name: "server", By: admission.ByGlobal, Concurrency: 1},
		},
		Routes: []admission.Route{{Name: "export", Class: admission.Isolated, Use: []string{"calls"}, Cost: 5}},
	})
	ticket, _ := r.web.Admit(admission.Request{Addr: netip.MustParseAddr("192.0.2.1")})
	ticket.Identify(keying.ID("tenant", "acme"), keying.ID("user", "bob"))
	ticket.Spend("words", 70)
	r.call("lookup", `{"client":"acme"}`, 200, `"needs":["identity.tenant","identity.user","address"]`,
		`"size":100,"remaining":30`, `"unit":"words"`, `"routes":["export"],"cost":5`, `"reason":"group_concurrency"`)
	ticket.Done()

	const bob = `"client":"bob","address":"192.0.2.1","identities":{"tenant":"acme"}`
	r.call("lookup", `{`+bob+`}`, 200, `"by":"identity.tenant+identity.user+address","refuses":true`, `"unchecked":[]`)
	r.call("reset", `{"actor":"a","limit":"pair","identity":"acme"}`, 400, "each part")
	r.call("reset", `{"actor":"a","limit":"pair",`+bob+`}`, 200, `"remaining":1`)
	r.spend(1, "192.0.2.1", keying.ID("tenant", "acme"), keying.ID("user", "bob"))
}

func TestALimitBySessionNeedsThePort(t *testing.T) {
	gate, err := admission.Protocol{Datagrams: true}.New(admission.Policy{NoDefaults: true, Limits: []admission.Limit{
		{Name: "peer", By: admission.BySession, Window: budget.PerHour(1)},
	}})
	if err != nil {
		t.Fatal(err)
	}
	h, err := admin.New(admin.Config{Gates: []*admission.Gate{gate}, Allow: []string{"127.0.0.1"}, Token: testToken(t)})
	if err != nil {
		t.Fatal(err)
	}
	datagram := engine.Input{Addr: netip.MustParseAddr("192.0.2.1"), Session: keying.ID("session", "192.0.2.1:4000").Key()}
	lifetime.Admit(t.Context(), engine.Of(gate).Current(), &datagram, nil)
	r := &rig{TB: t, handler: h}
	r.call("lookup", `{"client":"192.0.2.1"}`, 200, `"needs":["session"]`)
	r.call("lookup", `{"client":"192.0.2.1:4000"}`, 200, `"refused":true`)
	r.call("lookup", `{"client":"192.0.2.1:4001"}`, 200, `"refused":false`)
}

func TestALookUpShowsListsAndTheBrake(t *testing.T) {
	r := newRig(t)
	r.call("rules", "", 200, `"http":{"allow":[],"deny":["192.0.2.66"]`)
	r.call("lookup", `{"client":"192.0.2.66"}`, 200, `"refused":true`, `{"gate":"udp","rule":"policy_deny","shadow":false,"partly":false}`)
	r.call("lookup", `{"client":"192.0.2.0/24"}`, 200, `"rule":"policy_deny","shadow":false,"partly":true`)
	r.call("lists", `{"actor":"a","list":"deny","add":["203.0.113.0/24"]}`, 200)
	r.call("shadow", `{"actor":"a","on":true}`, 200)
	r.call("lookup", `{"client":"203.0.113.5-203.0.113.9"}`, 200, `"refused":false`, `"rule":"added_deny","shadow":true,"partly":false`)
	r.call("lists", `{"actor":"a","list":"allow","add":["10.0.0.0/8"],"refuse_others":true}`, 200)
	r.call("lookup", `{"client":"198.51.100.1"}`, 200, `"rule":"allow","shadow":false`)
	r.call("lookup", `{"client":"10.1.2.3"}`, 200, `"denials":[]`)
	r.call("brake", `{"actor":"a","reason":"r","mode":"drain","tenant":"acme"}`, 200)
	r.call("lookup", `{"client":"acme"}`, 200, `"refused":true,"brake":{"tenant":"acme"`)
	r.call("lookup", `{"client":"globex"}`, 200, `"refused":false`)
	r.neverLogged("acme", "globex", "10.1.2.3")
}

func TestABadLookUpIsExplained(t *testing.T) {
	r := newRig(t)
	for body, want := range map[string]string{
		`{"client":" "}`:                               "client: missing",
		`{"client":"203.0.113.700"}`:                   "client: ",
		`{"client":"2001:db8::1/64"}`:                  "client: ",
		`{"client":"acme","plan":"por"}`:               "plan: no limit has",
		`{"address":"acme"}`:                           "address: ",
		`{"client":"192.0.2.1","address":"192.0.2.2"}`: "keep one",
		`{"identities":{"usr":"bob"}}`:                 "no limit is by",
	} {
		r.call("lookup", body, 400, want)
	}
}

func TestTheBrakeSaysWhatChanged(t *testing.T) {
	r := newRig(t)
	const drain, resume = `{"actor":"a","reason":"r","mode":"drain"}`, `{"actor":"a","reason":"r","mode":"released","tenant":"acme"}`
	r.call("brake", drain, 200, `"changed":true`, `"seq":1`)
	r.call("brake", drain, 200, `"changed":false`)
	r.call("brake", resume, 200, `"changed":false,"in_force":{"mode":"drain"`)
	if audit := r.brake.Audit(); len(audit) != 1 {
		t.Errorf("the trail is %v", audit)
	}
}

// FuzzLookUp checks that any client gets an answer in JSON, and is charged nothing.
func FuzzLookUp(f *testing.F) {
	for _, seed := range []string{"acme", "[fe80::1%eth0]:80", "::/0", "10.0.0.5-10.0.0.9", "2002:cb00:7107::1", "1.2.3."} {
		f.Add(seed, "")
		f.Add("acme", seed)
	}
	token := testToken(f)
	f.Fuzz(func(t *testing.T, client, address string) {
		r := newRigWith(t, token)
		body, _ := json.Marshal(map[string]string{"client": client, "address": address})
		before := fmt.Sprint(r.web.Stats())
		w := serve(r.handler, request("/api/v1/lookup", string(body)))
		if w.Code >= 500 || !json.Valid(w.Body.Bytes()) || fmt.Sprint(r.web.Stats()) != before || strings.Contains(r.log.String(), "change") {
			t.Errorf("status %d: %s", w.Code, w.Body)
		}
	})
}
