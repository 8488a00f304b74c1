// Package grpcrefusal puts a refusal in gRPC's terms, for the guard and the proxy alike.
// It uses only the protocol's messages, so that the proxy links no gRPC.
package grpcrefusal

import (
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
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

func codeFor(reason engine.Reason) code.Code {
	switch reason {
	case engine.RateLimited, engine.ClientConcurrency, engine.Banned, engine.TooCostly, engine.TooLarge:
		return code.Code_RESOURCE_EXHAUSTED
	case engine.Denied, engine.DeniedCountry, engine.Malformed:
		return code.Code_PERMISSION_DENIED
	case engine.Uncharged:
		return code.Code_INTERNAL
	}
	return code.Code_UNAVAILABLE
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
	details := []proto.Message{info}
	if d.RetryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(d.RetryAfter)})
	}
	s := &status.Status{Code: int32(codeFor(d.Reason)), Message: message}
	for _, detail := range details {
		if packed, err := anypb.New(detail); err == nil {
			s.Details = append(s.Details, packed)
		}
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
	case r.wait == 0 && code.Code(r.Status.GetCode()) == code.Code_UNAVAILABLE:
		return "" // as under the brake: another server may take the call at once
	case r.wait == 0:
		value = doNotRetry
	case limited && wait >= time.Until(deadline):
		value = doNotRetry // or the client would sleep, and report its deadline in place of the reason
	}
	return value
}
