package tracker

import (
	"slices"
	"sync"
	"testing"
	"time"
)

// Newcomers make the table grow and move its keys between groups, and resizes move them
// between shards.
func TestRecordsMissNoKeyThatMovesMeanwhile(t *testing.T) {
	const old = 200
	tr, s := New(Room{Keys: 400}), compile(t, Terms{Window: Rate{5, time.Hour}})
	for i := range old {
		take(tr, s, keyOf(i), 0)
	}
	var flood sync.WaitGroup
	defer flood.Wait()
	flood.Go(func() {
		for i := old; i < 60_000; i++ {
			if i%old == 0 {
				tr.Resize(Room{Keys: 2 * i}, 0)
			}
			take(tr, s, keyOf(i), 0)
		}
	})
	for range 30 {
		seen := map[uint64]bool{}
		for r := range tr.Records(Moment{}) {
			seen[r.Hash] = true
		}
		for i := range old {
			if !seen[tr.hash(keyOf(i))] {
				t.Fatalf("key %d was missed", i)
			}
		}
	}
}

// BenchmarkRecordsLock reports how long a save holds a shard of a million keys, which is
// the longest that it can make a request wait.
func BenchmarkRecordsLock(b *testing.B) {
	for name, requests := range map[string]int{"owing": 1, "banned": 2} {
		b.Run(name, func(b *testing.B) {
			s, _ := Terms{Window: Rate{1, time.Hour}, Ban: time.Hour}.Compile()
			tr := New(Room{Keys: 1_250_000})
			for i := range 1_000_000 * requests {
				take(tr, &s, keyOf(i/requests), 0)
			}
			var copies [2]table
			var holds []time.Duration
			for shards := *tr.shards.Load(); b.Loop(); {
				began := time.Now()
				shards[len(holds)%len(shards)].copyTables(&copies)
				holds = append(holds, time.Since(began))
			}
			b.ReportMetric(float64(slices.Max(holds).Microseconds()), "worst-µs")
		})
	}
}
