package grpcguard

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/endpoint"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/internal/request"
)

// A call is an admitted call's way through one guard, and is its context. It is
// never reused, because the handler's goroutines may keep it.
type call struct {
	guard.Carrier
	outer *call // the one further out, of any guard
	guard *Guard
	rules *rules
	route *Route

	refusal  atomic.Pointer[refusal] // the latest since admission
	answered atomic.Bool             // it has a response, or its stream has sent a message
	early    atomic.Bool             // admitted before decoding, and has yet to meet Unary
	reserved atomic.Int64            // the bytes of a unary call's request
}

type callKey struct{}

func (c *call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Carrier.Value(key)
}

// callOf returns the innermost call of ctx, or nil.
func callOf(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// outwards yields c, which may be nil, and the calls around it.
func (c *call) outwards(yield func(*call) bool) {
	for ; c != nil; c = c.outer {
		if !yield(c) {
			return
		}
	}
}

func guardsOf(ctx context.Context) guard.Chain[*call] { return callOf(ctx).outwards }

// Carried implements [guard.Guarded].
func (c *call) Carried() (request.Ticket, *guard.Carrier) { return c.Ticket, &c.Carrier }

// serve runs handle if the call is admitted, and settles the call by its error.
func (g *Guard) serve(ctx context.Context, method string, handle func(*call) error) error {
	r := g.core.Rules.Load()
	c := &call{outer: callOf(ctx), guard: g, rules: r, route: r.Route(method)}
	in := engine.Input{Addr: g.client(ctx, r), Route: c.route.Name, Endpoint: endpoint.Request{Name: method}, Class: engine.AsUnchecked, Keep: true}
	var d engine.Decision
	c.Context = ctx
	c.Ticket, d = request.Admit(ctx, r.snapshot, &in, nil)
	defer c.Leave()

	if d.Admitted() {
		d = c.identifyByMetadata()
	}
	if d.Admitted() && c.Ticket.Needs(engine.NeedIdentity) {
		d = c.identifyAsTold()
	}
	if err := c.check(d); err != nil {
		guardsOf(c).Undo()
		c.refusal.Load().pushBack(ctx)
		return err
	}
	panicked := true
	defer func() {
		if panicked {
			c.Ticket.Judge(true)
			c.Ticket.Report(engine.ServerError)
		}
	}()
	err := handle(c)
	panicked = false
	return c.finish(err)
}

// check returns the error for a decision that refuses. Otherwise it returns nil, and c
// may be nil.
func (c *call) check(d engine.Decision) error {
	if d.Admitted() {
		return nil
	}
	guardsOf(c).Judge(false) // whatever its code, weir's own refusal is no failure
	r := newRefusal(d)
	c.refusal.Store(r)
	return r.err
}

// finish takes the handler's error, and returns the one for the client.
func (c *call) finish(err error) error {
	code, gone := codeOf(err), c.Context.Err() != nil
	if gone {
		c.Ticket.Abandon()
	}
	if code == codes.Canceled && c.braked() {
		err = c.check(engine.Decision{Reason: engine.Braked})
		code = codeOf(err)
	}
	if r := c.refusal.Load(); r != nil && code == codeOf(r.err) {
		r.pushBack(c.Context)
	}
	if c.Ticket.Needs(engine.NeedVerdict) {
		// Leaving before any answer is a failure, or a short deadline would make each
		// guess free. After one, it is how streams usually end.
		leftEarly := gone && !c.answered.Load()
		fails := slices.Contains(c.route.FailureCodes, Code(code))
		if isRejection := code == codes.Unauthenticated || code == codes.PermissionDenied; fails && isRejection {
			c.Ticket.Reject()
		} else {
			c.Ticket.Judge(fails || leftEarly)
		}
	}
	c.Ticket.Report(outcomeOf(code))
	return err
}

// braked reports whether the brake has stopped the call's work.
func (c *call) braked() bool {
	if !c.Ticket.Needs(engine.NeedContext) || c.Err() == nil {
		return false
	}
	_, ok := errors.AsType[*admission.BrakeError](context.Cause(c))
	return ok
}

// receiveRequest reads a call's only message. grpc-go cannot interrupt a read, so a
// client that holds the message back loses its slots first, and its call when the
// read ends.
func (c *call) receiveRequest(receive func(any) error, m any) error {
	upload := guard.NewUploadWait(c.Ticket)
	upload.Begin()
	if err := c.receiveInTime(receive, m); err != nil {
		upload.End()
		return err
	}
	return c.check(upload.Complete())
}

func (c *call) receiveInTime(receive func(any) error, m any) error {
	if c.rules.ReceiveTimeout == budget.None {
		return receive(m)
	}
	timer := time.AfterFunc(c.rules.ReceiveTimeout, func() {
		c.Ticket.Refuse(engine.TimedOut)
		c.Ticket.Done()
	})
	err := receive(m)
	if !timer.Stop() {
		return c.check(engine.Decision{Reason: engine.TimedOut})
	}
	return err
}

// codeOf returns the code that grpc-go will send for a handler's error.
func codeOf(err error) codes.Code {
	s, ok := status.FromError(err)
	if !ok {
		s = status.FromContextError(err)
	}
	return s.Code()
}

func outcomeOf(code codes.Code) engine.Outcome {
	switch code {
	case codes.OK:
		return engine.OK
	case codes.Unknown, codes.DeadlineExceeded, codes.Internal, codes.Unavailable, codes.DataLoss:
		return engine.ServerError
	}
	return engine.ClientError
}
