package redisbudget_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/budget/redisbudget"
	"github.com/weir/weir/internal/testkit/testredis"
	"github.com/weir/weir/keying"
)

var faultSeeds = flag.Uint64("fault-seeds", 1, "how many seeds TestRedisHoldsWhatWasUsedDespiteFaults draws")

const (
	drillCount     = 1_000_000_000 // of each limit, and never reached
	drillCustomers = 4
	drillTimeout   = 40 * time.Millisecond
)

// A drill is three instances, each behind a relay of its own, and the test's own
// ledger of what their requests used.
type drill struct {
	fleet         []*instance
	relays        []*testredis.Proxy
	calls, tokens [drillCustomers]atomic.Int64
}

func drillLimits() (limits []admission.Limit) {
	window, by := budget.Rate{Count: drillCount, Per: 30 * day}, admission.ByIdentity("key")
	for _, kind := range []admission.Kind{admission.Fixed, admission.Sliding} {
		limits = append(limits,
			shared(admission.Limit{Name: "calls-" + string(kind), By: by, Window: window, Kind: kind}),
			shared(admission.Limit{Name: "tokens-" + string(kind), By: by, Window: window, Kind: kind, Unit: "tokens"}))
	}
	return limits
}

func drillCustomer(i int) keying.Identity { return keying.ID("key", fmt.Sprint(i)) }

// A slow machine only adds timeouts, which the totals must survive anyway.
func TestRedisHoldsWhatWasUsedDespiteFaults(t *testing.T) {
	t.Parallel()
	for seed := range *faultSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			server, d := testredis.Start(t), new(drill)
			// The lease is short so that faults outlast it. The first client retries within a call.
			s := setup{config: redisbudget.Config{Timeout: drillTimeout, Lease: 4 * drillTimeout}}
			for _, readTimeout := range []time.Duration{drillTimeout / 2, 3 * drillTimeout, time.Second} {
				relay := server.Proxy()
				c := redis.NewClient(&redis.Options{Addr: relay.Addr, ReadTimeout: readTimeout})
				t.Cleanup(func() { c.Close() })
				d.fleet, d.relays = append(d.fleet, s.on(t, c, drillLimits()...)), append(d.relays, relay)
			}
			d.run(seed)

			auditor := setup{}.at(t, server.Addr, drillLimits()...)
			for deadline := time.Now().Add(time.Minute); d.audit(auditor) != nil && time.Now().Before(deadline); {
				time.Sleep(100 * time.Millisecond)
			}
			var errors uint64
			for _, in := range d.fleet {
				in.store.Close() // whatever it has still to say would now spoil the totals
				errors += in.Stats().Store.Errors
			}
			for _, difference := range d.audit(auditor) {
				t.Error(difference)
			}
			if errors == 0 {
				t.Error("no fault was met")
			}
		})
	}
}

// run makes requests until each relay has been through its faults.
func (d *drill) run(seed uint64) {
	var faults, callers sync.WaitGroup
	var over atomic.Bool
	for i, relay := range d.relays {
		faults.Go(func() { disturb(relay, rand.New(rand.NewPCG(seed, uint64(i)))) })
	}
	for i := range 12 {
		callers.Go(func() {
			for rng := rand.New(rand.NewPCG(seed, uint64(100+i))); !over.Load(); {
				d.request(d.fleet[i%len(d.fleet)], rng)
			}
		})
	}
	faults.Wait()
	over.Store(true)
	callers.Wait()
}

// disturb puts a relay through each fault twice, in a random order.
func disturb(relay *testredis.Proxy, rng *rand.Rand) {
	for _, fault := range rng.Perm(8) {
		switch fault % 4 {
		case 0:
			relay.Delay.Store(rng.Int64N(int64(2 * drillTimeout)))
		case 1:
			relay.Frozen.Store(true)
		case 2:
			relay.Cut.Store(1 + rng.Int64N(12))
		case 3:
			relay.Swallow.Store(1 + rng.Int64N(6))
		}
		time.Sleep(time.Duration(rng.Int64N(int64(10 * drillTimeout))))
		relay.Delay.Store(0)
		relay.Frozen.Store(false)
		relay.Cut.Store(0)
		relay.Swallow.Store(0)
		time.Sleep(time.Duration(rng.Int64N(int64(10 * drillTimeout))))
	}
}

// request spends an estimate, and then settles it, leaves it or refunds the call. The
// first customer is busy enough for grants.
func (d *drill) request(in *instance, rng *rand.Rand) {
	who := rng.IntN(drillCustomers) * rng.IntN(2)
	work := time.Duration(rng.Int64N(int64(drillTimeout)))
	ticket, _ := in.Admit(admission.Request{Addr: alice})
	defer ticket.Done()
	if !ticket.Identify(drillCustomer(who)).Admitted() {
		time.Sleep(work)
		return
	}
	if rng.IntN(5) == 0 {
		time.Sleep(work)
		ticket.Refund()
		return
	}
	d.calls[who].Add(1)
	used := 1 + rng.IntN(5000)
	admitted := ticket.Spend("tokens", used).Admitted()
	time.Sleep(work)
	if !admitted {
		return
	}
	if rng.IntN(4) > 0 {
		used = rng.IntN(5000)
		ticket.Settle("tokens", used)
	}
	d.tokens[who].Add(int64(used))
}

// audit returns where the server and the drill's ledger differ.
func (d *drill) audit(auditor *instance) (differences []string) {
	for _, l := range drillLimits() {
		for who := range drillCustomers {
			want := d.calls[who].Load()
			if l.Unit != "" {
				want = d.tokens[who].Load()
			}
			if got := drillCount - auditor.left(l.Name, alice, drillCustomer(who)); int64(got) != want {
				differences = append(differences, fmt.Sprintf("%s, customer %d: Redis holds %d, but %d were used", l.Name, who, got, want))
			}
		}
	}
	return differences
}
