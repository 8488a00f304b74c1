package grpcguard

import (
	"context"

	"github.com/weir/weir/keying"
)

// Identify charges the limits of the given identities. An error is a refusal,
// which the handler must return. Calls add up, and charge each limit once. Giving
// an identity again with a plan or a cost corrects its charge, also if the guard
// read it from the metadata.
func Identify(ctx context.Context, ids ...keying.Identity) error {
	refuser, d := guardsOf(ctx).Identify(ids)
	return refuser.check(d)
}

// Spend charges n to the limits whose unit is unit, all of a guard's or none. An
// error is a refusal, which the handler must return. Calls add up, and stay spent
// unless [Settle] corrects them.
func Spend(ctx context.Context, unit string, n int) error {
	checkUnit(ctx, unit)
	refuser, d := guardsOf(ctx).Spend(unit, n)
	return refuser.check(d)
}

// Settle replaces what the call has spent of a unit with the actual amount. It gives
// back the rest of an estimate, or runs into debt. It works after the call has ended
// too. Only its first call counts, until the next [Spend].
func Settle(ctx context.Context, unit string, actual int) {
	checkUnit(ctx, unit)
	guardsOf(ctx).Settle(unit, actual)
}

func checkUnit(ctx context.Context, unit string) {
	if c := callOf(ctx); c != nil && !guardsOf(ctx).Meters(unit) {
		c.rules.snapshot.Route(c.route.Name).CheckUnit(unit)
	}
}

// Fail spends the failure budgets that the call holds, whatever its status will be.
// Only the first verdict counts.
func Fail(ctx context.Context) { guardsOf(ctx).Judge(true) }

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
