package metrics_test

import (
	"maps"
	"testing"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/weir/weir/metrics"
	"github.com/weir/weir/udpguard/dnslimit"
)

func TestDNSResponsesAreCountedByOutcome(t *testing.T) {
	reader := sdk.NewManualReader()
	stats := func() dnslimit.Stats { return dnslimit.Stats{Sent: 4, Slipped: 3, Dropped: 2, WouldLimit: 1} }
	if _, err := metrics.RegisterDNS(sdk.NewMeterProvider(sdk.WithReader(reader)), stats); err != nil {
		t.Fatal(err)
	}
	var data metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &data); err != nil {
		t.Fatal(err)
	}
	got := map[string]int64{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		for _, point := range m.Data.(metricdata.Sum[int64]).DataPoints {
			outcome, _ := point.Attributes.Value("outcome")
			got[m.Name+" "+outcome.AsString()] = point.Value
		}
	}
	want := map[string]int64{"weir.dns.responses sent": 4, "weir.dns.responses slipped": 3, "weir.dns.responses dropped": 2, "weir.dns.would_limit ": 1}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
