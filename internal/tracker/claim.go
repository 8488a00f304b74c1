package tracker

import (
	"math"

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

// A Claim is one key's state, locked. The zero Claim is ready for [Tracker.Lock].
type Claim struct {
	shard *shard
	cell  *cell  // the state to judge; nil if there is no room
	table *table // where cell is, unless it is a row's or the global one
	row   *row   // locked, if the key is judged on it or is its heir
	index int
	hash  uint64
	now   int64

	newcomer bool // the slot is not occupied yet
	critical bool
}

// Lock finds where key is judged under s, and locks that until c.Unlock. It
// adds no key.
func (t *Tracker) Lock(c *Claim, s *Spec, key keying.Key, critical bool, now int64) {
	c.critical = critical
	if t.only != nil {
		c.shard, c.now = t.lock(0, now)
		c.cell = t.only
		c.cell.adopt(&s.pace, c.now)
		return
	}
	c.hash = t.hash(key)
	sh, now := t.lock(c.hash, now)
	c.shard, c.now = sh, now

	tab, i := sh.find(c.hash)
	t.locate(c, s, key, tab, i)
}

// locate completes a claim, given the key's slot if it has one.
func (t *Tracker) locate(c *Claim, s *Spec, key keying.Key, tab *table, i int) {
	now := c.now
	if tab != nil && (tab.draining() || tab == c.shard.spare && !c.critical) && tab.lapses(i) <= now {
		tab.vacate(i) // a lapsed key is a newcomer, and this place is closed to it
		tab = nil
	}
	if tab == nil {
		t.place(c, s, key)
		return
	}
	c.table, c.index, c.cell = tab, i, &tab.slots[i].cell
	if s.period != 0 && !c.cell.keeps(&s.pace) {
		c.cell.convert(&s.pace, now)
		tab.touch(i)
	}
	if c.cell.heir {
		// The key may still have work in flight that it started on its row.
		c.row = t.row(key, s, now, false)
		c.cell.heir = c.cell.until > now || c.row.busy > 0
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
	c.row = t.row(key, s, c.now, i < 0)
	if i < 0 {
		if c.row != nil {
			c.cell = &c.row.cell
		}
		return
	}
	sl := &tab.slots[i]
	sl.hash, sl.cell = c.hash, cell{}
	sl.period, sl.count = s.period, s.count
	if c.row != nil && !c.row.idle(c.now) {
		// The row's debt may be this key's, and a slot must not forgive it.
		if s.period != 0 {
			sl.cell = c.row.seenAt(&s.pace)
		}
		sl.heir = true
	}
	c.table, c.index, c.cell, c.newcomer = tab, i, &sl.cell, true
}

// Overflowed reports whether the key found no room in the table.
func (c *Claim) Overflowed() bool { return c.cell == nil || c.onRow() }

func (c *Claim) onRow() bool { return c.table == nil && c.row != nil }

func (c *Claim) busy() uint32 {
	if c.table != nil && c.row != nil {
		return c.cell.busy + c.row.busy
	}
	return c.cell.busy
}

// Judge says whether the key can afford cost, and if not, how many nanoseconds
// it must wait. The wait is 0 when it depends on other requests ending. The
// cost of a failure budget is always 1.
//
// Judge spends nothing. With mayBan, it starts the ban of a key that has
// passed its limit.
func (c *Claim) Judge(s *Spec, cost int, mayBan bool) (Verdict, int64) {
	state := c.cell
	if state == nil {
		return Full, 0
	}
	size, slots := s.allowance(c.critical)
	busy := c.busy()
	if s.period != 0 {
		if s.failures {
			cost = 1
		}
		if uint(cost) > uint(size) {
			return TooCostly, 0
		}
		if c.onRow() && !state.keeps(&s.pace) {
			seen := state.seenAt(&s.pace)
			state = &seen
		}
		room := size - uint32(cost)
		wait := state.wait(&s.pace, room, c.now)
		if s.ban != 0 {
			if left := c.banLeft(s, mayBan && wait > 0); left > 0 {
				return Banned, max(left, wait)
			}
		}
		if wait > 0 {
			return Spent, wait
		}
		if s.failures && busy > 0 && (busy > room || state.wait(&s.pace, room-busy, c.now) > 0) {
			return Busy, 0
		}
	}
	if slots != 0 && busy >= slots {
		return Busy, 0
	}
	return Admit, 0
}

// banLeft returns how much longer the key is banned. Only a key whose debt is
// all its own is ever banned, and a ban does not close the reserve, since
// ordinary traffic may have caused it.
func (c *Claim) banLeft(s *Spec, start bool) int64 {
	if c.table == nil || c.newcomer || c.critical && s.sizeReserve > 0 {
		return 0
	}
	if c.cell.banned {
		if left := c.table.bans[c.hash] - c.now; left > 0 {
			return left
		}
		c.table.unban(c.index)
	}
	if !start || c.cell.heir {
		return 0
	}
	c.table.ban(c.index, c.now+s.ban)
	return s.ban
}

// Commit charges a claim that was judged Admit. If [Spec.Holds], the caller
// must later settle the claim's [Claim.Hold].
func (c *Claim) Commit(s *Spec, cost int) {
	c.shard.counts.Charged++
	switch {
	case s.period == 0 || s.failures:
	case c.onRow():
		c.cell.spendShared(&s.pace, uint32(cost), c.now)
	default:
		c.cell.spend(&s.pace, uint32(cost), c.now)
	}
	if s.Holds() {
		c.cell.busy++
		c.shard.counts.InFlight++
	}
	if c.newcomer {
		c.table.occupy(c.index)
		c.table.touch(c.index)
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

// Level describes what a key has left.
type Level struct {
	Size      int   // the tokens that this class of request can have at most
	Remaining int   // the tokens that it has now
	Period    int64 // a window's length, or the time in which a bucket regains Size
	Reset     int64 // the time until nothing is owed
	InFlight  int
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
	l.InFlight = int(min(c.busy(), math.MaxInt32))
	if s.period == 0 {
		return l
	}
	seen := c.cell.seenAt(&s.pace)
	l.Remaining = int(size - min(seen.owedWhole(c.now), size))
	l.Reset = max(seen.until-c.now, 0)
	if s.ban != 0 {
		if left := c.banLeft(s, false); left > 0 {
			l.Remaining, l.Reset = 0, max(l.Reset, left)
		}
	}
	return l
}

// Unlock ends the claim.
func (c *Claim) Unlock() {
	if c.row != nil {
		c.row.mu.Unlock()
	}
	c.shard.mu.Unlock()
}

// A Hold is a concurrency slot in use, and for a failure budget a token held.
type Hold struct {
	hash   uint64
	row    *row // where it was taken, if not on a slot
	period int64
	count  uint32
}

// Hold returns what a committed claim holds.
func (c *Claim) Hold(s *Spec) Hold {
	h := Hold{hash: c.hash, period: s.period, count: s.count}
	if c.onRow() {
		h.row = c.row
	}
	return h
}

// Settle ends a hold; it must be called once for each. A failure spends one
// token at the time now, which is otherwise unused.
func (t *Tracker) Settle(h Hold, failed bool, now int64) {
	sh, now := t.lock(h.hash, now)
	sh.counts.InFlight--
	if t.only != nil {
		t.only.busy--
		if failed {
			t.only.fail(now)
		}
		sh.mu.Unlock()
		return
	}
	if r := h.row; r != nil {
		r.mu.Lock()
		r.busy--
		if failed {
			p := newPace(h.period, h.count)
			if (p.count == 0) != (r.count == 0) { // a reload changed the kind of limit
				p = newPace(r.period, r.count)
			}
			r.spendShared(&p, 1, now)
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
			tab.slots[i].fail(now)
		}
		tab.touch(i)
	}
	sh.mu.Unlock()
}

// fail spends one token at the pace that the cell was last judged at.
func (c *cell) fail(now int64) {
	p := newPace(c.period, c.count)
	c.spend(&p, 1, now)
}
