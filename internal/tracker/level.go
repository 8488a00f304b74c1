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
func (c *Claim) Level(s *Spec) Level {
	size, _ := s.allowance(c.critical)
	l := Level{Size: int(size), Period: s.period}
	if s.count != 0 {
		l.Period, _ = s.span(size)
	}
	if c.cell == nil {
		return l
	}
	if s.period == 0 {
		return l
	}
	seen := c.cell.seenAt(c.pace(s))
	l.Remaining = int(size - min(seen.owedWhole(c.now), size))
	l.Reset = max(seen.until-c.now, 0)
	if left := c.banLeft(s); left > 0 {
		l.Remaining, l.Reset = 0, max(l.Reset, left)
	}
	return l
}

// Peek is Level for an ordinary request. It changes nothing: a claim would put
// the key's debt at the pace of s, which may not be the key's plan.
func (t *Tracker) Peek(s *Spec, key keying.Key, now int64) Level {
	c := Claim{hash: t.hash(key)}
	c.shard, c.now = t.lock(c.hash, now)
	var seen cell
	if t.only != nil {
		seen = *t.only
	} else if c.table, c.index = c.shard.find(c.hash); c.table != nil {
		seen = c.table.slots[c.index].cell
	} else if r := t.row(key, s, c.now, false); r != nil {
		seen = r.seenAt(&s.pace)
		r.mu.Unlock()
	}
	defer c.Unlock()
	seen.adopt(&s.pace, c.now)
	c.cell = &seen
	return c.Level(s)
}
