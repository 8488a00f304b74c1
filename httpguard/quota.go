package httpguard

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/plan"
	"github.com/weir/weir/internal/request"
)

// QuotaHeaders names a family of response headers that describe a rate or a
// window: the one that refused the request, or else the one with least left.
type QuotaHeaders string

// The families. The two drafts use the same header names, so choose one.
const (
	// XRateLimit is X-RateLimit-Limit, -Remaining, -Reset (in Unix seconds)
	// and -Policy (the limit's name).
	XRateLimit QuotaHeaders = "x-ratelimit"

	// IETFDraft11 is RateLimit-Policy: "api";q=20;w=5 and RateLimit:
	// "api";r=7;t=3, of draft-ietf-httpapi-ratelimit-headers-11.
	IETFDraft11 QuotaHeaders = "ietf-draft-11"

	// IETFDraft12 is the same but for RateLimit: "api";a=7;w=3, of
	// draft-ietf-httpapi-ratelimit-headers-12.
	IETFDraft12 QuotaHeaders = "ietf-draft-12"
)

// quotaStyles is a set of QuotaHeaders.
type quotaStyles uint8

const (
	xStyle quotaStyles = 1 << iota
	draft11Style
	draft12Style

	ietfStyles = draft11Style | draft12Style
)

// The names are in canonical form, to index a Header with.
const (
	xLimit     = "X-Ratelimit-Limit"
	xRemaining = "X-Ratelimit-Remaining"
	xReset     = "X-Ratelimit-Reset"
	xPolicy    = "X-Ratelimit-Policy"
	ietfLevel  = "Ratelimit"
	ietfPolicy = "Ratelimit-Policy"
)

// The headers of each family, first the one that says what is left.
var (
	xFamily    = []string{xRemaining, xLimit, xReset, xPolicy}
	ietfFamily = []string{ietfLevel, ietfPolicy}
)

func compileQuotaHeaders(names []QuotaHeaders, faults *fault.List) (styles quotaStyles) {
	known := map[QuotaHeaders]quotaStyles{XRateLimit: xStyle, IETFDraft11: draft11Style, IETFDraft12: draft12Style}
	for i, name := range names {
		styles |= known[name]
		if known[name] == 0 {
			faults.Addf(fmt.Sprintf("quota_headers[%d]", i), "%.64q: want x-ratelimit, ietf-draft-11 or ietf-draft-12", name)
		}
	}
	if styles&ietfStyles == ietfStyles {
		faults.Addf("quota_headers", "the two drafts use the same header names; keep one")
	}
	return styles
}

// A quotaHeader is a guard's quota headers, which are written when the response begins.
// By then the request has met all its limits, and a reverse proxy has copied its
// upstream's headers.
type quotaHeader struct {
	measured  engine.Measured // at admission; a ticket knows better
	values    [6]string       // to save their allocations
	isDropped atomic.Bool     // for a refusal, which may be on another goroutine
	styles    quotaStyles
}

// sendQuota runs before the final header is sent.
func (w *writer) sendQuota(status int) {
	q := w.quota
	if q == nil || q.isDropped.Load() {
		return
	}
	if v := w.visit; v != nil && v.Ticket != (request.Ticket{}) {
		q.measured = v.Ticket.Quota()
	}
	h := w.Header()
	if status/100 == 3 {
		(q.styles & ietfStyles).remove(h) // a client might hold back the request that follows
		q.styles &^= ietfStyles
	}
	q.write(h, 0)
}

// sendQuotaIfSilent runs when the handler has returned, and the server may send a 200 itself.
func (w *writer) sendQuotaIfSilent() {
	if w.finalStatus() == 0 {
		w.sendQuota(http.StatusOK)
	}
}

// describeRefusal replaces the quota headers of all guards with those of a limit that
// has refused r, if it has a quota.
func (s *rules) describeRefusal(w http.ResponseWriter, r *http.Request, d engine.Decision, q engine.Measured) {
	for v := range visitOf(r).outwards {
		v.writer.dropQuota()
	}
	for w := w; w != nil; w = unwrap(w) { // a guard that gave no ticket is not among those
		if own, ok := w.(interface{ self() *writer }); ok {
			own.self().dropQuota()
		}
	}
	(xStyle | ietfStyles).remove(w.Header())
	if q.Size > 0 && q.Limit.Name == d.Limit {
		(&quotaHeader{measured: q, styles: s.headers}).write(w.Header(), d.RetryAfter)
	}
}

func (w *writer) dropQuota() {
	if w.quota != nil {
		w.quota.isDropped.Store(true)
	}
}

