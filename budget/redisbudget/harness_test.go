package redisbudget_test

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"log/slog"
	"net/netip"
	"strings"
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

const secret = "sixteen bytes or more"

var (
	discard    = slog.New(slog.DiscardHandler)
	eventually = testredis.Eventually
	alice, bob = client(1), client(2)
)

type silentLog struct{}

func (silentLog) Printf(context.Context, string, ...any) {}

func TestMain(m *testing.M) {
	redis.SetLogger(silentLog{})
	_ = flag.Set("test.parallel", "6") // the tests mostly wait; the command line overrides it
	m.Run()
}

func client(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}

// shared fills in what most of the tests' limits have in common.
func shared(l admission.Limit) admission.Limit {
	l.Name, l.By, l.Scope = cmp.Or(l.Name, "limit"), cmp.Or(l.By, admission.ByAddress), admission.Shared
	return l
}

func hourly(n int) admission.Limit { return shared(admission.Limit{Window: budget.PerHour(n)}) }

// An instance is a gate with a store and a client of its own.
type instance struct {
	*admission.Gate
	t     *testing.T
	store *redisbudget.Store
	log   *lockedBuffer
}

// A setup is how an instance differs from the usual one.
type setup struct {
	config   redisbudget.Config
	protocol admission.Protocol
	routes   []admission.Route
	options  []admission.Option
}

var datagrams = setup{protocol: admission.Protocol{Datagrams: true}}

func (s setup) on(t *testing.T, c redis.UniversalClient, limits ...admission.Limit) *instance {
	t.Helper()
	in := &instance{t: t, log: new(lockedBuffer)}
	s.config.Secret = cmp.Or(s.config.Secret, secret)
	s.config.Timeout = cmp.Or(s.config.Timeout, 10*time.Second) // a loaded machine is no outage
	s.config.Lease = cmp.Or(s.config.Lease, time.Minute)
	s.config.Logger = slog.New(slog.NewTextHandler(in.log, nil))
	var err error
	if in.store, err = redisbudget.New(c, s.config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(in.store.Close)
	in.Gate, err = s.protocol.New(admission.Policy{Limits: limits, NoDefaults: true, Routes: s.routes},
		append(s.options, admission.WithStore(in.store), admission.WithLogger(discard))...)
	if err != nil {
		t.Fatal(err)
	}
	return in
}

func (s setup) at(t *testing.T, addr string, limits ...admission.Limit) *instance {
	t.Helper()
	return s.on(t, testredis.Client(t, addr), limits...)
}

// pair starts a server and two instances on it.
func (s setup) pair(t *testing.T, limits ...admission.Limit) (a, b *instance, server *testredis.Server) {
	t.Helper()
	server = testredis.Start(t)
	return s.at(t, server.Addr, limits...), s.at(t, server.Addr, limits...), server
}

// visit makes a whole request, which succeeds.
func (in *instance) visit(r admission.Request, ids ...keying.Identity) admission.Decision {
	ticket, d := in.Admit(r)
	defer ticket.Done()
	if d.Admitted() && len(ids) > 0 {
		d = ticket.Identify(ids...)
	}
	ticket.Succeed()
	return d
}

func (in *instance) from(addr netip.Addr) admission.Decision {
	return in.visit(admission.Request{Addr: addr})
}

// count makes n requests in turn, and returns how many were admitted.
func (in *instance) count(n int, r admission.Request, ids ...keying.Identity) (admitted int) {
	for range n {
		if in.visit(r, ids...).Admitted() {
			admitted++
		}
	}
	return admitted
}

func (in *instance) admits(want, of int, addr netip.Addr, ids ...keying.Identity) {
	in.t.Helper()
	if got := in.count(of, admission.Request{Addr: addr}, ids...); got != want {
		in.t.Fatalf("admitted %d of %d, want %d", got, of, want)
	}
}

func (in *instance) refuses(addr netip.Addr, want admission.Reason) admission.Decision {
	in.t.Helper()
	d := in.from(addr)
	if d.Reason != want || d.Admitted() {
		in.t.Fatalf("decision %+v, want a refusal for %v", d, want)
	}
	return d
}

// enter makes a request that stays in flight.
func (in *instance) enter(addr netip.Addr) admission.Ticket {
	in.t.Helper()
	ticket, d := in.Admit(admission.Request{Addr: addr})
	if !d.Admitted() {
		in.t.Fatalf("refused: %+v", d)
	}
	return ticket
}

// left asks the server. Its op also carries all that the instance had to tell.
func (in *instance) left(limit string, addr netip.Addr, ids ...keying.Identity) int {
	in.t.Helper()
	q, err := in.Peek(limit, addr, ids...)
	if err != nil {
		in.t.Fatal(err)
	}
	return q.Remaining
}

func (in *instance) hasLeft(want int, limit string, addr netip.Addr, ids ...keying.Identity) {
	in.t.Helper()
	if got := in.left(limit, addr, ids...); got != want {
		in.t.Fatalf("%s has %d left, want %d", limit, got, want)
	}
}

func (in *instance) calls() int { return int(in.Stats().Store.Calls) }

func (in *instance) down() bool { return in.Stats().Store.Down }

func (in *instance) update(limits ...admission.Limit) {
	in.t.Helper()
	if err := in.Update(admission.Policy{Limits: limits, NoDefaults: true}); err != nil {
		in.t.Fatal(err)
	}
}

// atOnce runs n calls side by side, and returns how many reported true.
func atOnce(n int, f func(i int) bool) int {
	var wg sync.WaitGroup
	var count atomic.Int64
	for i := range n {
		wg.Go(func() {
			if f(i) {
				count.Add(1)
			}
		})
	}
	wg.Wait()
	return int(count.Load())
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) count(text string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.buf.String(), text)
}
