package engine

import (
	"context"
	"math"
	"slices"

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
	claim tracker.Claim
	hold  tracker.Hold
	wait  int64 // that goes with the verdict

	// The rest is left as an earlier request had it, unless the limit needs it.
	sharer  keying.Key // whose share of a global limit it is
	receipt tracker.Receipt
	slot    overload.Slot
	rank    overload.Rank
	ownSpec tracker.Spec  // of a limit by identity
	answer  ledger.Answer // of a shared limit
}

type chargeState struct {
	endpoint *overload.Endpoint // in the limit's pool

	role    role
	shadow  bool
	verdict tracker.Verdict
	inPool  bool // it is the pool that has no room
	asks    bool // the store
	waits   bool // the verdict is no refusal, since the request can wait

	plenty     bool // its tracker has enough for the next in line too
	paidHere   bool // the tracker has been paid, and not only the store
	awaitsPlan bool // it sits out until its identity has terms
	recalled   bool // its terms are those of the key's last request
	taken      bool // the store has admitted it, and that is to be kept or undone
	heldHere   bool // hold is yet to be settled
	heldShared bool // likewise answer.Hold
	heldSlot   bool // likewise slot
	queued     bool // it waited for slot
	paused     bool // slot has been given up until the request's body has come
	stream     bool // the request has called Release, so its time in the slot is no sample
	sniffed    bool // its identity was the peer's own claim, so the application's is charged too
}

// A role is what a charge's own tracker does in the next loop.
type role uint8

const (
	decides role = iota
	mirrors      // the store has decided, and the tracker keeps a copy for an outage
	sitsOut
)

func (c *charge) spec() *tracker.Spec {
	if c.limit.Key.Identity != "" {
		return &c.ownSpec
	}
	return &c.limit.Spec
}

// findKey takes the first identity that the limit is charged with, if it has one,
// and all that the request has.
func (c *charge) findKey(host keying.Key, id *keying.Identity, ids []keying.Identity) {
	if c.sharer = host; id != nil {
		if c.sharer = c.limit.KeyOf(host, ids); id.Cost() != 0 && c.limit.Unit == "" {
			c.cost = id.Cost()
		}
	}
	switch key := &c.limit.Key; {
	case key.BySource():
		c.key = host.Mask(key.IPv4, key.IPv6)
	case key.Global():
		c.key = keying.Key{}
	default:
		c.key, c.ownSpec = c.sharer, c.limit.SpecFor(id)
	}
}

// A stage is one attempt to charge a list of limits, all or none.
//
// Shadowed limits are all or none among themselves, as they would be if they
// were enforced, but cannot stop the others.
type stage struct {
	Decision
	screened Decision        // by the screen stage, which may have refused in shadow mode
	ctx      context.Context // nil if it must not wait
	engine   *Engine
	snapshot *Snapshot // that its limits are of
	record   *record
	charges  []charge // afterwards, those that the ticket is to keep
	now      int64
	quota    *Quota // or nil

	refuser    *Limit             // the limit that the decision names
	wait       int64              // the refuser's
	shedFrom   *overload.Endpoint // in the refuser's pool
	overflowed *Limit             // one that had no room for the key

	blocked *charge // the one to wait for
	waits   *waits  // or nil

	// A metering stage charges an amount of one unit. If it clamps, a limit that can
	// never hold that much is asked for all that it can.
	amount           int
	metering, clamps bool
	sniffed          bool // its identities are the peer's own claims
	resuming         bool // it takes slots that were paused, and charges nothing else

	class    overload.Class
	critical bool
	mayBan   bool
	shares   bool // some charge is to a shared limit
	holds    bool // some charge has to be settled

	// wouldBeRefused says that the request is here only by shadow mode. Shadowed
	// limits would never see it if they were enforced, so they are left out.
	wouldBeRefused bool

	// A stage after the first holds the record's lock, except while it waits.
	// If the ticket is done meanwhile, the record is no longer the stage's.
	later, ticketDone bool
}

