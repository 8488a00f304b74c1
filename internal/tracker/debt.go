package tracker

import "math"

// A Debt is what one key owes under some [Numbers], outside any tracker. The zero
// Debt owes nothing. It has no wall clock, so a calendar window that it opens by
// itself lasts a whole period. A copy shares its history: use [Debt.Clone].
type Debt struct {
	cell    cell
	history *history
}

func (n *Numbers) pace() pace {
	if n.Kind == Bucket {
		return bucketPace(int64(n.Period), int64(n.Count))
	}
	return pace{kind: n.Kind, period: int64(n.Period)}
}

// Owing returns a debt of some tokens. A window ends after left, and a sliding one
// has only its entries.
func (n *Numbers) Owing(tokens float64, entries []Entry, left, now int64) Debt {
	p := n.pace()
	c := newCell(&p)
	var h *history
	switch whole, part := math.Modf(tokens); {
	case n.Kind == NoTokens || tokens == 0:
	case n.Kind == Bucket:
		c.until = now
		c.spend(&p, int64(whole), now, nil)
		c.until += int64(math.Ceil(part * float64(p.period) / float64(p.count)))
	case n.Kind == Sliding:
		h = &history{entries: make([]entry, 0, len(entries))}
		c.restore(h, entries, now)
	default:
		c.until, c.amount = now+left, uint64(math.Ceil(tokens))
	}
	return Debt{c, h}
}

// Clone returns a debt that can be changed apart from d.
func (d Debt) Clone() Debt {
	if d.history != nil {
		d.history = d.history.clone()
	}
	return d
}

// Spend adds tokens to the debt, or takes them off the latest charges if they
// are negative.
func (d *Debt) Spend(n *Numbers, tokens, now int64) {
	switch p := n.pace(); {
	case n.Kind == NoTokens:
	case tokens < 0:
		rest := d.Owed(now) + tokens
		d.cell.giveBack(&p, -tokens, d.cell.mark(), now, d.history)
		for n.Kind == Sliding && d.Owed(now) > max(rest, 0) {
			d.cell.giveBack(&p, d.Owed(now)-rest, d.cell.mark(), now, d.history)
		}
	default:
		if n.Kind == Sliding && d.history == nil {
			d.history = new(history)
		}
		d.cell.adopt(&p, now, d.history)
		d.cell.spend(&p, tokens, now, d.history)
	}
}

// Owed returns the debt in tokens, rounded up.
func (d *Debt) Owed(now int64) int64 { return d.cell.owedWhole(now, d.history) }

// Wait returns how long it is until at most room tokens are owed.
func (d *Debt) Wait(n *Numbers, room, now int64) int64 {
	p := n.pace()
	return d.cell.wait(&p, room, now, d.history)
}

// Level describes what the debt leaves.
func (d *Debt) Level(n *Numbers, now int64) (l Level) {
	if p := n.pace(); n.Kind != NoTokens {
		l.measure(&d.cell, &p, n.Size, now, d.history)
	}
	return l
}
