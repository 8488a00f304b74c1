package engine

import (
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// An identity's terms are its plan, and what it has been raised or lowered to. They
// may come in a second Identify, after the identity has been charged without them.

// knownTerms remembers the terms of the keys that have any. Only the application's own
// customers get into it. The zero value is empty, and takes no room.
type knownTerms struct {
	mu    sync.Mutex
	byKey *simplelru.LRU[keying.Key, keying.Identity]
}

const mostKnownTerms = 1 << 16

func (t *knownTerms) note(key keying.Key, id *keying.Identity) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey, _ = simplelru.NewLRU[keying.Key, keying.Identity](mostKnownTerms, nil) // fails only for no room
	}
	t.byKey.Add(key, withTermsOf(keying.Identity{}, id))
}

func (t *knownTerms) recall(key keying.Key) (terms keying.Identity, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		return terms, false
	}
	return t.byKey.Get(key)
}

func (t *knownTerms) forget(key keying.Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey != nil {
		t.byKey.Remove(key)
	}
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
	if !id.HasTerms() && l.HasVariants() && st.Purpose != DryRun {
		if l.AwaitPlan && st.Purpose == Admitting {
			c.role, c.terms = sitsOut, termsAwaited
		} else if st.account.Route.getsLatePlans.Load() {
			if terms, ok := l.latePlans.recall(c.key); ok {
				c.ownSpec, c.terms = l.SpecFor(&terms), termsRecalled
			}
		}
	}
	switch {
	case st.Purpose == Sniffing:
		c.terms = termsClaimed
	case st.Purpose == DryRun, c.terms != termsGiven:
	case id.HasTerms():
		l.lastTerms.note(id.Key(), id)
		l.hasSeenTerms.Store(true)
	case l.hasSeenTerms.Load():
		l.lastTerms.forget(id.Key())
	}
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
		if last, ok := other.lastTerms.recall(id.Key()); ok && other.Identity == l.Identity {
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

// Correct takes back the charges that were made before id had its terms or its cost,
// so that the next stage makes them afresh. late says that it has only now been given
// terms. It returns the name of a shared limit that the log should warn of, or "".
func (a *Account) Correct(id *keying.Identity, late bool) (warnOf string) {
	before, kept := len(a.charges), a.charges[:0]
	for i := range a.charges {
		c := &a.charges[i]
		if c.terms != termsClaimed && c.limit.Identity == id.Name() {
			if late && a.notePlan(c, id) {
				warnOf = c.limit.Name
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
	return warnOf
}

// notePlan remembers terms that came late, so that the first Identify of the key's next
// request is not judged by the limit's own numbers.
func (a *Account) notePlan(c *charge, id *keying.Identity) (warn bool) {
	l := c.limit
	if c.terms == termsRecalled {
		c.terms = termsGiven
	}
	if !l.HasVariants() || l.AwaitPlan {
		return false
	}
	if l.SpecFor(id) == l.Spec {
		l.latePlans.forget(c.key)
	} else {
		l.latePlans.note(c.key, id)
		a.Route.getsLatePlans.Store(true)
	}
	return l.Shared && !l.warnedOfLatePlan.Swap(true)
}

// undoIfWrong undoes c and reports true, unless it is what id would be charged anyway.
func (a *Account) undoIfWrong(c *charge, id *keying.Identity) bool {
	sameTerms := c.limit.Key.Identity == "" || c.limit.SpecFor(id) == c.ownSpec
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

// noTermsCame ends a charge whose identity never got its terms.
func (a *Account) noTermsCame(c *charge, end overload.End) {
	switch {
	case c.terms == termsRecalled && a.Fate == Fate(OK) && end == overload.Served:
		c.limit.latePlans.forget(c.key)
	case c.terms == termsAwaited && !a.Fate.IsRefusal() && !c.limit.Spec.Failures():
		c.owe(a.Route.Engine(), c.cost)
	}
}
