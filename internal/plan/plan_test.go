package plan_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/plan"
	"github.com/weir/weir/internal/tracker"
)

var (
	byAddress = plan.Key{IPv4: 32, IPv6: 64}
	byTenant  = plan.Key{Identity: "tenant"}
)

func limit(name string, key plan.Key, unit string) *plan.Limit {
	return &plan.Limit{Name: name, Key: key, Unit: unit, Terms: tracker.Terms{Window: tracker.Rate{Count: 10, Per: time.Minute}}}
}

func compile(limits []*plan.Limit, routes ...*plan.Route) (*plan.Plan, error) {
	var faults fault.List
	p := plan.Compile(plan.Policy{Keys: budget.Keys{Max: 1000}, Limits: limits, Routes: routes, RoutesSetting: "routes"}, &faults)
	return p, faults.Err()
}

func names(limits []*plan.Limit) (all []string) {
	for _, l := range limits {
		all = append(all, l.Name)
	}
	return all
}

func TestEachLimitGoesToItsStageOnce(t *testing.T) {
	wide := []*plan.Limit{limit("address", byAddress, ""), limit("tenant", byTenant, ""), limit("tokens", byTenant, "tokens")}
	p, err := compile(wide,
		&plan.Route{Name: "upload", Cost: 1, Limits: []*plan.Limit{limit("bytes", byAddress, plan.Bytes)}, Use: []string{"address"}},
		&plan.Route{Name: "apart", Cost: 1, Isolated: true, Use: []string{"tenant"}})
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{"[address] [tenant] [tokens] []", "[address bytes] [tenant] [tokens] [bytes]", "[] [tenant] [] []"} {
		r := p.Routes[i]
		if got := fmt.Sprint(names(r.Source), names(r.Identity), names(r.Units["tokens"]), names(r.Units[plan.Bytes])); got != want {
			t.Errorf("route %q charges %s, want %s", r.Name, got, want)
		}
	}
}

func TestAllFaultsAreReportedAtOnceByTheirSettings(t *testing.T) {
	_, err := compile([]*plan.Limit{limit("a", byAddress, ""), limit("a", byTenant, "")},
		&plan.Route{Name: "dear", Cost: 11, Use: []string{"missing"}})
	for _, setting := range []string{"limits[1].name", "routes[0].use[0]", "routes[0].cost"} {
		if err == nil || !strings.Contains(err.Error(), setting) {
			t.Errorf("no fault in %s: %v", setting, err)
		}
	}
}

func TestLimitsThatStateNoRoomShareWhatIsLeft(t *testing.T) {
	large := limit("large", byAddress, "")
	large.MaxKeys = 600
	p, err := compile([]*plan.Limit{large, limit("a", byAddress, ""), limit("b", byTenant, ""), limit("all", plan.Key{}, "")})
	if err != nil || p.Room.Keys != 200 {
		t.Errorf("each has room for %d keys, want 200; %v", p.Room.Keys, err)
	}
}
