package grpcguard

import (
	"context"
	"sync"

	"google.golang.org/grpc"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/keying"
)

// Identify charges the limits of the given identities. An error is a refusal, which the
// handler must return. Calls add up, charge each limit once, and are all or none: a refusal
// gives back what the earlier ones cost. Giving an identity again with a plan or a cost
// corrects its charge, also if the guard read it from the metadata.
//
// In an interceptor before the guard's, it notes the identities for the guard to charge.
func Identify(ctx context.Context, ids ...keying.Identity) error {
	if callOf(ctx) == nil {
		noteEarly(ctx, ids)
		return nil
	}
	if refuser, d := guardsOf(ctx).Identify(ids); !d.Admitted() {
		return refuser.check(d)
	}
	for c := range callOf(ctx).outwards {
		if err := c.reserveAgain(); err != nil {
			guardsOf(ctx).Undo()
			return err
		}
	}
	return nil
}

// earlyIdentities has a *guard.Early for each call that needs one, since Identify cannot
// add to its caller's context. The key is the Done channel of the call's own context.
var earlyIdentities sync.Map

// ownContext returns the context that grpc-go made for a call, whatever interceptors have
// derived from it. It returns nil outside a server.
func ownContext(ctx context.Context) context.Context {
	if stream, ok := grpc.ServerTransportStreamFromContext(ctx).(interface{ Context() context.Context }); ok {
		return stream.Context()
	}
	return nil
}

func noteEarly(ctx context.Context, ids []keying.Identity) {
	own := ownContext(ctx)
	if own == nil || own.Done() == nil {
		return
	}
	early, known := earlyIdentities.LoadOrStore(own.Done(), new(guard.Early))
	early.(*guard.Early).Add(ids)
	if !known {
		context.AfterFunc(own, func() { earlyIdentities.Delete(own.Done()) })
	}
}

// identifyAsTold charges what was given to Identify before the call came to c's guard.
func (c *call) identifyAsTold() engine.Decision {
	var ids []keying.Identity
	for outer := range c.outer.outwards {
		ids = append(ids, outer.Ticket.Told()...)
	}
	if own := ownContext(c.Context); own != nil {
		if early, ok := earlyIdentities.Load(own.Done()); ok {
			ids = append(ids, early.(*guard.Early).Identities()...)
		} else if own.Err() != nil { // they may have been dropped with the call
			return c.Ticket.Refuse(engine.Unavailable)
		}
	}
	if len(ids) == 0 {
		return engine.Decision{}
	}
	return c.Ticket.Tell(ids)
}

// Spend charges n to the limits whose unit is unit, all or none. An error is a refusal,
// which the handler must return. Calls add up, and stay spent until [Settle] corrects them.
//
// Two mistakes are refused as Internal, and logged once: a limit of the unit is by an
// identity that [Identify] has not supplied, or the route meters other units and no limit
// has this one.
func Spend(ctx context.Context, unit string, n int) error {
	refuser, d := guardsOf(ctx).Spend(unit, n)
	return refuser.check(d)
}

// Settle replaces what the call has spent of a unit with the actual amount. It gives
// back the rest of an estimate, or runs into debt. It works after the call has ended
// too. Only its first call counts, until the next [Spend].
func Settle(ctx context.Context, unit string, actual int) { guardsOf(ctx).Settle(unit, actual) }

// Refund gives back what the call has cost its limits by identity, as when the server has
// failed it. What it has cost the other limits stays spent, so that such calls are not free
// to send. For a unit, use [Settle]. Call Refund before the handler returns.
func Refund(ctx context.Context) { guardsOf(ctx).Refund() }

// Hold keeps the call's slots after its handler returns, for work that outlives an early
// answer, until done is called. Call Hold before the handler returns. Calling done again
// does nothing.
func Hold(ctx context.Context) (done func()) { return guardsOf(ctx).Hold() }

// Quotas returns what the call has left of each rate and window that it has met so far,
// shadowed ones too, in every guard from the innermost on.
func Quotas(ctx context.Context) []admission.Quota { return guardsOf(ctx).Quotas() }

// Fail spends the failure budgets that the call holds, whatever its status will be.
// Only the first verdict counts.
func Fail(ctx context.Context) { guardsOf(ctx).Reject() }

// Succeed gives back the failure budgets that the call holds, whatever its status
// will be. Call it as soon as the credential is known to be good, above all in a
// stream, which otherwise holds a token of each until it ends.
func Succeed(ctx context.Context) { guardsOf(ctx).Judge(false) }

// Release frees the call's slots in the guard-wide limits, so that a long stream
// does not crowd out short calls. It keeps those of the route's own limits, which is
// where streams should be capped.
//
// An auto limit needs no such call, since it knows a stream for one. Release takes
// the call out of its care altogether.
func Release(ctx context.Context) { guardsOf(ctx).Release() }
