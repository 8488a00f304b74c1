package metrics

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/metric"

	"github.com/weir/weir/internal/dnsstats"
)

// RegisterDNS reports what becomes of a DNS server's responses through provider,
// until the registration is unregistered. Pass the Stats method of a
// *dnslimit.Limiter; it is called once for each collection.
func RegisterDNS(provider metric.MeterProvider, stats func() dnsstats.Stats) (metric.Registration, error) {
	if stats == nil {
		return nil, errors.New("metrics: stats is nil; pass the limiter's Stats method")
	}
	set, err := newInstrumentSet(provider)
	if err != nil {
		return nil, err
	}
	var (
		responses  = set.counter("weir.dns.responses", "{response}", "DNS responses, by whether they were sent in full, slipped or dropped.")
		wouldLimit = set.counter("weir.dns.would_limit", "{response}", "DNS responses that were sent only because of shadow mode.")
	)
	return set.register(func(_ context.Context, o metric.Observer) error {
		now, s := stats(), series{observer: o}
		s.with("outcome", "sent").observe(responses, int64(now.Sent))
		s.with("outcome", "slipped").observe(responses, int64(now.Slipped))
		s.with("outcome", "dropped").observe(responses, int64(now.Dropped))
		s.observe(wouldLimit, int64(now.WouldLimit))
		return nil
	})
}
