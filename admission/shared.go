package admission

import (
	"slices"
	"sync"

	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// A plan is what a stage with shared limits has to charge.
type plan struct {
	local   []*limit // for the trackers to judge, in lock order
	refused []*limit // shadowed ones that have had their say
	asks    []ask
}

// An ask is a request to one shared limit.
type ask struct {
	limit   *limit
	spec    tracker.Spec
	request ledger.Request
	answer  ledger.Answer
	shadow  bool
	passed  bool // the answer admits, and is to be kept or undone
	tracked bool // the limit's own tracker has the last word
}

var plans = sync.Pool{New: func() any { return new(plan) }}

// share is charge for limits of which some are shared. No lock may be held
// across a call to the store, so it takes three steps: judge the local limits
// and spend nothing, take from the shared ones, and charge the local ones. If
// the second or the third refuses, what was taken goes back.
//
// A later stage's record is unlocked during the second step.
func (st *stage) share(g *Gate, limits []*limit, ids []keying.Identity) {
	p := plans.Get().(*plan)
	defer p.recycle()
	st.plan = p
	st.charge(limits, ids)
	st.plan = nil

	if st.decision.Admitted() && len(p.asks) > 0 {
		st.consult(g, p.asks)
	}
	if st.decision.Admitted() && !st.gone {
		p.local = slices.DeleteFunc(p.local, p.decided)
		st.charge(p.local, ids)
	}
	for i := range p.asks {
		st.finish(&p.asks[i])
	}
	if st.later && st.decision.Admitted() && !st.gone {
		st.record.charged = append(st.record.charged, p.refused...)
	}
}

func (p *plan) recycle() {
	p.local, p.refused, p.asks = p.local[:0], p.refused[:0], p.asks[:0]
	plans.Put(p)
}

// decided reports whether l is a shared limit that its tracker has no say in.
func (p *plan) decided(l *limit) bool {
	for i := range p.asks {
		if a := &p.asks[i]; a.limit == l {
			return !a.tracked
		}
	}
	return false
}

// rehearse takes the place of claim while the plan is made.
func (st *stage) rehearse(l *limit, spec *tracker.Spec, key keying.Key, cost int, rest []*limit, ids []keying.Identity) {
	p, shadow := st.plan, st.shadows(l)
	switch {
	case l.shared():
		p.local = append(p.local, l)
		p.asks = append(p.asks, ask{limit: l, spec: *spec, shadow: shadow, request: ledger.Request{
			Budget: l.budget(spec, key, st.critical), Cost: cost, MayBan: st.mayBan && !shadow, Hasty: st.hasty,
		}})
	case st.affords(l, spec, key, cost, shadow):
		p.local = append(p.local, l)
	default:
		p.refused = append(p.refused, l)
	}
	if !st.hasty || st.decision.Admitted() {
		st.charge(rest, ids)
	}
}

func (l *limit) budget(spec *tracker.Spec, key keying.Key, critical bool) ledger.Budget {
	if l.global {
		key = keying.Key{}
	}
	return ledger.Budget{Limit: l.storedAs, Key: key, Numbers: spec.Numbers(critical)}
}

// affords judges a local limit and spends nothing.
func (st *stage) affords(l *limit, spec *tracker.Spec, key keying.Key, cost int, shadow bool) bool {
	c := tracker.Claim{Shadow: shadow}
	l.tracker.Lock(&c, spec, key, st.critical, st.now)
	defer c.Unlock()
	verdict, wait := c.Judge(spec, cost, st.mayBan)
	if verdict == tracker.Admit {
		c.Postpone()
		return true
	}
	if c.Overflowed() {
		st.overflowed = l
	}
	c.CountRefusal(shadow)
	st.object(l, verdict, wait, shadow, c.Level(spec))
	return false
}

// object is refuse, with the quota if the decision now names l.
func (st *stage) object(l *limit, verdict tracker.Verdict, wait int64, shadow bool, level tracker.Level) {
	st.refuse(l, verdict, wait, shadow)
	if st.quota != nil && !shadow && st.refuser == l {
		st.measure(l, level)
	}
}

// consult puts the asks to the store, and notes their refusals.
func (st *stage) consult(g *Gate, asks []ask) {
	if rec := st.record; st.later && !st.hasty {
		generation := rec.generation
		rec.mu.Unlock()
		take(g.store, asks, st.decision.Shadow)
		rec.mu.Lock()
		if st.gone = rec.generation != generation; st.gone {
			st.quota = nil
		}
	} else {
		take(g.store, asks, st.decision.Shadow)
	}
	if !st.hasty {
		st.now = max(st.now, g.clock.Now())
	}
	for i := range asks {
		a := &asks[i]
		if verdict := a.answer.Verdict; verdict != tracker.Admit {
			a.limit.tracker.CountRefusal(a.request.Key, a.shadow)
			st.object(a.limit, verdict, int64(a.answer.Wait), a.shadow, a.answer.Level)
		}
		if a.passed && st.later && (st.gone || slices.Contains(st.record.charged, a.limit)) {
			a.answer.Undo() // another call on the ticket came in between
			a.passed, a.tracked = false, false
		}
	}
}

// take asks one limit after another, global ones last, and stops at a refusal:
// a key over its own limit never touches everybody's. It looks for remembered
// refusals first, so that a flood stopped by the last limit costs the others
// no calls. Once any limit has refused, the shadowed ones are not asked.
func take(store *ledger.Ledger, asks []ask, objected bool) {
	refused := false
	note := func(a *ask) {
		if a.answer.Verdict != tracker.Admit {
			objected, refused = true, refused || !a.shadow
		}
	}
	if len(asks) > 1 || objected {
		for i := range asks {
			asks[i].answer = store.Recall(&asks[i].request)
			note(&asks[i])
		}
	}
	var deadline ledger.Deadline
	for i := range asks {
		if a := &asks[i]; !refused && (!a.shadow || !objected) {
			a.take(store, &deadline)
			note(a)
		}
	}
}

func (a *ask) take(store *ledger.Ledger, deadline *ledger.Deadline) {
	a.answer = store.Take(&a.request, deadline)
	a.tracked = a.answer.Credit
	if a.answer.Err != nil {
		a.limit.fallbacks.Add(1)
		outage := a.limit.defined.Outage
		if a.tracked = outage == FailLocal; outage == FailClosed {
			a.answer.Undo()
			a.answer = ledger.Answer{Verdict: tracker.Unavailable}
		}
	}
	a.passed = a.answer.Verdict == tracker.Admit
}

// finish keeps what an ask took, or gives it back.
func (st *stage) finish(a *ask) {
	d, l := st.decision, a.limit
	if st.later && d.Admitted() && !st.gone && !a.tracked {
		st.record.charged = append(st.record.charged, l)
	}
	switch {
	case !a.passed:
		return
	case d.Reason != 0 && (!d.Shadow || a.shadow):
		a.answer.Undo()
		return
	case !a.tracked:
		st.mirror(a)
	}
	if a.answer.Hold != (ledger.Hold{}) {
		rec := st.keep()
		rec.holds = append(rec.holds, hold{limit: l, shared: a.answer.Hold})
	}
	if st.quota != nil && !a.shadow && !l.chargesFailures() {
		st.measure(l, a.answer.Level)
	}
}

// mirror charges a shared limit's own tracker too, so that an outage does not
// hand this instance's clients a fresh budget. The store has decided, so what
// the tracker cannot afford is only counted.
func (st *stage) mirror(a *ask) {
	var c tracker.Claim
	l, spec, cost := a.limit, &a.spec, a.request.Cost
	l.tracker.Lock(&c, spec, a.request.Key, st.critical, st.now)
	defer c.Unlock()
	if verdict, _ := c.Judge(spec, cost, false); verdict != tracker.Admit {
		spec = new(tracker.Spec)
	}
	c.Commit(spec, cost)
	if spec.Holds() {
		st.keep().hold(l, &c, spec)
	}
}
