package metrics_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/budget/redisbudget"
	"github.com/weir/weir/internal/testkit/testredis"
)

func TestAnOutageOfTheStoreShows(t *testing.T) {
	server := testredis.Start(t)
	store, err := redisbudget.New(server.Admin, redisbudget.Config{
		Secret: "sixteen bytes or more", Timeout: 2 * time.Second, MaxKeys: 100, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	g := newGate(t, admission.Protocol{}, admission.Policy{NoDefaults: true, Limits: []admission.Limit{
		{Name: "hourly", By: admission.ByAddress, Window: budget.PerHour(10), Scope: admission.Shared},
	}}, admission.WithStore(store))
	reader := watch(t, g, newGate(t, admission.Protocol{Name: "alone"}, admission.Policy{}))

	visit(g, admission.Request{Addr: client(1)})
	expect(t, reader, map[string]int64{
		"weir.store.down{gate=gate}": 0, "weir.store.calls{gate=gate}": 1, "weir.store.errors{gate=gate}": 0,
		"weir.store.keys{gate=gate}": 1, "weir.store.max_keys{gate=gate}": 100,
	})
	server.Do("CONFIG", "SET", "maxmemory", 1)
	for range 5 {
		visit(g, admission.Request{Addr: client(1)})
	}
	expect(t, reader, map[string]int64{
		"weir.store.down{gate=gate}": 1, "weir.store.outages{gate=gate}": 1, "weir.limit.fallbacks{gate=gate,limit=hourly}": 5,
	})
	for name := range collect(t, reader) {
		if strings.HasPrefix(name, "weir.store.") && strings.Contains(name, "alone") {
			t.Errorf("%s is reported for a gate with no store", name)
		}
	}
}
