package redisbudget_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/budget/redisbudget"
	"github.com/weir/weir/internal/testkit/testredis"
)

func monthly(n int) admission.Limit {
	return shared(admission.Limit{Window: budget.Rate{Count: n, Per: budget.Month}, Kind: admission.Calendar})
}

// mend ends an outage, and lets the instances notice.
func (w *world) mend() {
	pass(0)
	w.down.Store(false)
	w.deaf.Store(false)
	pass(time.Second)
}

func TestAStallGivesNoNewQuota(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		a, b := w.instance(monthly(50)), w.instance(monthly(50))
		a.admits(1, 1, alice)
		a.admits(50, 50, bob)
		w.deaf.Store(true)
		a.admits(1, 100, alice)
		b.admits(1, 100, bob)
		b.refuses(bob, admission.Unavailable)
		pass(600 * time.Millisecond)
		w.mend()
		a.admits(48, 100, alice)
		b.refuses(bob, admission.RateLimited)
	})
}

func TestAnOutageOpensAQuotaInProportionToItsLength(t *testing.T) {
	for name, s := range map[string]setup{"requests": {}, "datagrams": datagrams} {
		t.Run(name, func(t *testing.T) {
			eachKindInWorld(t, 2880, func(t *testing.T, w *world, l admission.Limit) {
				a := s.on(t, w.client, l)
				w.down.Store(true)
				a.admits(1, 1, alice, customer)
				pass(0)
				a.admits(89, 200, alice, customer)
				pass(time.Minute + time.Second)
				a.admits(2, 200, alice, customer)
				w.mend()
				a.hasLeft(2880-92, "limit", alice, customer)
			})
		})
	}
}

func TestACallThatFailedIsChargedWhatWasSettled(t *testing.T) {
	eachKindInWorld(t, 1_000_000, func(t *testing.T, w *world, l admission.Limit) {
		if l.Unit = "tokens"; l.Rate.Count != 0 {
			l.Rate.Count, l.Burst = 1, 30_000
		}
		size := max(l.Window.Count, l.Burst)
		a, b := w.instance(l), w.instance(l)
		used := 1
		a.spends(1)
		for _, fault := range []func(bool){w.down.Store, w.deaf.Store} {
			for _, c := range []struct{ before, during, actual int }{{0, size / 3, 100}, {10, 0, size / 10}, {size / 2, 0, 10}} {
				ticket := a.spends(c.before)
				pass(0)
				fault(true)
				if c.during > 0 {
					ticket = a.spends(c.during)
				}
				ticket.Settle("tokens", c.actual)
				pass(2 * time.Second)
				w.mend()
				used += c.actual
				b.hasLeft(size-used, "limit", alice, customer)
			}
		}
	})
}

func TestAnInstanceThatIsCutOffForLongChargesOnce(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		l := monthly(1000)
		l.By, l.Unit = admission.ByIdentity("key"), "tokens"
		a := w.instance(l)
		for _, c := range []struct {
			away time.Duration
			lost uint64
		}{{3 * time.Minute, 0}, {62 * time.Minute, 1}} {
			ticket := a.spends(1)
			left := a.left("limit", alice, customer)
			w.deaf.Store(true)
			ticket.Settle("tokens", 101)
			pass(0)
			w.down.Store(true)
			pass(c.away)
			w.down.Store(false)
			w.deaf.Store(false)
			w.instance(l).spends(5) // and sweeps the holders
			w.mend()
			a.hasLeft(left-105, "limit", alice, customer)
			if lost := a.Stats().Store.Lost; lost != c.lost {
				t.Errorf("after %v: %d lost, want %d", c.away, lost, c.lost)
			}
		}
	})
}

