package engine

import (
	"cmp"
	"maps"
	"slices"

	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/sniff"
	"github.com/weir/weir/keying"
)

// These are the stages that a request can go through once it has a ticket.

// Identify runs the identity stage.
func (t Ticket) Identify(ids []keying.Identity) Decision { return t.identify(ids, false, nil) }

// IdentifyOrYield is Identify, but calls yield before it waits, so that the caller
// can give up what others need meanwhile. yield must not use the ticket.
func (t Ticket) IdentifyOrYield(ids []keying.Identity, yield func()) Decision {
	return t.identify(ids, false, yield)
}

func (t Ticket) identify(ids []keying.Identity, sniffed bool, yield func()) Decision {
	rec := t.lock()
	if rec == nil {
		return t.tooLate()
	}
	rt := rec.route
	for i := range ids {
		rec.priority = cmp.Or(ids[i].Priority(), rec.priority)
		if sniffed {
			rec.claimed = append(rec.claimed, ids[i])
		} else if !slices.ContainsFunc(ids[:i], func(id keying.Identity) bool { return id.Name() == ids[i].Name() }) {
			rec.learn(ids[i])
		}
	}
	if limit := rec.latePlanFor; limit != "" {
		rec.latePlanFor = ""
		defer rt.snapshot.engine.Log.Logger().Warn("weir: a plan came in a second Identify, and an instance that has not seen it may refuse the first; "+
			"set await_plan: true on the limit", "limit", limit)
	}
	rec.follow()
	st := rec.nextStage()
	if rec.priority != "" {
		defer rt.checkPriority(rec.priority, st.now)
	}
	for i := range ids {
		name, value := ids[i].Name(), ids[i].Value()
		if name == "tenant" && value != "" && rt.needs&NeedContext != 0 {
			if rec.work.Follow(value); st.engine.Brake.Refuses(value, rec.verified) {
				st.Reason = Braked
			}
		}
	}
	if st.Admitted() {
		known := rec.ids
		if st.sniffed = sniffed; sniffed {
			known = rec.claimed
		}
		if st.attempt(rt.identity, known); st.blocked != nil && yield != nil {
			yield()
		}
		st.await(rt.identity, known)
	}
	d := st.conclude()
	for i := range ids {
		if ids[i].HasTerms() {
			rt.checkTerms(&ids[i])
		}
	}
	return d
}

// checkPriority warns of an identity's priority that cannot have its effect.
func (rt *Route) checkPriority(p keying.Priority, now int64) {
	known := p == keying.PriorityLow || p == keying.PriorityNormal || p == keying.PriorityHigh
	if known && slices.ContainsFunc(rt.identity, func(l *Limit) bool { return l.Queues() }) || !rt.priorityLog.Due(now) {
		return
	}
	rt.snapshot.engine.Log.Logger().Warn("weir: an identity's priority has no effect; it must be low, normal or high, "+
		"and needs a limit that waits and is by an identity, or has share_by: identity.NAME", "route", rt.Name)
}

// tooLate answers for a ticket that can charge nothing any more. If that
// admitted, a client could skip its limits by ending the request early.
func (t Ticket) tooLate() Decision {
	if t.Needs(NeedIdentity) {
		return Decision{Reason: Unavailable}
	}
	return Decision{}
}

// Enter moves the request to another route, and charges that route's source
// limits. The ticket returned is the same one, with the new route's needs.
func (t Ticket) Enter(route string) (Ticket, Decision) {
	rec := t.lock()
	if rec == nil {
		if t.record != nil {
			return t, Decision{Reason: Unavailable}
		}
		return t, Decision{}
	}
	from := rec.route
	to := from.snapshot.route(route)
	if to == nil {
		rec.mu.Unlock()
		return t, t.Refuse(UnknownRoute, false)
	}
	defer to.logOverloads() // once the record is unlocked
	if rec.route = to.after(from); to.Advertises && !from.Advertises {
		rec.measureAgain()
	}
	to.tally.add(opened)
	from.tally.add(closed)
	rec.work.Exempt(to.Open)
	for i := range rec.charges {
		if c := &rec.charges[i]; to.OwnAuto && c.limit.Auto() && c.limit.GuardWide && !slices.Contains(to.source, c.limit) {
			rec.settle(c, false, overload.Unmeasured)
		}
	}
	t.meter, t.needs = rec.follow(), rec.route.needs|t.needs&(NeedVerdict|NeedOutcome|NeedPace)

	st := rec.nextStage()
	if reason, shadow := to.screen(rec.addr, rec.verified); !shadow {
		st.Reason = reason // a shadowed one was counted at the first screening
	}
	if st.Admitted() {
		st.attempt(to.source, nil)
		st.await(to.source, nil)
	}
	return t, st.conclude()
}

