package grpcguard

import (
	"context"
	"slices"

	"google.golang.org/grpc"

	"github.com/weir/weir/internal/plan"
)

// Unary is a [grpc.UnaryServerInterceptor]. Put it before authentication, so that
// failure budgets see that fail. grpc-go has decoded the request by now; to refuse
// sooner, see [Guard.BeforeDecoding].
func (g *Guard) Unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (resp any, err error) {
	for c := range callOf(ctx).outwards {
		if c.guard == g && c.early.Swap(false) {
			return handler(ctx, req)
		}
	}
	err = g.serve(ctx, info.FullMethod, func(c *call) (err error) {
		if err := c.reserveBytes(req); err != nil {
			return err
		}
		resp, err = handler(c, req)
		c.conclude(resp, err)
		return err
	})
	return resp, err
}

// reserveBytes charges a unary call's request before its work, so that calls at once
// cannot overspend.
func (c *call) reserveBytes(req any) error {
	if !c.Ticket.Meters(plan.Bytes) {
		return nil
	}
	return c.reserve(c.guard.size(req))
}

// reserve notes only what it has charged, since conclude settles on that.
func (c *call) reserve(size int) error {
	d := c.Ticket.Reserve(plan.Bytes, size)
	if !d.Admitted() {
		size = 0
	}
	c.reserved.Store(int64(size))
	return c.check(d)
}

// reserveAgain charges it anew, to the identities and on the plans that are known now.
func (c *call) reserveAgain() error {
	size := int(c.reserved.Load())
	if size == 0 {
		return nil
	}
	c.Ticket.Settle(plan.Bytes, 0)
	return c.reserve(size)
}

// conclude takes what a unary call's handler has returned. A key that the response leaves
// with no bytes has its next call refused.
func (c *call) conclude(resp any, err error) {
	c.answered.Store(err == nil)
	if c.Ticket.Meters(plan.Bytes) {
		c.Ticket.Settle(plan.Bytes, int(c.reserved.Swap(0))+c.guard.size(resp))
	}
}

// BeforeDecoding returns a registrar whose services have their unary calls judged
// before the request is decompressed and decoded, which makes refusing a large one
// cheap. Give it to a generated Register function in place of the server.
//
// Such calls are judged before any interceptor runs, so interceptors do not see the
// refused ones, and [Guard.Unary] does not charge the others again. Streams are left
// to [Guard.Stream], which runs before decoding anyway.
func (g *Guard) BeforeDecoding(server grpc.ServiceRegistrar) grpc.ServiceRegistrar {
	return registrar{g, server}
}

type registrar struct {
	guard  *Guard
	server grpc.ServiceRegistrar
}

func (r registrar) RegisterService(desc *grpc.ServiceDesc, impl any) {
	guarded := *desc
	guarded.Methods = slices.Clone(desc.Methods)
	for i, m := range desc.Methods {
		guarded.Methods[i].Handler = r.guard.wrapMethod("/"+desc.ServiceName+"/"+m.MethodName, m.Handler)
	}
	r.server.RegisterService(&guarded, impl)
}

func (g *Guard) wrapMethod(method string, next grpc.MethodHandler) grpc.MethodHandler {
	return func(impl any, ctx context.Context, decode func(any) error, interceptor grpc.UnaryServerInterceptor) (resp any, err error) {
		err = g.serve(ctx, method, func(c *call) (err error) {
			c.early.Store(true)
			resp, err = next(impl, c, func(m any) error {
				if err := c.receiveRequest(decode, m); err != nil {
					return err
				}
				return c.reserveBytes(m)
			}, interceptor)
			c.conclude(resp, err)
			return err
		})
		return resp, err
	}
}
