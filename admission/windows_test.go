package admission_test

import (
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/testkit/testwindow"
)

func window(count int, per time.Duration, kind admission.Kind) admission.Limit {
	return admission.Limit{Name: "w", By: admission.ByAddress, Window: budget.Rate{Count: count, Per: per}, Kind: kind}
}

func TestASlidingWindowHasNoEdgeToExploit(t *testing.T) {
	for kind, atEdge := range map[admission.Kind]int{admission.Fixed: 199, admission.Sliding: 100} {
		r := newRig(t, limits(window(100, time.Minute, kind)))
		r.ask(from(alice))
		r.clock.Advance(59500 * time.Millisecond)
		before := r.admits(100, from(alice))
		r.clock.Advance(1100 * time.Millisecond)
		want(t, string(kind), before+r.admits(100, from(alice)), atEdge)
	}
}

func TestASlidingWindowRefusesNobodyUnderItsCount(t *testing.T) {
	for _, c := range []struct {
		count, burst int
		every        time.Duration
	}{{1000, 150, 10100 * time.Millisecond}, {1000, 150, 10 * time.Second}, {2, 1, 31500 * time.Millisecond}} {
		r := newRig(t, limits(window(c.count, time.Minute, admission.Sliding)))
		for range 120 {
			want(t, "admitted", r.admits(c.burst, from(alice)), c.burst)
			r.clock.Advance(c.every)
		}
	}
}

func TestASlidingWindowAgreesWithALogOfTimes(t *testing.T) {
	for seed := range uint64(60) {
		testwindow.Check(t, seed, func(count int) testwindow.Subject {
			l := window(count, testwindow.Period, admission.Sliding)
			l.Unit = "tokens"
			r := newRig(t, limits(l))
			return testwindow.Subject{Gates: []*admission.Gate{r.Gate}, Pass: r.clock.Advance}
		})
	}
}

func TestACalendarWindowEndsAtMidnightInItsZone(t *testing.T) {
	const day, week = 24 * time.Hour, 7 * 24 * time.Hour
	for _, c := range []struct {
		zone      string
		per       time.Duration
		from, end string
	}{
		{"", day, "2026-01-10T23:59:59Z", "2026-01-11T00:00:00Z"},
		{"Asia/Kathmandu", day, "2026-01-10T00:00:00+05:45", "2026-01-11T00:00:00+05:45"},
		{"Europe/Berlin", day, "2026-03-29T00:00:00+01:00", "2026-03-30T00:00:00+02:00"},     // 23 hours
		{"Europe/Berlin", day, "2026-10-25T00:00:00+02:00", "2026-10-26T00:00:00+01:00"},     // 25 hours
		{"America/Sao_Paulo", day, "2017-10-14T12:00:00-03:00", "2017-10-15T01:00:00-02:00"}, // no midnight
		{"America/Sao_Paulo", day, "2018-02-17T12:00:00-02:00", "2018-02-18T00:00:00-03:00"}, // 23:00 twice
		{"America/Havana", day, "2025-11-01T12:00:00-04:00", "2025-11-02T00:00:00-04:00"},    // midnight twice
		{"America/Havana", day, "2025-11-02T00:30:00-04:00", "2025-11-03T00:00:00-05:00"},
		{"Pacific/Apia", day, "2011-12-29T12:00:00-10:00", "2011-12-31T00:00:00+14:00"}, // no 30 December
		{"UTC", week, "2026-12-27T12:00:00Z", "2026-12-28T00:00:00Z"},
		{"UTC", week, "2026-12-28T00:00:00Z", "2027-01-04T00:00:00Z"},
		{"UTC", budget.Month, "2028-01-31T12:00:00Z", "2028-02-01T00:00:00Z"},
		{"UTC", budget.Month, "2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z"},
		{"Europe/Berlin", budget.Month, "2026-10-01T00:00:00+02:00", "2026-11-01T00:00:00+01:00"},
		{"America/New_York", budget.Month, "2040-12-15T00:00:00-05:00", "2041-01-01T00:00:00-05:00"},
	} {
		t.Run(c.zone+" "+c.from, func(t *testing.T) {
			l := window(3, c.per, admission.Calendar)
			l.Timezone = c.zone
			r := newRig(t, limits(l))
			until := func(text string) time.Duration {
				at, err := time.Parse(time.RFC3339, text)
				if err != nil {
					t.Fatal(err)
				}
				return at.Sub(r.clock.Now())
			}
			r.clock.Advance(until(c.from))
			want(t, "at first", r.admits(5, from(alice)), 3)
			want(t, "wait", r.ask(from(alice)).RetryAfter, until(c.end))
			r.clock.Advance(until(c.end) - 1)
			want(t, "just before the end", r.admits(5, from(alice)), 0)
			want(t, "a newcomer then", r.admits(5, from(bob)), 3)
			r.clock.Advance(1)
			want(t, "at the end", r.admits(5, from(alice))+r.admits(5, from(bob)), 6)
		})
	}
}

func TestChangingTheKindForgivesNobody(t *testing.T) {
	const day = 24 * time.Hour
	kinds := []admission.Limit{
		window(10, day, admission.Fixed), window(10, day, admission.Sliding), window(10, day, admission.Calendar),
		{Name: "w", By: admission.ByAddress, Rate: budget.Rate{Count: 10, Per: day}},
	}
	for _, before := range kinds {
		for _, after := range kinds {
			r := newRig(t, limits(before))
			r.admits(7, from(alice))
			r.update(limits(after))
			want(t, string(before.Kind+" to "+after.Kind), r.admits(10, from(alice)), 3)
			r.clock.Advance(2 * day)
			want(t, "two days later", r.admits(20, from(alice)), 10)
		}
	}
}
