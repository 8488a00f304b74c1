package redisbudget_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/budget/redisbudget"
	"github.com/weir/weir/internal/testkit/testredis"
	"github.com/weir/weir/keying"
)

func TestANilClientIsAnError(t *testing.T) {
	var unset *redis.Client
	if _, err := redisbudget.New(unset, redisbudget.Config{Secret: secret}); err == nil || !strings.HasPrefix(err.Error(), "client: ") {
		t.Errorf("error: %v", err)
	}
}

func TestNewNamesEveryFault(t *testing.T) {
	_, err := redisbudget.New(nil, redisbudget.Config{
		Secret: "hunter2", Prefix: "{weir}", Timeout: time.Second, Lease: 2 * time.Second, Recheck: -1, MaxKeys: -1,
	})
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Fatalf("error: %v", err)
	}
	for _, setting := range []string{"client", "Secret", "Prefix", "Lease", "Recheck", "MaxKeys"} {
		if !strings.Contains("\n"+err.Error(), "\n"+setting+": ") {
			t.Errorf("no fault of %s in:\n%v", setting, err)
		}
	}
}

// aliceKey is the name of alice's key, worked out as the comment of backend.Name says.
func aliceKey() string {
	mac := hmac.New(sha256.New, []byte(secret))
	address := alice.As16()
	mac.Write(address[:])
	mac.Write([]byte("limit  32 64 gate"))
	return "weir:v1:" + base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:16])
}

// A state is field "s" of a key, as apply.lua lays it out.
type state struct {
	Debt, Since, Period, Banned, Lent, Sweep, Kept float64
	Count, Busy                                    uint32
}

// A holder is any other field.
type holder struct {
	Seq, Lapses             float64
	Held, Admitted, Granted uint32
}

func packed[T state | holder](v T) []byte {
	b, _ := binary.Append(nil, binary.LittleEndian, v) // fails only for a type of no fixed size
	return b
}

func unpacked[T state | holder](t *testing.T, b string) (v T) {
	t.Helper()
	if n, err := binary.Decode([]byte(b), binary.LittleEndian, &v); err != nil || n != len(b) {
		t.Fatalf("%q is no %T: %v", b, v, err)
	}
	return v
}

// Keys outlive an upgrade, so this format must stay readable.
func TestTheStoredFormatIsVersion1(t *testing.T) {
	t.Parallel()
	a, _, server := setup{}.pair(t, hourly(5))
	now := float64(server.Admin.Time(t.Context()).Val().UnixMicro())
	const minute = 60e6
	server.Do("HSET", aliceKey(), "s", packed(state{Debt: 3, Since: now - 20*minute, Period: 60 * minute}))
	a.admits(2, 2, alice)
	if d := a.refuses(alice, admission.RateLimited); d.RetryAfter > 40*time.Minute || d.RetryAfter < 39*time.Minute {
		t.Errorf("%+v, want the window's last 40 minutes", d)
	}
	fields := server.Admin.HGetAll(t.Context(), aliceKey()).Val()
	s := unpacked[state](t, fields["s"])
	if delete(fields, "s"); s != (state{Debt: 5, Since: now - 20*minute, Period: 60 * minute, Sweep: s.Sweep, Kept: s.Kept}) || len(fields) != 1 {
		t.Errorf("stored %+v and %q", s, fields)
	}
	for name, value := range fields {
		if h := unpacked[holder](t, value); len(name) != 8 || h != (holder{Seq: 2, Lapses: s.Kept, Admitted: 1}) {
			t.Errorf("holder %q is %+v", name, h)
		}
	}
	if keys := server.Keys(); !slices.Equal(keys, []string{aliceKey()}) {
		t.Errorf("keys %q", keys)
	}
}

// The names were worked out from the comment of backend.Name, without this module's code.
func TestTheNamesOfKeysAreVersion1(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	for _, c := range []struct {
		by         admission.By
		addr, name string
	}{
		{admission.ByAddress, "192.0.2.77", "weir:v1:xXorg5CEInOrHlM_W8JFHg"},
		{admission.ByAddress, "2001:db8:1:2ff::9", "weir:v1:48ec4m7OSTQxv9fHIPEPog"},
		{admission.ByNetwork, "192.0.2.77", "weir:v1:Rq1nAXj1O7c_KM4qaxBncA"},
		{admission.ByNetwork, "2001:db8:1:2ff::9", "weir:v1:dZDbaxJZmOSgxtDWDt5EAA"},
		{admission.ByGlobal, "192.0.2.77", "weir:v1:yiU7AjyoCSXnGkk9PixfqQ"},
		{admission.ByIdentity("key"), "192.0.2.77", "weir:v1:6wi4eDWyC7VN6Uk_zbsnTA"},
	} {
		l := hourly(5)
		l.By = c.by
		setup{}.at(t, server.Addr, l).admits(1, 1, netip.MustParseAddr(c.addr), keying.Secret("key", "k"))
		if keys := server.Keys(); !slices.Equal(keys, []string{c.name}) {
			t.Errorf("by %v from %s: keys %q, want %s", c.by, c.addr, keys, c.name)
		}
		server.Do("FLUSHALL")
	}
}

