package overload

import (
	"context"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
)

// BenchmarkYield is what a request pays, on a server with nothing else to run,
// for the yield that follows the taking of a slot.
func BenchmarkYield(b *testing.B) {
	for b.Loop() {
		runtime.Gosched()
	}
}

func memoryInUse() (heap, stacks float64) {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second one empties the sync.Pools
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc) / (1 << 20), float64(m.StackInuse) / (1 << 20)
}

// TestWaitersMemory sends 100,000 requests that would wait for an hour to a server
// whose one slot is taken.
func TestWaitersMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := admission.Policy{NoDefaults: true, Limits: []admission.Limit{{Name: "server", By: admission.ByGlobal, Concurrency: 1, Wait: time.Hour}}}
		var inside atomic.Int32
		server := must(httpguard.New(httpguard.Config{Policy: policy}, quiet)).Wrap(
			http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		request, random := httptest.NewRequest(http.MethodGet, "/", nil), rand.New(rand.NewPCG(*seed, 1))
		heapBefore, stacksBefore := memoryInUse()
		for i := range 100_000 {
			r := request.WithContext(ctx)
			r.RemoteAddr = netip.AddrPortFrom(crowd(random), 50000).String()
			inside.Add(1)
			go func() {
				defer inside.Add(-1)
				server.ServeHTTP(httptest.NewRecorder(), r)
			}()
			if i%100 == 99 {
				synctest.Wait()
			}
		}
		heap, stacks := memoryInUse()
		waiting := inside.Load() - 1
		t.Logf("%d wait, in %.1f MiB of heap and %.1f MiB of stacks", waiting, heap-heapBefore, stacks-stacksBefore)
		if waiting != 4096 {
			t.Error("want the default max_waiting, 4096")
		}
	})
}
