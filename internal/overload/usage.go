package overload

import (
	"math"
	"math/bits"
	"net/netip"
	"time"

	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// A Caller is who is asking, as far as a fair share goes.
type Caller struct {
	Class     Class
	Unchecked bool      // anybody could have claimed that class
	Endpoint  *Endpoint // from [Pool.Find], or nil

	// Groups are what it is counted under, from the widest to the narrowest,
	// such as a network and then an address. With none, all callers are equal.
	Groups  [3]keying.Key
	NGroups int
}

// ByNetwork returns a caller that is counted by its network, and within that by
// its address. On IPv6 the network is a /48, which is easy to come by, and then
// a /56.
func ByNetwork(host keying.Key) Caller {
	if host == keying.Host(netip.Addr{}) {
		return Caller{} // with no address there is nothing to tell callers apart by
	}
	return Caller{Groups: [3]keying.Key{host.Mask(24, 48), host.Mask(32, 56), host.Mask(32, 64)}, NGroups: 3}
}

// ByKey returns a caller that is counted under one key.
func ByKey(key keying.Key) Caller { return Caller{Groups: [3]keying.Key{key}, NGroups: 1} }

// Rank returns the rank of a caller that has used nothing.
func (c *Caller) Rank() Rank { return Rank(c.Class) << useBits }

// Holder returns the group whose slots the caller's count among, or the zero Key.
func (c *Caller) Holder() keying.Key { return c.Groups[0] }

func (c *Caller) narrowest() keying.Key { return c.Groups[max(c.NGroups-1, 0)] }

// usage estimates how much each group has asked for lately. It is a count-min
// sketch: a group has one counter in each row, others may share them, and the
// least of them is the estimate. Its memory is fixed, and taken at first use.
type usage struct {
	seed    tracker.Seed
	rows    *[2][1 << counterBits]float32
	halveAt int64
}

const counterBits = 13

// age halves all the counts once a period.
func (u *usage) age(now, period int64) {
	if u.rows == nil {
		u.seed, u.rows = tracker.NewSeed(), new([2][1 << counterBits]float32)
	}
	if now < u.halveAt {
		return
	}
	period = max(period, int64(time.Second))
	factor := float32(math.Exp2(-float64(1 + (now-u.halveAt)/period)))
	for i := range u.rows {
		for j, count := range &u.rows[i] {
			u.rows[i][j] = count * factor
			if count < 0.01 {
				u.rows[i][j] = 0
			}
		}
	}
	u.halveAt = now + period
}

func (u *usage) counters(level int, group keying.Key) (a, b *float32) {
	// A network's first address has the network's key, but is another group.
	hash := bits.RotateLeft64(u.seed.Hash(group), 21*level)
	return &u.rows[0][hash%(1<<counterBits)], &u.rows[1][hash>>32%(1<<counterBits)]
}

// add counts some use for a group, and returns its total.
func (u *usage) add(level int, group keying.Key, amount float32) float32 {
	a, b := u.counters(level, group)
	total := min(*a, *b) + amount
	*a, *b = max(*a, total), max(*b, total)
	return total
}

// total is add, but counts nothing.
func (u *usage) total(level int, group keying.Key, amount float32) float32 {
	if u.rows == nil {
		return amount
	}
	a, b := u.counters(level, group)
	return min(*a, *b) + amount
}

// rank counts some use for a caller, and ranks it.
func (u *usage) rank(c *Caller, amount float32) Rank { return rankBy(u.add, c, amount) }

// peek returns the rank that some more use would give a caller.
func (u *usage) peek(c *Caller, amount float32) Rank { return rankBy(u.total, c, amount) }

// rankBy ranks a caller by its groups' totals. The order of magnitude of its widest
// group comes first, so spreading out inside a group wins nothing. The narrower ones
// order the callers of groups that are equally busy.
func rankBy(total func(level int, group keying.Key, amount float32) float32, c *Caller, amount float32) Rank {
	var use Rank
	for level := range c.Groups {
		use <<= 5
		if level < c.NGroups {
			use |= Rank(bits.Len32(uint32(min(total(level, c.Groups[level], amount), 1<<30))))
		}
	}
	return c.Rank() | use
}

// muchLighter reports whether r is of a better class than other, or one of its
// groups has used under a quarter as much.
func (r Rank) muchLighter(other Rank) bool {
	for shift := 0; shift < 15 && r < other; shift += 5 {
		if r>>shift%32+2 < other>>shift%32 {
			return true
		}
	}
	return r.class() < other.class()
}
