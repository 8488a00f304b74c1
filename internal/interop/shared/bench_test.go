// Package shared measures shared limits beside go-redis/redis_rate, on a real
// server on loopback.
package shared

import (
	"context"
	"log/slog"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/budget/redisbudget"
	"github.com/weir/weir/internal/testkit/testredis"
)

const callers = 32

// A limiter decides on one request. It reports an error, or a decision made
// without the server for want of an answer, to the benchmark.
type limiter func(netip.Addr) bool

func weir(b *testing.B, client *redis.Client, l admission.Limit) limiter {
	l.Name, l.By, l.Scope = "shared", admission.ByAddress, admission.Shared
	quiet := slog.New(slog.DiscardHandler)
	store, err := redisbudget.New(client, redisbudget.Config{Secret: "sixteen bytes or more", Timeout: 2 * time.Second, Logger: quiet})
	if err != nil {
		b.Fatal(err)
	}
	gate, err := admission.New(admission.Policy{NoDefaults: true, Limits: []admission.Limit{l}}, admission.WithStore(store), admission.WithLogger(quiet))
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		if n := gate.Stats().Limits[0].Fallbacks; n > 0 {
			b.Errorf("%d decisions were made without the server", n)
		}
		store.Close()
	})
	return func(addr netip.Addr) bool {
		ticket, d := gate.Admit(admission.Request{Addr: addr})
		ticket.Done()
		return d.Admitted()
	}
}

func redisRate(b *testing.B, client *redis.Client, rate budget.Rate) limiter {
	l, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: rate.Count, Burst: rate.Count, Period: rate.Per}
	return func(addr netip.Addr) bool {
		result, err := l.Allow(context.Background(), addr.String(), limit)
		if err != nil {
			b.Error(err)
			return false
		}
		return result.Allowed > 0
	}
}

func beside(b *testing.B, run func(*testing.B, func(*redis.Client, budget.Rate) limiter)) {
	b.Run("weir", func(b *testing.B) {
		run(b, func(c *redis.Client, r budget.Rate) limiter { return weir(b, c, admission.Limit{Rate: r}) })
	})
	b.Run("redis_rate", func(b *testing.B) {
		run(b, func(c *redis.Client, r budget.Rate) limiter { return redisRate(b, c, r) })
	})
}

// connect returns a client with an open connection for each of n callers.
func connect(b *testing.B, addr string, n int) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: n})
	b.Cleanup(func() { client.Close() })
	for range n {
		conn := client.Conn()
		defer conn.Close()
		if err := conn.Ping(b.Context()).Err(); err != nil {
			b.Fatal(err)
		}
	}
	return client
}

func address(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10 + byte(n>>24), byte(n >> 16), byte(n >> 8), byte(n)})
}

// load has the callers make b.N requests over some keys. It reports the server's
// commands, those inside scripts included, and its processor time.
func load(b *testing.B, rate budget.Rate, keys int, wantAll bool) {
	beside(b, func(b *testing.B, build func(*redis.Client, budget.Rate) limiter) {
		server := testredis.Start(b)
		allow := build(connect(b, server.Addr, callers), rate)
		allow(netip.IPv6Loopback()) // loads the script
		commands, cpu := server.Info("stats", "total_commands_processed"), serverTime(server)

		var admitted atomic.Int64
		var wg sync.WaitGroup
		b.ReportAllocs()
		b.ResetTimer()
		for caller := range callers {
			wg.Go(func() {
				var n int64
				for i := caller; i < b.N; i += callers {
					if allow(address(i % keys)) {
						n++
					}
				}
				admitted.Add(n)
			})
		}
		wg.Wait()
		b.StopTimer()

		most := float64(keys) * float64(rate.Count) * (1 + b.Elapsed().Seconds()/rate.Per.Seconds())
		if n := admitted.Load(); wantAll && n != int64(b.N) || float64(n) > most {
			b.Errorf("admitted %d of %d", n, b.N)
		}
		n := float64(b.N)
		b.ReportMetric(n/b.Elapsed().Seconds(), "decisions/s")
		b.ReportMetric(1000*(server.Info("stats", "total_commands_processed")-commands)/n, "commands/1000")
		b.ReportMetric(1e9*(serverTime(server)-cpu)/n, "server-ns/op")
	})
}

