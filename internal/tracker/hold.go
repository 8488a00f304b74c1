package tracker

// A Hold is a concurrency slot in use, and for a failure budget a token held.
type Hold struct {
	hash uint64
	row  *row // where it was taken, if not on a slot
}

// Hold returns what a committed claim holds.
func (c *Claim) Hold() Hold {
	if c.onRow() {
		return Hold{c.hash, c.row}
	}
	return Hold{hash: c.hash}
}

// Settle ends a hold that was taken under s; it must be called once for each. A failure spends one
// token at the time now, which is otherwise unused.
func (t *Tracker) Settle(s *Spec, h *Hold, failed bool, now int64) {
	sh, now := t.lock(h.hash, now)
	sh.counts.InFlight--
	if t.only != nil {
		t.only.busy--
		if failed {
			t.only.fail(s, now, t.onlyHistory)
		}
		sh.mu.Unlock()
		return
	}
	if r := h.row; r != nil {
		r.mu.Lock()
		r.busy--
		if failed {
			r.spendShared(&s.onRow, 1, now)
		}
		r.mu.Unlock()
	}
	// A key that held on its row may have won a slot since. That was copied
	// before this failure, so it is charged too.
	if tab, i := sh.find(h.hash); tab != nil {
		if h.row == nil {
			tab.slots[i].busy--
		}
		if failed {
			tab.slots[i].fail(s, now, tab.history(i, NoTokens))
		}
		tab.touch(i)
	}
	sh.mu.Unlock()
}

// fail spends one token at the pace that the cell was last judged at.
func (c *cell) fail(s *Spec, now int64, h *history) {
	p := s.pace
	if !c.keeps(&p) {
		p = c.pace()
	}
	c.spend(&p, 1, now, h)
}
