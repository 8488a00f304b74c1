package budget_test

import (
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/testkit/faketime"
	"github.com/weir/weir/keying"
)

type limiter struct {
	*budget.Tracker
	faketime.Clock
}

func newLimiter(t testing.TB, c budget.Config) *limiter {
	t.Helper()
	l := new(limiter)
	c.Now = l.Now
	var err error
	if l.Tracker, err = budget.New(c); err != nil {
		t.Fatal(err)
	}
	l.Len() // the first reading is the clock's epoch
	return l
}

// admits returns how many of n calls at once are allowed.
func (l *limiter) admits(key keying.Key, n int) (admitted int) {
	for range n {
		if l.Allow(key) {
			admitted++
		}
	}
	return admitted
}

// in returns the key of host i in the ith /16.
func in(network, i int) keying.Key {
	return keying.Address(netip.AddrFrom4([4]byte{byte(network >> 8), byte(network), byte(i >> 8), byte(i)}))
}

var alice, bob = in(1, 1), in(2, 1)

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func TestTimeNeverRunsBackwards(t *testing.T) {
	l := newLimiter(t, budget.Config{Rate: budget.PerSecond(1)})
	admitted := 0
	for _, step := range []time.Duration{10 * time.Second, -time.Second, time.Second} {
		l.Advance(step)
		admitted += l.admits(alice, 1)
	}
	want(t, "admissions", admitted, 1)
}

func TestAStaleTimeCannotBackdateAReclaimedKey(t *testing.T) {
	l := newLimiter(t, budget.Config{Rate: budget.PerSecond(1), Keys: budget.Keys{Max: 16}})
	l.Allow(alice)
	l.Advance(10 * time.Second)
	want(t, "keys", l.Len(), 0)
	l.Advance(-9500 * time.Millisecond)
	admitted := l.admits(alice, 1)
	l.Advance(9500 * time.Millisecond)
	want(t, "admissions at 10 s", admitted+l.admits(alice, 1), 1)
}

func TestAnEmptyBucketRefillsOnTheBeat(t *testing.T) {
	l := newLimiter(t, budget.Config{Rate: budget.Rate{Count: 10, Per: 30 * time.Second}})
	l.admits(alice, 10)
	for second := 1; second <= 10; second++ {
		l.Advance(time.Second)
		want(t, l.Elapsed().String(), l.Allow(alice), second%3 == 0)
	}
}

func TestCallsAtExactlyTheRateAreAllAdmitted(t *testing.T) {
	for _, r := range []budget.Rate{{1, 3 * time.Second}, {3, time.Second}, {7, time.Minute}} {
		l := newLimiter(t, budget.Config{Rate: r})
		for range 1000 {
			want(t, r.String(), l.admits(alice, r.Count+1), r.Count)
			l.Advance(r.Per)
		}
	}
}

func TestBurstDefaultsToTheCount(t *testing.T) {
	want(t, "admitted", newLimiter(t, budget.Config{Rate: budget.PerMinute(6000)}).admits(alice, 154), 154)
}

func TestRatesFasterThanANanosecondAreExact(t *testing.T) {
	l := newLimiter(t, budget.Config{Rate: budget.PerSecond(600e6)})
	l.Take(budget.Request{Key: alice, Cost: 600e6})
	l.Advance(time.Millisecond)
	want(t, "tokens after 1 ms", l.Remaining(alice), 600_000)
}

func TestNothingWraps(t *testing.T) {
	for _, c := range []budget.Config{{Rate: budget.PerHour(2)}, {Window: budget.PerHour(2)}} {
		l := newLimiter(t, c)
		for _, cost := range []int{3, math.MaxInt, math.MinInt, -1, math.MaxInt32, math.MaxInt>>31 + 4} {
			if _, d := l.Take(budget.Request{Key: alice, Cost: cost}); d.Admitted {
				t.Errorf("a cost of %d was admitted", cost)
			}
		}
		for range 3 {
			want(t, "admitted after a year idle", l.admits(alice, 5), 2)
			l.Advance(365 * 24 * time.Hour)
		}
	}
}

func TestAWindowStartsAtTheFirstCharge(t *testing.T) {
	l := newLimiter(t, budget.Config{Window: budget.PerMinute(3)})
	l.Advance(17 * time.Second)
	l.Allow(alice)
	l.Advance(20 * time.Second)
	want(t, "admitted", l.admits(alice, 5), 2)
	_, d := l.Take(budget.Request{Key: alice})
	want(t, "wait", d.RetryAfter, 40*time.Second)
}

func TestATicketSettlesOnce(t *testing.T) {
	l := newLimiter(t, budget.Config{Concurrency: 2})
	first, _ := l.Take(budget.Request{Key: alice})
	l.Take(budget.Request{Key: alice})
	want(t, "a third", l.Allow(alice), false)
	first.Done()
	first.Done()
	first.Succeed()
	l.Take(budget.Request{Key: alice})
	want(t, "a third after a double release", l.Allow(alice), false)
}

