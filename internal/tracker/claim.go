package tracker

import (
	"math"
	"slices"

	"github.com/weir/weir/keying"
)

// A Verdict is a tracker's answer to one request.
type Verdict uint8

// The verdicts.
const (
	Admit     Verdict = iota
	Spent             // too few tokens
	Busy              // no concurrency slot, or the tokens left are held
	Banned            // the key passed its limit earlier
	Full              // no room for the key, and no overflow rows
	TooCostly         // the cost is negative, or more than the limit ever holds

	Unavailable // a shared limit's store cannot be asked; never a tracker's own verdict
)

// CanWait reports whether waiting, for tokens or behind others, applies to v.
func (v Verdict) CanWait() bool { return v <= Busy }

// A Claim is one key's state, locked. It can be used again once it is unlocked.
type Claim struct {
	// Shadow says that a refusal will not be enforced, and so neither must
	// a ban that it starts.
	Shadow bool

	shard *shard
	cell  *cell  // the state to judge; nil if there is no room
	table *table // where cell is, unless it is a row's or the global one
	row   *row   // locked, if the key is judged on it or may owe on it

	history *history // cell's, if it is a sliding window

	index int
	hash  uint64
	now   int64

	newcomer bool // the slot is not occupied yet, and cell is the shard's draft
	critical bool
	isCopy   bool // see [Tracker.FindCopy]
}

// Lock locks key's shard until c.Unlock. [Tracker.Find] or [Tracker.FindCopy] comes next.
func (t *Tracker) Lock(c *Claim, key keying.Key, now int64) {
	c.hash = t.hash(key)
	c.shard, c.now = t.lock(c.hash, now)
}

// Find finds where a locked claim's key is judged under s. It adds no key.
func (t *Tracker) Find(c *Claim, s *Spec, key keying.Key, critical bool) {
	c.critical, c.newcomer, c.isCopy, c.row = critical, false, false, nil
	if t.only != nil {
		c.table, c.cell, c.history = nil, t.only, t.onlyHistory
		c.cell.adopt(&s.pace, c.now, c.history)
		return
	}
	sh := c.shard
	tab, i := &sh.main, sh.main.find(c.hash)
	if i < 0 {
		tab, i = sh.findSpare(c.hash)
	} else if state := &tab.slots[i].cell; tab.settled(state, s) {
		c.table, c.index, c.cell = tab, i, state
		if s.kind == Sliding {
			c.history = tab.history(i, Sliding)
		}
		return
	}
	t.locate(c, s, key, tab, i)
}

// settled reports whether a slot of the main table can be judged as it stands.
func (t *table) settled(c *cell, s *Spec) bool {
	return c.keeps(&s.pace) && c.marks&fromRow == 0 && !t.draining()
}

// locate completes a claim, given the key's slot if it has one.
func (t *Tracker) locate(c *Claim, s *Spec, key keying.Key, tab *table, i int) {
	now := c.now
	c.table, c.cell = nil, nil
	if tab != nil && (tab.draining() || tab == c.shard.spare && !c.critical) && tab.lapses(i) <= now {
		tab.vacate(i) // a lapsed key is a newcomer, and this place is closed to it
		tab = nil
	}
	if tab == nil {
		t.place(c, s, key)
		return
	}
	c.table, c.index, c.cell = tab, i, &tab.slots[i].cell
	c.history = tab.history(i, s.kind)
	if s.period != 0 && !c.cell.keeps(&s.pace) {
		c.cell.convert(&s.pace, now, c.history)
		tab.touch(i)
	}
	if c.cell.marks&fromRow != 0 {
		if c.cell.inherited > 0 {
			c.row = t.row(key, s, now, false)
			c.cell.inherited = uint16(min(uint32(c.cell.inherited), c.row.busy))
		}
		if c.cell.until <= now && c.cell.inherited == 0 {
			c.cell.marks &^= fromRow
		}
	}
}

