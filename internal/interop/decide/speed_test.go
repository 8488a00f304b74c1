package decide

import (
	"fmt"
	"slices"
	"sync"
	"testing"
)

// BenchmarkDecision admits requests from 8,192 clients in turn. A token takes
// 36 ms to come back, so every key owes something throughout.
func BenchmarkDecision(b *testing.B) {
	const live, perHour = 8192, 100_000
	all := clients(live)
	for _, threads := range []int{1, 2} {
		for _, l := range slices.Concat(weirs, peers) {
			b.Run(fmt.Sprintf("threads=%d/%s", threads, l.name), func(b *testing.B) {
				allow := l.build(b, perHour)
				for i := range all {
					allow(&all[i])
				}
				b.ReportAllocs()
				b.ResetTimer()
				var wg sync.WaitGroup
				for thread := range threads {
					wg.Go(func() {
						// Each thread takes its own path through all the clients.
						at, stride := thread*live/2, 1+thread*2
						for range b.N / threads {
							if !allow(&all[at%live]) {
								b.Error("refused a client within its limit")
								return
							}
							at += stride
						}
					})
				}
				wg.Wait()
			})
		}
	}
}

// BenchmarkNewKeys decides for clients that have not been seen, or not for two
// million decisions, after the bounded limiters have filled up.
func BenchmarkNewKeys(b *testing.B) {
	all := clients(1 << 21)
	for _, l := range slices.Concat(weirs, peers) {
		b.Run(l.name, func(b *testing.B) {
			allow := l.build(b, 10)
			i := 0
			for ; i < 2*boundedKeys; i++ {
				allow(&all[i])
			}
			b.ReportAllocs()
			for ; b.Loop(); i++ {
				allow(&all[i%len(all)])
			}
		})
	}
}