func TestAShortLimitFallsBackOnWhatWasSettled(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		l := hourly(60)
		l.By, l.Unit = admission.ByIdentity("key"), "tokens"
		a := w.instance(l)
		a.spends(50).Settle("tokens", 10)
		a.spends(5).Settle("tokens", 20)
		pass(0)
		w.down.Store(true)
		a.cannotSpend(31)
		a.spends(30).Settle("tokens", 25)
		a.spends(2)
		a.cannotSpend(4)
		w.mend()
		a.hasLeft(3, "limit", alice, customer)
	})
}

func TestAnOutageChargesOnlyWhatStillCounts(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		for name, l := range map[string]admission.Limit{
			"calendar": {Window: budget.Rate{Count: 10, Per: day}, Kind: admission.Calendar},
			"fixed":    {Window: budget.PerMinute(10)},
			"sliding":  {Window: budget.PerMinute(10), Kind: admission.Sliding},
		} {
			l.Name, l.Outage = name, admission.FailOpen
			a := w.instance(shared(l))
			pass(time.Until(time.Now().Truncate(day).Add(day - time.Minute)))
			w.down.Store(true)
			a.admits(50, 50, alice)
			pass(2 * time.Minute)
			a.admits(3, 3, alice)
			w.mend()
			a.hasLeft(7, name, alice)
		}
	})
}

func TestAnOutageIsNotFollowedByABlackout(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		a := w.instance(shared(admission.Limit{Rate: budget.PerMinute(10), Outage: admission.FailOpen}))
		w.down.Store(true)
		a.admits(1000, 1000, alice)
		w.mend()
		if d := a.refuses(alice, admission.RateLimited); d.RetryAfter > 6*time.Second {
			t.Errorf("%+v, want the wait for one token", d)
		}
	})
}

func TestTheBacklogIsBoundedAndItsLossCounted(t *testing.T) {
	t.Parallel()
	inWorld(t, func(t *testing.T, w *world) {
		s := setup{config: redisbudget.Config{MaxKeys: 10}}
		short, long := s.on(t, w.client, hourly(5)), s.on(t, w.client, monthly(5))
		w.down.Store(true)
		for i := range 25 {
			short.admits(1, 1, client(i))
			long.from(client(100 + i))
		}
		long.refuses(client(200), admission.Unavailable)
		pass(time.Second)
		if s := short.Stats().Store; s.Backlog != 10 || s.Lost != 15 {
			t.Errorf("%+v", s)
		}
		long.store.Close()
		if s := long.Stats().Store; s.Lost != 10 || long.log.count("keys=10") != 1 {
			t.Errorf("once closed: %+v", s)
		}
		w.mend()
		if s := short.Stats().Store; s.Backlog != 0 {
			t.Errorf("afterwards: %+v", s)
		}
		for i := range 10 {
			short.hasLeft(4, "limit", client(i))
		}
	})
}

func TestAServerThatEvictsIsRefused(t *testing.T) {
	t.Parallel()
	config := redisbudget.Config{Secret: secret, Timeout: 10 * time.Second, Lease: time.Minute}
	server := testredis.Start(t)
	for _, c := range []struct {
		most, policy string
		refused      bool
	}{{"3mb", "allkeys-lru", true}, {"3mb", "volatile-ttl", true}, {"3mb", "noeviction", false}, {"0", "allkeys-lru", false}} {
		server.Do("CONFIG", "SET", "maxmemory", c.most, "maxmemory-policy", c.policy)
		_, err := redisbudget.New(server.Admin, config)
		if (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), c.policy) {
			t.Errorf("%+v: %v", c, err)
		}
	}

	nodes := testredis.Cluster(t)
	nodes[2].Do("CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "volatile-lru")
	if _, err := redisbudget.New(clusterClient(t, nodes[0].Addr), config); !strings.Contains(fmt.Sprint(err), nodes[2].Addr) {
		t.Errorf("on a cluster: %v", err)
	}
	nodes[2].Do("ACL", "SETUSER", "default", "-info")
	if _, err := redisbudget.New(clusterClient(t, nodes[0].Addr), config); err != nil {
		t.Errorf("where the server does not say: %v", err)
	}
}