// after returns the route as it is for a request that has come through another,
// whose limits by identity and with a unit have yet to be charged.
func (rt *Route) after(from *Route) *Route {
	if !slices.ContainsFunc(from.identity, func(l *Limit) bool { return !slices.Contains(rt.identity, l) }) && from.units == nil {
		return rt
	}
	both := *rt
	union := func(a, b []*Limit) []*Limit {
		return slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(a, b)), lockOrder))
	}
	if both.identity = union(rt.identity, from.identity); from.units != nil {
		both.units = maps.Clone(from.units)
		for unit, limits := range rt.units {
			both.units[unit] = union(limits, from.units[unit])
		}
	}
	both.Expected = slices.Concat(rt.Expected, from.Expected)
	both.Advertises = rt.Advertises || from.Advertises
	both.needs |= NeedIdentity
	return &both
}

// Refuse notes a refusal that a guard has made itself. If it is soft, shadow
// mode relaxes it.
func (t Ticket) Refuse(reason Reason, soft bool) Decision {
	d := Decision{Reason: reason.known()}
	if rec := t.lock(); rec != nil {
		d.Shadow = soft && rec.route.snapshot.Shadowed()
		st := rec.nextStage()
		st.Decision = d
		st.conclude()
	}
	return d
}

// Sniff shows first to the sniffer, and identifies the request with its hint.
func (t Ticket) Sniff(first []byte, more bool) (sniff.Hint, Decision) {
	rec := t.lock()
	if rec == nil {
		return sniff.Hint{}, t.tooLate()
	}
	s, e := rec.route.snapshot, rec.route.snapshot.engine
	rec.mu.Unlock()
	if e.Sniffer == nil {
		return sniff.Hint{}, Decision{}
	}
	onError := sniff.Recognised // final, with nothing learned
	if s.rules.DenySniffErrors {
		onError = sniff.Rejected
	}
	switch hint := e.Sniffer.Judge(first, more, onError, e.Log, e.Clock.Now); {
	case hint.Verdict == sniff.Rejected:
		return hint, t.Refuse(Sniffed, true)
	case hint.Verdict == sniff.Unrecognised && more:
		return hint, Decision{}
	case hint.Verdict == sniff.Unrecognised && s.rules.DenyUnrecognised:
		return hint, t.Refuse(Sniffed, true)
	default:
		return hint, t.identify([]keying.Identity{keying.ID("host", hint.Host), keying.ID("key", hint.Key)}, true, nil)
	}
}

// nextStage begins a stage on a locked record.
func (rec *record) nextStage() (st stage) {
	st.begin(rec, rec.spare, rec.route.snapshot.engine.Clock.Now())
	st.later, st.wouldBeRefused, rec.spare = true, rec.end >= wouldRefuse, nil
	return st
}

// unlocked runs wait with no lock held, and then catches up with whatever other
// calls on the ticket have done meanwhile.
func (st *stage) unlocked(wait func()) {
	if rec := st.record; !st.later {
		wait()
	} else {
		generation := rec.generation
		rec.mu.Unlock()
		wait()
		rec.mu.Lock()
		if st.ticketDone = rec.generation != generation; st.ticketDone {
			st.Decision, st.quota = Decision{Reason: Unavailable}, nil
		}
		for i := range st.charges {
			if c := &st.charges[i]; st.ticketDone || st.repeats(c.limit) {
				c.role = sitsOut
			}
		}
	}
	st.now = max(st.now, st.engine.Clock.Now())
}

// conclude gives the record a later stage's result, unlocks it and reports.
func (st *stage) conclude() Decision {
	rec := st.record
	if st.end(); st.ticketDone {
		rec.mu.Unlock()
		return st.Decision
	}
	if st.metering { // only the latest is kept, for the request to inspect
		rec.charges = slices.DeleteFunc(rec.charges, func(c charge) bool {
			return c.wouldRefuse() == 0 && slices.ContainsFunc(st.charges, func(d charge) bool { return c.sameBudget(&d) })
		})
	}
	rec.charges, rec.spare = append(rec.charges, st.charges...), st.charges
	if rec.streaming {
		rec.stream()
	}
	if st.Reason != 0 && !rec.refused {
		rec.end, rec.refused = counterFor(st.Reason, st.Shadow), !st.Shadow
	}
	rt, addr := rec.route, rec.addr
	rec.mu.Unlock()
	st.report(rt, addr)
	return st.Decision
}
