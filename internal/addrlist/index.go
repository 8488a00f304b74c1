package addrlist

import "math/bits"

// index says where in an ascending list of keys to start looking for a key.
//
// A node divides the distance from its least key to its greatest into about as
// many equal slots as it has keys, and a slot that is still crowded gets a node
// of its own. However unevenly a real list is spread, that takes a few reads of
// memory where a binary search of a million keys takes twenty.
type index struct {
	nodes []node   // the root is first; there is none for a short list
	slots []uint32 // a position in the list, or isNode plus a node's number
}

type node struct {
	least, greatest uint64
	from, to        uint32 // the positions of its keys
	slots           uint32 // where its slots start
	shift           uint8  // log2 of a slot's width
}

const (
	isNode = 1 << 31
	// maxScan is the most keys less than the one sought that can follow the
	// position start returns.
	maxScan = 8
)

func newIndex(keys []uint64) index {
	var x index
	x.add(keys, 0)
	return x
}

// add returns the slot value that leads to keys, which start at position from.
func (x *index) add(keys []uint64, from int) uint32 {
	if len(keys) <= maxScan {
		return uint32(from)
	}
	n := node{
		least: keys[0], greatest: keys[len(keys)-1],
		from: uint32(from), to: uint32(from + len(keys)),
		slots: uint32(len(x.slots)),
	}
	n.shift = uint8(max(0, bits.Len64(n.greatest-n.least)-bits.Len(uint(len(keys)))))
	id := uint32(len(x.nodes))
	x.nodes = append(x.nodes, n)
	if n.least == n.greatest {
		return isNode + id // start needs no slots to place a key before or after these
	}

	x.slots = append(x.slots, make([]uint32, n.slot(n.greatest)-n.slots+1)...)
	for slot, i := n.slots, 0; i < len(keys); slot++ {
		begin := i
		for i < len(keys) && n.slot(keys[i]) == slot {
			i++
		}
		value := x.add(keys[begin:i], from+begin) // may move x.slots
		x.slots[slot] = value
	}
	return isNode + id
}

func (n *node) slot(key uint64) uint32 {
	return n.slots + uint32((key-n.least)>>(n.shift&63))
}

// start returns a position before which every key is less than key.
func (x *index) start(key uint64) int {
	if len(x.nodes) == 0 {
		return 0
	}
	for n := &x.nodes[0]; ; {
		if key <= n.least {
			return int(n.from)
		}
		if key > n.greatest {
			return int(n.to)
		}
		value := x.slots[n.slot(key)]
		if value < isNode {
			return int(value)
		}
		n = &x.nodes[value-isNode]
	}
}