// begin starts a stage that keeps its charges in the memory of room.
func (st *stage) begin(rec *record, room []charge, now int64) {
	st.engine, st.record, st.charges, st.now, st.quota = rec.route.snapshot.engine, rec, room[:0], now, rec.quota
	st.ctx, st.amount = rec.ctx, rec.bytes
	st.snapshot, st.class = rec.route.snapshot, rec.class()
	st.critical = st.class == overload.Critical
	st.mayBan = rec.verified || !st.engine.Datagrams
}

// list makes a charge for each of the limits that applies to the request.
func (st *stage) list(limits []*Limit, ids []keying.Identity) {
	rec := st.record
	host, cost := keying.Host(rec.addr), rec.cost
	if cost == 0 {
		cost = rec.route.Cost
	}
	exempt, ipv6 := rec.route.snapshot.rules.Exempt.Contains(rec.addr), host.Is6()
	st.charges = slices.Grow(st.charges[:0], len(limits))
	for _, l := range limits {
		var id *keying.Identity
		if l.Identity != "" {
			if id = l.IdentityIn(ids); id == nil {
				continue
			}
		}
		if l.Key.Session && rec.session == (keying.Key{}) {
			continue
		}
		shadow := st.engine.Shadows(l)
		switch {
		case !l.Covers(ipv6, rec.verified), exempt && l.Key.BySource(), shadow && st.wouldBeRefused, st.later && st.repeats(l):
			continue
		}
		st.charges = st.charges[:len(st.charges)+1]
		c := &st.charges[len(st.charges)-1]
		c.limit, c.cost, c.paid, c.chargeState = l, cost, 0, chargeState{shadow: shadow, sniffed: st.sniffed}
		if c.findKey(host, id, ids); id != nil || l.Unit != "" {
			st.vary(c, id)
		}
		if l.Key.Session {
			c.key = rec.session
		}
		if l.Shared {
			st.shares, c.answer, c.asks = true, ledger.Answer{}, c.role != sitsOut
		}
	}
}

// vary fits a charge to its unit, and to its identity's terms.
func (st *stage) vary(c *charge, id *keying.Identity) {
	if id != nil && !id.HasTerms() && c.limit.HasVariants() {
		st.withoutTerms(c)
	}
	if id != nil && !c.recalled && !c.awaitsPlan && !c.sniffed {
		c.limit.lastTerms.note(id, st.now)
	}
	if !c.spec().Limits() && c.limit.Slots == nil {
		c.role = sitsOut // an unlimited plan
	}
	if c.limit.Unit != "" {
		if c.cost = st.amount; st.clamps {
			c.cost = min(c.cost, c.spec().MaxCost(st.critical))
		}
	}
}

// repeats reports whether an earlier stage has made the charge that l would get.
func (st *stage) repeats(l *Limit) bool {
	for i := range st.record.charges {
		if c := &st.record.charges[i]; c.limit.limitState == l.limitState && !c.sniffed {
			return !st.metering && !st.resuming
		}
	}
	return false
}

// attempt charges the limits, all or none, or takes a place in a line.
func (st *stage) attempt(limits []*Limit, ids []keying.Identity) {
	st.blocked = nil
	st.list(limits, ids)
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
	if !st.Admitted() {
		st.blocked, st.charges = nil, st.charges[:0]
	} else if st.blocked != nil {
		st.queue()
	}
}

// end runs once the stage is decided.
func (st *stage) end() {
	if st.waits != nil {
		st.leaveLines()
	}
	if st.Reason == Overloaded {
		st.RetryAfter = st.refuser.Pool.Refuse(st.shedFrom, st.now)
	}
}

// judge locks and judges the charges, and returns those that it got to. A
// refused datagram is told nothing, so its first refusal is enough.
func (st *stage) judge() []charge {
	for i := range st.charges {
		c := &st.charges[i]
		if c.role == sitsOut {
			continue
		}
		if st.judgeCharge(c); c.role == mirrors || c.verdict == tracker.Admit {
			continue
		}
		if c.waits = st.canWait(c); c.waits {
			if b := st.blocked; b == nil || (lineOf{c.limit, c.inPool}).compare(lineOf{b.limit, b.inPool}) < 0 {
				st.blocked = c
			}
			continue
		}
		if c.limit.Wait != 0 && c.verdict == tracker.Spent && st.mayBan {
			if verdict, wait := c.claim.Judge(c.spec(), c.cost, true); verdict == tracker.Banned {
				c.verdict, c.wait = verdict, wait // only now that waiting is no way out
			}
		}
		if st.refuse(c, c.verdict, c.wait) {
			st.quota.set(c.limit, c.claim.Level(c.spec()))
		}
		if st.engine.Datagrams && !c.shadow {
			return st.charges[:i+1]
		}
	}
	return st.charges
}

