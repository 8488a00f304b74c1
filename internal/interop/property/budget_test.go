package property

import (
	"net/netip"
	"testing"
	"time"

	"golang.org/x/time/rate"
	"pgregory.net/rapid"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/testkit/faketime"
	"github.com/weir/weir/keying"
)

var (
	client = netip.MustParseAddr("192.0.2.1")
	alice  = keying.Address(client)
)

type limiter struct {
	*budget.Tracker
	faketime.Clock
}

func newLimiter(t *rapid.T, c budget.Config) *limiter {
	l := new(limiter)
	c.Now = l.Now
	var err error
	l.Tracker, err = budget.New(c)
	if err != nil {
		t.Fatal(err)
	}
	l.Len() // the first reading is the clock's epoch
	return l
}

func TestBucketAgreesWithXTimeRate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := budget.Rate{Count: rapid.IntRange(1, 1000).Draw(t, "count"), Per: time.Duration(rapid.IntRange(1, 60).Draw(t, "seconds")) * time.Second}
		burst := rapid.IntRange(1, 50).Draw(t, "burst")
		l := newLimiter(t, budget.Config{Rate: r, Burst: burst})
		oracle := rate.NewLimiter(rate.Limit(float64(r.Count)/r.Per.Seconds()), burst)
		for range 100 {
			l.Advance(time.Duration(rapid.Int64Range(0, 3*int64(r.Per)/int64(r.Count)).Draw(t, "pause")))
			cost := rapid.IntRange(1, burst+1).Draw(t, "cost")
			// The oracle's floats cannot tell which side of a nanosecond it is on.
			if short := float64(cost) - oracle.TokensAt(l.Now()); short > 0 && short < 2e-9*float64(oracle.Limit()) {
				continue
			}
			_, d := l.Take(budget.Request{Key: alice, Cost: cost})
			if d.Admitted != oracle.AllowN(l.Now(), cost) {
				t.Fatalf("admitted = %v with %v tokens", d.Admitted, oracle.TokensAt(l.Now()))
			}
		}
	})
}

func TestRefusedJustBeforeTheRetryTimeAndAdmittedAtIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := budget.Rate{Count: rapid.IntRange(1, 1e9).Draw(t, "count"), Per: time.Duration(rapid.Int64Range(1, 1e14).Draw(t, "period"))}
		c, size := budget.Config{Window: r}, r.Count
		if rapid.Bool().Draw(t, "bucket") {
			size = rapid.IntRange(1, 1000).Draw(t, "burst")
			c = budget.Config{Rate: r, Burst: size}
		}
		l := newLimiter(t, c)
		for range 20 {
			req := budget.Request{Key: alice, Cost: rapid.IntRange(1, size).Draw(t, "cost")}
			if _, d := l.Take(req); !d.Admitted {
				l.Advance(d.RetryAfter - 1)
				if _, early := l.Take(req); early.Admitted || early.RetryAfter != 1 {
					t.Fatalf("a nanosecond early: %+v", early)
				}
				l.Advance(1)
				if _, d := l.Take(req); !d.Admitted {
					t.Fatalf("at the retry time: %+v", d)
				}
			}
			if l.Elapsed() > 50*365*24*time.Hour {
				break
			}
		}
	})
}
