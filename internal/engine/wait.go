package engine

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// A stage waits with nothing charged and no lock held, and then judges all its
// charges again. It waits in one line at a time.
//
// It keeps what it has gained in earlier lines while it waits in a later one,
// and never the other way round. So two stages cannot wait for each other, and
// one that needs two scarce limits does not lose the first while it waits for
// the second. The order is that of [lineOf.compare].

// A lineOf names one of a limit's two lines: for its pool, or for its tracker.
type lineOf struct {
	limit *Limit
	pool  bool
}

// compare puts first the lines that hold up the fewest others.
func (a lineOf) compare(b lineOf) int {
	breadth := func(l lineOf) (n int) {
		for _, wide := range [...]bool{l.limit.Key.Global(), l.pool, l.pool && l.limit.GuardWide} {
			if wide {
				n++
			}
		}
		return n
	}
	return cmp.Or(breadth(a)-breadth(b), lockOrder(a.limit, b.limit))
}

// A place is a stage's place in a line.
type place struct {
	lineOf
	*overload.Waiter
	key   keying.Key
	until time.Time
}

func (p *place) leave() {
	if p.pool {
		p.limit.Pool.Leave(p.Waiter)
	} else {
		p.limit.Turns.Leave(p.key, p.Waiter)
	}
}

// waits is the state of a stage that has had to wait.
type waits struct {
	began  time.Time
	places []place // in order; the stage is waiting in the last
}

func (st *Stage) placeIn(l lineOf) *place {
	if st.waits != nil {
		for i := range st.waits.places {
			if p := &st.waits.places[i]; p.limit.limitState == l.limit.limitState && p.pool == l.pool {
				return p
			}
		}
	}
	return nil
}

// findCaller notes whose share of a pool or a line the charge is.
func (st *Stage) findCaller(c *charge) {
	switch share, host := &c.limit.Share, st.account.host; {
	case share.Network:
		c.caller = overload.ByNetwork(host)
	case share.Address:
		c.caller = overload.ByKey(host.Mask(32, 64))
	case share.Identity != "":
		c.caller = overload.ByKey(c.limit.KeyOf(host, st.ids))
	default:
		c.caller = overload.Caller{}
	}
	c.caller.Class, c.caller.Unchecked = st.class, st.account.class == AsUnchecked
}

// judgeTurn amends a tracker's verdict on a limit that has a line, so that nobody
// passes those who wait in it.
func (st *Stage) judgeTurn(c *charge) {
	if c.shadow {
		// It would have waited. Spending ahead makes the next one wait longer.
		if c.verdict == tracker.Spent && c.wait <= int64(c.limit.Wait) {
			c.verdict = tracker.Admit
		}
		return
	}
	if !c.verdict.CanWait() {
		return
	}
	var ahead int64
	switch p := st.placeIn(lineOf{c.limit, false}); {
	case st.Purpose == DryRun:
		c.rank, ahead = c.limit.Turns.Peek(c.key, &c.caller, c.cost)
	case p == nil:
		c.rank, ahead = c.limit.Turns.Ahead(c.key, &c.caller, c.cost, st.now)
	case p.State() != overload.Called && c.verdict == tracker.Admit: // it is not its turn, whatever is left
		c.verdict = tracker.Busy
	}
	if st.waits != nil && c.verdict == tracker.Admit {
		c.hasSpare = c.cost <= 1 || c.claim.Level(c.spec()).Remaining >= 2*c.cost
	}
	if ahead > 0 && c.cost > 0 { // a new connection takes no bytes from those that are being paced
		c.verdict, c.wait = c.claim.JudgeBehind(c.spec(), c.verdict, c.cost, ahead)
	}
}

// judgeSlot asks a locked pool.
func (st *Stage) judgeSlot(c *charge) {
	p, pool := st.placeIn(lineOf{c.limit, true}), c.limit.Pool
	called := func() bool { return p != nil && p.State() == overload.Called }
	switch a := st.account; {
	case p != nil:
		c.caller.Endpoint = p.Endpoint()
	case st.Purpose == DryRun:
		c.caller.Endpoint = pool.Peek(&a.endpoint)
	default:
		a.endpoint.Route = a.Route.Name
		c.caller.Endpoint = pool.Find(&a.endpoint, a.host, st.now)
	}
	var hasRoom bool
	if st.Purpose == DryRun {
		hasRoom = pool.Fits(&c.caller)
	} else { // HasRoom may raise the cap, and so call this very waiter
		hasRoom = called() || pool.HasRoom(&c.caller, c.shadow, st.now) || called()
	}
	if !hasRoom {
		c.verdict, c.line = tracker.Busy, poolLine
	}
}

// takeSlot takes the slot that judgeSlot has found.
func (st *Stage) takeSlot(c *charge) {
	var w *overload.Waiter
	if p := st.placeIn(lineOf{c.limit, true}); p != nil {
		w = p.Waiter
		st.account.Queued = st.account.Queued || c.limit.Auto()
	}
	c.slot = c.limit.Pool.Take(&c.caller, w, st.now)
	c.slotState, st.holds = slotHeld, true
}

// canWait reports whether a charge that cannot be made now may be in time.
func (st *Stage) canWait(c *charge) bool {
	ctx, l := st.Ctx, c.limit
	if ctx == nil || c.shadow || !c.verdict.CanWait() {
		return false
	}
	if l.Wait == 0 && (c.line != poolLine || !l.Slots.AutoWait) || ctx.Err() != nil {
		return false
	}
	if p := st.placeIn(c.blockingLine()); p != nil {
		left := time.Until(p.until)
		return p.State() != overload.Dismissed && left > 0 && (p.State() == overload.Waiting || time.Duration(c.wait) <= left)
	}
	return time.Duration(c.wait) <= st.patience(l)
}

