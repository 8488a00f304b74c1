package tcpguard

import (
	"context"
	"net"
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/keying"
)

func byIdentity(l *engine.Limit) bool { return l.Identity != "" }
func ofFailures(l *engine.Limit) bool { return l.Terms.Failures }

// enforces reports whether there is a limit of some kind that is not shadowed.
func (r *rules) enforces(kind func(*engine.Limit) bool) bool {
	return slices.ContainsFunc(r.gate.Limits(), func(l *engine.Limit) bool { return kind(l) && r.gate.Enforces(l) })
}

// Identify charges the limits of the identities given, all or none. Calls add
// up, and charge each limit once for a connection. After a refusal, say so to
// the client if the protocol has a way, and close the connection.
//
// Here and in this package's other functions, c is a connection from a guarded
// listener, or a wrapper that passes on its RemoteAddr or has a method
// NetConn() net.Conn. A connection with no guard is admitted, so that a handler
// also runs without one.
//
// A call that cannot be charged is refused: on a connection that is closed or has
// spent its token by [Fail], and on any other wrapper while a guard that limits
// identities or failures has live connections.
func Identify(c net.Conn, ids ...keying.Identity) admission.Decision {
	guarded, hidden := find(c)
	switch {
	case hidden && escapesCharge(c):
		return admission.Decision{Reason: admission.Unavailable}
	case guarded == nil:
		return admission.Decision{}
	case guarded.failed.Load() && guarded.rules.enforces(ofFailures):
		return admission.Decision{Reason: admission.RateLimited}
	}
	decision := guarded.ticket.Identify(ids...)
	guarded.mu.Lock()
	defer guarded.mu.Unlock()
	if guarded.ended && decision.Admitted() { // also under a policy with no identity to charge
		return admission.Decision{Reason: admission.Unavailable}
	}
	return decision
}

// Fail spends the token that c holds in each failure budget, after a wrong
// password for instance. Call it before c is closed: a connection that ends
// without a verdict has not failed. A connection holds one token, so a second
// failure closes it, with [ErrOverLimit].
func Fail(c net.Conn) {
	guarded, hidden := find(c)
	if hidden {
		escapesCharge(c)
	}
	if guarded == nil {
		return
	}
	guarded.ticket.Fail()
	again := guarded.failed.Swap(true)
	if again && guarded.rules.enforces(ofFailures) {
		_ = guarded.end(secondFailure, ErrOverLimit)
	}
}

// Succeed gives back the token that c holds in each failure budget. Call it
// after a login, or a long session keeps the token from the client's other
// connections. Only the first verdict counts.
func Succeed(c net.Conn) {
	if guarded, _ := find(c); guarded != nil {
		guarded.ticket.Succeed()
	}
}

// Hint returns what the sniffer made of c's first bytes. Without a sniffer it
// is the zero Hint.
func Hint(c net.Conn) admission.Hint {
	if guarded, _ := find(c); guarded != nil {
		return guarded.hint
	}
	return admission.Hint{}
}

// Context returns a context that is cancelled when c is closed on this side.
// Its cause is an [*admission.BrakeError] if the brake closed it, [ErrIdle] if
// the idle timeout did, [ErrDenied], [ErrBanned] or [ErrOverLimit] if the policy
// did, and otherwise [net.ErrClosed]. For a connection with no guard
// it is never cancelled.
func Context(c net.Conn) context.Context {
	if guarded, _ := find(c); guarded != nil {
		return guarded.ctx
	}
	return context.Background()
}
