package metrics_test

import (
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric/noop"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/keying"
	"github.com/weir/weir/metrics"
)

var quiet = admission.WithLogger(slog.New(slog.DiscardHandler))

func newGate(t *testing.T, pr admission.Protocol, p admission.Policy, opts ...admission.Option) *admission.Gate {
	t.Helper()
	g, err := pr.New(p, append(opts, quiet)...)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func watch(t *testing.T, gates ...*admission.Gate) sdk.Reader {
	t.Helper()
	reader := sdk.NewManualReader()
	if _, err := metrics.Register(sdk.NewMeterProvider(sdk.WithReader(reader)), gates...); err != nil {
		t.Fatal(err)
	}
	return reader
}

// collect returns every series, under names such as "weir.shadow{gate=http}".
func collect(t *testing.T, reader sdk.Reader) map[string]int64 {
	t.Helper()
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &collected); err != nil {
		t.Fatal(err)
	}
	values := make(map[string]int64)
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			var points []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				points = data.DataPoints
			case metricdata.Gauge[int64]:
				points = data.DataPoints
			}
			for _, p := range points {
				values[m.Name+"{"+p.Attributes.Encoded(attribute.DefaultEncoder())+"}"] = p.Value
			}
		}
	}
	return values
}

func expect(t *testing.T, reader sdk.Reader, want map[string]int64) {
	t.Helper()
	got := collect(t, reader)
	for name, n := range want {
		if value, ok := got[name]; !ok || value != n {
			t.Errorf("%s = %d (present: %t), want %d", name, value, ok, n)
		}
	}
}

func client(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, byte(n >> 8), byte(n), 1}) }

func visit(g *admission.Gate, r admission.Request) {
	ticket, _ := g.Admit(r)
	ticket.Done()
}

func TestEachRequestIsCountedUnderItsRouteAndOutcome(t *testing.T) {
	g := newGate(t, admission.Protocol{Name: "http", Outcomes: true}, admission.Policy{
		NoDefaults: true, Deny: []string{client(9).String()},
		Routes: []admission.Route{
			{Name: "api", Limits: []admission.Limit{{Name: "hourly", By: admission.ByAddress, Window: budget.PerHour(3)}}},
			{Name: "slow", Limits: []admission.Limit{
				{Name: "each", By: admission.ByAddress, Concurrency: 1},
				{Name: "all", By: admission.ByGlobal, Concurrency: 2},
			}},
		},
	})
	reader := watch(t, g)
	api := admission.Request{Addr: client(1), Route: "api"}
	for _, outcome := range []admission.Outcome{admission.OK, admission.ClientError, admission.ServerError} {
		ticket, _ := g.Admit(api)
		ticket.Report(outcome)
		ticket.Done()
	}
	visit(g, api)
	visit(g, admission.Request{Addr: client(1), Route: "api", Cached: true})
	visit(g, admission.Request{Addr: client(9)})
	engine.Of(g).Current().Refuse(&engine.Input{Addr: api.Addr, Route: api.Route}, engine.TooLarge)
	for _, n := range []int{1, 1, 2, 3} {
		ticket, _ := g.Admit(admission.Request{Addr: client(n), Route: "slow"})
		defer ticket.Done()
	}
	if err := g.SetShadow("hourly", true); err != nil {
		t.Fatal(err)
	}
	visit(g, api)

	expect(t, reader, map[string]int64{
		"weir.requests{gate=http,outcome=ok,route=api}":                  1,
		"weir.requests{gate=http,outcome=client_error,route=api}":        1,
		"weir.requests{gate=http,outcome=server_error,route=api}":        1,
		"weir.requests{gate=http,outcome=rate_limited,route=api}":        1,
		"weir.requests{gate=http,outcome=cached,route=api}":              1,
		"weir.requests{gate=http,outcome=too_large,route=api}":           1,
		"weir.requests{gate=http,outcome=would_rate_limited,route=api}":  1,
		"weir.requests{gate=http,outcome=denied,route=api}":              0,
		"weir.requests{gate=http,outcome=denied,route=(none)}":           1,
		"weir.requests{gate=http,outcome=client_concurrency,route=slow}": 1,
		"weir.requests{gate=http,outcome=group_concurrency,route=slow}":  1,
		"weir.in_flight{gate=http,route=slow}":                           2,
		"weir.limit.charged{gate=http,limit=hourly}":                     3,
		"weir.limit.refusals{gate=http,limit=hourly,mode=enforce}":       2,
		"weir.limit.refusals{gate=http,limit=hourly,mode=shadow}":        1,
		"weir.limit.shadow{gate=http,limit=hourly}":                      1,
		"weir.limit.shadow{gate=http,limit=all}":                         0,
		"weir.limit.in_flight{gate=http,limit=all}":                      2,
		"weir.limit.max_in_flight{gate=http,limit=all}":                  2,
		"weir.limit.keys{gate=http,limit=hourly}":                        1,
		"weir.shadow{gate=http}":                                         0,
	})
}

