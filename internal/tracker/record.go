package tracker

import (
	"iter"
	"maps"
	"slices"
	"time"
)

// Brief is how long a debt may last and still not be worth a [Record].
const Brief = time.Minute

// A Record is what one key, overflow row or global limit owes, apart from how a
// tracker keeps it. Its times are on the wall clock, in Unix nanoseconds.
type Record struct {
	Hash uint64 // of a key, under the tracker's seed

	// A row has no hash. It is number Row of Rows, and Drawers is the filter of the
	// keys that have drawn on it.
	Row, Rows uint32
	Drawers   [4]uint64

	Kind   Kind
	Period int64
	End    int64 // of the debt, or 0 if there is only a ban

	// A bucket regains Count tokens in a Period, and is full Early/Count of a
	// nanosecond before End.
	Count, Early uint32
	Spent        []Spending // in a window, oldest first

	BanEnd    int64 // or 0
	ShadowBan bool
	FromRow   bool // the debt may be that of others, so it starts no ban
}

// A Spending is some tokens that stop counting together.
type Spending struct {
	Tokens    int64
	BeforeEnd int64 // how long before the record's End they stop
}

// A Moment is one time on two clocks: a tracker's own, and the wall's.
type Moment struct{ Now, Wall int64 }

// Lasts reports whether a client that keeps to the spec can have a debt or a ban that is
// more than brief.
func (s *Spec) Lasts() bool {
	refill := s.period
	if s.kind == Bucket {
		refill, _ = s.span(s.size)
	}
	return max(refill, s.period, s.ban) > int64(Brief)
}

// Seed returns the seed of the hashes in the tracker's records.
func (t *Tracker) Seed() Seed { return t.seed }

// Records yields every ban, and every debt that is more than brief or has a period that
// is. The record is reused. No lock is held while yield runs: each shard is locked once,
// for as long as it takes to copy its memory, so a key that moves is never missed.
func (t *Tracker) Records(at Moment) iter.Seq[*Record] {
	return func(yield func(*Record) bool) {
		var r Record
		var copies [2]table
		shards := *t.shards.Load() // if a resize replaces them, they stay as it found them
		for i := range shards {
			sh := &shards[i]
			if t.only != nil {
				sh.mu.Lock()
				only, h := *t.only, t.onlyHistory.clone()
				sh.mu.Unlock()
				if r.describe(&only, h, 0, at) {
					yield(&r)
				}
				return
			}
			sh.copyTables(&copies)
			if !t.records(&copies[0], &r, at, yield) || !t.records(&copies[1], &r, at, yield) {
				return
			}
		}
		t.rows.records(&r, at, yield)
	}
}

func (sh *shard) copyTables(to *[2]table) {
	// Under the lock, an allocation could be made to help the collector.
	sh.mu.Lock()
	size := len(sh.main.slots)
	sh.mu.Unlock()
	to[0].slots, to[0].groups = slices.Grow(to[0].slots[:0], size), slices.Grow(to[0].groups[:0], size/groupSlots+1)

	sh.mu.Lock()
	defer sh.mu.Unlock()
	for i, from := range [...]*table{&sh.main, sh.spare} {
		to[i].groups = to[i].groups[:0]
		if from != nil && from.used > 0 {
			to[i].groups, to[i].slots = append(to[i].groups, from.groups...), append(to[i].slots[:0], from.slots...)
			to[i].bans = maps.Clone(from.bans)
		}
	}
}

// records yields those of the copy of a table.
func (t *Tracker) records(copied *table, r *Record, at Moment, yield func(*Record) bool) bool {
	var h history
	for s := range copied.occupied {
		if s.kind == Sliding {
			t.copyHistory(s, &h)
		}
		var banEnd int64
		if s.marks&anyBan != 0 {
			banEnd = copied.bans[s.hash]
		}
		if r.describe(&s.cell, &h, banEnd, at) {
			r.Hash = s.hash
			if !yield(r) {
				return false
			}
		}
	}
	return true
}

// copyHistory fills in h, and brings the copy of a slot up to date with it.
func (t *Tracker) copyHistory(s *slot, h *history) {
	sh, _ := t.lock(s.hash, 0)
	defer sh.mu.Unlock()
	tab, i := sh.find(s.hash)
	if tab == nil {
		s.forgive()
		return
	}
	s.cell = tab.slots[i].cell
	if from := tab.history(i, NoTokens); from != nil {
		*h = history{append(h.entries[:0], from.entries...), from.total, from.period}
	}
}

func (o *overflow) records(r *Record, at Moment, yield func(*Record) bool) {
	all := o.generations.Load()
	if all == nil {
		return
	}
	for _, rows := range *all {
		for i := range rows {
			rows[i].mu.Lock()
			state, h, drawers := rows[i].cell, rows[i].history.clone(), rows[i].drawers
			rows[i].mu.Unlock()
			if !r.describe(&state, h, 0, at) {
				continue
			}
			r.Row, r.Rows, r.Drawers = uint32(i), uint32(len(rows)), drawers
			if !yield(r) {
				return
			}
		}
	}
}

