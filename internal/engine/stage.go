package engine

import (
	"cmp"
	"context"

	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/keying"
)

// A Stage is one attempt to charge a list of limits to an account, all or none. Its
// steps are First or Later, Attempt, Await if it is blocked, End and Report.
//
// Shadowed limits are all or none among themselves, as they would be if they
// were enforced, but cannot stop the others.
type Stage struct {
	Decision
	Ctx     context.Context // nil if it must not wait
	Purpose Purpose
	Amount  int // for the limits with a unit

	engine   *Engine
	snapshot *Snapshot // that its limits are of
	account  *Account  // nil once its keeper has closed it
	keeper   Keeper    // nil in the first stage
	limits   *List
	ids      []keying.Identity
	charges  []charge // afterwards, those that the account is to keep
	now      int64

	screened   Decision           // by the screen stage, which may have refused in shadow mode
	refuser    *Limit             // the limit that the decision names
	wait       int64              // the refuser's
	shedFrom   *overload.Endpoint // in the refuser's pool
	overflowed *Limit             // one that had no room for the key

	blocked *charge // the one to wait for
	waits   *waits  // or nil

	class    overload.Class
	critical bool
	mayBan   bool
	shares   bool // some charge is to a shared limit
	holds    bool // some charge has to be settled

	hasDoubted bool // a refusal on guessed terms, and will not again

	// wouldBeRefused says that the request is here only by shadow mode. Shadowed
	// limits would never see it if they were enforced, so they are left out.
	wouldBeRefused bool
}

// A Purpose is what a stage is for.
type Purpose uint8

// The purposes.
const (
	Admitting  Purpose = iota
	Sniffing           // its identities are the peer's own claims
	Estimating         // it charges an amount of one unit
	Passing            // likewise, but a limit that can never hold that much is asked for all that it can
	Resuming           // it takes slots that were paused, ahead of its peers, and charges nothing else
	DryRun             // it judges, and changes nothing
)

// A Keeper holds the lock of an account that several goroutines may use.
type Keeper interface {
	// Unlock gives up the lock, and returns what Relock needs to report whether the
	// account is still open.
	Unlock() (generation uint64)
	Relock(generation uint64) bool

	// IsStopped reports whether the brake has stopped the request's work.
	IsStopped() bool
}

// First begins the first stage of a new account, and screens the request.
func (st *Stage) First(a *Account, now int64) {
	st.begin(a, a.charges, now)
	if a.Route.screened || st.engine.Added.Load() != nil {
		st.Reason, st.Shadow = a.Route.screen(a.Addr, a.Verified)
		st.wouldBeRefused, st.screened = st.Shadow, st.Decision
	}
}

// Later begins another stage, with the keeper's lock held.
func (st *Stage) Later(a *Account, k Keeper) {
	st.begin(a, a.spare, a.Route.Engine().Clock.Now())
	st.keeper, st.wouldBeRefused, a.spare = k, a.Fate >= wouldRefuse, nil
	if st.Purpose == Resuming && st.class > overload.High {
		st.class--
	}
}

// begin keeps the stage's charges in the memory of room.
func (st *Stage) begin(a *Account, room []charge, now int64) {
	st.snapshot = a.Route.snapshot
	st.engine, st.account, st.charges, st.now = st.snapshot.engine, a, room[:0], now
	st.Amount, st.class = a.bytes, a.Importance()
	st.critical = st.class == overload.Critical
	st.mayBan = a.Verified || !st.engine.Datagrams
}

// Now returns the time at which the stage last judged.
func (st *Stage) Now() int64 { return st.now }

// Holds reports whether the stage has taken anything that has to be settled.
func (st *Stage) Holds() bool { return st.holds }

// IsTooLate reports whether the account was closed while the stage waited.
func (st *Stage) IsTooLate() bool { return st.account == nil }

func (st *Stage) isMetering() bool { return st.Purpose == Estimating || st.Purpose == Passing }

// Attempt charges the limits, all or none, or takes a place in a line. It does nothing
// if the stage has refused already.
func (st *Stage) Attempt(limits *List, ids []keying.Identity) {
	if st.Admitted() {
		st.limits, st.ids = limits, ids
		if st.critical && st.account.class == AsUnchecked && st.Purpose == Admitting {
			st.rationFavour()
		}
		st.attempt()
	}
}

