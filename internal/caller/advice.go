package caller

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// longestBlock bounds what any header can ask for. After it, one call finds out more.
const longestBlock = 5 * time.Minute

// No more of a RateLimit header is read than this. A client accepts 10 MB of headers.
const mostLines, longestLine = 8, 2 << 10

// advice is what an answer says about the calls that are to follow.
type advice struct {
	status     int           // 0 if there was no answer
	retryAfter time.Duration // 0 if it does not say

	hasQuota  bool
	remaining int
	reset     time.Duration // until there is more
}

func (a *advice) isRefusal() bool {
	return a.status == http.StatusTooManyRequests || a.status == http.StatusServiceUnavailable
}

func (a *advice) isSuccess() bool { return a.status != 0 && a.status < 500 && !a.isRefusal() }

// adviceOf reads an answer, which may be nil. It skips what it cannot understand.
func adviceOf(resp *http.Response) (a advice) {
	if resp == nil {
		return a
	}
	h := resp.Header
	a.status = resp.StatusCode
	if values := h["Retry-After"]; len(values) > 0 && a.isRefusal() {
		a.retryAfter, _ = timeUntil(values[0], h)
	}
	if age := h["Age"]; len(age) > 0 && age[0] != "0" {
		return a // a cache has kept it, so its quota is out of date, or somebody else's
	}
	for i, line := range h["Ratelimit"] {
		if i < mostLines && len(line) <= longestLine {
			a.addItems(line, h)
		}
	}
	for _, names := range [...][2]string{{"X-Ratelimit-Remaining", "X-Ratelimit-Reset"}, {"Ratelimit-Remaining", "Ratelimit-Reset"}} {
		if remaining := h[names[0]]; len(remaining) > 0 {
			a.addQuota(remaining[0], h.Get(names[1]), h)
		}
	}
	return a
}

// addItems reads `"api";r=7;t=3` of drafts 10 and 11, `"api";a=7;w=3` of draft 12, and
// the earlier `limit=10, remaining=7, reset=3`.
func (a *advice) addItems(line string, h http.Header) {
	separator := ","
	if strings.Contains(line, "remaining=") {
		separator = "\n" // it is one item
	}
	for item := range strings.SplitSeq(line, separator) {
		var remaining, reset string
		for parameter := range strings.FieldsFuncSeq(item, func(r rune) bool { return r == ';' || r == ',' }) {
			switch name, value, _ := strings.Cut(strings.TrimSpace(parameter), "="); name {
			case "r", "a", "remaining":
				remaining = value
			case "t", "w", "reset":
				reset = value
			}
		}
		a.addQuota(remaining, reset, h)
	}
}

// addQuota keeps the quota that has least left.
func (a *advice) addQuota(remaining, reset string, h http.Header) {
	left, err := strconv.ParseFloat(strings.TrimSpace(remaining), 64)
	wait, ok := timeUntil(reset, h)
	if isCount := err == nil && left >= 0; !isCount || !ok {
		return
	}
	n := int(min(left, math.MaxInt32))
	if !a.hasQuota || n < a.remaining || n == a.remaining && wait > a.reset {
		a.hasQuota, a.remaining, a.reset = true, n, wait
	}
}

// timeUntil reads seconds from now, Unix time in seconds or milliseconds, or a date.
func timeUntil(text string, h http.Header) (_ time.Duration, ok bool) {
	text = strings.TrimSpace(text)
	n, err := strconv.ParseFloat(text, 64)
	var at time.Time
	switch {
	case err != nil:
		at, err = http.ParseTime(text)
		if err != nil {
			at, err = time.Parse(time.RFC3339, text)
		}
	case n < 0 || math.IsNaN(n):
		return 0, false
	case n < 1e8 || n > 1e14:
		return time.Duration(min(n, longestBlock.Seconds()) * float64(time.Second)), true
	case n < 1e11:
		at = time.UnixMilli(int64(n * 1000))
	default:
		at = time.UnixMilli(int64(n))
	}
	if err != nil {
		return 0, false
	}
	// The host's own clock counts, if it differs by more than Date's rounding explains.
	now := time.Now()
	if date := h["Date"]; len(date) > 0 {
		if sent, err := http.ParseTime(date[0]); err == nil && now.Sub(sent).Abs() > 2*time.Second {
			now = sent
		}
	}
	return min(max(at.Sub(now), 0), longestBlock), true
}
