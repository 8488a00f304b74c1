package tracker

import "github.com/weir/weir/keying"

// A Receipt says where a charge was made, so that it can be given back there and
// nowhere else. Charges with equal receipts can be given back together.
type Receipt struct {
	mark  int64
	onRow bool
}

// Receipt returns that of a committed claim.
func (c *Claim) Receipt() Receipt {
	return Receipt{c.cell.mark(), c.onRow()}
}

// Owe charges a key n tokens, whether or not it can afford them. Only a key that
// finds neither room nor a row goes free.
func (t *Tracker) Owe(s *Spec, key keying.Key, n, now int64) {
	var c Claim
	t.Lock(&c, key, now)
	t.Find(&c, s, key, false)
	if c.cell != nil && s.kind != NoTokens {
		c.spend(s, n)
		c.keep()
	}
	c.Unlock()
}

// GiveBack returns n tokens of the charge that r is for.
func (t *Tracker) GiveBack(s *Spec, key keying.Key, r Receipt, n, now int64) {
	hash := t.hash(key)
	sh, now := t.lock(hash, now)
	defer sh.mu.Unlock()
	// At the cell's own pace: converting would put a key that has since changed
	// plan back on the old one.
	giveBack := func(c *cell, h *history) {
		p := c.pace()
		c.giveBack(&p, n, r.mark, now, h)
	}
	switch tab, i := sh.find(hash); {
	case t.only != nil:
		giveBack(t.only, t.onlyHistory)
	case r.onRow:
		if row := t.row(key, s, now, false); row != nil {
			if row.keeps(&s.onRow) {
				giveBack(&row.cell, &row.history)
			}
			row.mu.Unlock()
		}
	case tab != nil:
		giveBack(&tab.slots[i].cell, tab.history(i, NoTokens))
		tab.touch(i)
	}
}
