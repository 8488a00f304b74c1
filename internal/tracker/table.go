package tracker

import (
	"math"
	"math/bits"
	"time"
)

// A table is a two-choice hash table: a key lives in one of two groups of
// eight slots. When both are full, a key in one of them moves to its other group,
// so that newcomers find room until the table is nearly full.
//
// It has at most max slots, which is what makes the key ceiling hold: there is
// no count of live keys to keep right as debts lapse.
type table struct {
	groups    []group
	slots     []slot
	bans      map[uint64]int64    // when each banned slot's ban ends, by hash
	histories map[uint64]*history // of each sliding slot, by hash
	max       int32
	used      int32
	retry     int64 // no rebuild is tried before this time
	reclaimed uint64
}

const groupSlots = 8

// A group is the index of eight slots, kept apart from them so that a look-up
// touches one slot and a full table turns a newcomer away touching none.
type group struct {
	tags    uint64 // a byte per slot: 0 if empty, tagAbsent, or tagUsed and 7 bits of hash
	soonest int64  // no slot lapses before this time
}

type slot struct {
	hash uint64
	cell
}

const (
	tagUsed   = 0x80
	tagAbsent = 0x01 // past the end of a table whose size is no multiple of 8

	lowBits  = 0x0101010101010101
	highBits = 0x8080808080808080
)

// A hash is spent, from its low end, on the shard, the tag and two groups.
const groupBits = 25

func tagOf(hash uint64) uint64 { return hash>>shardBits&0x7f | tagUsed }

func (t *table) candidates(hash uint64) (a, b int) {
	n := uint64(len(t.groups))
	a = int((hash >> (64 - 2*groupBits) & (1<<groupBits - 1)) * n >> groupBits)
	b = int((hash >> (64 - groupBits)) * (n - 1) >> groupBits)
	if b >= a && n > 1 {
		b++ // any group but a
	}
	return a, b
}

// matching sets the high bit of each used slot that may have the tag.
func (g *group) matching(tag uint64) uint64 {
	x := g.tags ^ tag*lowBits
	return (x - lowBits) &^ x & g.tags & highBits
}

// empty sets the high bit of each empty slot.
func (g *group) empty() uint64 { return ^(g.tags | g.tags<<7) & highBits }

// first returns the index of the first slot in a mask over group g.
func first(g int, mask uint64) int { return g*groupSlots + bits.TrailingZeros64(mask)/8 }

// find returns the index of a hash's slot, or -1.
func (t *table) find(hash uint64) int {
	if t.used == 0 {
		return -1
	}
	a, b := t.candidates(hash)
	tag := tagOf(hash)
	// One mask for both groups spares a branch that could not be predicted.
	for m := t.groups[a].matching(tag)>>1 | t.groups[b].matching(tag); m != 0; m &= m - 1 {
		bit := bits.TrailingZeros64(m)
		i := (a+(b-a)*(bit&1))*groupSlots + bit/8
		if t.slots[i].hash == hash {
			return i
		}
	}
	return -1
}

// pinned reports, from the index alone, that there is no vacancy for a hash.
func (t *table) pinned(hash uint64, now int64) bool {
	if t.used == 0 || len(t.slots) != int(t.max) || t.roomy() {
		return false
	}
	i, j := t.candidates(hash)
	a, b := &t.groups[i], &t.groups[j]
	return a.tags&b.tags&highBits == highBits && min(a.soonest, b.soonest) > now
}

// vacancy returns an empty slot that a hash may take, or -1. The slot stays
// empty until it is passed to occupy.
func (t *table) vacancy(hash uint64, now int64) int {
	if t.draining() && !t.shrink(now) {
		return -1
	}
	for len(t.slots) < int(t.max) {
		// While it can, the table grows rather than reclaim the slot of a key
		// that has only just lapsed, and is likely to be back.
		if i := t.reclaim(hash, now-int64(time.Second)); i >= 0 {
			return i
		}
		// Sizes are max halved some times, so that the last step is a large
		// one too, and leaves the keys room to settle.
		size := int(t.max)
		for size/2 >= len(t.slots)+len(t.slots)/2 && size/2 >= 2*groupSlots {
			size /= 2
		}
		if !t.rebuild(size, now) {
			break
		}
	}
	i := t.reclaim(hash, now)
	if i < 0 && t.roomy() {
		i = t.displace(hash, now)
	}
	return i
}

// roomy reports whether there are enough empty slots for displace to be worth
// its look at 16 others. A flood soon leaves none.
func (t *table) roomy() bool { return len(t.groups) > 2 && int(t.used) < len(t.slots)-len(t.slots)/64 }

// reclaim is vacancy at the table's present size, counting the slots that had
// lapsed by a given time as empty.
func (t *table) reclaim(hash uint64, by int64) int {
	if len(t.slots) == 0 {
		return -1
	}
	a, b := t.candidates(hash)
	t.sweep(a, by)
	t.sweep(b, by)
	return t.emptier(a, b)
}

