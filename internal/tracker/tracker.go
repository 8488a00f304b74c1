// Package tracker is the key table beneath packages budget and admission.
//
// A [Tracker] holds what each key of one limit owes. It has a fixed ceiling
// and never drops a key that owes something. A key that owes nothing is the
// same as no key, so its slot is reclaimed by whichever newcomer next looks at
// it, and nothing runs in the background. A newcomer that finds no room is
// judged on an overflow row that it shares with its wide network.
//
// # Locking
//
// [Tracker.Lock] takes the key's shard, and [Tracker.Find] perhaps one row. Both are
// kept until [Claim.Unlock]. A caller that charges several trackers together
// locks them in the order of [Compare], judges all, and commits all or none.
package tracker

import (
	"cmp"
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/weir/weir/keying"
)

const (
	shardBits = 6
	maxShards = 1 << shardBits

	// Smaller shards would fill unevenly and overflow early.
	minShardSlots = 256
)

// Room is how many keys a tracker may hold.
type Room struct {
	Keys    int // the ceiling
	Reserve int // the part of Keys that only critical work may take
	Rows    int // overflow rows; with none, a newcomer that finds no room is refused
}

// Bytes returns the memory that a tracker with this room can grow to, bans aside.
func (r Room) Bytes(kind Kind) int64 {
	perKey, perRow := int64(unsafe.Sizeof(slot{})+unsafe.Sizeof(group{})/groupSlots), int64(unsafe.Sizeof(row{}))
	if kind == Sliding {
		perKey, perRow = perKey+historyBytes, perRow+historyBytes
	}
	return int64(r.Keys)*perKey + int64(r.Rows)*perRow + int64(r.shards())*int64(unsafe.Sizeof(shard{}))
}

func (r Room) shards() int {
	return min(1<<bits.Len(uint(r.Keys/minShardSlots/2)), maxShards)
}

// A Tracker is the state of one limit. Its methods are safe for concurrent use.
type Tracker struct {
	seed   Seed
	shards atomic.Pointer[[]shard] // a power of two
	only   *cell                   // the state of a global tracker, guarded by its one shard
	rows   overflow
	rank   uint64

	onlyHistory *history // that goes with only

	resizing sync.Mutex // keeps the shards in place; taken before theirs
	room     Room
}

type shard struct {
	mu     sync.Mutex
	latest int64 // the latest time seen: a clock read before the lock may be stale
	counts Counts
	main   table
	spare  *table   // the key reserve; nil if there has never been one
	draft  cell     // a newcomer's, so that one who is refused touches no slot
	blank  *history // for the next newcomer to a sliding window
	swept  int      // where Stats goes on sweeping
	moved  bool     // its keys are in other shards now

	_ [55]byte // to whole cache lines on 64-bit systems
}

var ranks atomic.Uint64

// New returns an empty tracker.
func New(room Room) *Tracker {
	t := &Tracker{seed: NewSeed(), rank: ranks.Add(1)}
	t.shards.Store(new(make([]shard, room.shards())))
	t.Resize(room, 0)
	return t
}

// NewGlobal returns a tracker with one budget for all keys.
func NewGlobal() *Tracker {
	t := &Tracker{seed: NewSeed(), only: new(cell), onlyHistory: new(history), rank: 1<<63 | ranks.Add(1)}
	t.shards.Store(new(make([]shard, 1)))
	return t
}

// Compare gives the order in which trackers must be locked: oldest first, but
// global ones last, since everybody waits for those.
func Compare(a, b *Tracker) int { return cmp.Compare(a.rank, b.rank) }

// A Seed keys a hash, so that nobody can choose keys that collide.
type Seed [4]uint64

// NewSeed returns a random seed.
func NewSeed() Seed { return Seed{rand.Uint64(), rand.Uint64(), rand.Uint64(), rand.Uint64()} }

// Hash is two rounds of folded multiplication, as in the runtime's portable map
// hash. It inlines, where hash/maphash would be a sixth of a decision.
func (s *Seed) Hash(key keying.Key) uint64 {
	hi, lo := key.Bits()
	hi, lo = bits.Mul64(hi^s[0], lo^s[1])
	hi, lo = bits.Mul64(hi^s[2], lo^s[3])
	return hi ^ lo
}