func TestHoldsOutliveTheWindow(t *testing.T) {
	l := newLimiter(t, budget.Config{Window: budget.PerMinute(2), Failures: true})
	a, _ := l.Take(budget.Request{Key: alice})
	b, _ := l.Take(budget.Request{Key: alice})
	l.Advance(time.Hour)
	want(t, "a guess beside two holds", l.Allow(alice), false)
	a.Done()
	b.Succeed()
	want(t, "tokens", l.Remaining(alice), 1)
	want(t, "successes", l.admits(alice, 10), 10)
}

func TestABanOutlastsTheDebtAndIsNotExtended(t *testing.T) {
	l := newLimiter(t, budget.Config{Rate: budget.PerSecond(2), Ban: 15 * time.Minute})
	l.Advance(123456789)
	want(t, "admitted", l.admits(alice, 3), 2)
	l.Advance(15*time.Minute - 1)
	want(t, "keys", l.Len(), 1)
	_, d := l.Take(budget.Request{Key: alice})
	want(t, "decision", d, budget.Decision{RetryAfter: 1})
	l.Advance(1)
	want(t, "admitted after the ban", l.admits(alice, 3), 2)
	l.Reset(alice)
	want(t, "admitted after a reset", l.admits(alice, 2), 2)
}

func TestPollingDoesNotExtendABanShorterThanTheWait(t *testing.T) {
	l := newLimiter(t, budget.Config{Window: budget.PerMinute(1), Ban: 10 * time.Second})
	l.admits(alice, 2)
	l.Advance(55 * time.Second)
	l.Allow(alice)
	l.Advance(5 * time.Second)
	want(t, "at the retry time", l.Allow(alice), true)
}

func TestHeldTokensCauseNoBan(t *testing.T) {
	l := newLimiter(t, budget.Config{Window: budget.PerMinute(1), Failures: true, Ban: time.Hour})
	ticket, _ := l.Take(budget.Request{Key: alice})
	want(t, "beside the hold", l.Allow(alice), false)
	ticket.Succeed()
	want(t, "after it", l.Allow(alice), true)
}

func TestTheReserveIsRoundedUpAndKeptForCriticalWork(t *testing.T) {
	l := newLimiter(t, budget.Config{Rate: budget.PerHour(11), Reserve: budget.Reserve{Percent: 10}, Ban: time.Hour})
	want(t, "ordinary", l.admits(alice, 20), 9)
	for i := range 3 {
		_, d := l.Take(budget.Request{Key: alice, Critical: true})
		want(t, "critical, though ordinary traffic is banned", d.Admitted, i < 2)
	}
}

func TestBadConfigsNameTheSetting(t *testing.T) {
	for setting, c := range map[string]budget.Config{
		"limits nothing":  {},
		"rate: a count":   {Rate: budget.PerSecond(0)},
		"rate: a period":  {Rate: budget.Rate{Count: 1}},
		"window:":         {Rate: budget.PerSecond(1), Window: budget.PerSecond(1)},
		"burst: 5":        {Window: budget.PerSecond(1), Burst: 5},
		"over 100 years":  {Rate: budget.PerHour(1), Burst: math.MaxInt32},
		"reserve: takes":  {Rate: budget.PerSecond(1), Reserve: budget.Reserve{Percent: 10}},
		"concurrency: -1": {Concurrency: -1},
		"ban:":            {Concurrency: 1, Ban: time.Hour},
		"keys.reserve:":   {Concurrency: 1, Keys: budget.Keys{Max: 4, Reserve: 4}},
		"keys.when_full:": {Concurrency: 1, Keys: budget.Keys{WhenFull: "evict"}},
	} {
		if _, err := budget.New(c); err == nil || !strings.Contains(err.Error(), setting) {
			t.Errorf("want %q, got %v", setting, err)
		}
	}
}

func TestDecisionsDoNotAllocate(t *testing.T) {
	l := newLimiter(t, budget.Config{Rate: budget.PerSecond(50), Concurrency: 4})
	want(t, "allocations", testing.AllocsPerRun(100, func() { l.Allow(alice) }), 0)
}

func TestASlidingWindowCountsEachTokenForAPeriod(t *testing.T) {
	l := newLimiter(t, budget.Config{Window: budget.PerMinute(100), Sliding: true})
	want(t, "at first", l.admits(alice, 25), 25)
	l.Advance(30 * time.Second)
	want(t, "half a period later", l.admits(alice, 200), 75)
	l.Advance(45 * time.Second)
	want(t, "once the first have passed", l.admits(alice, 200), 25)
	want(t, "allocations", testing.AllocsPerRun(100, func() { l.Advance(time.Second); l.Allow(alice) }), 0)
}
