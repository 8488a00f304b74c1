package engine

import (
	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// A charge is one limit's part in a request.
type charge struct {
	limit *Limit
	key   keying.Key
	cost  int
	paid  int // the tokens that can be given back
	chargeState
	wait  int64 // that goes with the verdict
	claim tracker.Claim
	hold  tracker.Hold

	// The rest is left as an earlier request had it, unless the limit needs it.
	caller   overload.Caller // in the limit's pool or its line
	slot     overload.Slot
	rank     overload.Rank
	receipt  tracker.Receipt
	termsKey keying.Key    // of the identity whose terms are guessed or awaited
	ownSpec  *tracker.Spec // of a limit by identity
	answer   ledger.Answer // of a shared limit
}

// A charge has one state for each place where it may be made: the limit's tracker, its
// pool and the store.
type chargeState struct {
	shadow bool
	role   role
	terms  termsOrigin

	verdict  tracker.Verdict
	line     line // that the verdict is about
	waits    bool // the verdict is no refusal, since the request can wait
	hasSpare bool // its tracker has enough for the next in line too

	local     localState
	slotState slotState
	store     storeState
}

// A role is what a charge's own tracker does in the next loop.
type role uint8

const (
	decides role = iota
	mirrors      // the store has decided, and the tracker keeps a copy for an outage
	sitsOut
)

// A termsOrigin says where the numbers of a limit by identity come from.
type termsOrigin uint8

const (
	termsGiven   termsOrigin = iota
	termsGuessed             // they may yet come, and correct the charge
	termsAwaited             // the charge sits out until they do
	termsClaimed             // the identity is the peer's own claim, so the application's is charged too
)

type line uint8

const (
	trackerLine line = iota
	poolLine
)

// A localState is a set of what the limit's tracker has of a charge.
type localState uint8

const (
	tokensPaid localState = 1 << iota // and can be given back
	keyHeld                           // hold is yet to be settled
)

type slotState uint8

const (
	noSlot     slotState = iota
	slotPaused           // given up until the request's body has come
	slotHeld
	slotUntimed // held, but the request has called Release, so its time is no sample
)

type storeState uint8

const (
	notAsked     storeState = iota
	asked                   // or about to be
	taken                   // it has admitted the charge
	takenAndHeld            // and answer.Hold is yet to be settled
)

func (c *charge) holdsSlot() bool { return c.slotState >= slotHeld }

func (c *charge) holdsAutoSlot() bool { return c.holdsSlot() && c.limit.Auto() }

func (c *charge) blockingLine() lineOf { return lineOf{c.limit, c.line == poolLine} }

func (c *charge) sameBudget(d *charge) bool {
	return c.limit.limitState == d.limit.limitState && c.key == d.key
}

func (c *charge) spec() *tracker.Spec {
	if c.limit.Key.Identity != "" {
		return c.ownSpec
	}
	return &c.limit.Spec
}

// findKey takes the first identity that the limit is charged with, if it has one,
// and all that the request has.
func (c *charge) findKey(host keying.Key, id *keying.Identity, ids []keying.Identity) {
	switch key := &c.limit.Key; {
	case key.BySource():
		c.key = host.Mask(key.IPv4, key.IPv6)
	case key.Global():
		c.key = keying.Key{}
	default:
		c.key, c.ownSpec = c.limit.KeyOf(host, ids), c.limit.SpecFor(id)
	}
}

// wouldRefuse returns the verdict that shadow mode has spared the request, or Admit.
func (c *charge) wouldRefuse() tracker.Verdict {
	if !c.shadow || c.role == mirrors {
		return tracker.Admit
	}
	return c.verdict
}

// settle frees whatever the charge still holds.
func (c *charge) settle(e *Engine, failed bool, end overload.End) {
	if c.holdsSlot() {
		c.freeSlot(e, end)
	}
	c.slotState = noSlot
	if c.store == takenAndHeld {
		c.answer.Hold.Settle(failed)
		c.store = taken
	}
	if c.local&keyHeld != 0 {
		var now int64
		if failed {
			now = e.Clock.Now()
		}
		c.limit.Tracker.Settle(c.spec(), &c.hold, failed, now)
		c.limit.Turns.Nudge(c.key)
		c.local &^= keyHeld
	}
}

func (c *charge) freeSlot(e *Engine, end overload.End) {
	var now int64
	if c.limit.Auto() || c.limit.Queues() {
		now = e.Clock.Now()
	}
	if c.slotState == slotUntimed {
		end = overload.Unmeasured
	}
	c.limit.Pool.Release(c.slot, &c.caller, end, now)
	c.slotState = noSlot
}

// owe charges n more tokens, whether or not the key can afford them.
func (c *charge) owe(e *Engine, n int) {
	if c.spec().Kind() == tracker.NoTokens {
		return
	}
	c.limit.Tracker.Owe(c.spec(), c.key, int64(n), e.Clock.Now())
	if c.limit.Shared {
		e.Store.Owe(c.budget(false), int64(n))
	}
}

// giveBack returns n of the tokens that have been paid.
func (c *charge) giveBack(e *Engine, n int) {
	if n == 0 {
		return
	}
	c.paid -= n
	if c.local&tokensPaid != 0 {
		c.limit.Tracker.GiveBack(c.spec(), c.key, c.receipt, int64(n), e.Clock.Now())
		c.limit.Turns.Nudge(c.key)
	}
	if c.store >= taken {
		c.answer.Receipt().GiveBack(int64(n))
	}
}