// emptier returns an empty slot of the group that has more, or -1.
func (t *table) emptier(a, b int) int {
	inA, inB := t.groups[a].empty(), t.groups[b].empty()
	if inA|inB == 0 {
		return -1
	}
	if bits.OnesCount64(inB) > bits.OnesCount64(inA) {
		a, inA = b, inB
	}
	return first(a, inA)
}

func (t *table) occupy(i int) {
	t.groups[i/groupSlots].tags |= tagOf(t.slots[i].hash) << (i % groupSlots * 8)
	t.used++
}

func (t *table) release(i int) {
	t.groups[i/groupSlots].tags &^= 0xff << (i % groupSlots * 8)
	t.used--
}

func (t *table) vacate(i int) {
	t.unban(i)
	if t.histories != nil {
		delete(t.histories, t.slots[i].hash)
	}
	t.release(i)
	t.reclaimed++
}

// lapses returns when slot i will be the same as no slot.
func (t *table) lapses(i int) int64 {
	switch s := &t.slots[i]; {
	case s.busy > 0:
		return math.MaxInt64
	case s.marks&anyBan != 0:
		return max(s.until, t.bans[s.hash])
	default:
		return s.until
	}
}

// touch must follow any change that can make slot i lapse sooner.
func (t *table) touch(i int) {
	if g, at := &t.groups[i/groupSlots], t.lapses(i); at < g.soonest {
		g.soonest = at
	}
}

// sweep empties the lapsed slots of group g.
func (t *table) sweep(g int, now int64) {
	if t.groups[g].soonest <= now {
		t.sweepSlots(g, now)
	}
}

func (t *table) sweepSlots(g int, now int64) {
	soonest := int64(math.MaxInt64)
	for m := t.groups[g].tags & highBits; m != 0; m &= m - 1 {
		i := first(g, m)
		if at := t.lapses(i); at <= now {
			t.vacate(i)
		} else {
			soonest = min(soonest, at)
		}
	}
	t.groups[g].soonest = soonest
}

func (t *table) ban(i int, kind marks, until int64) {
	if t.bans == nil {
		t.bans = make(map[uint64]int64)
	}
	t.slots[i].marks |= kind
	t.bans[t.slots[i].hash] = until
}

func (t *table) unban(i int) {
	if s := &t.slots[i]; s.marks&anyBan != 0 {
		s.marks &^= anyBan
		delete(t.bans, s.hash)
	}
}

// limit sets the most slots that the table may have.
func (t *table) limit(slots int) { t.max, t.retry = int32(slots), 0 }

// draining reports whether the table is larger than it may now be.
func (t *table) draining() bool { return len(t.slots) > int(t.max) }

// shrink ends the draining, if the keys that are left fit.
func (t *table) shrink(now int64) bool { return t.rebuild(int(t.max), now) }

// rebuild moves the live keys into a table of another size. If they do not all
// fit it changes nothing, and rests, so that newcomers cannot make it spin.
func (t *table) rebuild(size int, now int64) bool {
	if now < t.retry {
		return false
	}
	for g := range t.groups {
		t.sweep(g, now)
	}
	if int(t.used) > size || !t.moveTo(size) {
		t.retry = now + int64(time.Second)
		return false
	}
	return true
}

func (t *table) moveTo(size int) bool {
	next := table{
		groups: make([]group, (size+groupSlots-1)/groupSlots),
		slots:  make([]slot, size),
		bans:   t.bans, histories: t.histories, max: t.max, reclaimed: t.reclaimed,
	}
	if part := size % groupSlots; part != 0 {
		next.groups[size/groupSlots].tags = uint64(tagAbsent*lowBits) << (part * 8)
	}
	for s := range t.occupied {
		i := next.emptier(next.candidates(s.hash))
		if i < 0 {
			i = next.displace(s.hash, math.MinInt64)
		}
		if i < 0 {
			return false
		}
		next.put(i, s)
	}
	*t = next
	return true
}

func (t *table) occupied(yield func(*slot) bool) {
	for g := range t.groups {
		for m := t.groups[g].tags & highBits; m != 0; m &= m - 1 {
			if !yield(&t.slots[first(g, m)]) {
				return
			}
		}
	}
}

func (t *table) put(i int, s *slot) {
	t.slots[i] = *s
	t.occupy(i)
	t.touch(i)
}

// displace empties a slot for a hash whose groups are full, by moving a key to
// its other group. Slots there that had lapsed by a given time count as empty.
func (t *table) displace(hash uint64, by int64) int {
	a, b := t.candidates(hash)
	for _, g := range [...]int{a, b} {
		for m := t.groups[g].tags & highBits; m != 0; m &= m - 1 {
			i := first(g, m)
			if to := t.reclaim(t.slots[i].hash, by); to >= 0 {
				t.put(to, &t.slots[i])
				t.release(i)
				return i
			}
		}
	}
	return -1
}
