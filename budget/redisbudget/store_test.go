package redisbudget_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/budget/redisbudget"
	"github.com/weir/weir/internal/testredis"
)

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

// aliceKey is the name of alice's key, worked out as docs/redis.md says.
func aliceKey() string {
	mac := hmac.New(sha256.New, []byte(secret))
	address := alice.As16()
	mac.Write(address[:])
	mac.Write([]byte("limit  32 64 gate"))
	return "weir:v1:" + base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:16])
}

func doubles(values ...float64) (b []byte) {
	for _, v := range values {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(v))
	}
	return b
}

// Instances of two releases share keys during a deploy, so a change that breaks
// this test needs a new version in the prefix.
func TestTheStoredFormatIsVersion1(t *testing.T) {
	t.Parallel()
	a, _, server := setup{}.pair(t, hourly(5))
	now := float64(server.Admin.Time(t.Context()).Val().UnixMicro())
	const minute = 60e6
	server.Do("HSET", aliceKey(), "s", doubles(3, now-20*minute, 60*minute, 0, 0, 0, 0, now+minute, 0))
	a.admits(2, 2, alice)
	if d := a.refuses(alice, admission.RateLimited); d.RetryAfter > 40*time.Minute || d.RetryAfter < 39*time.Minute {
		t.Errorf("%+v, want the window's last 40 minutes", d)
	}
	fields := server.Admin.HGetAll(t.Context(), aliceKey()).Val()
	if want := string(doubles(5, now-20*minute, 60*minute, 0)); len(fields) != 2 || !strings.HasPrefix(fields["s"], want) {
		t.Errorf("stored %q", fields)
	}
	if keys := server.Keys(); !slices.Equal(keys, []string{aliceKey()}) {
		t.Errorf("keys %q", keys)
	}
}

func TestAServerClockThatStepsBackForgivesNothing(t *testing.T) {
	t.Parallel()
	a, _, server := setup{}.pair(t, shared(admission.Limit{Rate: budget.PerSecond(5)}))
	later := float64(time.Now().Add(time.Hour).UnixMicro())
	server.Do("HSET", aliceKey(), "s", doubles(3, later, 1e6, 5, 0, 0, 0, later, 0))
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
	server.Do("HSET", aliceKey(), "s", doubles(0, past, 0, 0, 0, 0, 1, past, past), "departed", doubles(7, 1, past, 1, 0))
	a.enter(alice)
	if server.Admin.HExists(t.Context(), aliceKey(), "departed").Val() {
		t.Error("a lapsed holder is still stored")
	}
}

func TestAnIdleStoreRunsNoGoroutine(t *testing.T) {
	a, _, _ := setup{}.pair(t, hourly(6400), shared(admission.Limit{Name: "slots", Concurrency: 100}))
	a.left("limit", alice)
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	atOnce(100, func(i int) bool { return a.from(client(i % 3)).Admitted() })
}
