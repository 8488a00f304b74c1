package metrics_test

import (
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/udpguard"
)

// A workload makes a guard with the default policy, and returns its gate and a
// function that offers it n datagrams or requests.
type workload struct {
	name string
	make func(testing.TB) (*admission.Gate, func(n int))
}

// stopped keeps anything from being admitted after the burst.
var stopped = admission.WithClock(func() time.Time { return time.Unix(0, 0) })

var workloads = []workload{
	{"udp-admitted", func(tb testing.TB) (*admission.Gate, func(int)) {
		var ticks atomic.Int64 // a clock that runs fast enough to keep everybody within budget
		return datagrams(tb, 4096, admission.WithClock(func() time.Time { return time.Unix(0, ticks.Add(1e5)) }))
	}},
	{"udp-flood", func(tb testing.TB) (*admission.Gate, func(int)) { return datagrams(tb, 1) }},
	{"http-refused", refusals},
}

// A feed is a socket without system calls, which would hide any other cost.
type feed struct {
	net.PacketConn
	peers []*net.UDPAddr
	left  int
}

func (f *feed) LocalAddr() net.Addr { return f.peers[0] }

func (f *feed) ReadFrom([]byte) (int, net.Addr, error) {
	if f.left == 0 {
		return 0, nil, io.EOF
	}
	f.left--
	return 64, f.peers[f.left%len(f.peers)], nil
}

func datagrams(tb testing.TB, peers int, opts ...admission.Option) (*admission.Gate, func(int)) {
	guard, err := udpguard.New(udpguard.Config{}, append(opts, quiet)...)
	if err != nil {
		tb.Fatal(err)
	}
	source := new(feed)
	for n := range peers {
		source.peers = append(source.peers, &net.UDPAddr{IP: client(n).AsSlice(), Port: 5000})
	}
	conn, err := guard.Wrap(source)
	if err != nil {
		tb.Fatal(err)
	}
	buf := make([]byte, 1500)
	return guard.Gate(), func(n int) {
		source.left = n
		for err := error(nil); err == nil; {
			_, _, err = conn.ReadFromUDPAddrPort(buf)
		}
	}
}

type discard struct{ header http.Header }

func (d discard) Header() http.Header       { return d.header }
func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) WriteHeader(int)             {}

func refusals(tb testing.TB) (*admission.Gate, func(int)) {
	guard, err := httpguard.New(httpguard.Config{}, quiet, stopped)
	if err != nil {
		tb.Fatal(err)
	}
	handler := guard.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	w, r := discard{http.Header{}}, httptest.NewRequest(http.MethodGet, "/", nil)
	return guard.Gate(), func(n int) {
		for range n {
			clear(w.header)
			handler.ServeHTTP(w, r)
		}
	}
}

// leastAllocs returns the fewest allocations that f made in many calls. A mean
// would not do: the runtime counts every goroutine's, and a sync.Pool loses
// items to a collection or to the race detector, all of which only ever adds.
func leastAllocs(f func()) float64 {
	least := math.Inf(1)
	for range 200 {
		least = min(least, testing.AllocsPerRun(1, f))
	}
	return least
}

func TestMetricsAddNoAllocation(t *testing.T) {
	// On a real clock, a flood as slow as this test's would be admitted.
	stoppedFlood := workload{"udp-refused", func(tb testing.TB) (*admission.Gate, func(int)) { return datagrams(tb, 1, stopped) }}
	for _, w := range append(slices.Clone(workloads), stoppedFlood) {
		gate, offer := w.make(t)
		offer(10000) // fills the tables and spends the bursts
		allocs := func() float64 { return leastAllocs(func() { offer(1) }) }
		without := allocs()
		watch(t, gate)
		if with := allocs(); with > without {
			t.Errorf("%s: %v allocations became %v", w.name, without, with)
		}
	}
}

// BenchmarkMetrics scrapes through the Prometheus exporter ten times a second,
// which is 150 times as often as is usual. Run it with -cpu 1 to charge all of
// the scrapes' work to the requests.
func BenchmarkMetrics(b *testing.B) {
	for _, w := range workloads {
		for _, mode := range []string{"without", "scraped"} {
			b.Run(w.name+"/"+mode, func(b *testing.B) {
				gate, offer := w.make(b)
				if mode == "scraped" {
					defer scrapeOften(b, gate)()
				}
				offer(10000)
				b.ReportAllocs()
				b.ResetTimer()
				offer(b.N)
				b.StopTimer()
			})
		}
	}
}

func scrapeOften(b *testing.B, gate *admission.Gate) (stop func()) {
	scrape, done := export(b, gate), make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for tick := time.Tick(100 * time.Millisecond); ; {
			select {
			case <-tick:
				scrape()
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		wg.Wait()
	}
}
