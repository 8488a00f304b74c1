package caller

import (
	"iter"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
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

	// Of a quota that is spent, or 0 if the answer does not say.
	size   int
	period time.Duration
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
	mayHold := a.isRefusal() || a.status == http.StatusForbidden // as GitHub refuses
	if values := h["Retry-After"]; len(values) > 0 && mayHold {
		a.retryAfter, _ = timeUntil(values[0], h)
	}
	if age := h["Age"]; len(age) > 0 && age[0] != "0" {
		return a // a cache has kept it, so its quota is out of date, or somebody else's
	}
	for quota := range itemsOf(h["Ratelimit"]) {
		a.addQuota(quota, h)
	}
	for _, names := range [...][3]string{
		{"X-Ratelimit-Remaining", "X-Ratelimit-Reset", "X-Ratelimit-Limit"},
		{"Ratelimit-Remaining", "Ratelimit-Reset", "Ratelimit-Limit"},
	} {
		if remaining := h[names[0]]; len(remaining) > 0 {
			a.addQuota(item{remaining: remaining[0], seconds: first(h[names[1]]), size: first(h[names[2]])}, h)
		}
	}
	return a
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}

// An item is the text of one quota, or of its policy.
type item struct{ name, remaining, seconds, size, unit string }

// itemsOf reads `"api";r=7;t=3` of drafts 10 and 11, `"api";a=7;w=3` of draft 12, their
// policy `"api";q=10;w=5`, and the earlier `limit=10, remaining=7, reset=3`.
func itemsOf(lines []string) iter.Seq[item] {
	return func(yield func(item) bool) {
		for _, line := range lines[:min(len(lines), mostLines)] {
			if len(line) > longestLine {
				continue
			}
			between, within := ",", ";"
			if strings.Contains(line, "remaining=") {
				between, within, line = "\n", ",", strings.ReplaceAll(line, ";", ",") // it is one item
			}
			for text := range strings.SplitSeq(line, between) {
				if !yield(itemOf(text, within)) {
					return
				}
			}
		}
	}
}

func itemOf(text, separator string) (it item) {
	for parameter := range strings.SplitSeq(text, separator) {
		switch name, value, hasValue := strings.Cut(strings.TrimSpace(parameter), "="); {
		case !hasValue:
			it.name = strings.Trim(name, `"`)
		case name == "r" || name == "a" || name == "remaining":
			it.remaining = value
		case name == "t" || name == "w" || name == "reset":
			it.seconds = value
		case name == "q" || name == "limit":
			it.size = value
		case name == "qu":
			it.unit = value
		}
	}
	return it
}

// addQuota keeps the quota that has least left.
func (a *advice) addQuota(quota item, h http.Header) {
	n, isCount := countOf(quota.remaining)
	wait, isTime := timeUntil(quota.seconds, h)
	isTighter := !a.hasQuota || n < a.remaining || n == a.remaining && wait > a.reset
	if !isCount || !isTime || !isTighter {
		return
	}
	a.hasQuota, a.remaining, a.reset, a.size, a.period = true, n, wait, 0, 0
	if n > 0 {
		return
	}
	size, _, _ := strings.Cut(quota.size, ",") // early drafts list the policies after it
	a.size, _ = countOf(size)
	for policy := range itemsOf(h["Ratelimit-Policy"]) {
		countsCalls := policy.unit == "" || policy.unit == `"requests"`
		if countsCalls && quota.name != "" && strings.EqualFold(policy.name, quota.name) {
			a.size, _ = countOf(policy.size)
			a.period, _ = timeUntil(policy.seconds, h)
		}
	}
}

func countOf(text string) (_ int, ok bool) {
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if isCount := err == nil && n >= 0; !isCount {
		return 0, false
	}
	return int(min(n, math.MaxInt32)), true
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
	if sent := dateOf(first(h["Date"])); !sent.IsZero() && now.Sub(sent).Abs() > 2*time.Second {
		now = sent
	}
	return min(max(at.Sub(now), 0), longestBlock), true
}

type date struct {
	text string
	time time.Time
}

// lastDate saves a fifth of a call's cost: the answers of one second have the same Date.
var lastDate atomic.Pointer[date]

// dateOf reads a Date header, or returns the zero time.
func dateOf(text string) time.Time {
	if text == "" {
		return time.Time{}
	}
	if last := lastDate.Load(); last != nil && last.text == text {
		return last.time
	}
	at, err := http.ParseTime(text)
	if err == nil {
		lastDate.Store(&date{strings.Clone(text), at})
	}
	return at
}
