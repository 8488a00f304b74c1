package metrics_test

import (
	"context"
	"errors"
	"maps"
	"testing"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/weir/weir/capacity/queue/queuestats"
	"github.com/weir/weir/metrics"
)

func TestQueueDepthWaitAndEndings(t *testing.T) {
	var outage error
	reader := sdk.NewManualReader()
	_, err := metrics.RegisterQueue(sdk.NewMeterProvider(sdk.WithReader(reader)), func(context.Context) (queuestats.Stats, error) {
		return queuestats.Stats{
			Queued: 1, Running: 2, Unsent: 3, MaxQueued: 4, MaxRunning: 5, Started: 6,
			OldestWait: 1500 * time.Millisecond, WaitSeconds: 2.5,
			Ended: map[string]int64{"SUCCEEDED": 7, "EXPIRED": 0},
		}, outage
	})
	if err != nil {
		t.Fatal(err)
	}
	expect(t, reader, map[string]int64{
		"weir.queue.up{}":                    1,
		"weir.queue.jobs{state=QUEUED}":      1,
		"weir.queue.jobs{state=RUNNING}":     2,
		"weir.queue.unsent{}":                3,
		"weir.queue.max_jobs{state=QUEUED}":  4,
		"weir.queue.max_jobs{state=RUNNING}": 5,
		"weir.queue.started{}":               6,
		"weir.queue.ended{state=SUCCEEDED}":  7,
		"weir.queue.ended{state=EXPIRED}":    0,
	})

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &collected); err != nil {
		t.Fatal(err)
	}
	seconds := make(map[string]float64)
	for _, m := range collected.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[float64]:
			seconds[m.Name] = data.DataPoints[0].Value
		case metricdata.Gauge[float64]:
			seconds[m.Name] = data.DataPoints[0].Value
		}
	}
	if want := map[string]float64{"weir.queue.wait": 2.5, "weir.queue.oldest_wait": 1.5}; !maps.Equal(seconds, want) {
		t.Errorf("got %v, want %v", seconds, want)
	}

	outage = errors.New("the database is down")
	if got := collect(t, reader); !maps.Equal(got, map[string]int64{"weir.queue.up{}": 0}) {
		t.Errorf("during an outage: %v", got)
	}
}
