package tracker

import (
	"slices"
	"unsafe"
)

// MaxEntries bounds a sliding window's history. A full one has ten separate pairs of
// entries, so the smallest pair has at most a tenth of the tokens.
const MaxEntries = 20

// historyBytes is the most that a key of a sliding window takes beyond its slot,
// with its place in a map that is half full.
const historyBytes = int64(unsafe.Sizeof(history{})+MaxEntries*unsafe.Sizeof(entry{})) + 32

// A history is when a sliding window's tokens were spent. Each counts for a period.
//
// A full history makes room by moving tokens into the entry before theirs, where they
// stop counting early. So it never counts more than was spent in the last period. Only
// one entry can span that period's start, and no entry is filled beyond a tenth of the
// total, so it misses less than a tenth. apply.lua does the same in Redis.
//
// It is kept beside its cell, so that other kinds pay nothing for it. It is void once
// the cell has lapsed.
type history struct {
	entries []entry // oldest first
	total   int64
	period  int64
}

type entry struct{ at, tokens int64 }

// An Entry is tokens that a sliding window counts, and how long ago they were spent.
type Entry struct{ Age, Tokens int64 }

func (h *history) clear() { h.entries, h.total = h.entries[:0], 0 }

// clone returns a history that shares nothing with h, which may be nil.
func (h *history) clone() *history {
	if h == nil {
		return new(history)
	}
	return &history{slices.Clone(h.entries), h.total, h.period}
}

// copyFor is clone if a copy of c needs a history to be judged under s, or else nil.
func (h *history) copyFor(c *cell, s *Spec) *history {
	if c.kind != Sliding && s.kind != Sliding {
		return nil
	}
	return h.clone()
}

// end returns when no token counts any more.
func (h *history) end() int64 {
	if len(h.entries) == 0 {
		return 0
	}
	return h.entries[len(h.entries)-1].at + h.period
}

// past returns how many entries no longer count, and their tokens.
func (h *history) past(now int64) (entries int, tokens int64) {
	for entries < len(h.entries) && h.entries[entries].at+h.period <= now {
		tokens += h.entries[entries].tokens
		entries++
	}
	return entries, tokens
}

func (h *history) dropPast(now int64) {
	if entries, tokens := h.past(now); entries > 0 {
		h.entries, h.total = slices.Delete(h.entries, 0, entries), h.total-tokens
	}
}

func (h *history) owed(now int64) int64 {
	_, tokens := h.past(now)
	return h.total - tokens
}

// wait returns how long it is until at most n tokens count.
func (h *history) wait(n, now int64) int64 {
	until, rest := now, h.total
	for i := 0; rest > n && i < len(h.entries); i++ {
		until, rest = h.entries[i].at+h.period, rest-h.entries[i].tokens
	}
	return max(until-now, 0)
}

// add notes n tokens, as spent no earlier than those before.
func (h *history) add(n, at int64) {
	n = min(n, mostDebt-h.total)
	if n == 0 {
		return
	}
	h.total += n
	if count := len(h.entries); count > 0 {
		last, full := &h.entries[count-1], count == MaxEntries
		if at <= last.at || full && last.tokens+n <= h.total/10 {
			last.tokens += n
			return
		}
		if full {
			h.mergeSmallestPair()
		}
	}
	if count := len(h.entries); count == cap(h.entries) { // append would grow past MaxEntries
		h.entries = append(make([]entry, 0, min(2*count+1, MaxEntries)), h.entries...)
	}
	h.entries = append(h.entries, entry{at, n})
}

func (h *history) mergeSmallestPair() {
	e, best := h.entries, 0
	for i := 1; i < len(e)-1; i++ {
		if e[i].tokens+e[i+1].tokens < e[best].tokens+e[best+1].tokens {
			best = i
		}
	}
	e[best].tokens += e[best+1].tokens
	h.entries = slices.Delete(e, best+1, best+2)
}

// remove takes back n tokens that went into the entry of a given time, from wherever
// that has been merged to.
func (h *history) remove(n, at int64) {
	for i, e := range slices.Backward(h.entries) {
		if e.at > at {
			continue
		}
		n = min(n, e.tokens)
		h.entries[i].tokens, h.total = e.tokens-n, h.total-n
		if n == e.tokens {
			h.entries = slices.Delete(h.entries, i, i+1)
		}
		return
	}
}

// record adds n tokens, spent at a given time, to a sliding cell.
func (c *cell) record(h *history, n, at, now int64) {
	if c.until <= now {
		h.clear()
	}
	h.period = c.period
	h.dropPast(now)
	h.add(n, at)
	c.until = h.end()
}

// restore adds entries, oldest first, to a sliding cell.
func (c *cell) restore(h *history, entries []Entry, now int64) {
	for _, e := range entries {
		c.record(h, e.Tokens, now-e.Age, now)
	}
}

// history returns that of slot i, or nil unless the slot is or is about to be
// judged as a sliding window.
func (t *table) history(i int, next Kind) *history {
	s := &t.slots[i]
	if s.kind != Sliding && next != Sliding {
		return nil
	}
	h := t.histories[s.hash]
	if h == nil {
		h = new(history)
		t.setHistory(s.hash, h)
	}
	return h
}

func (t *table) setHistory(hash uint64, h *history) {
	if t.histories == nil {
		t.histories = make(map[uint64]*history)
	}
	t.histories[hash] = h
}

// blankHistory lends a newcomer an empty history, so that one who is refused costs
// no allocation.
func (sh *shard) blankHistory(period int64) *history {
	if sh.blank == nil {
		sh.blank = new(history)
	}
	sh.blank.clear()
	sh.blank.period = period
	return sh.blank
}