func TestTenThousandClientsAddNoSeries(t *testing.T) {
	g := newGate(t, admission.Protocol{}, admission.Policy{NoDefaults: true, Limits: []admission.Limit{
		{Name: "address", By: admission.ByAddress, Window: budget.PerHour(1)},
		{Name: "user", By: admission.ByIdentity("user"), Window: budget.PerHour(1)},
	}})
	reader := watch(t, g)
	before := slices.Sorted(maps.Keys(collect(t, reader)))
	for n := range 2 * 10000 {
		addr := client(n / 2)
		ticket, _ := g.Admit(admission.Request{Addr: addr})
		ticket.Identify(keying.ID("user", addr.String()).WithPlan(addr.String()))
		ticket.Done()
	}
	if after := slices.Sorted(maps.Keys(collect(t, reader))); !slices.Equal(before, after) {
		t.Errorf("%d series became %d", len(before), len(after))
	}
	expect(t, reader, map[string]int64{
		"weir.requests{gate=gate,outcome=ok,route=(none)}":           10000,
		"weir.requests{gate=gate,outcome=rate_limited,route=(none)}": 10000,
		"weir.limit.keys{gate=gate,limit=user}":                      10000,
	})
}

func TestAFullTableShowsItsCeilingOverflowAndReuse(t *testing.T) {
	now := time.Unix(0, 0)
	g := newGate(t, admission.Protocol{}, admission.Policy{
		NoDefaults: true,
		Keys:       budget.Keys{Max: 256, Reserve: budget.None},
		Limits:     []admission.Limit{{Name: "address", By: admission.ByAddress, Window: budget.PerMinute(100)}},
	}, admission.WithClock(func() time.Time { return now }))
	reader := watch(t, g)
	for n := range 2000 {
		if n == 1000 {
			now = now.Add(time.Hour)
		}
		visit(g, admission.Request{Addr: client(n)})
	}
	got := collect(t, reader)
	of := func(name string) int64 { return got["weir.limit."+name+"{gate=gate,limit=address}"] }
	if of("max_keys") != 256 || of("keys") < 128 || of("keys") > 256 || of("overflowed") < 2*(1000-256) || of("reclaimed") < 128 {
		t.Errorf("keys %d of %d, overflowed %d, reclaimed %d", of("keys"), of("max_keys"), of("overflowed"), of("reclaimed"))
	}
}

// firstByte answers with the verdict that the first byte spells, or fails.
type firstByte struct{}

func (firstByte) Sniff(first []byte) (admission.Hint, error) {
	if len(first) == 0 {
		return admission.Hint{}, errors.New("nothing to read")
	}
	return admission.Hint{Verdict: admission.SniffVerdict(first[0])}, nil
}

// fullGate has everything that a gate can report on.
func fullGate(t *testing.T, brake *admission.Brake) *admission.Gate {
	return newGate(t, admission.Protocol{Name: "udp", Stats: func(s *admission.Stats) {
		s.Sessions, s.VerifiedSessions, s.MaxSessions, s.KernelDrops, s.UntrustedHeaders = 5, 2, 100, 7, 4
		s.Store.MaxKeys = 100
		s.Drops, s.RefusedWrites = map[admission.Cause]uint64{"backlog": 8}, map[admission.Cause]uint64{"amplification": 9}
		s.RefusedSessions, s.EndedSessions = map[admission.Cause]uint64{"sessions.max": 10}, map[admission.Cause]uint64{"idle": 11}
	}}, admission.Policy{}, admission.WithBrake(brake), admission.WithSniffer(firstByte{}))
}

