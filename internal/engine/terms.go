package engine

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// An identity's terms are its plan, and what it has been raised or lowered to. They often
// come in a second Identify, after a look-up. So what a limit with plans does with an
// identity that has none yet depends on the key's earlier requests:
//
//   - If their terms came late, the charge awaits them. An upgrade counts at once.
//   - If they succeeded with none, the limit's own numbers apply.
//   - Otherwise those numbers are a guess. One request a second is let past a refusal by
//     them, to ask the application, and the key's others wait for that answer.

// A habit says when terms come, for a key or on a route.
type habit uint32

const (
	unknownHabit habit = iota
	termsComeLate
	termsNeverCome
)

const (
	askingTime     = time.Second
	mostKnownTerms = 1 << 16
)

// keyTerms is what a limit knows of one key.
type keyTerms struct {
	last     keying.Identity // has only terms, if any
	lastOn   *routeState     // where they were given
	habit    habit
	misses   int           // successes without terms, since they last came late
	nextAsk  int64         // when another request may ask
	answered chan struct{} // nil unless one is asking
}

func (k *keyTerms) endAsking() {
	if k.answered != nil {
		close(k.answered)
		k.answered = nil
	}
}

// knownTerms holds the latest keys. The zero value is empty, and takes no room.
type knownTerms struct {
	mu     sync.Mutex
	byKey  *simplelru.LRU[keying.Key, *keyTerms]
	isUsed atomic.Bool
}

// update calls f with the key's entry locked, which it adds if need be.
func (t *knownTerms) update(key keying.Key, f func(*keyTerms)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey, _ = simplelru.NewLRU[keying.Key, *keyTerms](mostKnownTerms, nil) // fails only for no room
		t.isUsed.Store(true)
	}
	k, ok := t.byKey.Get(key)
	if !ok {
		k = new(keyTerms)
		t.byKey.Add(key, k)
	}
	f(k)
}

