package budget

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A Rate is a count per period. Its text form is COUNT/PERIOD, such as "10/s",
// "5/m", "1000/h", "50/d" or "3/10s". The zero Rate means that none is set.
type Rate struct {
	Count int           // 1 to 2,147,483,647
	Per   time.Duration // at most 366 days
}

// PerSecond returns the rate n/s.
func PerSecond(n int) Rate { return Rate{n, time.Second} }

// PerMinute returns the rate n/m.
func PerMinute(n int) Rate { return Rate{n, time.Minute} }

// PerHour returns the rate n/h.
func PerHour(n int) Rate { return Rate{n, time.Hour} }

const day = 24 * time.Hour

var units = [...]struct {
	name   string
	length time.Duration
}{{"d", day}, {"h", time.Hour}, {"m", time.Minute}, {"s", time.Second}, {"ms", time.Millisecond}}

func parseRate(s string) (Rate, error) {
	count, period, _ := strings.Cut(s, "/")
	n, err := strconv.ParseUint(strings.TrimSpace(count), 10, 64)
	per := parsePeriod(strings.TrimSpace(period))
	switch {
	case err != nil || per <= 0:
		return Rate{}, fmt.Errorf("%.64q: want COUNT/PERIOD, such as 10/s, 5/m or 3/10s", s)
	case n < 1 || n > 1<<31-1:
		return Rate{}, fmt.Errorf("%.64q: want a count from 1 to 2147483647", s)
	}
	return Rate{int(n), per}, nil
}

// parsePeriod returns 0 for bad input.
func parsePeriod(s string) time.Duration {
	for _, u := range units {
		number, ok := strings.CutSuffix(s, u.name)
		if ok && number == "" {
			return u.length
		}
		if n, err := strconv.ParseUint(number, 10, 16); ok && err == nil {
			return time.Duration(n) * u.length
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
	for _, u := range units {
		switch n := r.Per / u.length; {
		case r.Per == u.length:
			return fmt.Sprintf("%d/%s", r.Count, u.name)
		case r.Per%u.length == 0 && n > 0 && n < 1<<16:
			return fmt.Sprintf("%d/%d%s", r.Count, int64(n), u.name)
		}
	}
	return fmt.Sprintf("%d/%v", r.Count, r.Per)
}

// MarshalText implements [encoding.TextMarshaler].
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. The period is a unit (ms,
// s, m, h or d), a whole number of one, or any other form that
// [time.ParseDuration] accepts. Empty text is the zero Rate.
func (r *Rate) UnmarshalText(text []byte) (err error) {
	if *r = (Rate{}); len(text) > 0 {
		*r, err = parseRate(string(text))
	}
	return err
}
