package budget

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/tracker"
)

// A Rate is a count per period. Its text form is COUNT/PERIOD, such as "10/s",
// "5/min", "1000/h", "3/10s", "10GiB/d" or "50000/month". The zero Rate means that
// none is set. In a plan, a Count of [None] ("none") lifts the limit.
type Rate struct {
	Count int           // 1 to 2^50, or to the largest int if that is less
	Per   time.Duration // at most 366 days
}

// Month is a calendar month as the period of a calendar window. As a rate's it is
// the mean length of one.
const Month = tracker.Month

// PerSecond returns the rate n/s.
func PerSecond(n int) Rate { return Rate{n, time.Second} }

// PerMinute returns the rate n/m.
func PerMinute(n int) Rate { return Rate{n, time.Minute} }

// PerHour returns the rate n/h.
func PerHour(n int) Rate { return Rate{n, time.Hour} }

// units are the named periods, each printed by its first name.
var units = [...]struct {
	names  []string
	length time.Duration
}{
	{[]string{"month"}, Month}, {[]string{"d", "day"}, tracker.Day}, {[]string{"h", "hr", "hour"}, time.Hour}, {[]string{"m", "min", "minute"}, time.Minute},
	{[]string{"s", "sec", "second"}, time.Second}, {[]string{"ms"}, time.Millisecond},
	{[]string{"week", "w"}, tracker.Week},
}

func parseRate(s string) (Rate, error) {
	if strings.EqualFold(s, "none") {
		return Rate{Count: None}, nil
	}
	count, period, _ := strings.Cut(s, "/")
	count, shift := strings.TrimSpace(count), 0
	for i, size := range [...]string{"B", "KiB", "MiB", "GiB", "TiB"} {
		if number, ok := strings.CutSuffix(count, size); ok && (i > 0 || !strings.HasSuffix(number, "i")) {
			count, shift = strings.TrimSpace(number), 10*i
			break
		}
	}
	n, err := strconv.ParseUint(count, 10, 64)
	per := parsePeriod(strings.TrimSpace(period))
	switch {
	case err != nil || per <= 0:
		return Rate{}, fmt.Errorf("%.64q: want COUNT/PERIOD, such as 10/s, 5/m or 3/10s", s)
	case n < 1 || n > uint64(tracker.MaxCount)>>shift:
		return Rate{}, fmt.Errorf("%.64q: want a count from 1 to %d", s, tracker.MaxCount)
	}
	return Rate{int(n << shift), per}, nil
}

// parsePeriod returns 0 for bad input.
func parsePeriod(s string) time.Duration {
	name := strings.TrimLeft(s, "0123456789")
	n, err := strconv.ParseUint(cmp.Or(s[:len(s)-len(name)], "1"), 10, 16)
	name = strings.TrimSpace(name)
	for _, u := range units {
		if known := slices.Contains(u.names, name) || len(name) > 3 && slices.Contains(u.names, strings.TrimSuffix(name, "s")); known && err == nil {
			return time.Duration(min(n, uint64(math.MaxInt64/u.length))) * u.length
		}
	}
	d, _ := time.ParseDuration(s)
	return d
}

// String returns the text form, which is empty for the zero Rate.
func (r Rate) String() string {
	if r == (Rate{}) {
		return ""
	}
	if r == (Rate{Count: None}) {
		return "none"
	}
	for _, u := range units {
		switch n := r.Per / u.length; {
		case r.Per == u.length:
			return fmt.Sprintf("%d/%s", r.Count, u.names[0])
		case r.Per%u.length == 0 && n > 0 && n < 1<<16:
			return fmt.Sprintf("%d/%d%s", r.Count, int64(n), u.names[0])
		}
	}
	return fmt.Sprintf("%d/%v", r.Count, r.Per)
}

// MarshalText implements [encoding.TextMarshaler].
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. The count may end in B, KiB,
// MiB, GiB or TiB. The period is a unit (ms, s, m, h, d, w, or one written out, up to
// month), a whole number of one, or any other form that
// [time.ParseDuration] accepts. Empty text is the zero Rate.
func (r *Rate) UnmarshalText(text []byte) (err error) {
	*r = (Rate{})
	if len(text) > 0 {
		*r, err = parseRate(string(text))
	}
	return err
}
