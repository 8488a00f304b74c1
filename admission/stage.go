package admission

import (
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// A stage is one attempt to charge a list of limits, all or none.
//
// Shadowed limits are all or none among themselves, as they would be if they
// were enforced, but cannot stop the others.
type stage struct {
	decision Decision
	record   *record // nil until the request holds something
	now      int64
	host     keying.Key
	cost     int
	quota    *Quota
	plan     *plan // set while a stage with shared limits is only looking

	refuser    *limit // the limit that decision names
	wait       int64  // the refuser's
	overflowed *limit // one that had no room for the key

	critical bool
	verified bool
	exempt   bool
	killed   bool // every limit is shadowed
	hasty    bool // stop at the first refusal
	mayBan   bool
	later    bool // not the request's first stage: some limits may be charged already
	ghost    bool // an earlier stage would have refused: shadowed limits would never see the request
	gone     bool // the ticket was done while the stage waited for the store
}

func (st *stage) begin(rt *route, r *Request, host keying.Key) {
	s := rt.snapshot
	g := s.gate
	st.now = g.instant(r.At)
	st.host = host
	if st.cost = r.Cost; r.Cost == 0 {
		st.cost = rt.cost
	}
	st.critical = rt.critical
	if r.Class != "" {
		st.critical = r.Class == Critical || rt.critical && r.Class != Normal
	}
	st.verified, st.quota = r.Verified, r.Quota
	st.exempt = s.exempt != nil && s.exempt.Contains(r.Addr)
	st.killed = g.killed.Load()
	st.hasty = g.protocol.Datagrams
	st.mayBan = r.Verified || !g.protocol.Datagrams
}

func (st *stage) run(g *Gate, limits []*limit, shares bool, ids []keying.Identity) {
	if shares {
		st.share(g, limits, ids)
	} else {
		st.charge(limits, ids)
	}
}

// charge judges the first limit, keeps it locked while the others are judged,
// and commits on the way back if none refused. The call stack holds the
// claims, so a stage allocates nothing however many limits it has.
//
// The identities are passed along because in a field they would escape to the heap.
func (st *stage) charge(limits []*limit, ids []keying.Identity) {
	for i, l := range limits {
		switch {
		case l.perSource && st.exempt,
			l.narrow && !l.covers(st.host, st.verified),
			st.ghost && st.shadows(l),
			st.later && slices.Contains(st.record.charged, l):
		case l.identity == "":
			st.claim(l, &l.spec, st.host.Mask(l.ipv4, l.ipv6), st.cost, limits[i+1:], ids)
			return
		case st.claimIdentity(l, limits[i+1:], ids):
			return
		}
	}
}

// claimIdentity is claim, if the stage has the limit's identity.
func (st *stage) claimIdentity(l *limit, rest []*limit, ids []keying.Identity) bool {
	id := l.identityIn(ids)
	if id == nil {
		return false
	}
	spec, cost := l.specFor(id), id.Cost()
	if cost == 0 {
		cost = st.cost
	}
	st.claim(l, &spec, id.Key(), cost, rest, ids)
	return true
}

func (st *stage) shadows(l *limit) bool { return l.shadow || st.killed || l.shadowed.Load() }

func (st *stage) claim(l *limit, spec *tracker.Spec, key keying.Key, cost int, rest []*limit, ids []keying.Identity) {
	if st.plan != nil {
		st.rehearse(l, spec, key, cost, rest, ids)
		return
	}
	d, shadow := &st.decision, st.shadows(l)
	var c tracker.Claim
	c.Shadow = shadow
	l.tracker.Lock(&c, spec, key, st.critical, st.now)
	if c.Overflowed() {
		st.overflowed = l
	}
	verdict, wait := c.Judge(spec, cost, st.mayBan)
	if verdict != tracker.Admit {
		c.CountRefusal(shadow)
		st.refuse(l, verdict, wait, shadow)
	}
	if len(rest) > 0 && (!st.hasty || d.Admitted()) {
		st.charge(rest, ids)
	}
	if d.Reason == 0 || d.Shadow && !shadow {
		c.Commit(spec, cost)
		if spec.Holds() {
			st.keep().hold(l, &c, spec)
		}
	}
	if st.later && d.Admitted() {
		st.record.charged = append(st.record.charged, l)
	}
	if st.quota != nil && !shadow && (d.Admitted() && !spec.Failures() || st.refuser == l) {
		st.measure(l, c.Level(spec))
	}
	c.Unlock()
}

// refuse notes a limit's refusal. An enforced one outranks a shadowed one, and
// then the longest wait, since a client that waits less is refused again.
func (st *stage) refuse(l *limit, verdict tracker.Verdict, wait int64, shadow bool) {
	rank := wait
	if verdict == tracker.TooCostly {
		rank = math.MaxInt64
	}
	if d := &st.decision; d.Reason == 0 || d.Shadow && !shadow || d.Shadow == shadow && rank > st.wait {
		*d = l.refusal(verdict, wait)
		d.Shadow, st.refuser, st.wait = shadow, l, rank
	}
}

func (l *limit) refusal(verdict tracker.Verdict, wait int64) Decision {
	reason, retry := RateLimited, time.Duration(wait)
	switch {
	case verdict == tracker.Spent:
	case verdict == tracker.Banned:
		reason = Banned
	case verdict == tracker.TooCostly:
		reason = TooCostly
	case verdict == tracker.Full:
		reason, retry = TableFull, time.Second
	case verdict == tracker.Unavailable:
		reason, retry = Unavailable, time.Second
	case l.global:
		reason, retry = GroupConcurrency, time.Second
	default:
		reason, retry = ClientConcurrency, time.Second
	}
	return Decision{Reason: reason, Limit: l.name, RetryAfter: retry}
}

// measure makes level the decision's quota if it is the tightest so far.
func (st *stage) measure(l *limit, level tracker.Level) {
	q := st.quota
	if l == st.refuser || level.Size > 0 && (q.Size == 0 || level.Remaining < q.Remaining ||
		level.Remaining == q.Remaining && time.Duration(level.Reset) > q.Reset) {
		l.describe(q, &level)
	}
}

func (l *limit) describe(q *Quota, level *tracker.Level) {
	q.Limit, q.Size, q.Remaining = l.name, level.Size, level.Remaining
	q.Period, q.Reset = time.Duration(level.Period), time.Duration(level.Reset)
}

func (st *stage) keep() *record {
	if st.record == nil {
		st.record = records.Get().(*record)
	}
	return st.record
}

// report tells the log and the observers what the stage met. No lock may be
// held.
func (st *stage) report(rt *route, addr netip.Addr) {
	if l := st.overflowed; l != nil && l.overflows.due(st.now) {
		rt.snapshot.gate.logOverflow(l)
	}
	if st.decision.Reason != 0 {
		rt.announce(st.decision, st.refuser, addr, st.now)
	}
}
