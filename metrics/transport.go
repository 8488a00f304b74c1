package metrics

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/weir/weir/internal/caller"
)

// A Transport is what httpguard.Transport returns.
type Transport interface{ Stats() caller.Stats }

// RegisterTransport reports what a transport does, under a name of your choice.
func RegisterTransport(provider metric.MeterProvider, name string, t Transport) (metric.Registration, error) {
	set, err := newInstrumentSet(provider)
	if err != nil {
		return nil, err
	}
	var (
		calls   = set.counter("weir.transport.calls", "{call}", "Calls that the program has made.")
		delayed = set.counter("weir.transport.delayed", "{call}", "Calls that were held back before they were sent.")
		notSent = set.counter("weir.transport.not_sent", "{call}", "Calls that failed without being sent.")
		refused = set.counter("weir.transport.refused", "{answer}", "Answers of 429 and 503.")
		retries = set.counter("weir.transport.retries", "{call}", "Calls that were sent again.")
		delay   = set.seconds("weir.transport.delay", "Time for which calls were held back.")
		named   = metric.WithAttributes(attribute.String("transport", name))
	)
	return set.register(func(_ context.Context, o metric.Observer) error {
		s := t.Stats()
		o.ObserveInt64(calls, int64(s.Calls), named)
		o.ObserveInt64(delayed, int64(s.Delayed), named)
		o.ObserveInt64(notSent, int64(s.NotSent), named)
		o.ObserveInt64(refused, int64(s.Refused), named)
		o.ObserveInt64(retries, int64(s.Retries), named)
		o.ObserveFloat64(delay, s.Delay.Seconds(), named)
		return nil
	})
}
