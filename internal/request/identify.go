package request

import (
	"cmp"
	"slices"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/sniff"
	"github.com/weir/weir/keying"
)

// names say where a request's identities have come from.
type names struct {
	told     []string // by the handler's code, to every guard
	read     []string // by the guard, and not replaced since
	claimed  []string // those of them that only a good credential may spend
	optional []string // the guard found none, and the policy allows that
}

func (n *names) clear() {
	n.told, n.read, n.claimed, n.optional = n.told[:0], n.read[:0], n.claimed[:0], n.optional[:0]
}

func add(names *[]string, name string) {
	if !slices.Contains(*names, name) {
		*names = append(*names, name)
	}
}

// Enter moves the request to another route, and charges that route's source limits, and
// then its limits by the identities known so far. The ticket returned is the same one,
// with the new route's needs.
func (t Ticket) Enter(route string) (Ticket, engine.Decision) {
	rec := t.lock()
	if rec == nil {
		if t.record != nil {
			return t, engine.Decision{Reason: engine.Unavailable}
		}
		return t, engine.Decision{}
	}
	to := rec.Route.Snapshot().Route(route)
	if to == nil {
		rec.mu.Unlock()
		return t, t.Refuse(engine.UnknownRoute)
	}
	defer to.LogOverloads() // once the record is unlocked
	rec.Move(to)
	rec.work.Exempt(to.Open)
	t.meter, t.needs = rec.updateMeter(), rec.Route.Needs|t.needs&(engine.NeedVerdict|engine.NeedOutcome|engine.NeedPace)

	var st engine.Stage
	rec.later(&st, engine.Admitting)
	st.Reason = to.Refuses(rec.Addr, rec.Verified) // a shadowed one was counted at the first screening
	st.Attempt(to.BySource, nil)
	st.Await()
	isIdentified := st.Admitted() && len(rec.ids) > 0
	d := rec.conclude(&st)
	if isIdentified {
		if byIdentity := t.Identify(nil); byIdentity.Reason != 0 {
			d = byIdentity
		}
	}
	return t, d
}

// Identify runs the identity stage.
func (t Ticket) Identify(ids []keying.Identity) engine.Decision {
	return t.identify(ids, engine.Admitting, nil)
}

// NoteRead notes that the guard reads the named identity from the request. With isClaim,
// see [Ticket.Reject].
func (t Ticket) NoteRead(name string, isClaim bool) {
	t.with(func(rec *record) {
		if !slices.Contains(rec.names.told, name) {
			add(&rec.names.read, name)
		}
		if isClaim {
			add(&rec.names.claimed, name)
		}
	})
}

// NoteOptional notes that the request may do without the named identity.
func (t Ticket) NoteOptional(name string) {
	t.with(func(rec *record) { add(&rec.names.optional, name) })
}

// Tell is Identify for a handler's code. If that has another value than the guard has
// read, the guard's charge stands and this one is made too.
func (t Ticket) Tell(ids []keying.Identity) engine.Decision {
	t.with(func(rec *record) {
		for i := range ids {
			name := ids[i].Name()
			add(&rec.names.told, name)
			differs := func(known keying.Identity) bool { return known.Name() == name && known.Key() != ids[i].Key() }
			if j := slices.Index(rec.names.read, name); j >= 0 && slices.ContainsFunc(rec.ids, differs) {
				rec.names.read = slices.Delete(rec.names.read, j, j+1)
				rec.Disown(name)
			}
		}
	})
	return t.Identify(ids)
}

// Told returns the identities that have been given to Tell.
func (t Ticket) Told() (ids []keying.Identity) {
	t.with(func(rec *record) {
		for _, id := range rec.ids {
			if slices.Contains(rec.names.told, id.Name()) {
				ids = append(ids, id)
			}
		}
	})
	return ids
}

// IdentifyOrYield is Identify, but calls yield before it waits, so that the caller
// can give up what others need meanwhile. yield must not use the ticket.
func (t Ticket) IdentifyOrYield(ids []keying.Identity, yield func()) engine.Decision {
	return t.identify(ids, engine.Admitting, yield)
}

