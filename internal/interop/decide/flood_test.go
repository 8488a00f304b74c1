package decide

import (
	"fmt"
	"net/http"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/didip/tollbooth/v8"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

type discard http.Header

func (d discard) Header() http.Header       { return http.Header(d) }
func (discard) Write(b []byte) (int, error) { return len(b), nil }
func (discard) WriteHeader(int)             {}

// oneLiner is httpguard.Limit as the README shows it, with its default ceiling.
var oneLiner = limiter{"weir", func(_ testing.TB, n int) func(*client) bool {
	var served bool
	h := httpguard.Limit(n, time.Hour, quiet)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served = true }))
	w := discard{}
	return func(c *client) bool {
		served = false
		clear(w)
		h.ServeHTTP(w, &http.Request{Method: http.MethodGet, RemoteAddr: netip.AddrPortFrom(c.addr, 1).String()})
		return served
	}
}}

var tollboothLimiter = limiter{"tollbooth", func(_ testing.TB, n int) func(*client) bool {
	l := tollbooth.NewLimiter(float64(n)/3600, nil).SetBurst(n)
	return func(c *client) bool { return !l.LimitReached(c.text) }
}}

// subnet returns an address in the nth /64 of 2001:db8::/32.
func subnet(n uint32) netip.Addr {
	return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)})
}

func count(allow func(*client) bool, n int, addr func(int) netip.Addr) (admitted int) {
	for i := range n {
		if c := newClient(addr(i)); allow(&c) {
			admitted++
		}
	}
	return admitted
}

type floodResult struct {
	heap          int64
	limited, site int
}

// flood sets a limiter to 10 requests an hour. One client asks 10 times after
// each 20,000 of two million other addresses, which pass once each. Then one
// IPv6 /48 asks a new limiter once from each of its 65,536 /64s.
func flood(tb testing.TB, l limiter) (r floodResult) {
	before := liveHeap()
	allow := l.build(tb, 10)
	for round := range 100 {
		r.limited += count(allow, 10, func(int) netip.Addr { return netip.MustParseAddr("203.0.113.7") })
		count(allow, 20_000, func(i int) netip.Addr { return ipv4(round*20_000 + i) })
	}
	r.heap = liveHeap() - before
	runtime.KeepAlive(allow)
	r.site = count(l.build(tb, 10), 1<<16, func(i int) netip.Addr { return subnet(uint32(i)) })
	return r
}

// pinnedServed has one IPv6 /32 send from two million of its /64s, spread over
// its /48s, and returns how many of 10,000 newcomers from elsewhere are then served.
func pinnedServed(tb testing.TB) int {
	allow := oneLiner.build(tb, 10)
	count(allow, 2_000_000, func(i int) netip.Addr { return subnet(uint32(i)<<16 | uint32(i>>16)) })
	if n := count(allow, 100, func(i int) netip.Addr { return subnet(uint32(i)<<16 | 0xffff) }); n > 0 {
		tb.Fatalf("the table is not pinned: %d more got in", n)
	}
	return count(allow, 10_000, ipv4)
}

func TestAFloodBuysNobodyAFreshBudget(t *testing.T) {
	if r := flood(t, oneLiner); r.limited != 10 || r.site > 160 {
		t.Errorf("the limited client got %d, and the /48 %d", r.limited, r.site)
	}
	if n := pinnedServed(t); n < 9900 {
		t.Errorf("%d of 10,000 newcomers were served by a pinned table", n)
	}
}

func BenchmarkFloodTable(b *testing.B) {
	for _, l := range slices.Concat([]limiter{oneLiner}, peers, []limiter{tollboothLimiter}) {
		b.Run(l.name, func(b *testing.B) {
			r := flood(b, l)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(r.heap>>20), "heap-MiB")
			b.ReportMetric(float64(r.limited), "limited-client")
			b.ReportMetric(float64(r.site), "from-one-/48")
			if l.name == oneLiner.name {
				b.ReportMetric(float64(pinnedServed(b))/100, "%-newcomers-when-pinned")
			}
		})
	}
}

func BenchmarkMemory(b *testing.B) {
	for _, rate := range []budget.Rate{budget.PerHour(10), budget.PerHour(1_000_000)} {
		b.Run(fmt.Sprintf("full-table/%d-an-hour", rate.Count), func(b *testing.B) {
			before := liveHeap()
			t := must(budget.New(budget.Config{Window: rate}))
			for i := range 4 << 20 {
				t.Take(budget.Request{Key: keying.Address(ipv4(i)), Critical: i%2 == 0})
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(liveHeap()-before)/float64(t.Len()), "B/key")
			b.ReportMetric(float64(t.Len()), "keys")
		})
	}
	b.Run("idle/http-guard", func(b *testing.B) {
		before, guards := liveHeap(), make([]*httpguard.Guard, 100)
		for i := range guards {
			guards[i] = must(httpguard.New(httpguard.Config{}))
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64((liveHeap()-before)/100>>10), "KiB")
		runtime.KeepAlive(guards)
	})
}
