package tracker

import (
	"cmp"
	"math"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/fault"
)

// The bounds of a limit's numbers. A count is exact in a float64, as Redis needs.
const (
	MaxCount  int64 = min(1<<50, math.MaxInt)
	MaxSlots        = math.MaxInt32
	MaxPeriod       = 366 * 24 * time.Hour
)

// Rate has the fields of budget.Rate.
type Rate struct {
	Count int
	Per   time.Duration
}

// Reserve has the fields of budget.Reserve.
type Reserve struct {
	Percent int
	Count   int
}

// Of returns the part of size that is reserved, rounded up.
func (r Reserve) Of(size int64) int64 {
	if size == 0 {
		return 0
	}
	return (size*int64(r.Percent)+99)/100 + int64(r.Count)
}

// Terms are a limit's numbers as its author gave them.
type Terms struct {
	Rate, Window Rate
	Burst        int
	Concurrency  int
	Reserve      Reserve
	Failures     bool
	Ban          time.Duration

	Kind Kind           // of a Window; by default Fixed
	Zone *time.Location // of a Calendar
}

// A Spec is checked Terms, in the form that judging needs. It is immutable. A
// tracker may be used with different specs, one after another or side by side.
type Spec struct {
	pace
	per                 int64 // the period as it was given
	size, sizeReserve   int64 // the burst, or a window's count
	slots, slotsReserve uint32
	failures            bool
	uncapped            bool // no slots means that the plan lifts its limit's cap
	ban                 int64
	base                pace // of the limit itself, if this is one of its variants
	onRow               pace // before Lower: no tenant's setting may put a shared row in debt for long
	reserve             Reserve
}

// Compile checks the terms. Its faults name settings as the policy file does.
func (t Terms) Compile() (Spec, error) {
	if err := t.check(); err != nil {
		return Spec{}, err
	}
	s := Spec{slots: uint32(t.Concurrency), failures: t.Failures, ban: int64(t.Ban), reserve: t.Reserve}
	switch {
	case t.Rate.Count > 0:
		s.per, s.size = int64(t.Rate.Per), int64(cmp.Or(t.Burst, t.Rate.Count))
		s.pace = bucketPace(s.per, int64(t.Rate.Count))
	case t.Window.Count > 0:
		s.per, s.size = int64(t.Window.Per), int64(t.Window.Count)
		s.kind, s.period = cmp.Or(t.Kind, Fixed), s.per
		if s.kind == Calendar {
			s.days = &Days{Period: t.Window.Per, Zone: cmp.Or(t.Zone, time.UTC)}
		}
	}
	s.base, s.onRow = s.pace, s.pace
	s.sizeReserve, s.slotsReserve = t.Reserve.Of(s.size), uint32(t.Reserve.Of(int64(s.slots)))

	var faults fault.List
	if s.kind == Bucket && s.size > s.most() {
		faults.Addf("burst", "%d takes over 100 years to refill at this rate; lower the burst or raise the rate", s.size)
	}
	if s.size > 0 && s.sizeReserve >= s.size {
		faults.Addf("reserve", "takes all %d of the limit's tokens, once rounded up; leave normal traffic at least one", s.size)
	}
	if s.slots > 0 && s.slotsReserve >= s.slots {
		faults.Addf("reserve", "takes all %d of the limit's concurrency slots, once rounded up; leave normal traffic at least one", s.slots)
	}
	return s, faults.Err()
}

func (t Terms) check() error {
	var faults fault.List
	count := func(setting string, n int, most int64) {
		if n < 0 || int64(n) > most {
			faults.Addf(setting, "%d is out of range; want 1 to %d", n, most)
		}
	}
	rate := func(setting string, r Rate) bool {
		if r == (Rate{}) {
			return false
		}
		if r.Count < 1 || int64(r.Count) > MaxCount {
			faults.Addf(setting, "a count of %d is out of range; want 1 to %d", r.Count, MaxCount)
		}
		if r.Per <= 0 || r.Per > MaxPeriod {
			faults.Addf(setting, "a period of %v is out of range; want more than 0 and at most 366 days", r.Per)
		}
		return true
	}
	bucket, window := rate("rate", t.Rate), rate("window", t.Window)
	count("burst", t.Burst, MaxCount)
	count("concurrency", t.Concurrency, MaxSlots)
	switch per := t.Window.Per; {
	case t.Kind == Calendar && window && per != Day && per != Week && per != Month:
		faults.Addf("window", "a calendar has no period of %v; want a day, a week or a month, such as 50000/month", per)
	case t.Kind != Calendar && per == Month:
		faults.Addf("window", "months differ in length; add kind: calendar, or write 30d")
	}
	switch {
	case bucket && window:
		faults.Addf("window", "the limit has a rate too; keep one, or make two limits")
	case !bucket && !window && t.Concurrency == 0:
		faults.Addf("", "limits nothing; give it a rate, a window or a concurrency")
	case !bucket && t.Burst != 0:
		faults.Addf("burst", "%d has no rate to go with; add a rate, or remove the burst", t.Burst)
	}
	if !bucket && !window && t.Failures {
		faults.Addf("charge", "failure needs a rate or a window for failures to spend")
	}
	switch {
	case t.Ban < 0 || t.Ban > MaxPeriod:
		faults.Addf("ban", "%v is out of range; want at most 366 days", t.Ban)
	case t.Ban > 0 && !bucket && !window:
		faults.Addf("ban", "needs a rate or a window for a key to pass")
	}
	switch r := t.Reserve; {
	case r.Percent != 0 && r.Count != 0:
		faults.Addf("reserve", "has both a percentage and a count; keep one")
	case r.Percent < 0 || r.Percent > 99:
		faults.Addf("reserve", "%d%% is out of range; want 1%% to 99%%", r.Percent)
	default:
		count("reserve", r.Count, MaxSlots)
	}
	return faults.Err()
}

// Use gives a calendar its clock.
func (s *Spec) Use(c *clock.Clock) {
	if s.days != nil {
		s.days.Clock = c
	}
}

// Kind returns how the spec's tokens come back.
func (s *Spec) Kind() Kind { return s.kind }

// WithoutSlots returns s for a limit whose concurrency is capped elsewhere.
func (s Spec) WithoutSlots() Spec {
	s.slots, s.slotsReserve = 0, 0
	return s
}

// Limits reports whether the spec can refuse anything.
func (s *Spec) Limits() bool { return s.period != 0 || s.slots != 0 }

// Holds reports whether an admitted request keeps something until it settles.
func (s *Spec) Holds() bool { return s.slots != 0 || s.failures }

// Failures reports whether only failures spend tokens.
func (s *Spec) Failures() bool { return s.failures }

// MaxCost returns the largest cost that the spec can ever admit.
func (s *Spec) MaxCost(critical bool) int {
	if s.period == 0 || s.failures {
		return math.MaxInt
	}
	size, _ := s.allowance(critical)
	return int(size)
}

func (s *Spec) allowance(critical bool) (size int64, slots uint32) {
	if critical {
		return s.size, s.slots
	}
	return s.size - s.sizeReserve, s.slots - s.slotsReserve
}