// describe makes r the record of c, and reports whether it is worth keeping.
func (r *Record) describe(c *cell, h *history, banEnd int64, at Moment) bool {
	left, banLeft := c.until-at.Now, banEnd-at.Now
	owes := left > 0 && c.kind != NoTokens
	lasts := owes && max(left, c.period) > int64(Brief)
	if !lasts && banLeft <= 0 {
		return false
	}
	*r = Record{Kind: c.kind, Period: c.period, Spent: r.Spent[:0], FromRow: c.marks&fromRow != 0}
	if banLeft > 0 {
		r.BanEnd, r.ShadowBan = at.Wall+banLeft, c.marks&shadowBanned != 0
	}
	if c.kind == Bucket {
		r.Count = c.count()
	}
	if !owes {
		return true
	}
	r.End = at.Wall + left
	switch c.kind {
	case Bucket:
		r.Early = c.part()
	case Sliding:
		past, _ := h.past(at.Now)
		for _, e := range h.entries[past:] {
			r.Spent = append(r.Spent, Spending{Tokens: e.tokens, BeforeEnd: c.mark() - e.at})
		}
	default:
		r.Spent = append(r.Spent, Spending{Tokens: c.owedWhole(at.Now, nil)})
	}
	return true
}

// Valid reports whether a tracker's arithmetic can take r.
func (r *Record) Valid() bool {
	const mostRows = 1 << 20
	for _, spent := range r.Spent {
		if spent.Tokens < 0 || spent.Tokens > mostDebt || spent.BeforeEnd < 0 || spent.BeforeEnd > horizon {
			return false
		}
	}
	switch {
	case r.Kind == NoTokens, r.Kind > Calendar, r.Period <= 0, r.Period > int64(MaxPeriod), r.End < 0, r.BanEnd < 0:
		return false
	case r.Rows > mostRows, r.Row >= max(r.Rows, 1):
		return false
	case r.Kind == Bucket:
		return r.Early < r.Count && len(r.Spent) == 0
	}
	return r.Count == 0 && r.Early == 0
}

// cell returns the record's cell, and fills in h if that is a sliding window.
func (r *Record) cell(at Moment, h *history) cell {
	p := pace{kind: r.Kind, period: r.Period, count: r.Count}
	c := newCell(&p)
	if r.FromRow {
		c.marks = fromRow
	}
	if r.End <= at.Wall {
		return c
	}
	if r.Kind == Bucket {
		c.setPart(r.Early)
	}
	end := at.Now + min(r.End-at.Wall, horizon)
	for _, spent := range r.Spent {
		if r.Kind == Sliding {
			c.record(h, spent.Tokens, end-spent.BeforeEnd-r.Period, at.Now)
		} else {
			c.spend(&p, spent.Tokens, at.Now, nil)
		}
	}
	if r.Kind != Sliding {
		c.until = end
	}
	return c
}

// RestoreGlobal is [NewGlobal] with the debt of some valid records.
func RestoreGlobal(records iter.Seq[*Record], at Moment) *Tracker {
	t := NewGlobal()
	for r := range records {
		*t.only = r.cell(at, t.onlyHistory)
	}
	return t
}

// Restore is [New] with the debts and bans of some valid records, which it may read
// several times. If they do not fit it takes more room, so that a Resize to the wanted
// room leaves them to drain. lost counts the keys whose hashes collide too much for any
// table, as those that a tracker made do not.
func Restore(room Room, seed Seed, records iter.Seq[*Record], at Moment) (t *Tracker, lost int) {
	for range 6 {
		t, lost = New(room), 0
		t.seed = seed
		for r := range records {
			if max(r.End, r.BanEnd) <= at.Wall {
				continue
			}
			if r.Rows > 0 {
				t.rows.restore(r, at)
			} else if !t.restoreKey(r, at) {
				lost++
			}
		}
		if lost == 0 {
			break
		}
		room.Keys += lost + (room.Keys+lost)/8 + groupSlots
	}
	return t, lost
}

func (t *Tracker) restoreKey(r *Record, at Moment) bool {
	sh, _ := t.lock(r.Hash, at.Now)
	defer sh.mu.Unlock()
	if tab, _ := sh.find(r.Hash); tab != nil {
		return true
	}
	tab, i := &sh.main, sh.main.vacancy(r.Hash, at.Now) // the reserve stays free for critical work
	if i < 0 {
		return false
	}
	tab.slots[i] = slot{hash: r.Hash}
	tab.slots[i].cell = r.cell(at, tab.history(i, r.Kind))
	if r.BanEnd > at.Wall {
		kind := banned
		if r.ShadowBan {
			kind = shadowBanned
		}
		tab.ban(i, kind, at.Now+min(r.BanEnd-at.Wall, horizon))
	}
	tab.put(i, &tab.slots[i])
	return true
}

// restore needs the only reference to o. A change in the number of rows begins a
// generation, of which there are never more than three.
func (o *overflow) restore(r *Record, at Moment) {
	o.generations.CompareAndSwap(nil, new([][]row))
	all := o.generations.Load()
	i := slices.IndexFunc(*all, func(rows []row) bool { return len(rows) == int(r.Rows) })
	if i < 0 {
		i = len(*all)
		if i > 2 {
			return
		}
		*all = append(*all, make([]row, r.Rows))
	}
	to := &(*all)[i][r.Row]
	to.cell, to.drawers = r.cell(at, &to.history), r.Drawers
}