func (t *Tracker) hash(key keying.Key) uint64 { return t.seed.Hash(key) }

// lock returns the locked shard for a hash, and the time to use inside it.
func (t *Tracker) lock(hash uint64, now int64) (*shard, int64) {
	for {
		shards := *t.shards.Load()
		sh := &shards[hash&uint64(len(shards)-1)]
		sh.mu.Lock()
		if !sh.moved {
			sh.latest = max(sh.latest, now)
			return sh, sh.latest
		}
		sh.mu.Unlock()
	}
}

// find returns the table and index of a hash's slot, or a nil table.
func (sh *shard) find(hash uint64) (*table, int) {
	if i := sh.main.find(hash); i >= 0 {
		return &sh.main, i
	}
	return sh.findSpare(hash)
}

func (sh *shard) findSpare(hash uint64) (*table, int) {
	if sh.spare != nil && sh.spare.used > 0 {
		if i := sh.spare.find(hash); i >= 0 {
			return sh.spare, i
		}
	}
	return nil, 0
}

// vacancy returns where a newcomer may go; the index is -1 if nowhere.
func (sh *shard) vacancy(hash uint64, critical bool, now int64) (*table, int) {
	main, spare := &sh.main, sh.spare
	if spare == nil {
		return main, main.vacancy(hash, now)
	}
	// When a reload moves room from one table to the other, it is not free
	// until the first has drained.
	if spare.draining() && !spare.shrink(now) || main.draining() && !main.shrink(now) {
		if main.used+spare.used >= main.max+spare.max {
			return main, -1
		}
	}
	if i := main.vacancy(hash, now); i >= 0 || !critical {
		return main, i
	}
	return spare, spare.vacancy(hash, now)
}

// Reset forgives what key has spent and lifts its ban. Its work in flight
// still counts, and an overflow row is never reset: others share it.
func (t *Tracker) Reset(key keying.Key) {
	hash := t.hash(key)
	sh, _ := t.lock(hash, 0)
	defer sh.mu.Unlock()
	if t.only != nil {
		t.only.forgive()
	} else if tab, i := sh.find(hash); tab != nil {
		tab.slots[i].forgive()
		tab.unban(i)
		tab.touch(i)
	}
}

// Counts are a tracker's running totals.
type Counts struct {
	Charged     uint64 // claims committed
	Refused     uint64
	WouldRefuse uint64
	Overflowed  uint64 // claims that found no room
	InFlight    int64
}

// Counts adds up the shards' totals.
func (t *Tracker) Counts() (c Counts) {
	t.resizing.Lock()
	defer t.resizing.Unlock()
	for i := range *t.shards.Load() {
		sh, _ := t.lock(uint64(i), 0)
		c.add(sh.counts)
		sh.mu.Unlock()
	}
	return c
}

func (c *Counts) add(more Counts) {
	c.Charged += more.Charged
	c.Refused += more.Refused
	c.WouldRefuse += more.WouldRefuse
	c.Overflowed += more.Overflowed
	c.InFlight += more.InFlight
}

// Stats describes a tracker's table.
type Stats struct {
	Keys      int    // slots in use, some perhaps lapsed and not yet reclaimed
	Reclaimed uint64 // lapsed slots freed for reuse
}

// Stats adds up the shards. So that Keys falls after a flood has ended, it
// also reclaims the lapsed slots in a bounded part of each.
func (t *Tracker) Stats(now int64) Stats {
	t.resizing.Lock()
	defer t.resizing.Unlock()
	return t.sweep(256, now)
}

// sweep reclaims the lapsed slots in the next groups of each table.
func (t *Tracker) sweep(groups int, now int64) (s Stats) {
	for i := range *t.shards.Load() {
		sh, now := t.lock(uint64(i), now)
		for tab := range sh.tables {
			for g := range min(len(tab.groups), groups) {
				tab.sweep((sh.swept+g)%len(tab.groups), now)
			}
			s.Keys += int(tab.used)
			s.Reclaimed += tab.reclaimed
		}
		sh.swept = (sh.swept + groups) % max(len(sh.main.groups), 1)
		sh.mu.Unlock()
	}
	return s
}

func (sh *shard) tables(yield func(*table) bool) {
	if yield(&sh.main) && sh.spare != nil {
		yield(sh.spare)
	}
}
