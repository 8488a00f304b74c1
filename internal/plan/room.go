package plan

import (
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/tracker"
)

// RoomOfEach returns the room of each of n keyed limits that share keys evenly.
func RoomOfEach(keys budget.Keys, n int) tracker.Room {
	n = max(n, 1)
	room := tracker.Room{Keys: keys.Max / n, Reserve: (max(keys.Reserve, 0) + n - 1) / n}
	if keys.WhenFull == budget.Overflow {
		room.Rows = keys.OverflowRows
	}
	return room
}

// EvenRoom returns the room of a keyed limit that states no MaxKeys: an even share
// of what the others leave. maxKeys has an entry for each keyed limit, 0 for those.
func EvenRoom(keys budget.Keys, maxKeys []int) tracker.Room {
	room := RoomOfEach(keys, len(maxKeys))
	stated, sharing := tally(maxKeys)
	room.Keys = (keys.Max - stated) / max(sharing, 1)
	return room
}

func tally(maxKeys []int) (stated, sharing int) {
	for _, n := range maxKeys {
		stated += n
		if n == 0 {
			sharing++
		}
	}
	return stated, sharing
}

// divideKeys gives each keyed limit the room that it states, and the others even
// shares of the rest.
func (c *compiler) divideKeys(keys budget.Keys) {
	var maxKeys []int
	orNoDefaults := ""
	for _, l := range c.Limits {
		if !l.Key.Global() {
			maxKeys = append(maxKeys, l.MaxKeys)
			if l.Default {
				orNoDefaults = ", or add no_defaults: true, since the default limits need keys too"
			}
		}
	}
	c.Room = EvenRoom(keys, maxKeys)
	stated, sharing := tally(maxKeys)
	switch valid := keys.Max > max(keys.Reserve, 0); {
	case !valid:
	case stated > keys.Max || stated > 0 && sharing > 0 && c.Room.Keys <= c.Room.Reserve:
		c.faults.Addf("keys.max", "%d is too few, since the limits' max_keys add up to %d; raise it, or lower those%s", keys.Max, stated, orNoDefaults)
	case sharing > 0 && c.Room.Keys <= c.Room.Reserve:
		c.faults.Addf("keys.max", "%d leaves no ordinary key for each of the %d keyed limits; raise it, or lower keys.reserve%s", keys.Max, len(maxKeys), orNoDefaults)
	}
}
