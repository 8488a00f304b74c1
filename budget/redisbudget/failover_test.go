package redisbudget_test

import (
	"context"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/budget/redisbudget"
	"github.com/weir/weir/internal/testkit/testredis"
)

// A topology starts a master that holds alice's key and its replica, and returns a
// client. That waits for a frozen server, and keeps its map, for longer than any test.
type topology func(testing.TB) (master, replica *testredis.Server, c redis.UniversalClient)

var topologies = map[string]topology{
	"sentinel": func(tb testing.TB) (master, replica *testredis.Server, c redis.UniversalClient) {
		master, replica, sentinel := testredis.Sentinel(tb)
		return master, replica, redis.NewFailoverClient(&redis.FailoverOptions{
			MasterName: testredis.MasterName, SentinelAddrs: []string{sentinel.Addr}, ReadTimeout: time.Hour,
		})
	},
	"cluster": func(tb testing.TB) (master, replica *testredis.Server, c redis.UniversalClient) {
		nodes := testredis.Cluster(tb)
		slot, _ := nodes[0].Do("CLUSTER", "KEYSLOT", aliceKey()).Int()
		master = nodes[slot*len(nodes)/16384]
		firstMap := sync.OnceValues(func() ([]redis.ClusterSlot, error) { return nodes[0].Admin.ClusterSlots(tb.Context()).Result() })
		return master, testredis.Replica(nodes, master), redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: []string{nodes[0].Addr}, ReadTimeout: time.Hour,
			ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) { return firstMap() },
		})
	},
}

var harms = map[string]func(*testredis.Server){"killed": (*testredis.Server).Kill, "frozen": (*testredis.Server).Freeze}

// failOver has alice spend 3 of 5 tokens, harms her master, and returns how long
// after the promotion the instance could ask about her again.
func failOver(tb testing.TB, start topology, harm func(*testredis.Server)) time.Duration {
	master, replica, c := start(tb)
	tb.Cleanup(func() { c.Close() })
	store, err := redisbudget.New(c, redisbudget.Config{Secret: secret, Timeout: 250 * time.Millisecond, Logger: discard})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(store.Close)
	gate, err := admission.New(admission.Policy{NoDefaults: true, Limits: []admission.Limit{hourly(5)}}, admission.WithStore(store), admission.WithLogger(discard))
	if err != nil {
		tb.Fatal(err)
	}
	left := -1
	answers := func() bool {
		q, err := gate.Peek("limit", alice)
		left = q.Remaining
		return err == nil
	}
	eventually(tb, "the master has the debt", func() bool {
		if answers() && left == 5 {
			ticket, _ := gate.Admit(admission.Request{Addr: alice, Cost: 3})
			ticket.Done()
		}
		return left == 2
	})
	written := master.Info("replication", "master_repl_offset")
	eventually(tb, "the replica has it", func() bool { return replica.Info("replication", "master_repl_offset") >= written })

	if len(replica.Keys()) != 1 {
		tb.Fatal("the key is on another master")
	}
	if cluster, ok := c.(*redis.ClusterClient); ok { // this joins the instance's first listing of the replicas
		if err := cluster.ForEachSlave(tb.Context(), func(context.Context, *redis.Client) error { return nil }); err != nil {
			tb.Fatal(err)
		}
	}
	harm(master)
	back := make(chan time.Time)
	go func() {
		for !answers() && tb.Context().Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		select {
		case back <- time.Now():
		case <-tb.Context().Done():
		}
	}()
	replica.AwaitPromotion()
	promoted := time.Now()
	select {
	case at := <-back:
		if left != 2 {
			tb.Errorf("%d tokens are left after the failover, want 2", left)
		}
		return at.Sub(promoted)
	case <-time.After(time.Minute):
		tb.Fatal("the instance has not found the new master")
		return 0
	}
}

func TestAFailoverIsFollowedAndKeepsTheDebts(t *testing.T) {
	t.Parallel()
	for name, start := range topologies {
		for harmed, harm := range harms {
			t.Run(name+" "+harmed, func(t *testing.T) {
				t.Parallel()
				t.Logf("back %v after the promotion", failOver(t, start, harm))
			})
		}
	}
}

func BenchmarkFailover(b *testing.B) {
	for name, start := range topologies {
		for harmed, harm := range harms {
			b.Run(name+"-"+harmed, func(b *testing.B) {
				var worst time.Duration
				for b.Loop() {
					worst = max(worst, failOver(b, start, harm))
				}
				b.ReportMetric(worst.Seconds(), "s-after-promotion")
			})
		}
	}
}

func TestTheDocumentedACLIsEnoughOnACluster(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/redis.md")
	if err != nil {
		t.Fatal(err)
	}
	var command []any
	for word := range strings.FieldsSeq(regexp.MustCompile("ACL SETUSER [^`]+").FindString(string(page))) {
		command = append(command, word)
	}
	nodes := testredis.Cluster(t)
	for _, node := range nodes {
		node.Do(command...)
	}
	c := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr}, Username: "weir", Password: "PASSWORD", DisableIdentity: true})
	t.Cleanup(func() { c.Close() })
	a := setup{}.on(t, c, shared(admission.Limit{Window: budget.PerHour(2), Kind: admission.Sliding, Concurrency: 5}))
	for i := range 20 {
		a.admits(2, 3, client(i))
	}
	a.neverFellBack()
	for _, node := range nodes {
		if denied, _ := node.Do("ACL", "LOG").Slice(); len(denied) > 0 {
			t.Errorf("denied: %v", denied)
		}
	}
}