// place finds a newcomer a slot, or else its row.
func (t *Tracker) place(c *Claim, s *Spec, key keying.Key) {
	tab, i := c.shard.vacancy(c.hash, c.critical, c.now)
	if i < 0 {
		c.shard.counts.Overflowed++
		if t.rows.size.Load() == 0 {
			return
		}
	}
	if i < 0 || t.rows.generations.Load() != nil {
		c.row = t.row(key, s, c.now, i < 0)
	}
	if i < 0 {
		if c.row != nil {
			c.cell, c.history = &c.row.cell, &c.row.history
		}
		return
	}
	state := &c.shard.draft
	*state = newCell(&s.pace)
	if s.kind == Sliding {
		c.history = c.shard.blankHistory(s.period)
	}
	if c.row != nil && c.row.mayOwe(c.hash, c.now) {
		// The row's debt may be this key's, and a slot must not forgive it.
		if s.period != 0 {
			*state = c.row.seenAt(&s.pace)
		}
		if s.kind == Sliding && state.until > c.now {
			c.history.entries, c.history.total = slices.Clone(c.row.history.entries), c.row.history.total
			state.until = c.history.end()
		}
		state.marks, state.inherited = fromRow, uint16(min(c.row.busy, math.MaxUint16))
	}
	c.table, c.index, c.cell, c.newcomer = tab, i, state, true
}

// Overflowed reports whether the key found no room in the table.
func (c *Claim) Overflowed() bool { return c.cell == nil || c.onRow() }

func (c *Claim) onRow() bool { return c.table == nil && c.row != nil }

func (c *Claim) busy() uint32 {
	if c.cell.inherited == math.MaxUint16 { // too many to say
		return c.cell.busy + c.row.busy
	}
	return c.cell.busy + uint32(c.cell.inherited)
}

// pace returns the pace at which the key is judged.
func (c *Claim) pace(s *Spec) *pace {
	if c.onRow() {
		return &s.onRow
	}
	return &s.pace
}

// Judge says whether the key can afford cost, and if not, how many nanoseconds
// it must wait. The wait is 0 when it depends on other requests ending. The
// cost of a failure budget is always 1. A cost of 0 needs a token to be left.
//
// Judge spends nothing. With mayBan, it starts the ban of a key that has
// passed its limit.
func (c *Claim) Judge(s *Spec, cost int, mayBan bool) (Verdict, int64) {
	state := c.cell
	if state == nil {
		return Full, 0
	}
	if cost < 0 {
		return TooCostly, 0
	}
	size, slots := s.allowance(c.critical)
	busy := c.busy()
	if s.period != 0 {
		if s.failures {
			cost = 1
		}
		if int64(cost) > size {
			return TooCostly, 0
		}
		p := c.pace(s)
		if !state.keeps(p) { // a row
			seen := state.seenAt(p)
			state = &seen
		}
		room := size - int64(max(cost, 1))
		wait := state.wait(p, room, c.now, c.history)
		if s.ban != 0 {
			if left := c.judgeBan(s, wait, mayBan); left > 0 {
				return Banned, max(left, wait)
			}
		}
		if wait > 0 {
			return Spent, wait
		}
		if s.failures && busy > 0 && (int64(busy) > room || state.wait(p, room-int64(busy), c.now, c.history) > 0) {
			return Busy, 0
		}
	}
	if slots != 0 && busy >= slots {
		return Busy, 0
	}
	return Admit, 0
}

// bannable reports whether a ban can apply to the claim. Only a key with a slot
// is ever banned, and a ban does not close the reserve, since ordinary traffic
// may have caused it.
func (c *Claim) bannable(s *Spec) bool {
	return s.ban != 0 && c.table != nil && !c.newcomer && (!c.critical || s.sizeReserve == 0)
}

// banLeft returns how much longer the key is banned, if that is positive.
func (c *Claim) banLeft(s *Spec) int64 {
	if !c.bannable(s) || c.cell.marks&anyBan == 0 || c.cell.marks&shadowBanned != 0 && !c.Shadow {
		return 0
	}
	return c.table.bans[c.hash] - c.now
}

