package httpguard

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
)

// A Refusal says why a request was turned away. It holds nothing of the
// client's, and is safe to show and to log.
type Refusal struct {
	// Status is 429 for a client over a limit, 503 when the server cannot take
	// the work, 403 for a denied address, 413 for a body over the cap, 400 for an
	// identity that cannot be read and 500 for a mistake of the program's.
	Status int

	// Reason's String is the problem body's code, which never changes.
	Reason admission.Reason

	Route string // empty outside any route
	Limit string // empty unless a limit refused

	// RetryAfter is the wait, rounded up to whole seconds and at most a day.
	// It is 0 when there is no telling, or waiting cannot help. The problem body has
	// the whole wait.
	RetryAfter time.Duration
}

const maxRetryAfter = 24 * time.Hour

func statusOf(reason admission.Reason) int {
	switch reason {
	case admission.RateLimited, admission.ClientConcurrency, admission.Banned, admission.TooCostly:
		return http.StatusTooManyRequests
	case admission.Denied, admission.DeniedCountry, admission.Sniffed:
		return http.StatusForbidden
	case admission.TooLarge:
		return http.StatusRequestEntityTooLarge
	case admission.Malformed:
		return http.StatusBadRequest
	case admission.TimedOut:
		return http.StatusRequestTimeout
	case admission.UnknownRoute, admission.Uncharged:
		return http.StatusInternalServerError
	}
	return http.StatusServiceUnavailable // overload, a global cap, a full table, the brake, a store that is down
}

// refuse answers a request that d refuses.
func (s *rules) refuse(w http.ResponseWriter, r *http.Request, rt *route, d engine.Decision, q engine.Measured) {
	reason := admission.Reason(d.Reason)
	refusal := Refusal{
		Status: statusOf(reason), Reason: reason, Route: rt.name, Limit: d.Limit,
		RetryAfter: time.Duration(seconds(min(d.RetryAfter, maxRetryAfter))) * time.Second,
	}
	guardsOf(r).Judge(false) // whatever its status, weir's own refusal is no failure
	abandonBody(w, r, visitOf(r))
	for v := range visitOf(r).outwards {
		if f := v.writer.flow; f != nil {
			f.free.Store(true)
		}
	}

	h := w.Header()
	if d.Limit != "" {
		s.describeRefusal(w, r, d, q)
	}
	if refusal.RetryAfter > 0 {
		h["Retry-After"] = []string{strconv.FormatInt(seconds(refusal.RetryAfter), 10)}
	}
	h["Cache-Control"] = []string{"no-store"}
	s.exposeToBrowser(h, r)

	if overflow := s.guard.overflow[rt.name]; overflow != nil && d.Limit != "" {
		overflow.ServeHTTP(w, r)
		return
	}
	if hook := s.guard.onRefuse; hook != nil {
		noted := &writer{ResponseWriter: w}
		hook(noted.exposed(), r, refusal)
		if noted.finalStatus() != 0 {
			return
		}
	}
	delete(h, "Content-Length") // a handler may have set it before it called Identify
	h["Content-Type"] = []string{"application/problem+json"}
	w.WriteHeader(refusal.Status)
	_, _ = w.Write(refusal.problem(d.RetryAfter))
}

// exposeToBrowser lets a page that may read the refusal read its headers too.
func (s *rules) exposeToBrowser(h http.Header, r *http.Request) {
	const allowOrigin = "Access-Control-Allow-Origin"
	origin := r.Header["Origin"]
	switch {
	case len(origin) == 0:
		return
	case h[allowOrigin] != nil:
	case slices.Contains(s.origins, origin[0]):
		h.Set(allowOrigin, origin[0])
		h.Set("Access-Control-Allow-Credentials", "true")
		h.Add("Vary", "Origin")
	case slices.Contains(s.origins, "*"):
		h.Set(allowOrigin, "*")
	default:
		return
	}
	h.Add("Access-Control-Expose-Headers",
		"Retry-After, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, X-RateLimit-Policy, RateLimit, RateLimit-Policy")
}

// problem returns the RFC 9457 body. Nothing in it needs escaping, since the
// policy's names are checked.
func (f Refusal) problem(wait time.Duration) []byte {
	const types = "https://iana.org/assignments/http-problem-types#"
	kind := "about:blank"
	if f.Status == http.StatusTooManyRequests {
		kind = types + "quota-exceeded"
	} else if f.Limit != "" {
		kind = types + "temporary-reduced-capacity"
	}
	b := make([]byte, 0, 256)
	add := func(parts ...string) {
		for _, part := range parts {
			b = append(b, part...)
		}
	}
	add(`{"type":"`, kind, `","title":"`, http.StatusText(f.Status), `","status":`)
	b = strconv.AppendInt(b, int64(f.Status), 10)
	add(`,"code":"`, f.Reason.String(), `"`)
	if f.Limit != "" {
		add(`,"limit":"`, f.Limit, `","violated-policies":["`, f.Limit, `"]`)
	}
	if f.RetryAfter > 0 {
		add(`,"retry_after":`)
		b = strconv.AppendInt(b, seconds(wait), 10)
	}
	return append(b, "}\n"...)
}
