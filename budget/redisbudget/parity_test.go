package redisbudget_test

import (
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
)

// These tests hold shared limits to rules that local ones keep.

func TestPeekUnderAnotherPlanForgivesNothing(t *testing.T) {
	t.Parallel()
	a, _, server := setup{}.pair(t, shared(admission.Limit{Rate: budget.PerSecond(1000), Burst: 5}))
	now := float64(server.Admin.Time(t.Context()).Val().UnixMicro())
	// A debt at 5 a day, with a sweep due and no expiry: either makes a look write.
	const day = 24 * 3600e6
	server.Do("HSET", aliceKey(), "s", packed(state{Debt: 5, Since: now, Period: day, Count: 5}))
	a.hasLeft(0, "limit", alice)
	if s := unpacked[state](t, server.Admin.HGet(t.Context(), aliceKey(), "s").Val()); s.Period != day || s.Count != 5 || s.Debt < 4.9 {
		t.Errorf("a look left %+v", s)
	}
	if ttl := server.Admin.PTTL(t.Context(), aliceKey()).Val(); ttl < 23*time.Hour {
		t.Errorf("after a look the key expires in %v", ttl)
	}
}

func TestABanOutlastsTheWait(t *testing.T) {
	eachKind(t, 1, func(t *testing.T, l admission.Limit) {
		l.Ban = time.Minute
		a, b, server := setup{}.pair(t, l)
		a.admits(1, 1, alice)
		a.refuses(alice, admission.Banned)
		stored := func() state { return unpacked[state](t, server.Admin.HGet(t.Context(), aliceKey(), "s").Val()) }
		first := stored()
		if lasts := time.Duration(first.Banned-first.Since) * time.Microsecond; lasts < 55*time.Minute || lasts > time.Hour+time.Second {
			t.Errorf("the ban lasts %v, want the hour's wait, so that polling cannot start another", lasts)
		}
		if b.refuses(alice, admission.Banned); stored().Banned != first.Banned {
			t.Error("a refusal moved the ban")
		}
	})
}

func TestShadowModeStartsNoBan(t *testing.T) {
	t.Parallel()
	l := hourly(1)
	l.Ban, l.Mode = 24*time.Hour, admission.Shadow
	a, b, _ := setup{}.pair(t, l)
	a.admits(100, 100, alice)
	if q, err := b.Peek("limit", alice); err != nil || q.Reset > time.Hour {
		t.Fatalf("banned in shadow mode: %+v, %v", q, err)
	}
	if s := a.Stats(); s.Store.Calls != 2 || s.Limits[0].WouldRefuse != 99 {
		t.Errorf("%+v", s)
	}
	l.Mode = ""
	a.update(l)
	a.refuses(alice, admission.Banned)
}

func TestANegativeCostIsRefusedByEveryKindOfLimit(t *testing.T) {
	t.Parallel()
	for _, l := range []admission.Limit{
		{Concurrency: 1}, {Window: budget.PerHour(5), Charge: admission.ChargeFailure}, {Rate: budget.PerHour(5)},
	} {
		l.By = admission.ByIdentity("key")
		a, _, _ := setup{}.pair(t, shared(l))
		if d := a.visit(admission.Request{Addr: alice}, keying.ID("key", "k").WithCost(-1)); d.Reason != admission.TooCostly || a.calls() != 0 {
			t.Errorf("%+v: %+v after %d calls", l, d, a.calls())
		}
	}
}
