package admin_test

import (
	"testing"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/grpcguard"
	"github.com/weir/weir/keying"
)

func TestALookUpOfAGRPCCall(t *testing.T) {
	c := grpcguard.Config{
		Identities: map[string]grpcguard.Source{"key": {Bearer: true}},
		Routes:     []grpcguard.Route{{Name: "orders", Match: []string{"/shop.Orders/"}, Cost: 2}},
	}
	c.Limits = []admission.Limit{{Name: "calls", By: admission.ByIdentity("key"), Window: budget.PerMinute(2)}}
	g, err := grpcguard.New(c)
	if err != nil {
		t.Fatal(err)
	}
	h, err := admin.New(admin.Config{Gates: []*admission.Gate{g.Gate()}, Allow: []string{"127.0.0.1"}, Token: testToken(t)})
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{TB: t, handler: h, web: g.Gate()}
	r.spend(1, "192.0.2.1", keying.Secret("key", "k-123"))
	r.call("lookup", `{"client":"authorization: Bearer k-123","route":"/shop.Orders/Create"}`, 200, `"routes":["orders"],"outcome":"refused"`)
	r.call("lookup", `{"client":"Bearer k-123","route":"/shop.Stock/Get"}`, 200, `"refused":false`, `"remaining":1`)
	r.call("lookup", `{"client":"k-123","route":"shop.Stock/Get"}`, 400, "want a method")
}
