package engine

import (
	"math"

	"github.com/weir/weir/internal/tracker"
)

// This file is a stage's two loops over its charges: one locks and judges, and the other
// commits and unlocks.

// judge locks and judges the charges, and returns those that it got to. A
// refused datagram is told nothing, so its first refusal is enough.
func (st *Stage) judge() []charge {
	found := 0
	for !st.engine.Datagrams && found < len(st.charges) && !st.charges[found].limit.Key.Global() {
		found++
	}
	st.find(st.charges[:found])
	for i := range st.charges {
		c := &st.charges[i]
		if c.role == sitsOut {
			continue
		}
		if i >= found {
			st.find(st.charges[i : i+1])
		}
		st.judgeCharge(c)
		if c.role == mirrors || c.verdict == tracker.Admit {
			continue
		}
		st.waitOrRefuse(c)
		if st.engine.Datagrams && !c.shadow && !c.waits && st.Purpose != DryRun {
			return st.charges[:i+1]
		}
	}
	return st.charges
}

// find locks the keys of some charges, and then looks them up. With no lock between the
// look-ups, the processor waits for the memory of all of them at once.
func (st *Stage) find(charges []charge) {
	for i := range charges {
		if c := &charges[i]; c.role != sitsOut && st.tracks(c.limit) {
			c.limit.Tracker.Lock(&c.claim, c.key, st.now)
		}
	}
	for i := range charges {
		switch c := &charges[i]; {
		case c.role == sitsOut || !st.tracks(c.limit):
		case st.Purpose == DryRun:
			c.limit.Tracker.FindCopy(&c.claim, c.spec(), c.key, st.critical)
		default:
			c.limit.Tracker.Find(&c.claim, c.spec(), c.key, st.critical)
		}
	}
}

// tracks reports whether the stage charges l's tracker, and not just its pool.
func (st *Stage) tracks(l *Limit) bool { return l.Spec.Limits() && st.Purpose != Resuming }

func (st *Stage) judgeCharge(c *charge) {
	l := c.limit
	c.verdict, c.wait = tracker.Admit, 0
	if st.tracks(l) {
		spec := c.spec()
		c.claim.Shadow = c.shadow
		c.verdict, c.wait = c.claim.Judge(spec, c.cost, st.mayBan && c.role == decides && l.Wait == 0 && !st.isGuess(c))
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
		l.Pool.Lock()
		if c.verdict == tracker.Admit {
			st.judgeSlot(c)
		}
	}
}

// waitOrRefuse deals with a charge that cannot be made now.
func (st *Stage) waitOrRefuse(c *charge) {
	c.waits = st.doubts(c) || st.canWait(c)
	if c.waits {
		if st.blocked == nil || c.blockingLine().compare(st.blocked.blockingLine()) < 0 {
			st.blocked = c
		}
		return
	}
	if c.limit.Wait != 0 && c.verdict == tracker.Spent && st.mayBan {
		if verdict, wait := c.claim.Judge(c.spec(), c.cost, true); verdict == tracker.Banned {
			c.verdict, c.wait = verdict, wait // only now that waiting is no way out
		}
	}
	if st.refuse(c, c.verdict, c.wait) {
		var level tracker.Level
		if st.tracks(c.limit) {
			level = c.claim.Level(c.spec())
		}
		st.describe(c, level)
	}
}

// refuse notes a limit's refusal, and reports whether the quota is now to
// describe that limit. An enforced refusal outranks a shadowed one, and then the
// longest wait, since a client that waits less is refused again.
func (st *Stage) refuse(c *charge, verdict tracker.Verdict, wait int64) (describe bool) {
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
	st.Shadow, st.shedFrom = c.shadow, nil
	if c.limit.Slots != nil {
		st.shedFrom = c.caller.Endpoint
	}
	return st.account != nil && st.account.measures && !c.shadow
}

func (st *Stage) describe(c *charge, level tracker.Level) {
	st.account.setQuota(c.limit, level, st.now)
}

func (st *Stage) describes(c *charge) bool {
	return st.account != nil && st.account.measures && st.account.describes(c)
}

// stands reports whether the decision lets a charge be made.
func (st *Stage) stands(c *charge) bool {
	return st.blocked == nil && (st.Reason == 0 || st.Shadow && !c.shadow)
}

// commit makes a judged charge if it stands, and unlocks it.
func (st *Stage) commit(c *charge) {
	if st.stands(c) {
		if c.limit.Slots != nil {
			st.takeSlot(c)
		}
		if spec := c.spec(); spec.Limits() && st.Purpose != Resuming {
			st.pay(c, spec)
		}
	}
	st.unlock(c, false)
}

var nothing tracker.Spec

func (st *Stage) pay(c *charge, spec *tracker.Spec) {
	if c.verdict != tracker.Admit {
		spec = &nothing // a mirror that cannot afford the charge only counts it
	}
	c.claim.Commit(spec, c.cost)
	if spec.Holds() {
		c.hold, st.holds = c.claim.Hold(), true
		c.local |= keyHeld
	}
	if st.keeper != nil && spec.Kind() != tracker.NoTokens && !spec.Failures() {
		c.paid, c.receipt = c.cost, c.claim.Receipt()
		c.local |= tokensPaid
	}
	if c.role == decides && st.describes(c) {
		st.account.tighten(c.limit, c.claim.Level(spec), st.now)
	}
}

// unlock counts a judged charge and unlocks it. One that will be judged again is
// counted then.
func (st *Stage) unlock(c *charge, again bool) {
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