func (st *Stage) attempt() {
	st.blocked = nil
	st.list()
	if st.shares {
		st.askStore()
	}
	if st.Admitted() && st.blocked == nil {
		judged := st.judge()
		for i := len(judged) - 1; i >= 0; i-- { // global limits first, since everybody waits for those
			if c := &judged[i]; c.role != sitsOut {
				st.commit(c)
			}
		}
	}
	if st.shares {
		st.keepOrUndo()
	}
	switch {
	case !st.Admitted():
		st.blocked, st.charges = nil, st.charges[:0]
	case st.blocked == nil:
	case st.doubts(st.blocked):
		st.settleDoubt()
	default:
		st.queue()
	}
}

// End gives the account the result of a stage that is decided.
func (st *Stage) End() {
	if st.waits != nil {
		st.leaveLines()
	}
	isShed := st.Reason == Overloaded && st.refuser != nil // a guard may give that reason too
	if isShed {
		st.RetryAfter = st.refuser.Pool.Refuse(st.shedFrom, st.now)
	}
	a := st.account
	if isShed && a != nil {
		st.refuser.Pool.CountShed(st.class, NetworkOf(a.Addr), st.now)
	}
	switch {
	case a == nil:
		return
	case st.keeper == nil:
		a.charges = st.charges
	default:
		a.keep(st)
	}
	switch {
	case st.Reason == 0, a.Fate.IsRefusal():
	case a.cached && st.keeper == nil && st.refuser != nil && !st.Shadow:
		a.Fate = Fate(Cached)
	default:
		a.Fate = st.Fate()
	}
}

// list makes a charge for each of the limits that applies to the request.
func (st *Stage) list() {
	a := st.account
	cost := cmp.Or(a.cost, a.Route.Cost)
	limits, exempt := *st.limits.covering(a.host.Is6(), a.Verified), a.Route.snapshot.rules.Exempt.Contains(a.Addr)
	if cap(st.charges) < len(limits) {
		st.charges = make([]charge, len(limits))
	}
	charges := st.charges[:len(limits)]
	n := 0
	for _, l := range limits {
		shadow := st.engine.Shadows(l)
		if exempt && l.Key.BySource() || shadow && st.wouldBeRefused || st.repeats(l) {
			continue
		}
		c := &charges[n]
		c.chargeState = chargeState{}
		c.limit, c.cost, c.paid, c.shadow = l, cost, 0, shadow
		if l.isPlain {
			c.findKey(a.host, nil, nil)
		} else if !st.fit(c) {
			continue
		}
		if l.Slots != nil || l.Wait != 0 {
			st.findCaller(c)
		}
		n++
	}
	st.charges = st.charges[:n]
}

// fit fits a charge to its limit's identity, session, unit and store. It reports false
// if the request lacks what the limit is by.
func (st *Stage) fit(c *charge) bool {
	l := c.limit
	id := l.IdentityIn(st.ids)
	if l.Identity != "" && id == nil || l.Key.Session && st.account.session == (keying.Key{}) {
		return false
	}
	c.findKey(st.account.host, id, st.ids)
	if l.Key.Session {
		c.key = st.account.session
	}
	if id != nil {
		st.findTerms(c, id)
	}
	if !c.spec().Limits() && l.Slots == nil {
		c.role = sitsOut // an unlimited plan
	}
	switch {
	case l.Unit != "" && st.Purpose == Passing:
		c.cost = min(st.Amount, c.spec().MaxCost(st.critical))
	case l.Unit != "":
		c.cost = st.Amount
	case id != nil && id.Cost() != 0:
		c.cost = id.Cost()
	}
	if l.Shared {
		st.shares, c.answer = true, ledger.Answer{}
		if c.role != sitsOut {
			c.store = asked
		}
	}
	return true
}

// repeats reports whether an earlier stage has made the charge that l would get.
func (st *Stage) repeats(l *Limit) bool {
	if st.keeper == nil || st.isMetering() || st.Purpose == Resuming {
		return false
	}
	for i := range st.account.charges {
		if c := &st.account.charges[i]; c.limit.limitState == l.limitState && c.terms != termsClaimed {
			return true
		}
	}
	return false
}
