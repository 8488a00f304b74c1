package tracker

import "github.com/weir/weir/keying"

// A Standing is what a key's next request would meet.
type Standing struct {
	Level
	Verdict    Verdict
	Wait       int64 // as from [Claim.Judge]
	InFlight   int
	Overflowed bool // the key is judged on a row that it shares
}

// Standing judges a request that is not made. It spends nothing, starts no ban
// and leaves the key's debt at its own pace, which may not be that of s.
func (t *Tracker) Standing(s *Spec, key keying.Key, cost int, critical, shadow bool, now int64) Standing {
	c := Claim{Shadow: shadow, critical: critical, hash: t.hash(key)}
	c.shard, c.now = t.lock(c.hash, now)
	defer c.Unlock()
	judgeCopy := func(state cell) {
		state.adopt(&s.pace, c.now)
		c.cell = &state
	}
	if t.only == nil {
		c.table, c.index = c.shard.find(c.hash)
	}
	switch {
	case t.only != nil:
		judgeCopy(*t.only)
	case c.table == nil:
		t.place(&c, s, key)
		c.Postpone()
	default:
		judgeCopy(c.table.slots[c.index].cell)
		if c.cell.inherited > 0 {
			c.row = t.row(key, s, c.now, false)
			c.cell.inherited = uint16(min(uint32(c.cell.inherited), c.row.busy))
		}
	}

	st := Standing{Level: c.Level(s), Overflowed: c.Overflowed()}
	withoutBan := *s // judging a ban may end it
	withoutBan.ban = 0
	st.Verdict, st.Wait = c.Judge(&withoutBan, cost, false)
	if c.cell == nil {
		return st
	}
	if left := c.banLeft(s); left > 0 && st.Verdict != TooCostly {
		st.Verdict, st.Wait = Banned, max(left, st.Wait)
	}
	st.InFlight = int(c.busy())
	return st
}
