package tracker

import "github.com/weir/weir/keying"

// Plain reports whether [Tracker.Spend] can serve the spec: it has a rate or a
// window and nothing else.
func (s *Spec) Plain() bool { return !s.Holds() && s.ban == 0 }

// Spend is a whole claim for the commonest request: one ordinary token from a
// plain keyed limit at its base pace, with no other limit to wait for. It
// reports whether the key could afford that.
//
// The two cases that make up heavy traffic, a known key and a newcomer to a
// full table, are served without building a [Claim], which saves a quarter of
// the time.
func (t *Tracker) Spend(s *Spec, key keying.Key, now int64) bool {
	hash := t.hash(key)
	sh, now := t.lock(hash, now)
	tab, i := &sh.main, sh.main.find(hash)
	var state *cell
	var h *history
	var r *row
	if i >= 0 {
		if c := &tab.slots[i].cell; tab.settled(c, s) {
			state = c
			if s.kind == Sliding {
				h = tab.history(i, Sliding)
			}
		}
	} else {
		tab, i = sh.findSpare(hash)
		if tab == nil && sh.main.pinned(hash, now) && t.rows.size.Load() != 0 {
			r = t.row(key, s, now, true)
		}
		if r != nil {
			state, h = &r.cell, &r.history
			sh.counts.Overflowed++
		}
	}
	if state == nil {
		c := Claim{shard: sh, hash: hash, now: now}
		t.locate(&c, s, key, tab, i)
		return c.spendOne(s)
	}

	admitted := state.wait(&s.pace, s.size-s.sizeReserve-1, now, h) == 0
	if admitted {
		if r != nil {
			r.noteDraw(hash, now)
		}
		state.spend(&s.pace, 1, now, h)
	}
	if r != nil {
		r.mu.Unlock()
	}
	sh.mu.Unlock()
	return admitted
}

func (c *Claim) spendOne(s *Spec) bool {
	verdict, _ := c.Judge(s, 1, false)
	if verdict == Admit {
		c.Commit(s, 1)
	}
	c.Unlock()
	return verdict == Admit
}
