package guard

import (
	"sync"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/request"
	"github.com/weir/weir/keying"
)

// Guarded is a request's way through one guard.
type Guarded interface {
	// Carried returns its ticket, and the carrier that counts the users of that.
	Carried() (request.Ticket, *Carrier)
}

func ticketIn(g Guarded) request.Ticket {
	t, _ := g.Carried()
	return t
}

// A Chain yields a request's way through each guard that it has passed, from the
// innermost out. Its methods are the calls that a handler makes, whatever its protocol.
// Those that can refuse return the guard that did.
type Chain[G Guarded] func(yield func(G) bool)

// Identify runs each guard's identity stage, all or none.
func (chain Chain[G]) Identify(ids []keying.Identity) (refuser G, d engine.Decision) {
	for g := range chain {
		if d := ticketIn(g).Tell(ids); !d.Admitted() {
			chain.Undo()
			return g, d
		}
	}
	return refuser, d
}

// Undo gives back what a refused request has cost its limits by identity, unless its
// work has begun.
func (chain Chain[G]) Undo() {
	for g := range chain {
		if ticketIn(g).HasSpent() {
			return
		}
	}
	for g := range chain {
		ticketIn(g).Undo()
	}
}

// Meters reports whether any guard has limits of a unit for the request.
func (chain Chain[G]) Meters(unit string) bool {
	for g := range chain {
		if ticketIn(g).Meters(unit) {
			return true
		}
	}
	return false
}

// Spend charges an estimate in each guard that has the unit, all or none.
func (chain Chain[G]) Spend(unit string, n int) (refuser G, d engine.Decision) {
	spenders, charged := chain.concerned(unit), 0
	for g := range spenders {
		if d := ticketIn(g).Spend(unit, n); !d.Admitted() {
			for earlier := range spenders {
				if charged > 0 {
					ticketIn(earlier).TakeBack(unit)
				}
				charged--
			}
			chain.Undo()
			return g, d
		}
		charged++
	}
	return refuser, d
}

// Settle replaces the estimates of a unit with the actual amount.
func (chain Chain[G]) Settle(unit string, actual int) {
	for g := range chain.concerned(unit) {
		ticketIn(g).Settle(unit, actual)
	}
}

// concerned returns the guards that have limits of the unit for the request. If none has,
// it returns those with other units, which may take this one for misspelt.
func (chain Chain[G]) concerned(unit string) Chain[G] {
	return func(yield func(G) bool) {
		isMetered := chain.Meters(unit)
		for g := range chain {
			t := ticketIn(g)
			isConcerned := t.Meters(unit) || !isMetered && t.MeteredRoute() != nil
			if isConcerned && !yield(g) {
				return
			}
		}
	}
}

// Reject gives each guard the verdict that the request's credential was wrong.
func (chain Chain[G]) Reject() {
	for g := range chain {
		ticketIn(g).Reject()
	}
}

// Judge gives each guard the verdict on the request.
func (chain Chain[G]) Judge(failed bool) {
	for g := range chain {
		ticketIn(g).Judge(failed)
	}
}

// Release frees the slots of the guard-wide limits.
func (chain Chain[G]) Release() {
	for g := range chain {
		ticketIn(g).Release()
	}
}

// Refund gives back what the request has cost its limits by identity.
func (chain Chain[G]) Refund() {
	for g := range chain {
		ticketIn(g).Refund()
	}
}

// Hold keeps the tickets open until done is called.
func (chain Chain[G]) Hold() (done func()) {
	var held []*Carrier
	for g := range chain {
		if _, c := g.Carried(); c.Join() {
			c.held.Store(true)
			held = append(held, c)
		}
	}
	return sync.OnceFunc(func() {
		for _, c := range held {
			c.Leave()
		}
	})
}

// Quotas returns what the request has left of each rate and window that it has met.
func (chain Chain[G]) Quotas() (quotas []admission.Quota) {
	for g := range chain {
		quotas = append(quotas, admission.Ticket(ticketIn(g)).Quotas()...)
	}
	return quotas
}

// WouldRefuse returns the refusals that shadow mode has spared the request.
func (chain Chain[G]) WouldRefuse() (refusals []admission.Decision) {
	for g := range chain {
		refusals = append(refusals, admission.Ticket(ticketIn(g)).WouldRefuse()...)
	}
	return refusals
}