func (t Ticket) identify(ids []keying.Identity, p engine.Purpose, yield func()) engine.Decision {
	rec := t.lock()
	if rec == nil {
		return t.tooLate()
	}
	rt := rec.Route
	known := rec.learnAll(ids, p)
	rec.updateMeter()

	var st engine.Stage
	rec.later(&st, p)
	if rec.isBraked(ids) {
		st.Reason = engine.Braked
	}
	st.Attempt(rt.ByIdentity, known)
	if st.IsBlocked() && yield != nil {
		yield()
	}
	st.Await()
	if !st.Admitted() && !st.IsTooLate() && !rec.meter.hasSpent() {
		rec.Undo() // the calls are all or none together
	}
	d := rec.conclude(&st)

	for i := range ids {
		if priority := ids[i].Priority(); priority != "" {
			rt.CheckPriority(priority, st.Now())
		}
		if ids[i].HasTerms() {
			rt.CheckTerms(&ids[i])
		}
	}
	return d
}

// learnAll adds ids to what is known of the request, and returns all of their kind.
func (rec *record) learnAll(ids []keying.Identity, p engine.Purpose) []keying.Identity {
	if p == engine.Sniffing {
		rec.claimed = append(rec.claimed, ids...)
		return rec.claimed
	}
	for i := range ids {
		rec.Priority = cmp.Or(ids[i].Priority(), rec.Priority)
		if !slices.ContainsFunc(ids[:i], func(id keying.Identity) bool { return id.Name() == ids[i].Name() }) {
			rec.learn(ids[i])
		}
	}
	return rec.ids
}

// learn keeps the first value under a name. If id is that value again, with terms or a
// cost, it corrects the charges that were made without those.
func (rec *record) learn(id keying.Identity) {
	i := slices.IndexFunc(rec.ids, func(known keying.Identity) bool { return known.Name() == id.Name() })
	if i < 0 {
		rec.ids = append(rec.ids, id)
		return
	}
	known := &rec.ids[i]
	if known.Key() != id.Key() {
		if !rec.IsChargedAs(id.Name()) {
			*known = id
		}
		return
	}
	cost, late := cmp.Or(id.Cost(), known.Cost()), id.HasTerms() && !known.HasTerms()
	if id.HasTerms() {
		*known = id
	} else if cost == known.Cost() {
		return
	}
	*known = known.WithCost(cost)
	rec.Correct(known, late)
}

// isBraked lets the brake of a tenant among ids stop the request's work, and reports
// whether it refuses new work.
func (rec *record) isBraked(ids []keying.Identity) (braked bool) {
	for i := range ids {
		if ids[i].Name() == "tenant" && rec.Route.Needs&engine.NeedContext != 0 {
			rec.work.FollowKey(ids[i].Key())
			braked = braked || rec.Route.Engine().Brake.RefusesKey(ids[i].Key(), rec.Verified)
		}
	}
	return braked
}

// tooLate answers for a ticket that can charge nothing any more. If that
// admitted, a client could skip its limits by ending the request early.
func (t Ticket) tooLate() engine.Decision {
	if t.Needs(engine.NeedIdentity) {
		return engine.Decision{Reason: engine.Unavailable}
	}
	return engine.Decision{}
}

// Sniff shows first to the sniffer, and identifies the request with its hint.
func (t Ticket) Sniff(first []byte, more bool) (sniff.Hint, engine.Decision) {
	rec := t.lock()
	if rec == nil {
		return sniff.Hint{}, t.tooLate()
	}
	rules, e := rec.Route.Snapshot().Rules(), rec.Route.Engine()
	rec.mu.Unlock()
	if e.Sniffer == nil {
		return sniff.Hint{}, engine.Decision{}
	}
	onError := sniff.Recognised // final, with nothing learned
	if rules.DenySniffErrors {
		onError = sniff.Rejected
	}
	switch hint := e.Sniffer.Judge(first, more, onError, e.Log, e.Clock.Now); {
	case hint.Verdict == sniff.Rejected:
		return hint, t.RefuseSoftly(engine.Sniffed)
	case hint.Verdict == sniff.Unrecognised && more:
		return hint, engine.Decision{}
	case hint.Verdict == sniff.Unrecognised && rules.DenyUnrecognised:
		return hint, t.RefuseSoftly(engine.Sniffed)
	default:
		return hint, t.identify([]keying.Identity{keying.ID("host", hint.Host), keying.ID("key", hint.Key)}, engine.Sniffing, nil)
	}
}
