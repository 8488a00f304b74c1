package grpcguard

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/grpcrefusal"
)

// A refusal is the error that a handler gets, with what its client is told.
type refusal struct {
	err  error
	told grpcrefusal.Refusal
}

func newRefusal(d engine.Decision) *refusal {
	told := grpcrefusal.New(d)
	return &refusal{status.ErrorProto(told.Status), told}
}

// pushBack sets the trailer that a client's retry policy obeys. It must be called
// once at most, since clients take two values to forbid a retry.
func (r *refusal) pushBack(ctx context.Context) {
	if value := r.told.Pushback(ctx.Deadline()); value != "" {
		_ = grpc.SetTrailer(ctx, metadata.MD{grpcrefusal.PushbackKey: {value}}) // fails only if the call has ended
	}
}
