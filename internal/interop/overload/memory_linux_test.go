package overload

import (
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	mib         = 1 << 20
	memoryLimit = 512 * mib
	heavySize   = 20 * mib
)

// resident returns memory that the kernel has had to supply.
func resident(size int) []byte {
	b := make([]byte, size)
	for i := 0; i < size; i += 4096 {
		b[i] = 1
	}
	return b
}

var cache []byte

func memoryBoundServer() http.Handler {
	size, lasts := heavySize, time.Second
	if os.Getenv("OVERLOAD_MEMORY") == "cache" {
		cache = resident(memoryLimit * 9 / 10)
		size, lasts = 64<<10, 50*time.Millisecond
	}
	// With no guard, the server gives up at twice the limit, to spare the machine.
	var held atomic.Int64
	var app http.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		defer held.Add(-int64(size))
		if held.Add(int64(size)) > 2*memoryLimit {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		b := resident(size)
		time.Sleep(lasts)
		runtime.KeepAlive(b)
	})
	if os.Getenv("OVERLOAD_GUARD") == "weir" {
		app = adaptive(nil)(app)
	}
	mux := http.NewServeMux()
	mux.Handle("/guarded", app)
	mux.HandleFunc("/status", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(must(os.ReadFile("/proc/self/status")))
	})
	return mux
}

// BenchmarkMemoryBound runs a server under a GOMEMLIMIT of 512 MiB, and reports its
// peak resident memory. Heavy requests hold 20 MiB for a second, and come at ten
// times the rate that fits, from the start. Light ones are served beside a cache
// that fills 90% of the limit.
func BenchmarkMemoryBound(b *testing.B) {
	const tenfold = 10.0 * memoryLimit / heavySize
	b.Run("heavy/weir", func(b *testing.B) { overloadMemory(b, "weir", "heavy", tenfold) })
	b.Run("heavy/no guard", func(b *testing.B) { overloadMemory(b, "no guard", "heavy", tenfold) })
	b.Run("cache/weir", func(b *testing.B) { overloadMemory(b, "weir", "cache", 1000) })
}

func overloadMemory(b *testing.B, guard, scene string, perSecond float64) {
	const length = 20 * time.Second
	b.Setenv("OVERLOAD_MEMORY", scene)
	b.Setenv("GOMEMLIMIT", strconv.Itoa(memoryLimit))
	s := startServer(b, guard, 2)

	var wg sync.WaitGroup
	var served atomic.Int64
	sent, random, began := 0, rand.New(rand.NewPCG(*seed, 1)), time.Now()
	for at := time.Duration(0); at < length; at += time.Duration(random.ExpFloat64() / perSecond * 1e9) {
		time.Sleep(time.Until(began.Add(at)))
		sent++
		wg.Go(func() {
			if _, ok := s.get("/guarded", 10*time.Second); ok {
				served.Add(1)
			}
		})
	}
	wg.Wait()
	elapsed := time.Since(began)
	status, ok := s.get("/status", time.Minute)
	if !ok {
		b.Fatal("the server is gone")
	}
	b.ReportMetric(0, "ns/op")
	field := func(name string) float64 {
		return must(strconv.ParseFloat(regexp.MustCompile(name + `:\s*(\d+) kB`).FindStringSubmatch(status)[1], 64)) / 1024
	}
	b.ReportMetric(field("VmHWM"), "peak-resident-MiB")
	// GOMEMLIMIT does not count the pages of the program's file.
	b.ReportMetric(field("VmHWM")-field("RssFile"), "peak-MiB")
	b.ReportMetric(float64(served.Load())/elapsed.Seconds(), "served/s")
	b.ReportMetric(100*float64(served.Load())/float64(sent), "%-served")
}
