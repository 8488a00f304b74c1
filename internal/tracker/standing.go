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

// FindCopy is [Tracker.Find] for a request that is not made. To judge the claim starts
// and ends no ban, and the key's debt stays at its own pace, which may not be that of s.
// The claim must not be committed.
func (t *Tracker) FindCopy(c *Claim, s *Spec, key keying.Key, critical bool) {
	*c = Claim{Shadow: c.Shadow, shard: c.shard, hash: c.hash, now: c.now, critical: critical, isCopy: true}
	state, h := t.only, t.onlyHistory
	if state == nil {
		c.table, c.index = c.shard.find(c.hash)
		if c.table == nil {
			t.place(c, s, key)
			c.Postpone()
			return
		}
		state, h = &c.table.slots[c.index].cell, c.table.histories[c.hash]
	}
	c.cell, c.history = new(*state), h.copyFor(state, s)
	c.cell.adopt(&s.pace, c.now, c.history)
	if c.cell.inherited > 0 {
		c.row = t.row(key, s, c.now, false)
		c.cell.inherited = uint16(min(uint32(c.cell.inherited), c.row.busy))
	}
}

// InFlight returns how many of the key's requests hold a slot.
func (c *Claim) InFlight() int {
	if c.cell == nil {
		return 0
	}
	return int(c.busy())
}
