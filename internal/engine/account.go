package engine

import (
	"net/netip"
	"slices"
	"time"

	"github.com/weir/weir/internal/endpoint"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// An Input is what a guard knows of a request when it arrives. See admission.Request.
type Input struct {
	Addr  netip.Addr
	Route string
	Cost  int
	At    int64
	Bytes int // for the limits of that unit, such as a datagram's size

	Endpoint endpoint.Request // for auto limits; the engine fills in its Route
	Session  keying.Key       // for the limits by session, which leave a request without one alone

	// With Measure, the account keeps the request's tightest quota up to date, and so it
	// does Quota, unless that is nil.
	Quota   *Quota
	Measure bool

	// GuardCounts says that the guard itself counts a request that is admitted with no
	// ticket, by [Route.Enter] and [Route.Close]. Its outcome then needs none.
	GuardCounts bool

	Priority               keying.Priority // its caller's, and later an identity's; it overrides the route's
	Class                  Class
	Verified, Keep, Cached bool
}

// A Class says whether a request may use the reserves.
type Class uint8

// The classes.
const (
	AsItsRoute Class = iota
	AsNormal
	AsCritical
	AsUnchecked // as its route, which anybody may call
)

// An Account is what one request has been charged. It is not safe for concurrent use.
type Account struct {
	Route    *Route
	Fate     Fate // so far
	Queued   bool // it has had to wait for an auto slot
	Measured Measured

	// These are its Input's.
	Addr     netip.Addr
	Verified bool
	Priority keying.Priority
	host     keying.Key
	session  keying.Key
	endpoint endpoint.Request
	cost     int
	bytes    int
	quota    *Quota
	class    Class
	measures bool
	cached   bool

	asks    bool // the application for its key's terms, on behalf of others too
	charges []charge
	spare   []charge // for a later stage's list
}

// Open makes a the account of a new request. It keeps the memory of the last.
//
// It copies the fields one by one. To copy a struct that has just been written stalls
// the processor, and takes several times as long while the collector runs.
func (a *Account) Open(rt *Route, in *Input) {
	a.Route, a.Fate, a.Queued, a.Measured.Size = rt, Fate(OK), false, 0
	a.Addr, a.host, a.session, a.Verified = in.Addr, keying.Host(in.Addr), in.Session, in.Verified
	a.endpoint.Name, a.endpoint.Method, a.endpoint.Path = in.Endpoint.Name, in.Endpoint.Method, in.Endpoint.Path
	a.cost, a.bytes, a.class, a.Priority = in.Cost, in.Bytes, in.Class, in.Priority
	a.quota, a.measures, a.cached = in.Quota, in.Measure, in.Cached
	a.asks, a.charges = false, a.charges[:0]
}

// Importance returns the class that the request waits in.
func (a *Account) Importance() overload.Class {
	priority := a.Priority
	if priority == "" {
		priority = a.Route.Priority
	}
	switch {
	case a.class == AsCritical, a.class != AsNormal && a.Route.Critical:
		return overload.Critical
	case priority == keying.PriorityHigh, a.Verified && a.Route.Engine().Datagrams:
		return overload.High
	case priority == keying.PriorityLow:
		return overload.Low
	}
	return overload.Normal
}

// Move puts the account under another route, whose source limits are then to be charged.
func (a *Account) Move(to *Route) {
	from := a.Route
	a.Route = to.after(from)
	if to.Advertises && !from.Advertises {
		a.measureAgain()
	}
	to.Enter()
	from.Leave()
	if to.OwnAuto {
		a.settle(false, overload.Unmeasured, func(l *Limit) bool { return l.Auto() && l.GuardWide && !to.BySource.has(l) })
	}
}

func (a *Account) settle(failed bool, end overload.End, chosen func(*Limit) bool) {
	for i := range a.charges {
		if c := &a.charges[i]; chosen(c.limit) {
			c.settle(a.Route.Engine(), failed, end)
		}
	}
}

// Judge settles the failure budgets.
func (a *Account) Judge(failed bool, end overload.End) {
	a.settle(failed, end, func(l *Limit) bool { return l.Spec.Failures() })
}

// FreeSlots frees all but the failure budgets.
func (a *Account) FreeSlots(end overload.End) {
	a.settle(false, end, func(l *Limit) bool { return !l.Spec.Failures() })
}

// Release frees the slots of the guard-wide limits among the chosen. The time in the
// others is no sample any more.
func (a *Account) Release(chosen func(*Limit) bool) {
	for i := range a.charges {
		switch c := &a.charges[i]; {
		case !chosen(c.limit):
		case c.limit.GuardWide && !c.limit.Spec.Failures():
			c.settle(a.Route.Engine(), false, overload.Unmeasured)
		case c.holdsSlot():
			c.slotState = slotUntimed
		}
	}
}

// Close frees everything. A failure budget that has had no verdict is spent, unless
// weir itself has refused the request.
func (a *Account) Close(end overload.End) {
	e, refused := a.Route.Engine(), a.Fate.IsRefusal()
	for i := range a.charges {
		c := &a.charges[i]
		c.settle(e, !refused && c.limit.Spec.Failures(), end)
		if c.terms == termsGuessed || c.terms == termsAwaited {
			a.noTermsCame(c, end)
		}
	}
	a.endpoint.Name, a.endpoint.Path = "", "" // a path can hold a secret
	a.Route.Close(a.Fate)
}

// Refund gives back what the request itself has cost its limits by identity.
func (a *Account) Refund() {
	a.Undo()
	a.measureAgain()
}

// Undo is Refund for a request that has been refused, whose quota describes the refusal.
func (a *Account) Undo() { a.refund(func(*Limit) bool { return true }) }

// RefundClaims is Refund for the limits by the named identities, provided that a failure
// budget by source is there to bound the requests that this makes free.
func (a *Account) RefundClaims(names []string) {
	isBounded := slices.ContainsFunc(a.charges, func(c charge) bool {
		isHeld := c.local&keyHeld != 0 || c.store == takenAndHeld
		return isHeld && !c.shadow && c.limit.Spec.Failures() && c.limit.Key.BySource()
	})
	if isBounded {
		a.refund(func(l *Limit) bool { return slices.Contains(names, l.Identity) })
		a.measureAgain()
	}
}

func (a *Account) refund(chosen func(*Limit) bool) {
	for i := range a.charges {
		if c := &a.charges[i]; c.limit.Key.Identity != "" && c.limit.Unit == "" && chosen(c.limit) {
			c.giveBack(a.Route.Engine(), c.paid)
			if c.terms == termsAwaited {
				c.cost = 0 // or it would be owed
			}
		}
	}
}

// AutoSlot returns the request's slot in an auto limit, or nil.
func (a *Account) AutoSlot() *overload.Slot {
	for i := range a.charges {
		if c := &a.charges[i]; c.holdsAutoSlot() {
			return &c.slot
		}
	}
	return nil
}

// Stream tells the auto limits that the request's answer has begun to stream.
func (a *Account) Stream() {
	for i := range a.charges {
		if c := &a.charges[i]; c.holdsAutoSlot() {
			c.limit.Pool.Stream(&c.slot, &c.caller)
		}
	}
}

// Discount takes some of the time in the slots for none of the server's work.
func (a *Account) Discount(d time.Duration) {
	for i := range a.charges {
		a.charges[i].slot.Since += int64(d)
	}
}

// FreeAutoSlots frees the slots of the auto limits.
func (a *Account) FreeAutoSlots(end overload.End) {
	for i := range a.charges {
		if c := &a.charges[i]; c.holdsAutoSlot() {
			c.freeSlot(a.Route.Engine(), end)
		}
	}
}

// Pause frees the slots of the auto limits, until a stage takes them again.
func (a *Account) Pause() {
	for i := range a.charges {
		if c := &a.charges[i]; c.holdsAutoSlot() {
			c.freeSlot(a.Route.Engine(), overload.Unmeasured)
			c.slotState = slotPaused
		}
	}
}

// Unpause returns the limits whose slots are to be taken again, or nil.
func (a *Account) Unpause() *List {
	var limits []*Limit
	for i := range a.charges {
		if c := &a.charges[i]; c.slotState == slotPaused {
			c.slotState = noSlot
			limits = append(limits, c.limit)
		}
	}
	if limits == nil {
		return nil
	}
	return listOf(limits)
}

// WouldRefuse returns the refusals that shadow mode has spared the request.
func (a *Account) WouldRefuse() (refusals []Decision) {
	for i := range a.charges {
		c := &a.charges[i]
		if verdict := c.wouldRefuse(); verdict != tracker.Admit {
			d := c.limit.refusal(verdict, c.wait)
			d.Shadow = true
			refusals = append(refusals, d)
		}
	}
	if len(refusals) == 0 && a.Fate >= wouldRefuse { // by a rule that is no limit
		refusals = append(refusals, Decision{Reason: Reason(a.Fate - wouldRefuse), Shadow: true})
	}
	return refusals
}

// keep adds a later stage's charges. Of those with a unit only the latest is kept, for
// the request to inspect.
func (a *Account) keep(st *Stage) {
	if st.isMetering() {
		a.charges = slices.DeleteFunc(a.charges, func(c charge) bool {
			return c.wouldRefuse() == 0 && slices.ContainsFunc(st.charges, func(d charge) bool { return c.sameBudget(&d) })
		})
	}
	a.charges, a.spare = append(a.charges, st.charges...), st.charges
}
