package httpguard

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/fault"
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

func compileQuotaHeaders(names []QuotaHeaders, faults *fault.List) (styles quotaStyles) {
	known := map[QuotaHeaders]quotaStyles{XRateLimit: xStyle, IETFDraft11: draft11Style, IETFDraft12: draft12Style}
	for i, name := range names {
		if styles |= known[name]; known[name] == 0 {
			faults.Addf(fmt.Sprintf("quota_headers[%d]", i), "%.64q: want x-ratelimit, ietf-draft-11 or ietf-draft-12", name)
		}
	}
	if styles&ietfStyles == ietfStyles {
		faults.Addf("quota_headers", "the two drafts use the same header names; keep one")
	}
	return styles
}

// quotas holds the quotas of requests that have had no ticket to keep them.
var quotas = sync.Pool{New: func() any { return new(admission.Quota) }}

// describe puts q in the headers, unless an earlier stage or another guard has
// put a quota there that has less left. now is when it was measured, or 0 for
// just now.
func (s *rules) describe(w http.ResponseWriter, q *admission.Quota, now admission.Instant) {
	if q == nil || q.Size == 0 {
		return
	}
	h := w.Header()
	if s.headers&xStyle != 0 {
		if old := h[xRemaining]; len(old) == 0 || !isBelow(old[0], q.Remaining) {
			if now == 0 {
				now = s.guard.gate.Now()
			}
			h[xLimit] = sizes.value(int64(q.Size))
			h[xRemaining] = remainders.value(int64(q.Remaining))
			h[xReset] = resets.value(seconds(s.guard.wall.sinceEpoch(now) + q.Reset))
			h[xPolicy] = s.limitNames[q.Limit]
		}
	}
	if s.headers&ietfStyles != 0 {
		setIETF(h, q, s.headers)
	}
}

// numerals caches header values by number, since the same few recur, and making
// them anew would cost more than the decision. Responses share the slices, which
// is safe because Header's methods replace or extend a value and never edit it.
type numerals [1024]atomic.Pointer[numeral]

type numeral struct {
	n     int64
	value [1]string
}

var sizes, remainders, resets numerals

func (c *numerals) value(n int64) []string {
	slot := &c[uint64(n)%uint64(len(c))]
	e := slot.Load()
	if e == nil || e.n != n {
		e = &numeral{n, [1]string{strconv.FormatInt(n, 10)}}
		slot.Store(e)
	}
	return e.value[:]
}

func setIETF(h http.Header, q *admission.Quota, styles quotaStyles) {
	_, old, _ := strings.Cut(h.Get(ietfLevel), "=")
	if old, _, _ = strings.Cut(old, ";"); isBelow(old, q.Remaining) {
		return
	}
	level := `"%s";a=%d;w=%d`
	if styles&draft11Style != 0 {
		level = `"%s";r=%d;t=%d`
	}
	h.Set(ietfLevel, fmt.Sprintf(level, q.Limit, q.Remaining, seconds(q.Reset)))
	h.Set(ietfPolicy, fmt.Sprintf(`"%s";q=%d;w=%d`, q.Limit, q.Size, max(seconds(q.Period), 1)))
}

func isBelow(number string, n int) bool {
	if number == "" {
		return false // Atoi would allocate its error
	}
	parsed, err := strconv.Atoi(number)
	return err == nil && parsed < n
}

// A wallClock turns a gate's instants into Unix time. It looks at the system's
// clock once a second, since a look costs about as much as a decision.
type wallClock struct{ offset, expires atomic.Int64 }

func (c *wallClock) sinceEpoch(now admission.Instant) time.Duration {
	if int64(now) >= c.expires.Load() {
		c.offset.Store(time.Now().UnixNano() - int64(now))
		c.expires.Store(int64(now) + int64(time.Second))
	}
	return time.Duration(int64(now) + c.offset.Load())
}

func (styles quotaStyles) remove(h http.Header) {
	if styles&xStyle != 0 {
		delete(h, xLimit)
		delete(h, xRemaining)
		delete(h, xReset)
		delete(h, xPolicy)
	}
	if styles&ietfStyles != 0 {
		delete(h, ietfLevel)
		delete(h, ietfPolicy)
	}
}

// seconds rounds up.
func seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