func TestGuardFiguresSniffsAndTheBrakeAreReported(t *testing.T) {
	brake, err := admission.NewBrake(t.Context(), admission.BrakeConfig{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	g := fullGate(t, brake)
	reader := watch(t, g)
	for _, first := range [][]byte{nil, {byte(admission.Recognised)}, {byte(admission.Recognised)}, {byte(admission.Rejected)}} {
		ticket, _ := g.Admit(admission.Request{Keep: true})
		ticket.Sniff(first, false)
		ticket.Done()
	}
	for _, tenant := range []string{"", "acme", "globex"} {
		if err := brake.Set(t.Context(), admission.BrakeChange{Tenant: tenant, Mode: admission.BrakeDrain, Actor: "test", Reason: "test"}); err != nil {
			t.Fatal(err)
		}
	}
	expect(t, reader, map[string]int64{
		"weir.sessions{gate=udp,state=verified}":             2,
		"weir.sessions{gate=udp,state=unverified}":           3,
		"weir.max_sessions{gate=udp}":                        100,
		"weir.kernel_drops{gate=udp}":                        7,
		"weir.drops{cause=backlog,gate=udp}":                 8,
		"weir.refused_writes{cause=amplification,gate=udp}":  9,
		"weir.refused_sessions{cause=sessions.max,gate=udp}": 10,
		"weir.ended_sessions{cause=idle,gate=udp}":           11,
		"weir.untrusted_headers{gate=udp}":                   4,
		"weir.sniffs{gate=udp,result=recognised}":            2,
		"weir.sniffs{gate=udp,result=unrecognised}":          0,
		"weir.sniffs{gate=udp,result=rejected}":              1,
		"weir.sniffs{gate=udp,result=error}":                 1,
		"weir.brake{gate=udp}":                               1,
		"weir.brake.tenants{gate=udp}":                       2,
	})
}

func TestSeriesFollowThePolicyAndEndWithTheRegistration(t *testing.T) {
	g := newGate(t, admission.Protocol{}, admission.Policy{Routes: []admission.Route{{Name: "old"}, {Name: "kept"}}})
	reader := sdk.NewManualReader()
	registration, err := metrics.Register(sdk.NewMeterProvider(sdk.WithReader(reader)), g)
	if err != nil {
		t.Fatal(err)
	}
	visit(g, admission.Request{Route: "kept"})
	expect(t, reader, map[string]int64{"weir.in_flight{gate=gate,route=old}": 0})
	if err := g.Update(admission.Policy{Routes: []admission.Route{{Name: "kept"}, {Name: "new"}}}); err != nil {
		t.Fatal(err)
	}
	expect(t, reader, map[string]int64{"weir.requests{gate=gate,outcome=ok,route=kept}": 1, "weir.in_flight{gate=gate,route=new}": 0})
	if _, ok := collect(t, reader)["weir.in_flight{gate=gate,route=old}"]; ok {
		t.Error("a removed route is still reported")
	}
	if err := registration.Unregister(); err != nil {
		t.Fatal(err)
	}
	if left := collect(t, reader); len(left) > 0 {
		t.Errorf("after Unregister: %v", left)
	}
}

func TestRegisterNamesWhatIsWrong(t *testing.T) {
	g := newGate(t, admission.Protocol{}, admission.Policy{})
	for want, gates := range map[string][]*admission.Gate{"no gates": nil, "gate 1 is nil": {g, nil}, "WithName": {g, g}} {
		if _, err := metrics.Register(noop.NewMeterProvider(), gates...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := metrics.Register(nil, g); err == nil {
		t.Error("a nil provider was accepted")
	}
}

func TestUnknownPlansAreCounted(t *testing.T) {
	g := newGate(t, admission.Protocol{Name: "http"}, admission.Policy{NoDefaults: true, Limits: []admission.Limit{
		{Name: "key", By: admission.ByIdentity("key"), Window: budget.PerMinute(9), Plans: map[string]admission.Plan{"pro": {Window: budget.PerMinute(99)}}},
	}})
	reader := watch(t, g)
	for _, plan := range []string{"pro", "Pro", ""} {
		ticket, _ := g.Admit(admission.Request{})
		ticket.Identify(keying.ID("key", "k").WithPlan(plan))
		ticket.Done()
	}
	expect(t, reader, map[string]int64{"weir.unknown_plans{gate=http,route=(none)}": 1})
}
