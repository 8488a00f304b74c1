package metrics_test

import (
	"maps"
	"testing"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/metrics"
)

var _ metrics.Transport = httpguard.Transport(nil)

type fixedTransport httpguard.TransportStats

func (t fixedTransport) Stats() httpguard.TransportStats { return httpguard.TransportStats(t) }

func TestEachOfATransportsCountsHasItsMetric(t *testing.T) {
	reader := sdk.NewManualReader()
	transport := fixedTransport{Calls: 9, Delayed: 4, NotSent: 3, Refused: 2, Retries: 1}
	if _, err := metrics.RegisterTransport(sdk.NewMeterProvider(sdk.WithReader(reader)), "payments", transport); err != nil {
		t.Fatal(err)
	}
	var data metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &data); err != nil {
		t.Fatal(err)
	}
	got := map[string]int64{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok {
			got[m.Name] = sum.DataPoints[0].Value
		}
	}
	want := map[string]int64{"weir.transport.calls": 9, "weir.transport.delayed": 4, "weir.transport.not_sent": 3, "weir.transport.refused": 2, "weir.transport.retries": 1}
	if !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
