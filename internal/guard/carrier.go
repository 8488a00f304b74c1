package guard

import (
	"context"
	"sync/atomic"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/request"
)

// A Carrier is the context of an admitted request. It holds the request's
// ticket, and is cancelled when the brake stops the request's work.
//
// The brake hears of the context when somebody first asks whether it is done, so
// a handler that never asks pays nothing. It is cancelled all the same by a stop
// that came before that.
type Carrier struct {
	context.Context // as the request came
	Ticket          request.Ticket

	stoppable atomic.Pointer[context.Context]
	joined    atomic.Int32 // users besides the first; -1 once all have left
	held      atomic.Bool
}

func (c *Carrier) cancellable() context.Context {
	if !c.Ticket.Needs(engine.NeedContext) {
		return c.Context
	}
	if c.stoppable.Load() == nil {
		ctx := c.Ticket.Context(c.Context)
		if c.Ticket.Ended() {
			var cancel context.CancelFunc
			ctx, cancel = context.WithCancel(ctx)
			cancel()
		}
		c.stoppable.CompareAndSwap(nil, &ctx)
	}
	return *c.stoppable.Load()
}

// Done implements [context.Context].
func (c *Carrier) Done() <-chan struct{} { return c.cancellable().Done() }

// Err implements [context.Context].
func (c *Carrier) Err() error { return c.cancellable().Err() }

// Value implements [context.Context]. It is also how package context finds the
// cause of a cancellation, which it does only after Done or Err.
func (c *Carrier) Value(key any) any {
	if key == (carrierKey{}) {
		return c
	}
	if ctx := c.stoppable.Load(); ctx != nil {
		return (*ctx).Value(key)
	}
	return c.Context.Value(key)
}

type carrierKey struct{}

// TicketOf returns the ticket of ctx's innermost carrier, or the zero Ticket.
func TicketOf(ctx context.Context) request.Ticket {
	if c, ok := ctx.Value(carrierKey{}).(*Carrier); ok {
		return c.Ticket
	}
	return request.Ticket{}
}

// ClassOf returns the class of ctx's request, from the innermost guard that gives it one.
func ClassOf(ctx context.Context) overload.Class {
	for {
		c, ok := ctx.Value(carrierKey{}).(*Carrier)
		if !ok {
			return overload.Normal
		}
		if class, isGiven := c.Ticket.Class(); isGiven {
			return class
		}
		ctx = c.Context
	}
}

// String keeps a printed context from showing the request.
func (c *Carrier) String() string { return "weir.Context" }

// Join adds a user of the ticket, unless that has ended. A carrier starts with
// one user.
func (c *Carrier) Join() bool {
	for n := c.joined.Load(); n >= 0; n = c.joined.Load() {
		if c.joined.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// Leave ends the ticket when its last user leaves.
func (c *Carrier) Leave() {
	if c.joined.Add(-1) < 0 {
		c.Ticket.Done()
	}
}

// IsHeld reports whether the handler has called Hold.
func (c *Carrier) IsHeld() bool { return c.held.Load() }