// write leaves one set of each family: its own, unless the handler or a guard further
// in has set one that has less left.
func (q *quotaHeader) write(h http.Header, wait time.Duration) {
	m := &q.measured
	setsX := q.styles&xStyle != 0 && m.Remaining <= keepTightest(h, xFamily)
	setsIETF := q.styles&ietfStyles != 0 && m.Remaining <= keepTightest(h, ietfFamily)
	if m.Size == 0 {
		return
	}
	// The values are built end to end, and cut from one string.
	var ends [4]int
	b, name := make([]byte, 0, 128), m.Limit.Name
	if setsX {
		for i, n := range [...]int64{int64(m.Size), int64(m.Remaining), seconds(time.Duration(m.At + m.Reset))} {
			b = strconv.AppendInt(b, n, 10)
			ends[i] = len(b)
		}
	}
	if setsIETF {
		left, window := "a", "w"
		if q.styles&draft11Style != 0 {
			left, window = "r", "t"
		}
		b = appendItem(b, name, left, m.Remaining, window, seconds(cmp.Or(wait, untilMore(m))))
		ends[3] = len(b)
		b = appendItem(b, name, "q", m.Size, "w", max(seconds(time.Duration(m.Period)), 1))
		b = appendUnit(b, m.Limit.Unit)
	}
	all, v := string(b), &q.values
	if setsX {
		v[0], v[1], v[2], v[3] = all[:ends[0]], all[ends[0]:ends[1]], all[ends[1]:ends[2]], name
		h[xLimit], h[xRemaining], h[xReset], h[xPolicy] = v[0:1:1], v[1:2:2], v[2:3:3], v[3:4:4]
	}
	if setsIETF {
		v[4], v[5] = all[ends[2]:ends[3]], all[ends[3]:]
		h[ietfLevel], h[ietfPolicy] = v[4:5:5], v[5:6:6]
	}
}

// appendItem appends "name";a=1;w=2 or the like.
func appendItem(b []byte, name, countKey string, count int, timeKey string, seconds int64) []byte {
	b = append(append(append(b, '"'), name...), '"', ';')
	b = strconv.AppendInt(append(append(b, countKey...), '='), int64(count), 10)
	return strconv.AppendInt(append(append(append(b, ';'), timeKey...), '='), seconds, 10)
}

// appendUnit appends what a limit counts, since a policy without that counts requests.
func appendUnit(b []byte, unit string) []byte {
	switch unit {
	case "":
		return b
	case plan.Bytes:
		unit = "content-bytes"
	}
	return append(append(append(b, `;qu="`...), unit...), '"')
}

// untilMore returns the time until the client has more of its quota than now.
// A window's tokens all come back at its end, and a bucket's one by one.
func untilMore(m *engine.Measured) time.Duration {
	if m.Limit.Terms.Rate.Count == 0 || m.Remaining == m.Size {
		return time.Duration(m.Reset)
	}
	others := float64(m.Size-m.Remaining-1) * float64(m.Period) / float64(m.Size)
	return time.Duration(max(m.Reset-int64(math.Ceil(others)), 1))
}

// remainingIn returns the least that a header of either family says is left, or
// the largest int if it does not say.
func remainingIn(level string) int {
	least := math.MaxInt
	for part := range strings.FieldsFuncSeq(level, func(r rune) bool { return r == ',' || r == ';' || r == ' ' }) {
		name, number, named := strings.Cut(part, "=")
		if !named && part[0] != '"' {
			name, number = "r", part
		}
		if name == "r" || name == "a" || name == "remaining" {
			if n, err := strconv.Atoi(number); err == nil {
				least = min(least, n)
			}
		}
	}
	return least
}

// keepTightest leaves at most one set of a family's headers, and returns what that says
// is left, or the largest int.
func keepTightest(h http.Header, family []string) int {
	levels := h[family[0]]
	if len(levels) == 0 {
		return math.MaxInt
	}
	tightest := 0
	for i, level := range levels {
		if remainingIn(level) < remainingIn(levels[tightest]) {
			tightest = i
		}
	}
	for _, name := range family {
		if values := h[name]; tightest < len(values) {
			h[name] = values[tightest : tightest+1]
		} else {
			delete(h, name)
		}
	}
	return remainingIn(levels[tightest])
}

func (styles quotaStyles) remove(h http.Header) {
	if styles&xStyle != 0 {
		for _, name := range xFamily {
			delete(h, name)
		}
	}
	if styles&ietfStyles != 0 {
		delete(h, ietfLevel)
		delete(h, ietfPolicy)
	}
}

// seconds rounds up.
func seconds(d time.Duration) int64 {
	return int64((min(d, math.MaxInt64-time.Second) + time.Second - 1) / time.Second)
}
