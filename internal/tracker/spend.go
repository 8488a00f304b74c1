package tracker

import "github.com/weir/weir/keying"

// Plain reports whether [Tracker.Spend] can serve the spec: it has a rate or a
// window, and nothing else.
func (s *Spec) Plain() bool { return !s.Holds() && s.ban == 0 }

// Spend is a whole claim for the commonest request: one ordinary token from a
// plain keyed limit, with no other limit to wait for. It counts a refusal. A
// known key is served without building a [Claim], which saves a quarter of the
// time.
func (t *Tracker) Spend(s *Spec, key keying.Key, now int64) (verdict Verdict, wait int64, overflowed bool) {
	hash := t.hash(key)
	sh, now := t.lock(hash, now)
	tab, i := &sh.main, sh.main.find(hash)
	if i < 0 {
		tab, i = sh.findSpare(hash)
	} else if c := &tab.slots[i].cell; c.keeps(&s.pace) && !c.heir && !tab.draining() {
		if wait = c.wait(&s.pace, s.size-s.sizeReserve-1, now); wait > 0 {
			sh.counts.Refused++
			sh.mu.Unlock()
			return Spent, wait, false
		}
		c.spend(&s.pace, 1, now)
		sh.counts.Charged++
		sh.mu.Unlock()
		return Admit, 0, false
	}

	c := Claim{shard: sh, hash: hash, now: now}
	t.locate(&c, s, key, tab, i)
	if verdict, wait = c.Judge(s, 1, false); verdict == Admit {
		c.Commit(s, 1)
	} else {
		c.CountRefusal(false)
	}
	c.Unlock()
	return verdict, wait, c.Overflowed()
}