// judgeBan is banLeft, but bans a key that has to wait if its debt is all its
// own. The ban lasts at least as long as the wait, so that a refusal during the
// wait cannot start another.
func (c *Claim) judgeBan(s *Spec, wait int64, mayBan bool) int64 {
	if left := c.banLeft(s); left > 0 || !c.bannable(s) || c.isCopy {
		return left
	}
	c.table.unban(c.index)
	c.table.touch(c.index)
	if wait == 0 || !mayBan || c.cell.marks&fromRow != 0 {
		return 0
	}
	kind, left := banned, max(s.ban, wait)
	if c.Shadow {
		kind = shadowBanned
	}
	c.table.ban(c.index, kind, c.now+left)
	return left
}

// Commit charges a claim that was judged Admit. If [Spec.Holds], the caller
// must later settle the claim's [Claim.Hold].
func (c *Claim) Commit(s *Spec, cost int) {
	c.shard.counts.Charged++
	if s.failures {
		cost = 0
	}
	c.spend(s, int64(cost))
	if s.Holds() {
		c.cell.busy++
		c.shard.counts.InFlight++
	}
	c.keep()
}

func (c *Claim) spend(s *Spec, n int64) {
	switch {
	case c.onRow():
		c.row.noteDraw(c.hash, c.now)
		if s.kind != NoTokens && n > 0 {
			c.row.spendShared(&s.onRow, n, c.now)
		}
	case s.kind != NoTokens:
		c.cell.spend(&s.pace, n, c.now, c.history)
	}
}

// keep makes a newcomer's slot its own.
func (c *Claim) keep() {
	if c.newcomer {
		if c.cell.kind == Sliding {
			c.table.setHistory(c.hash, c.history)
			c.shard.blank = nil
		}
		c.table.put(c.index, &slot{c.hash, *c.cell})
	}
}

// CountRefusal records that the claim's verdict refused a request, or would
// have but for shadow mode.
func (c *Claim) CountRefusal(shadow bool) {
	if shadow {
		c.shard.counts.WouldRefuse++
	} else {
		c.shard.counts.Refused++
	}
}

// CountRefusal is [Claim.CountRefusal] for a verdict that was reached elsewhere.
func (t *Tracker) CountRefusal(key keying.Key, shadow bool) {
	var c Claim
	c.shard, _ = t.lock(t.hash(key), 0)
	c.CountRefusal(shadow)
	c.Unlock()
}

// Postpone takes a claim out of the counts, because it will be made again.
func (c *Claim) Postpone() {
	if c.Overflowed() {
		c.shard.counts.Overflowed--
	}
}

// Unlock ends the claim.
func (c *Claim) Unlock() {
	if c.row != nil {
		c.row.mu.Unlock()
	}
	c.shard.mu.Unlock()
}

// JudgeBehind amends a verdict of Admit, Spent or Busy for a request that has
// others waiting before it, whose costs add up to ahead.
func (c *Claim) JudgeBehind(s *Spec, verdict Verdict, cost int, ahead int64) (Verdict, int64) {
	if s.failures { // those ahead spend nothing unless they fail
		if verdict != Spent {
			return Busy, 0
		}
		cost, ahead = 1, 0
	}
	level := c.Level(s)
	missing := float64(ahead + int64(cost) - int64(level.Remaining))
	switch {
	case s.period == 0 || missing <= 0:
		if s.Holds() {
			verdict = Busy // the next slot is theirs
		}
		return verdict, 0
	case s.kind == Bucket || s.kind == Sliding:
		if total := ahead + int64(cost); s.kind == Sliding && total <= int64(level.Size) {
			return Spent, max(c.history.wait(int64(level.Size)-total, c.now), 1)
		}
		beyond := float64(ahead+int64(cost)-int64(level.Size)) * float64(level.Period) / float64(level.Size)
		return Spent, int64(max(min(math.Ceil(float64(level.Reset)+beyond), float64(horizon)), 1))
	case level.Reset == 0: // the window has yet to open
		level.Reset = s.period
	}
	return Spent, level.Reset + int64(min(math.Floor((missing-1)/float64(level.Size))*float64(s.period), float64(horizon)))
}