func (t *knownTerms) recall(key keying.Key) keyTerms {
	if !t.isUsed.Load() {
		return keyTerms{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if k, ok := t.byKey.Peek(key); ok {
		return *k
	}
	return keyTerms{}
}

func withTermsOf(id keying.Identity, other *keying.Identity) keying.Identity {
	id = id.WithPlan(other.Plan())
	for _, r := range other.Raised() {
		id = id.WithRaised(r)
	}
	for _, l := range other.Lowered() {
		id = id.WithLowered(l)
	}
	return id
}

// findTerms decides on which terms a charge is made.
func (st *Stage) findTerms(c *charge, id *keying.Identity) {
	l := c.limit
	mayComeLate := l.HasVariants() && !l.Spec.Failures() && habit(st.account.Route.habit.Load()) != termsNeverCome
	switch {
	case st.Purpose == Sniffing:
		c.terms = termsClaimed
	case st.Purpose == DryRun:
	case id.HasTerms():
		l.terms.update(id.Key(), func(k *keyTerms) { k.last, k.lastOn = withTermsOf(keying.Identity{}, id), st.account.Route.routeState })
	case mayComeLate:
		c.termsKey = id.Key()
		l.terms.update(c.termsKey, func(k *keyTerms) { st.guessTerms(c, k) })
	default:
		if k := l.terms.recall(id.Key()); k.last.HasTerms() && k.habit != termsComeLate {
			l.terms.update(id.Key(), func(k *keyTerms) { k.last = keying.Identity{} })
		}
	}
}

func (st *Stage) guessTerms(c *charge, k *keyTerms) {
	a, canAwait := st.account, st.Purpose == Admitting
	if k.habit == unknownHabit && k.last.HasTerms() && k.lastOn == a.Route.routeState {
		k.habit = termsNeverCome // here they come at once or not at all
	}
	if k.habit == unknownHabit && canAwait && st.now >= k.nextAsk {
		k.endAsking()
		k.nextAsk, k.answered, a.asks = st.now+int64(askingTime), make(chan struct{}), true
	}
	switch {
	case k.habit == termsNeverCome:
		k.last = keying.Identity{}
	case canAwait && (k.habit == termsComeLate || a.asks && st.hasDoubted):
		c.role, c.terms = sitsOut, termsAwaited
	case k.habit == termsComeLate: // what moves meanwhile cannot wait
		c.ownSpec, c.terms = c.limit.SpecFor(&k.last), termsGuessed
	default:
		c.terms = termsGuessed
	}
}

// isGuess reports whether a refusal of c would be doubted.
func (st *Stage) isGuess(c *charge) bool {
	return c.terms == termsGuessed && st.Purpose == Admitting && !st.hasDoubted && !c.shadow && c.cost >= 0
}

// doubts reports whether c's verdict might be another on the key's real terms.
func (st *Stage) doubts(c *charge) bool {
	return st.isGuess(c) && (c.verdict.CanWait() || c.verdict == tracker.TooCostly)
}

// settleDoubt judges a stage again that a guess has blocked, once the request that asks
// has its answer. That request itself does not wait.
func (st *Stage) settleDoubt() {
	k := st.blocked.limit.terms.recall(st.blocked.termsKey)
	st.hasDoubted, st.blocked, st.Decision, st.refuser = true, nil, st.screened, nil
	if canWait := st.Ctx != nil && !st.engine.Datagrams; canWait && k.answered != nil && !st.account.asks {
		began := st.now
		st.unlocked(func() {
			timer := time.NewTimer(time.Duration(k.nextAsk - began))
			defer timer.Stop()
			select {
			case <-k.answered:
			case <-timer.C:
			case <-st.Ctx.Done():
			}
		})
		if st.account == nil {
			return
		}
		st.account.Discount(time.Duration(st.now - began))
	}
	st.attempt()
}

// OnLastTerms returns ids with the terms that l last saw its identity on, or failing
// that, those that another limit did. An identity that has terms keeps them.
func (s *Snapshot) OnLastTerms(l *Limit, ids []keying.Identity) []keying.Identity {
	ids = slices.Clone(ids)
	id := l.IdentityIn(ids)
	if id == nil || id.HasTerms() {
		return ids
	}
	for _, other := range slices.Concat([]*Limit{l}, s.limits) {
		if last := other.terms.recall(id.Key()).last; last.HasTerms() && other.Identity == l.Identity {
			*id = withTermsOf(*id, &last)
			break
		}
	}
	return ids
}

// IsChargedAs reports whether some limit has been charged with the named identity, as
// the application gave it.
func (a *Account) IsChargedAs(name string) bool {
	return slices.ContainsFunc(a.charges, func(c charge) bool { return c.terms != termsClaimed && c.limit.Needs(name) })
}

// Disown takes the charges by the named identity for the peer's own claims, so that
// another value is charged too.
func (a *Account) Disown(name string) {
	for i := range a.charges {
		if c := &a.charges[i]; c.limit.Key.Identity != "" && c.limit.Needs(name) {
			c.terms = termsClaimed
		}
	}
}

// Correct takes back the charges that were made before id had its terms or its cost,
// so that the next stage makes them afresh. late says that it has only now been given terms.
func (a *Account) Correct(id *keying.Identity, late bool) {
	before, kept := len(a.charges), a.charges[:0]
	for i := range a.charges {
		c := &a.charges[i]
		if c.terms != termsClaimed && c.limit.Identity == id.Name() {
			if late {
				a.termsCame(c, id)
			}
			if a.undoIfWrong(c, id) {
				continue
			}
		}
		kept = append(kept, *c)
	}
	a.charges = kept
	if len(kept) < before {
		a.measureAgain()
	}
}

func (a *Account) termsCame(c *charge, id *keying.Identity) {
	if c.terms == termsGuessed {
		c.terms = termsGiven
	}
	a.Route.habit.Store(uint32(termsComeLate))
	c.limit.terms.update(id.Key(), func(k *keyTerms) {
		k.endAsking()
		*k = keyTerms{last: withTermsOf(keying.Identity{}, id), habit: termsComeLate}
	})
}

// undoIfWrong undoes c and reports true, unless it is what id would be charged anyway.
func (a *Account) undoIfWrong(c *charge, id *keying.Identity) bool {
	sameTerms := c.limit.Key.Identity == "" || *c.limit.SpecFor(id) == *c.ownSpec
	sameCost := id.Cost() == 0 || id.Cost() == c.cost || c.limit.Unit != ""
	if sameTerms && sameCost && c.terms != termsAwaited {
		return false
	}
	if c.limit.Unit != "" && c.cost > 0 {
		return false // what has been spent is for Settle to correct
	}
	c.giveBack(a.Route.Engine(), c.paid)
	c.settle(a.Route.Engine(), false, overload.Unmeasured)
	if c.wouldRefuse() != tracker.Admit && !a.Fate.IsRefusal() {
		a.Fate = Fate(OK) // the stage will say so again, if it still would
	}
	return true
}

// noTermsCame ends a charge whose identity never got its terms. Only a success says that
// there are none: an error may have come before the look-up.
func (a *Account) noTermsCame(c *charge, end overload.End) {
	e, awaited := a.Route.Engine(), c.terms == termsAwaited
	if awaited && c.cost > 0 && !a.Fate.IsRefusal() {
		c.owe(e, c.cost)
	}
	succeeded := a.Fate == Fate(OK) && end == overload.Served
	if succeeded {
		a.Route.habit.CompareAndSwap(uint32(unknownHabit), uint32(termsNeverCome))
	}
	c.limit.terms.update(c.termsKey, func(k *keyTerms) {
		if a.asks {
			k.endAsking()
		}
		switch hadTerms := k.habit == termsComeLate || k.misses > 0; {
		case !succeeded:
		case !hadTerms:
			k.habit = termsNeverCome
		case awaited || k.habit == termsComeLate:
			// Its plan has ended, or this handler looks none up. Ask again, ever more seldom.
			k.last, k.habit, k.nextAsk = keying.Identity{}, unknownHabit, e.Clock.Now()+int64(askingTime<<min(k.misses, 20))
			k.misses++
		}
	})
}
