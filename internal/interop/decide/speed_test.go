package decide

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
)

// BenchmarkDecision admits requests from 8,192 clients, in random order as in
// real traffic, and in turn, which is the best case for a cache's list. A token
// takes 36 ms to come back, so every key owes something throughout.
func BenchmarkDecision(b *testing.B) {
	const live = 8192
	all := clients(live)
	random, inTurn := make([]uint16, 1<<16), make([]uint16, 1<<16)
	rng := rand.New(rand.NewPCG(1, 2))
	for i := range random {
		random[i], inTurn[i] = uint16(rng.IntN(live)), uint16(i%live)
	}
	for _, work := range []struct {
		name  string
		order []uint16
	}{{"random", random}, {"in-turn", inTurn}} {
		for _, threads := range []int{1, 2} {
			for _, l := range slices.Concat(weirs, peers) {
				b.Run(fmt.Sprintf("%s/threads=%d/%s", work.name, threads, l.name), func(b *testing.B) {
					admitAll(b, l.build(b, 100_000), all, work.order, threads)
				})
			}
		}
	}
}

func admitAll(b *testing.B, allow func(*client) bool, all []client, order []uint16, threads int) {
	for i := range all {
		allow(&all[i])
	}
	b.ReportAllocs()
	b.ResetTimer()
	var wg sync.WaitGroup
	for thread := range threads {
		wg.Go(func() {
			for i := range b.N / threads {
				if !allow(&all[order[uint16(i+thread*12345)]]) {
					b.Error("refused a client within its limit")
					return
				}
			}
		})
	}
	wg.Wait()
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