func serverTime(s *testredis.Server) float64 {
	return s.Info("cpu", "used_cpu_sys") + s.Info("cpu", "used_cpu_user")
}

func BenchmarkBusyKey(b *testing.B) { load(b, budget.PerSecond(100_000_000), 1, true) }

func BenchmarkDistinctKeys(b *testing.B) { load(b, budget.PerMinute(100), 1<<30, true) }

func BenchmarkRefusedFlood(b *testing.B) {
	b.Run("5-a-minute", func(b *testing.B) { load(b, budget.PerMinute(5), 1, false) })
	b.Run("50-a-second", func(b *testing.B) { load(b, budget.PerSecond(50), 1, false) })
	b.Run("10000-a-second", func(b *testing.B) { load(b, budget.PerSecond(10_000), 1, false) })
}

// One operation is 50 keys at once, on a server that is 20 ms away.
func BenchmarkFarServer(b *testing.B) {
	const keys = 50
	beside(b, func(b *testing.B, build func(*redis.Client, budget.Rate) limiter) {
		proxy := testredis.Start(b).Proxy()
		allow := build(connect(b, proxy.Addr, keys), budget.PerMinute(100))
		allow(netip.IPv6Loopback())
		proxy.Delay.Store(int64(20 * time.Millisecond))
		for round := 0; b.Loop(); round++ {
			var wg sync.WaitGroup
			for i := range keys {
				wg.Go(func() { allow(address(round*keys + i)) })
			}
			wg.Wait()
		}
	})
}

// One caller adds keys that stay in the server, so every decision waits a round
// trip by itself.
func BenchmarkLoneCaller(b *testing.B) {
	beside(b, func(b *testing.B, build func(*redis.Client, budget.Rate) limiter) {
		server := testredis.Start(b)
		allow := build(connect(b, server.Addr, 1), budget.PerHour(1))
		allow(netip.IPv6Loopback())
		before, heap := server.Info("memory", "used_memory"), heapBytes()
		for i := 0; b.Loop(); i++ {
			allow(address(i))
		}
		b.ReportMetric((server.Info("memory", "used_memory")-before)/float64(b.N), "server-B/key")
		b.ReportMetric((heapBytes()-heap)/float64(b.N), "heap-B/key")
	})
}

// The two lone callers take turns, so that a noisy machine slows both alike. One
// operation is a turn of each.
func BenchmarkLoneCallerInTurns(b *testing.B) {
	const turn = 100
	servers := [...]*testredis.Server{testredis.Start(b), testredis.Start(b)}
	limiters := [...]limiter{
		weir(b, connect(b, servers[0].Addr, 1), admission.Limit{Rate: budget.PerHour(1)}),
		redisRate(b, connect(b, servers[1].Addr, 1), budget.PerHour(1)),
	}
	var times [2][]time.Duration
	for b.Loop() {
		for i, allow := range limiters {
			for range turn {
				began := time.Now()
				allow(address(len(times[i])))
				times[i] = append(times[i], time.Since(began))
			}
		}
	}
	var medians [2]float64
	for i, name := range [...]string{"weir", "redis_rate"} {
		slices.Sort(times[i])
		medians[i] = float64(times[i][len(times[i])/2])
		b.ReportMetric(medians[i], name+"-ns")
		b.ReportMetric(1e9*serverTime(servers[i])/float64(len(times[i])), name+"-server-ns")
	}
	b.ReportMetric(medians[0]/medians[1], "ratio")
}

func heapBytes() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// A thousand instances take and free slots of one key, the costliest use that a
// fleet has for the server. They share a client, to spare the machine's sockets.
func BenchmarkThousandInstances(b *testing.B) {
	const instances = 1000
	server := testredis.Start(b)
	client := connect(b, server.Addr, callers)
	fleet := make([]limiter, instances)
	for i := range fleet {
		fleet[i] = weir(b, client, admission.Limit{Concurrency: instances})
		fleet[i](address(0))
	}
	cpu := serverTime(server)
	for i := 0; b.Loop(); i++ {
		if !fleet[i%instances](address(0)) {
			b.Fatal("refused")
		}
	}
	b.ReportMetric(1e9*(serverTime(server)-cpu)/float64(b.N), "server-ns/op")
}
