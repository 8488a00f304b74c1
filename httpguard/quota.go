package httpguard

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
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

// tighten describes q in the headers, unless an earlier stage or another guard has
// described a quota there that has less left.
func (styles quotaStyles) tighten(w http.ResponseWriter, q *admission.Quota) {
	if styles == 0 || q.Size == 0 {
		return
	}
	h := w.Header()
	if styles&xStyle != 0 {
		if old := h[xRemaining]; len(old) == 0 || !isBelow(old[0], q.Remaining) {
			setXRateLimit(h, q)
		}
	}
	if styles&ietfStyles != 0 {
		_, old, _ := strings.Cut(h.Get(ietfLevel), "=")
		if old, _, _ = strings.Cut(old, ";"); !isBelow(old, q.Remaining) {
			level := `"%s";a=%d;w=%d`
			if styles&draft11Style != 0 {
				level = `"%s";r=%d;t=%d`
			}
			h.Set(ietfLevel, fmt.Sprintf(level, q.Limit, q.Remaining, seconds(q.Reset)))
			h.Set(ietfPolicy, fmt.Sprintf(`"%s";q=%d;w=%d`, q.Limit, q.Size, max(seconds(q.Period), 1)))
		}
	}
}

func isBelow(number string, n int) bool {
	parsed, err := strconv.Atoi(number)
	return err == nil && parsed < n
}

// setXRateLimit cuts the values from one string and one array, in two
// allocations where Header.Set and strconv.Itoa would make eleven.
func setXRateLimit(h http.Header, q *admission.Quota) {
	var buf [64]byte
	digits := strconv.AppendInt(buf[:0], int64(q.Size), 10)
	i := len(digits)
	digits = strconv.AppendInt(digits, int64(q.Remaining), 10)
	j := len(digits)
	text := string(strconv.AppendInt(digits, time.Now().Add(q.Reset+time.Second-1).Unix(), 10))
	values := []string{text[:i], text[i:j], text[j:], q.Limit}
	h[xLimit], h[xRemaining], h[xReset], h[xPolicy] = values[0:1:1], values[1:2:2], values[2:3:3], values[3:4:4]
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