// patience returns how much longer the stage may wait for l.
func (st *Stage) patience(l *Limit) time.Duration {
	left := time.Duration(math.MaxInt64)
	if l.Wait != 0 {
		left = l.Wait
		if st.waits != nil {
			left -= time.Since(st.waits.began)
		}
	}
	if deadline, ok := st.Ctx.Deadline(); ok {
		left = min(left, time.Until(deadline))
	}
	return left
}

// queue takes a place in the line that blocks the stage, or else refuses.
func (st *Stage) queue() {
	c := st.blocked
	line, l := c.blockingLine(), c.limit
	if st.waits == nil {
		st.waits = &waits{began: time.Now()}
	}
	st.waits.places = slices.DeleteFunc(st.waits.places, func(p place) bool {
		// A turn is worth keeping only for a large cost. Otherwise it would hold up
		// the key's other waiters for a limit that is not the one that is short.
		spare := !p.pool && p.compare(line) < 0 && slices.ContainsFunc(st.charges, func(c charge) bool { return c.limit.limitState == p.limit.limitState && c.hasSpare })
		leaves := spare || p.compare(line) > 0
		if leaves {
			p.leave()
		}
		return leaves
	})
	if st.placeIn(line) != nil {
		return
	}
	var w *overload.Waiter
	caller, patience := c.caller, int64(st.patience(l))
	if c.line == poolLine {
		w, patience = l.Pool.Join(&caller, patience, st.now)
	} else {
		w = l.Turns.Join(c.key, &caller, c.rank, c.cost, l.MaxWaiting, st.now)
	}
	if w == nil {
		st.giveUp()
		return
	}
	l.Waited.Add(1)
	st.waits.places = append(st.waits.places, place{line, w, c.key, time.Now().Add(time.Duration(patience))})
}

// giveUp turns the wait into a refusal.
func (st *Stage) giveUp() {
	c := st.blocked
	c.limit.Tracker.CountRefusal(c.key, false)
	if st.refuse(c, c.verdict, c.wait) {
		st.describe(c, c.limit.Tracker.Peek(c.spec(), c.key, st.now))
	}
	st.blocked, st.charges = nil, st.charges[:0]
}

// IsBlocked reports whether the stage has a place in a line, and so must [Stage.Await].
func (st *Stage) IsBlocked() bool { return st.blocked != nil }

// Await waits and judges again, until the stage is decided.
func (st *Stage) Await() {
	for st.blocked != nil {
		began, ctx := st.now, st.Ctx
		// Listen first and look afterwards, so that no change is missed.
		changed, braked := st.engine.Changed.Next(), st.engine.Brake.Changed()
		if st.interruption() == 0 && st.engine.current.Load() == st.snapshot && !st.engine.Shadows(st.blocked.limit) {
			st.unlocked(func() { st.sleep(ctx.Done(), changed, braked) })
		}
		st.blocked.limit.WaitTime.Add(st.now - began)
		if st.account == nil {
			return
		}
		if st.keeper != nil {
			st.account.Discount(time.Duration(st.now - began))
		}
		st.Decision, st.refuser = st.screened, nil
		if s := st.engine.current.Load(); s != st.snapshot {
			st.snapshot, st.limits = s, s.latest(st.limits)
		}
		switch reason := st.interruption(); {
		case reason != 0:
			st.Decision, st.blocked, st.charges = Decision{Reason: reason}, nil, st.charges[:0]
		case ctx.Err() != nil:
			st.giveUp()
		default:
			st.attempt()
		}
	}
}

// unlocked runs wait with no lock held, and then catches up with whatever else has been
// done with the account meanwhile.
func (st *Stage) unlocked(wait func()) {
	if st.keeper == nil {
		wait()
	} else {
		generation := st.keeper.Unlock()
		wait()
		if !st.keeper.Relock(generation) {
			st.Decision, st.account = Decision{Reason: Unavailable}, nil
		}
	}
	for i := range st.charges {
		if c := &st.charges[i]; st.account == nil || st.repeats(c.limit) {
			c.role = sitsOut
		}
	}
	st.now = max(st.now, st.engine.Clock.Now())
}

// interruption returns the reason for which the brake or a list has come to refuse
// a waiter. One that has a ticket is running work, which a drain lets finish.
func (st *Stage) interruption() Reason {
	a := st.account
	if st.keeper == nil {
		return cmp.Or(st.snapshot.Route(a.Route.Name), a.Route).Refuses(a.Addr, a.Verified)
	}
	if st.engine.Brake != nil && st.keeper.IsStopped() {
		return Braked
	}
	return 0
}

// sleep returns when the stage is worth judging again.
func (st *Stage) sleep(done, changed, braked <-chan struct{}) {
	c := st.blocked
	p := st.placeIn(c.blockingLine())
	wait := time.Until(p.until)
	if c.verdict == tracker.Spent && p.State() == overload.Called {
		wait = min(wait, time.Duration(c.wait))
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-p.Wake:
	case <-timer.C:
	case <-done:
	case <-changed:
	case <-braked:
	}
}

// leaveLines gives up the stage's places, once it is decided.
func (st *Stage) leaveLines() {
	for i := range st.waits.places {
		st.waits.places[i].leave()
	}
	st.waits.places = nil
}
