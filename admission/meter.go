package admission

import (
	"github.com/weir/weir/internal/request"
)

// Spend charges n to the limits whose Unit is unit, all or none. Calls add up, and with
// an n of 0 Spend only checks that something is left. After a refusal the work must stop.
// An estimate stays spent until [Ticket.Settle] corrects it.
//
// It refuses as [Uncharged] if a limit of the unit is by an identity that Identify has not
// been given, or if the route meters other units and no limit has this one.
func (t Ticket) Spend(unit string, n int) Decision { return decision(request.Ticket(t).Spend(unit, n)) }

// Settle replaces what the request has spent of a unit, if anything, with the
// actual amount. It gives back the rest of an estimate, or charges what is missing
// even if that puts the key in debt. A window takes back only what was spent in it.
// With a negative amount the estimate stands.
//
// It refuses nobody: that is what Spend does, before the work. It works after
// Done too. Only its first call counts, until the next Spend.
func (t Ticket) Settle(unit string, actual int) { request.Ticket(t).Settle(unit, actual) }

// Refund gives back what the request has cost its limits by identity, as when
// the server has failed it. What it has cost the
// limits by source stays spent, so that such requests are not free to send.
func (t Ticket) Refund() { request.Ticket(t).Refund() }

// Quotas returns what the request has left of each rate and window that it has
// met so far, shadowed ones too. The ticket must come from a request with Keep, if
// its route has no limit by identity or with a unit.
func (t Ticket) Quotas() (quotas []Quota) {
	for _, q := range request.Ticket(t).Quotas() {
		quotas = append(quotas, Quota(q))
	}
	return quotas
}

// WouldRefuse returns the refusals that shadow mode has spared the request so
// far. It tells an application which of its customers a new limit would hit.
func (t Ticket) WouldRefuse() (refusals []Decision) {
	for _, d := range request.Ticket(t).WouldRefuse() {
		refusals = append(refusals, decision(d))
	}
	return refusals
}