func TestTheStoredFormatOfABucketWithABanAndSlots(t *testing.T) {
	t.Parallel()
	a, _, server := setup{}.pair(t, shared(admission.Limit{Rate: budget.PerHour(2), Concurrency: 9, Ban: 3 * time.Hour}))
	a.enter(alice)
	a.enter(alice)
	a.refuses(alice, admission.Banned)
	fields := server.Admin.HGetAll(t.Context(), aliceKey()).Val()
	s := unpacked[state](t, fields["s"])
	const hour = 3600e6
	want := state{Debt: s.Debt, Since: s.Since, Period: hour, Banned: s.Since + 3*hour, Sweep: s.Sweep, Kept: s.Since + hour/60, Count: 2, Busy: 2}
	if delete(fields, "s"); s != want || s.Debt < 1.9 || s.Debt > 2 || len(fields) != 1 {
		t.Errorf("stored %+v and %q", s, fields)
	}
	for _, value := range fields {
		if h := unpacked[holder](t, value); h != (holder{Seq: 3, Lapses: s.Kept, Held: 2}) {
			t.Errorf("the holder is %+v", h)
		}
	}
}

func TestAServerClockThatStepsBackForgivesNothing(t *testing.T) {
	t.Parallel()
	a, _, server := setup{}.pair(t, shared(admission.Limit{Rate: budget.PerSecond(5)}))
	later := float64(time.Now().Add(time.Hour).UnixMicro())
	server.Do("HSET", aliceKey(), "s", packed(state{Debt: 3, Since: later, Period: 1e6, Count: 5}))
	a.admits(2, 5, alice)
}

func TestBudgetsAreApartUnlessSecretPrefixAndNamesAgree(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	others := []setup{
		{}, {config: redisbudget.Config{Secret: secret + "!"}}, {config: redisbudget.Config{Prefix: "shop"}},
		{protocol: admission.Protocol{Name: "tcp"}},
	}
	for _, s := range others {
		s.at(t, server.Addr, hourly(1)).admits(1, 2, alice)
	}
	if keys := server.Keys(); len(keys) != len(others) {
		t.Errorf("keys %q", keys)
	}
}

func TestEveryKeyExpiresWhenItOwesNothing(t *testing.T) {
	t.Parallel()
	for want, l := range map[time.Duration]admission.Limit{
		time.Hour:        {Window: budget.PerHour(2)},
		20 * time.Minute: {Rate: budget.PerHour(6), Burst: 2},
		2 * time.Hour:    {Window: budget.PerHour(2), Ban: 2 * time.Hour},
		time.Minute:      {Concurrency: 1}, // the lease
	} {
		a, _, server := setup{}.pair(t, shared(l))
		a.count(3, admission.Request{Addr: alice})
		if got := server.Admin.PTTL(t.Context(), aliceKey()).Val(); got > want+time.Second || got < want-30*time.Second {
			t.Errorf("%+v: expires in %v, want %v", l, got, want)
		}
	}
}

func TestASpentKeyWithNoExpiryIsRepairedAndNotExtended(t *testing.T) {
	eachKind(t, 2, func(t *testing.T, l admission.Limit) {
		a, _, server := setup{}.pair(t, l)
		a.admits(2, 2, alice)
		expiry := func() time.Duration { return server.Admin.PExpireTime(t.Context(), aliceKey()).Val() }
		want := expiry()
		server.Do("PERSIST", aliceKey())
		for range 3 {
			time.Sleep(5 * time.Millisecond)
			setup{}.at(t, server.Addr, l).refuses(alice, admission.RateLimited)
			if got := expiry(); (got - want).Abs() > time.Millisecond {
				t.Fatalf("expires at %v, want %v", got, want)
			}
		}
	})
}

func TestAKeyOfAnotherMakingIsReplaced(t *testing.T) {
	t.Parallel()
	for _, damage := range [][]any{{"SET", aliceKey(), "text"}, {"HSET", aliceKey(), "s", "short"}} {
		a, _, server := setup{}.pair(t, hourly(2))
		server.Do(damage...)
		a.admits(2, 3, alice)
		if n := a.Stats().Store.Errors; n != 0 {
			t.Errorf("%v: %d errors", damage, n)
		}
	}
}

func TestTheReceiptsOfPastHoldersAreDropped(t *testing.T) {
	t.Parallel()
	a, _, server := setup{}.pair(t, shared(admission.Limit{Concurrency: 1}))
	past := float64(time.Now().Add(-time.Minute).UnixMicro())
	server.Do("HSET", aliceKey(), "s", packed(state{Busy: 1, Sweep: past}), "departed", packed(holder{Seq: 7, Lapses: past, Held: 1}))
	a.enter(alice)
	if server.Admin.HExists(t.Context(), aliceKey(), "departed").Val() {
		t.Error("a lapsed holder is still stored")
	}
}

func TestAnIdleStoreRunsNoGoroutine(t *testing.T) {
	a, _, _ := setup{}.pair(t, hourly(6400), shared(admission.Limit{Name: "slots", Concurrency: 100}))
	a.left("limit", alice)
	others := goleak.IgnoreCurrent()
	atOnce(100, func(i int) bool { return a.from(client(i % 3)).Admitted() })
	eventually(t, "the store's goroutines have ended", func() bool { return goleak.Find(others) == nil })
}
