package admission

import (
	"context"
	"slices"
	"sync"

	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// A Ticket stands for an admitted request. It is a small value whose copies
// are the same ticket, and it is safe for concurrent use. After Done, and on
// the zero Ticket, every method does nothing, and only a Refuse refuses.
//
// A request that holds nothing and needs nothing gets the zero Ticket.
type Ticket struct {
	record     *record
	generation uint64
	needs      needSet // not a Needs, so that Admit returns in registers
}

// Needs says which of a ticket's methods can have an effect, so that a guard
// does only the work that the request's route calls for.
type Needs struct {
	Identity bool // Identify
	Verdict  bool // Fail and Succeed
	Outcome  bool // Report
	Context  bool // Context
}

type needSet uint8

const (
	needIdentity needSet = 1 << iota
	needVerdict
	needOutcome
	needContext
)

// A record is a ticket's state. Records are reused, and a ticket of an earlier
// generation can no longer reach one.
type record struct {
	mu         sync.Mutex
	generation uint64
	route      *route
	request    Request // the fields that later stages need
	holds      []hold
	charged    []*limit // by stages after the first
	end        counter  // where Done will count the request
	refused    bool     // by weir, after it was admitted
	identified bool     // one of the route's own limits got its identity
	halt       *halt
}

type hold struct {
	tracker.Hold
	limit  *limit
	shared ledger.Hold // in place of the tracker's, if it is held in the store
}

var records = sync.Pool{New: func() any { return new(record) }}

// hold notes what a committed claim holds.
func (rec *record) hold(l *limit, c *tracker.Claim, spec *tracker.Spec) {
	rec.holds = append(rec.holds, hold{})
	h := &rec.holds[len(rec.holds)-1]
	h.limit = l
	c.Hold(&h.Hold, spec)
}

// lock returns the ticket's record, locked, or nil if there is none any more.
func (t Ticket) lock() *record {
	rec := t.record
	if rec == nil {
		return nil
	}
	rec.mu.Lock()
	if rec.generation != t.generation {
		rec.mu.Unlock()
		return nil
	}
	return rec
}

// Needs returns what the request's route can make use of.
func (t Ticket) Needs() Needs {
	n := t.needs
	return Needs{n&needIdentity != 0, n&needVerdict != 0, n&needOutcome != 0, n&needContext != 0}
}

// Identify runs the identity stage: it charges the limits of the identities
// given, all or none. Calls add up, and charge each limit once, for the first
// value given under its name. After a refusal the work must stop, and Done is
// still due.
func (t Ticket) Identify(ids ...keying.Identity) Decision {
	rec := t.lock()
	if rec == nil {
		return Decision{}
	}
	rt := rec.route
	st := rec.stage()
	for i := range ids {
		if tenant := ids[i].Value(); rt.needs&needContext != 0 && ids[i].Name() == "tenant" && tenant != "" {
			rec.halter().follow(tenant)
			if rt.snapshot.gate.brakes(tenant, rec.request.Verified) {
				st.decision.Reason = Braked
			}
		}
	}
	for _, l := range rt.expected {
		rec.identified = rec.identified || l.identityIn(ids) != nil
	}
	if st.decision.Admitted() {
		st.run(rt.snapshot.gate, rt.identity, rt.sharesIdentity, ids)
	}
	return rec.conclude(&st)
}

// Enter moves the request to another route, or with "" out of any, for routers
// that learn the route after the policy's Limits were charged. It screens the
// request and charges the route's source limits, except those charged already,
// which keep the cost that they were charged.
// The limits by identity of the routes left behind still apply.
//
// The ticket must come from a request with Keep; the one returned is the same
// ticket, with the new route's Needs. After a refusal the work must stop, and
// Done is still due.
func (t Ticket) Enter(route string) (Ticket, Decision) {
	rec := t.lock()
	if rec == nil {
		return t, Decision{}
	}
	from := rec.route
	to := from.snapshot.route(route)
	if to == nil {
		rec.mu.Unlock()
		return t, t.Refuse(UnknownRoute)
	}
	rec.charged = append(rec.charged, from.source...)
	to = to.after(from)
	rec.route = to
	to.tally.add(opened)
	from.tally.add(closed)
	if to.open && rec.halt != nil {
		rec.halt.unfollow()
	}
	st := rec.stage()
	if reason, shadow := to.screen(rec.request.Addr, rec.request.Verified); !shadow {
		st.decision.Reason = reason // a shadowed one was counted at the first screening
	}
	if st.decision.Admitted() {
		st.run(to.snapshot.gate, to.source, to.sharesSource, nil)
	}
	t.needs = to.needs | t.needs&(needVerdict|needOutcome)
	return t, rec.conclude(&st)
}

// Refuse counts, logs and reports to observers a refusal that a guard has made
// itself after Admit. Done is still due, and will not count it as a failure.
func (t Ticket) Refuse(reason Reason) Decision { return t.refuse(reason, false) }

// RefuseSoftly is Refuse for a rule that shadow mode relaxes. If the policy's
// mode or the kill switch says so, the refusal is only counted and the decision
// admits.
func (t Ticket) RefuseSoftly(reason Reason) Decision { return t.refuse(reason, true) }

func (t Ticket) refuse(reason Reason, relaxes bool) Decision {
	d := Decision{Reason: reason.known()}
	if rec := t.lock(); rec != nil {
		d.Shadow = relaxes && rec.route.snapshot.shadowed()
		st := rec.stage()
		st.decision = d
		rec.conclude(&st)
	}
	return d
}

// stage begins a stage after the first.
func (rec *record) stage() stage {
	st := stage{record: rec, later: true, ghost: rec.end >= wouldRefuse}
	st.begin(rec.route, &rec.request, keying.Host(rec.request.Addr))
	return st
}

// conclude notes the result of a stage after the first, unlocks the record and
// reports.
func (rec *record) conclude(st *stage) Decision {
	if st.gone {
		rec.mu.Unlock()
		return st.decision
	}
	if d := &st.decision; d.Reason != 0 && !rec.refused {
		rec.end, rec.refused = d.counter(), !d.Shadow
	}
	rt, addr := rec.route, rec.request.Addr
	rec.mu.Unlock()
	st.report(rt, addr)
	return st.decision
}

// Succeed gives the verdict that the request did not fail. Its failure budgets
// get their held tokens and their concurrency slots back.
func (t Ticket) Succeed() { t.settle(false, (*limit).chargesFailures) }

// Fail gives the verdict that the request failed. Each of its failure budgets
// spends the token it holds, and frees its concurrency slot. Only the first
// verdict on a hold counts.
func (t Ticket) Fail() { t.settle(true, (*limit).chargesFailures) }

// Release frees the request's slots in the policy's Limits, so that a
// long stream does not crowd out short requests. It keeps the slots of the
// route's own limits, and the holds that await a verdict.
func (t Ticket) Release() {
	t.settle(false, func(l *limit) bool { return l.guardWide && !l.chargesFailures() })
}

func (l *limit) chargesFailures() bool { return l.spec.Failures() }

func (t Ticket) settle(failed bool, chosen func(*limit) bool) {
	rec := t.lock()
	if rec == nil {
		return
	}
	defer rec.mu.Unlock()
	rec.holds = slices.DeleteFunc(rec.holds, func(h hold) bool {
		if !chosen(h.limit) {
			return false
		}
		rec.settle(&h, failed)
		return true
	})
}

func (rec *record) settle(h *hold, failed bool) {
	if h.shared != (ledger.Hold{}) {
		h.shared.Settle(failed)
		return
	}
	var now int64
	if failed {
		now = rec.route.snapshot.gate.clock.Now()
	}
	h.limit.tracker.Settle(&h.Hold, failed, now)
}

// Report says how the work ended, for the statistics. A route's first request
// that ends OK without having supplied the route's identity is logged, since
// that limit is then not being enforced.
func (t Ticket) Report(o Outcome) {
	rec := t.lock()
	if rec == nil {
		return
	}
	if rec.end < refused {
		rec.end = counter(min(o, ServerError))
	}
	rt := rec.route
	missed := o == OK && len(rt.expected) > 0 && !rec.identified && !rec.refused
	rec.identified = rec.identified || missed
	rec.mu.Unlock()
	if missed && rt.unidentified.Add(1) == 1 {
		rt.snapshot.gate.logUnidentified(rt)
	}
}

// Done runs the settle stage and frees everything that the request holds.
// Defer it. A request that has had no verdict counts as a failure, as befits a
// panic or an abort, unless weir itself refused it.
func (t Ticket) Done() {
	if t.record != nil {
		t.done()
	}
}

func (t Ticket) done() {
	rec := t.lock()
	if rec == nil {
		return
	}
	for i := range rec.holds {
		h := &rec.holds[i]
		rec.settle(h, h.limit.chargesFailures() && !rec.refused)
	}
	rec.route.tally.close(rec.end)
	halt := rec.halt

	// Stale pointers stay until the record is reused, or the pool is emptied
	// by the next collections.
	rec.generation++
	rec.holds, rec.charged = rec.holds[:0], rec.charged[:0]
	rec.refused, rec.identified, rec.halt = false, false, nil
	rec.mu.Unlock()
	records.Put(rec)
	if halt != nil {
		halt.end()
	}
}

// Context returns a copy of parent that is cancelled when the brake stops this
// request's work, with a [*BrakeError] as its cause, and at Done. If the brake
// cannot stop the work, it returns parent.
func (t Ticket) Context(parent context.Context) context.Context {
	rec := t.lock()
	if rec == nil {
		return parent
	}
	defer rec.mu.Unlock()
	if rec.route.needs&needContext == 0 {
		return parent
	}
	return rec.halter().derive(parent)
}
