package tracker

import "github.com/weir/weir/keying"

// Level describes what a key has left.
type Level struct {
	Size      int   // the tokens that this class of request can have at most
	Remaining int   // the tokens that it has now
	Period    int64 // a window's length, or the time in which a bucket regains Size
	Reset     int64 // the time until nothing is owed
}

// Level returns what the key has left.
func (c *Claim) Level(s *Spec) (l Level) {
	if s.period == 0 {
		return l
	}
	size, _ := s.allowance(c.critical)
	if c.cell == nil {
		l.measure(&cell{}, &s.pace, size, c.now, nil)
		l.Remaining = 0
		return l
	}
	p := c.pace(s)
	seen := c.cell.seenAt(p)
	l.measure(&seen, p, size, c.now, c.history)
	if left := c.banLeft(s); left > 0 {
		l.Remaining, l.Reset = 0, max(l.Reset, left)
	}
	return l
}

func (l *Level) measure(c *cell, p *pace, size, now int64, h *history) {
	l.Size, l.Period = int(size), p.period
	if p.kind == Bucket {
		l.Period, _ = p.span(size)
	}
	l.Remaining, l.Reset = int(size-min(c.owedWhole(now, h), size)), max(c.until-now, 0)
}

// Peek is Level for an ordinary request. It changes nothing: a claim would put
// the key's debt at the pace of s, which may not be the key's plan.
func (t *Tracker) Peek(s *Spec, key keying.Key, now int64) Level {
	c := Claim{hash: t.hash(key)}
	c.shard, c.now = t.lock(c.hash, now)
	var seen cell
	if t.only != nil {
		seen, c.history = *t.only, t.onlyHistory.copyFor(t.only, s)
	} else if tab, i := c.shard.find(c.hash); tab != nil {
		c.table, c.index = tab, i
		seen = c.table.slots[c.index].cell
		c.history = tab.histories[c.hash].copyFor(&seen, s)
	} else if r := t.row(key, s, c.now, false); r != nil {
		if r.mayOwe(c.hash, c.now) || c.shard.main.pinned(c.hash, c.now) || c.shard.main.draining() {
			seen, c.history = r.seenAt(&s.pace), r.history.copyFor(&r.cell, s)
		}
		r.mu.Unlock()
	}
	defer c.Unlock()
	seen.adopt(&s.pace, c.now, c.history)
	c.cell = &seen
	return c.Level(s)
}

// Banned reports whether key is serving a ban. It changes nothing.
func (t *Tracker) Banned(s *Spec, key keying.Key, now int64) bool {
	c := Claim{hash: t.hash(key)}
	c.shard, c.now = t.lock(c.hash, now)
	defer c.Unlock()
	c.table, c.index = c.shard.find(c.hash)
	if c.table == nil {
		return false
	}
	c.cell = &c.table.slots[c.index].cell
	return c.banLeft(s) > 0
}
