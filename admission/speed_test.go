package admission_test

import (
	"log/slog"
	"net/netip"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

func BenchmarkAdmit(b *testing.B) {
	for name, p := range map[string]admission.Policy{
		"one limit": {NoDefaults: true, Limits: []admission.Limit{{Name: "a", By: admission.ByAddress, Rate: budget.PerHour(1000), Burst: 1e6}}},
		"defaults":  {},
		"fixed":     limits(window(1e9, 24*time.Hour, admission.Fixed)),
		"sliding":   limits(window(1e9, 24*time.Hour, admission.Sliding)),
		"calendar":  limits(window(1e9, 24*time.Hour, admission.Calendar)),
	} {
		b.Run(name, func(b *testing.B) {
			g, err := admission.New(p, admission.WithLogger(slog.New(slog.DiscardHandler)))
			if err != nil {
				b.Fatal(err)
			}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				t, _ := g.Admit(admission.Request{Addr: netip.AddrFrom4([4]byte{10 + byte(i>>8&31), byte(i), 0, 1})})
				t.Done()
			}
		})
	}
}
