package decide

import (
	"context"
	"log/slog"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/interop/peer"
	"github.com/weir/weir/keying"
)

// boundedKeys is the ceiling of every limiter that has one.
const boundedKeys = 16384

// A client is given to each limiter in the form that suits it, made beforehand.
// weir still has to derive its key from the address.
type client struct {
	addr netip.Addr
	text string
}

func newClient(addr netip.Addr) client { return client{addr, addr.String()} }

// ipv4 returns the ith of 2^32 distinct addresses, spread over all networks.
func ipv4(i int) netip.Addr {
	n := uint32(i+1) * 2654435761
	return netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)})
}

func clients(n int) []client {
	all := make([]client, n)
	for i := range all {
		all[i] = newClient(ipv4(i))
	}
	return all
}

// A limiter allows each client perHour requests an hour, and reads the real
// clock for each decision.
type limiter struct {
	name  string
	build func(tb testing.TB, perHour int) func(*client) bool
}

var (
	ctx   = context.Background()
	quiet = admission.WithLogger(slog.New(slog.DiscardHandler))
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var weirs = []limiter{
	{"weir", func(_ testing.TB, n int) func(*client) bool {
		t := must(budget.New(budget.Config{Rate: budget.PerHour(n), Keys: budget.Keys{Max: boundedKeys}}))
		return func(c *client) bool { return t.Allow(keying.Address(c.addr)) }
	}},
	{"weir-gate", func(_ testing.TB, n int) func(*client) bool {
		g := must(admission.New(admission.Policy{
			NoDefaults: true,
			Keys:       budget.Keys{Max: boundedKeys},
			Limits:     []admission.Limit{{Name: "address", By: admission.ByAddress, Rate: budget.PerHour(n)}},
		}, quiet))
		return func(c *client) bool {
			ticket, d := g.Admit(admission.Request{Addr: c.addr})
			ticket.Done()
			return d.Admitted()
		}
	}},
}

var peers = []limiter{
	{"xrate+lru", func(_ testing.TB, n int) func(*client) bool {
		l := peer.NewLRU(rate.Limit(float64(n)/3600), n, boundedKeys)
		return func(c *client) bool { return l.Allow(c.text) }
	}},
	{"throttled", func(_ testing.TB, n int) func(*client) bool {
		quota := throttled.RateQuota{MaxRate: throttled.PerHour(n), MaxBurst: n - 1}
		l := must(throttled.NewGCRARateLimiterCtx(must(memstore.NewCtx(boundedKeys)), quota))
		return func(c *client) bool {
			limited, _, err := l.RateLimitCtx(ctx, c.text, 1)
			return err == nil && !limited
		}
	}},
	{"httprate", func(_ testing.TB, n int) func(*client) bool {
		// With no headers to set, httprate never touches the response.
		l := httprate.NewRateLimiter(n, time.Hour, httprate.WithResponseHeaders(httprate.ResponseHeaders{}))
		r := new(http.Request)
		return func(c *client) bool { return !l.OnLimit(nil, r, c.text) }
	}},
	{"go-limiter", func(tb testing.TB, n int) func(*client) bool {
		s := must(memorystore.New(&memorystore.Config{Tokens: uint64(n), Interval: time.Hour}))
		tb.Cleanup(func() { s.Close(ctx) })
		return func(c *client) bool {
			_, _, _, ok, err := s.Take(ctx, c.text)
			return err == nil && ok
		}
	}},
	{"ulule", func(_ testing.TB, n int) func(*client) bool {
		l := ulule.New(memory.NewStore(), ulule.Rate{Period: time.Hour, Limit: int64(n)})
		return func(c *client) bool {
			state, err := l.Get(ctx, c.text)
			return err == nil && !state.Reached
		}
	}},
}
