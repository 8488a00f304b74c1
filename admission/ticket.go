package admission

import (
	"context"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/request"
	"github.com/weir/weir/keying"
)

// A Ticket stands for an admitted request. It is a small value whose copies
// are the same ticket, and it is safe for concurrent use.
//
// After Done a ticket can charge nothing, so a stage that might have had a limit
// to charge is refused as Unavailable. Its other methods then do nothing, except
// Settle.
//
// A request that holds nothing and needs nothing gets the zero Ticket. Its
// methods do nothing, and only a Refuse refuses.
type Ticket request.Ticket

// Identify runs the identity stage: it charges the limits of the identities
// given, all or none. Calls add up, and charge each limit once, for the first
// value given under its name. Giving that value again with a plan or a cost
// corrects its charge. A refusal gives back what earlier calls cost. After it the work must stop, and Done is
// still due.
func (t Ticket) Identify(ids ...keying.Identity) Decision {
	return decision(request.Ticket(t).Identify(ids))
}

// Sniff shows a peer's first bytes to the gate's sniffer, and identifies the
// request with the hint as "host" and "key". A later Identify under those
// names is charged as well. The ticket must come from a request with Keep.
//
// With more, an Unrecognised answer is not final: nothing is counted or
// charged, and the caller asks again when it has more bytes, or without more.
func (t Ticket) Sniff(first []byte, more bool) (Hint, Decision) {
	h, d := request.Ticket(t).Sniff(first, more)
	return Hint{SniffVerdict(h.Verdict), h.Host, h.Key}, decision(d)
}

// Refuse counts, logs and reports to observers a refusal that a guard has made
// itself after Admit. Done is still due, and will not count it as a failure.
func (t Ticket) Refuse(reason Reason) Decision {
	return decision(request.Ticket(t).Refuse(engine.Reason(reason)))
}

// Succeed gives the verdict that the request did not fail. Its failure budgets
// get their held tokens and their concurrency slots back.
func (t Ticket) Succeed() { request.Ticket(t).Judge(false) }

// Fail gives the verdict that the request failed. Each of its failure budgets
// spends the token it holds, and frees its concurrency slot. Only the first
// verdict on a hold counts.
func (t Ticket) Fail() { request.Ticket(t).Judge(true) }

// Release frees the request's slots in the policy's Limits, so that a
// long stream does not crowd out short requests. It keeps the slots of the
// route's own limits, and the holds that await a verdict.
func (t Ticket) Release() { request.Ticket(t).Release() }

// Report says how the work ended, for the statistics. A route's first request
// that ends OK without having supplied the route's identity is logged, since
// that limit is then not being enforced.
func (t Ticket) Report(o Outcome) { request.Ticket(t).Report(engine.Outcome(o)) }

// Done runs the settle stage and frees everything that the request holds.
// Defer it. A request that has had no verdict counts as a failure, as befits a
// panic or an abort, unless weir itself refused it.
func (t Ticket) Done() { request.Ticket(t).Done() }

// Context returns a copy of parent that is cancelled when the brake stops this
// request's work, with a [*BrakeError] as its cause, and at Done. If the brake
// cannot stop the work, it returns parent.
func (t Ticket) Context(parent context.Context) context.Context {
	return request.Ticket(t).Context(parent)
}