// tracks reports whether the stage charges l's tracker, and not just its pool.
func (st *stage) tracks(l *Limit) bool { return l.Spec.Limits() && !st.resuming }

func (st *stage) judgeCharge(c *charge) {
	l := c.limit
	if c.verdict, c.wait = tracker.Admit, 0; st.tracks(l) {
		spec := c.spec()
		c.claim.Shadow = c.shadow
		l.Tracker.Lock(&c.claim, spec, c.key, st.critical, st.now)
		c.verdict, c.wait = c.claim.Judge(spec, c.cost, st.mayBan && c.role == decides && l.Wait == 0)
		if c.role == decides && c.claim.Overflowed() {
			st.overflowed = l
		}
		if l.Wait != 0 {
			st.judgeTurn(c)
		}
	} else if c.cost < 0 {
		c.verdict = tracker.TooCostly
	}
	if l.Slots != nil {
		if l.Pool.Lock(); c.verdict == tracker.Admit {
			st.judgeSlot(c)
		}
	}
}

// refuse notes a limit's refusal, and reports whether the quota is now to
// describe that limit. An enforced refusal outranks a shadowed one, and then the
// longest wait, since a client that waits less is refused again.
func (st *stage) refuse(c *charge, verdict tracker.Verdict, wait int64) (describe bool) {
	rank := wait
	if verdict == tracker.TooCostly {
		rank = math.MaxInt64
	}
	outranks := rank > st.wait
	if st.Shadow != c.shadow {
		outranks = st.Shadow
	}
	if st.Reason != 0 && !outranks {
		return false
	}
	st.Decision, st.refuser, st.wait = c.limit.refusal(verdict, wait), c.limit, rank
	st.Shadow, st.shedFrom = c.shadow, c.endpoint
	return st.quota != nil && !c.shadow
}

// stands reports whether the decision lets a charge be made.
func (st *stage) stands(c *charge) bool {
	return st.blocked == nil && (st.Reason == 0 || st.Shadow && !c.shadow)
}

// commit makes a judged charge if it stands, and unlocks it.
func (st *stage) commit(c *charge) {
	if st.stands(c) && c.limit.Slots != nil {
		st.takeSlot(c)
	}
	if spec := c.spec(); st.stands(c) && spec.Limits() && !st.resuming {
		if c.verdict != tracker.Admit {
			spec = &nothing // a mirror that cannot afford the charge only counts it
		}
		if c.claim.Commit(spec, c.cost); spec.Holds() {
			c.hold, c.heldHere, st.holds = c.claim.Hold(), true, true
		}
		if st.later && spec.Kind() != tracker.NoTokens && !spec.Failures() {
			c.paid, c.paidHere, c.receipt = c.cost, true, c.claim.Receipt()
		}
		if c.role == decides && st.describes(c) {
			st.quota.tighten(c.limit, c.claim.Level(spec))
		}
	}
	st.unlock(c, false)
}

// unlock counts a judged charge and unlocks it. One that will be judged again is
// counted then.
func (st *stage) unlock(c *charge, again bool) {
	again = again || st.blocked != nil && st.Admitted()
	refused := c.verdict != tracker.Admit && c.role == decides && !c.waits && !again
	if c.limit.Slots != nil {
		c.limit.Pool.Unlock()
	}
	switch {
	case st.tracks(c.limit):
		if again {
			c.claim.Postpone()
		} else if refused {
			c.claim.CountRefusal(c.shadow)
		}
		c.claim.Unlock()
	case refused:
		c.limit.Tracker.CountRefusal(c.key, c.shadow)
	}
}

var nothing tracker.Spec

func (st *stage) describes(c *charge) bool { return st.quota != nil && st.record.describes(c) }
