package accesslog

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// timeLayouts are the forms of a time. Go accepts a fraction after the seconds of each.
var timeLayouts = []string{
	"_2/Jan/2006:15:04:05 -0700",
	time.RFC3339,
	"2006-01-02T15:04:05Z0700",
	"2006-01-02 15:04:05Z07:00",
	"2006-01-02 15:04:05 -0700",
	"2006-01-02T15:04:05",
	"2006-01-02 15:04:05",
	"2006/01/02 15:04:05",
	"_2/Jan/2006:15:04:05",
}

var (
	errTime = errors.New("the time is not in a known form, such as 10/Oct/2025:13:55:36 +0000, RFC 3339 or Unix time")

	// A guard's clock spans 100 years.
	firstTime = time.Date(1990, 1, 1, 0, 0, 0, 0, time.UTC)
	lastTime  = time.Date(2089, 1, 1, 0, 0, 0, 0, time.UTC)
)

// A timeReader tries first the layout that fitted last. It remembers the latest
// whole seconds, each of which a busy log repeats many times, slightly out of order.
type timeReader struct {
	layout  int
	seconds map[string]time.Time
}

const rememberedSeconds = 64

// read takes a time with no zone as UTC. A precise one is finer than a second.
func (r *timeReader) read(text string) (_ time.Time, precise bool, _ error) {
	if t, ok := r.seconds[text]; ok {
		return t, false, nil
	}
	t, precise, ok := unixTime(text)
	for tries := 0; !ok && tries < len(timeLayouts); tries++ {
		var err error
		t, err = time.ParseInLocation(timeLayouts[r.layout], text, time.UTC)
		if err != nil {
			r.layout = (r.layout + 1) % len(timeLayouts)
		}
		ok, precise = err == nil, t.Nanosecond() != 0 || strings.Contains(text, ".")
	}
	switch {
	case !ok:
		return t, false, errTime
	case t.Before(firstTime) || !t.Before(lastTime):
		return t, false, errors.New("the time is before 1990 or after 2088")
	}
	if !precise {
		if len(r.seconds)%rememberedSeconds == 0 {
			r.seconds = map[string]time.Time{}
		}
		r.seconds[text] = t.UTC()
	}
	return t.UTC(), precise, nil
}

// unixTime reads seconds since 1970, or by their number of digits, milli-,
// micro- or nanoseconds.
func unixTime(text string) (_ time.Time, precise, ok bool) {
	whole, fraction, _ := strings.Cut(text, ".")
	if !isDigits(whole) {
		return time.Time{}, false, false
	}
	if strings.ContainsAny(fraction, "eE") {
		f, _ := strconv.ParseFloat(text, 64)
		whole, fraction, _ = strings.Cut(strconv.FormatFloat(f, 'f', -1, 64), ".")
	}
	n := min(len(whole), 10)
	if len(whole) > 19 || (len(whole)-n)%3 != 0 {
		return time.Time{}, false, false
	}
	seconds, err1 := strconv.ParseInt(whole[:n], 10, 64)
	nanos, err2 := strconv.ParseUint((whole[n:] + fraction + "000000000")[:9], 10, 32)
	return time.Unix(seconds, int64(nanos)), len(text) > n, err1 == nil && err2 == nil
}

func isDigits(s string) bool {
	for _, c := range []byte(s) {
		if c < '0' || c > '9' {
			return false
		}
	}
	return s != ""
}

const maxDuration = 7 * 24 * time.Hour

// readDuration reads a number of units, or a duration that spells its own.
// With a unit of 0, only the latter is read.
func readDuration(text string, unit time.Duration) (_ time.Duration, ok bool) {
	nanos, err := strconv.ParseFloat(text, 64)
	if err == nil {
		nanos, ok = math.Round(nanos*float64(unit)), unit != 0
	} else {
		d, err := time.ParseDuration(text)
		nanos, ok = float64(d), err == nil
	}
	if ok && nanos >= 0 && nanos <= float64(maxDuration) {
		return time.Duration(nanos), true
	}
	return 0, false
}
