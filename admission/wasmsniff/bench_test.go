package wasmsniff

import (
	"crypto/tls"
	"errors"
	"slices"
	"testing"
	"time"
)

// measure reports the median and the 99th percentile of single calls.
func measure(b *testing.B, s *Set, first []byte, want error) {
	var took []time.Duration
	b.ReportAllocs()
	for b.Loop() {
		start := time.Now()
		_, err := s.Sniff(first)
		took = append(took, time.Since(start))
		if !errors.Is(err, want) {
			b.Fatal(err)
		}
	}
	slices.Sort(took)
	b.ReportMetric(float64(took[len(took)/2])/1e3, "p50-µs")
	b.ReportMetric(float64(took[len(took)*99/100])/1e3, "p99-µs")
}

func BenchmarkSniff(b *testing.B) {
	clientHello, initiation := realHello(b, &tls.Config{ServerName: "shop.example"}), wireGuardMessage(1, 148)
	for _, bb := range []struct {
		name    string
		modules []Module
		first   []byte
	}{
		{"tls", []Module{TLS()}, clientHello},
		{"wireguard", []Module{WireGuard()}, initiation},
		{"second of two", []Module{WireGuard(), TLS()}, clientHello},
		// Rust and C toolchains start a module with about this much.
		{"17 pages", fixture("hostile"), trick(growMemory, 16)},
	} {
		b.Run(bb.name, func(b *testing.B) { measure(b, newSet(b, Config{Modules: bb.modules}), bb.first, nil) })
	}
}

// BenchmarkHostile shows how long a module can run within the default bounds.
func BenchmarkHostile(b *testing.B) {
	s := newSet(b, Config{Modules: fixture("hostile")})
	for _, tt := range tricks {
		if errors.Is(tt.want, errFuel) || errors.Is(tt.want, errTrap) {
			b.Run(tt.name, func(b *testing.B) { measure(b, s, tt.input, tt.want) })
		}
	}
}
