// Package grpcrefusal puts a refusal in gRPC's terms, for the guard and the proxy alike.
package grpcrefusal

import (
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir/internal/engine"
)

const (
	// PushbackKey names the trailer that a client's retry policy obeys.
	PushbackKey = "grpc-retry-pushback-ms"
	doNotRetry  = "-1"

	// longestPushback fits the 32 bits in which clients read it, with its jitter.
	longestPushback = math.MaxInt32 / 2 * time.Millisecond
)

// A Refusal is a decision as a client is told of it.
type Refusal struct {
	Status *status.Status
	wait   time.Duration
}

func codeFor(reason engine.Reason) codes.Code {
	switch reason {
	case engine.RateLimited, engine.ClientConcurrency, engine.Banned, engine.TooCostly, engine.TooLarge:
		return codes.ResourceExhausted
	case engine.Denied, engine.DeniedCountry, engine.Malformed:
		return codes.PermissionDenied
	case engine.Uncharged:
		return codes.Internal
	}
	return codes.Unavailable
}

// New returns the refusal for d.
func New(d engine.Decision) Refusal {
	message := "refused: " + d.Reason.String()
	info := &errdetails.ErrorInfo{Domain: "weir", Reason: strings.ToUpper(d.Reason.String())}
	switch {
	case d.Limit != "":
		message += ", by limit " + d.Limit
		info.Metadata = map[string]string{"limit": d.Limit}
	case d.Reason == engine.Malformed:
		message += ", since the metadata has several values for one identity"
	}
	details := []protoadapt.MessageV1{info}
	if d.RetryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(d.RetryAfter)})
	}
	s := status.New(codeFor(d.Reason), message)
	if detailed, err := s.WithDetails(details...); err == nil {
		s = detailed
	}
	return Refusal{s, d.RetryAfter}
}

// Pushback returns the trailer's value for a call with the given deadline, or "" for none.
func (r Refusal) Pushback(deadline time.Time, limited bool) string {
	// Clients add no jitter to a pushback, and would all return at once.
	wait := min(r.wait, longestPushback)
	wait += rand.N(wait/10+1) + time.Millisecond //nolint:gosec // nothing depends on its being hard to guess
	value := strconv.FormatInt(wait.Milliseconds(), 10)

	switch {
	case r.wait == 0 && r.Status.Code() == codes.Unavailable:
		return "" // as under the brake: another server may take the call at once
	case r.wait == 0:
		value = doNotRetry
	case limited && wait >= time.Until(deadline):
		value = doNotRetry // or the client would sleep, and report its deadline in place of the reason
	}
	return value
}
