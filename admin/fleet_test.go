package admin_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/budget/redisbudget"
	"github.com/weir/weir/internal/testkit/testredis"
	"github.com/weir/weir/keying"
)

func TestWhichActionsReachAnotherInstance(t *testing.T) {
	const recheck = 50 * time.Millisecond
	redis, quiet := testredis.Start(t), slog.New(slog.DiscardHandler)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	instance := func() *rig {
		store, err := redisbudget.New(testredis.Client(t, redis.Addr), redisbudget.Config{Secret: secret, Timeout: 2 * time.Second, Recheck: recheck, Logger: quiet})
		must(err)
		t.Cleanup(func() { store.Close() })
		r := &rig{TB: t}
		r.brake, err = admission.NewBrake(t.Context(), admission.BrakeConfig{Logger: quiet})
		must(err)
		r.web, err = admission.New(admission.Policy{NoDefaults: true, Limits: []admission.Limit{
			{Name: "shared", By: byTenant, Window: budget.PerHour(2), Scope: admission.Shared},
			{Name: "local", By: admission.ByIdentity("user"), Window: budget.PerHour(1)},
		}}, admission.WithStore(store), admission.WithBrake(r.brake), admission.WithLogger(quiet))
		must(err)
		r.handler, err = admin.New(admin.Config{Gates: []*admission.Gate{r.web}, Allow: []string{"127.0.0.1"}, Token: testToken(t), Logger: quiet})
		must(err)
		return r
	}
	here, there := instance(), instance()
	both := func(addr, wantHere, wantThere string, ids ...keying.Identity) {
		t.Helper()
		here.meets(here.web, addr, wantHere, ids...)
		there.meets(there.web, addr, wantThere, ids...)
	}
	acme, bob := keying.ID("tenant", "acme"), keying.ID("user", "bob")

	t.Log("a shared limit is seen and reset from either")
	there.spend(2, "192.0.2.1", acme)
	here.call("lookup", `{"identities":{"tenant":"acme"}}`, 200, `"outcome":"refused","reason":"rate_limited","limit":"shared"`)
	both("192.0.2.1", "rate_limited", "rate_limited", acme)
	here.call("reset", `{"actor":"a","limit":"shared","identity":"acme"}`, 200, `"forgiven":2`)
	time.Sleep(2 * recheck)
	both("192.0.2.1", "none", "none", acme)

	t.Log("all else stays on one")
	both("192.0.2.1", "none", "none", bob)
	here.call("reset", `{"actor":"a","limit":"local","identity":"bob"}`, 200, `"forgiven":1`)
	both("192.0.2.1", "none", "rate_limited", bob)
	here.call("shadow", `{"actor":"a","limit":"shared","on":true}`, 200)
	both("192.0.2.1", "would rate_limited", "rate_limited", acme)
	here.call("lists", `{"actor":"a","list":"deny","add":["203.0.113.7"]}`, 200)
	both("203.0.113.7", "denied", "none")
	here.call("brake", `{"actor":"a","reason":"r","mode":"drain"}`, 200, `"restart":{"keeps_brake":false,"shares_brake":false,"forgets":["local"]}`)
	both("192.0.2.1", "braked", "none")
	there.call("status", "", 200, `"changes":0`)
}
