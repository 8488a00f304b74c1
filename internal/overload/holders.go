package overload

import (
	"github.com/weir/weir/keying"
)

// A line cannot share out slots that never come back, such as those of stalled
// requests. So a pool's last slots are rationed: the fewer are free, the fewer of
// them one network or identity may hold. In whatever order they come, it takes
// over 500 networks to use up a cap of 4,096. Until then the ration costs nothing.

// rationed returns how many of a cap's slots that applies to. A small cap cannot
// outlast many networks anyway, so it is left nearly whole to a lone caller.
func rationed(slots int) int {
	if slots < 1024 {
		return slots / 16
	}
	return slots / 4
}

// ration returns how many rationed slots one holder may have, while some are free.
func ration(free int) int { return (free + 255) / 256 }

// nobody is the holder of a slot that is not rationed.
var nobody keying.Key

// holders counts the rationed slots of each holder.
type holders map[keying.Key]int

func (h *holders) add(holder keying.Key) {
	if *h == nil {
		*h = holders{}
	}
	(*h)[holder]++
}

func (h holders) remove(holder keying.Key) {
	h[holder]--
	if h[holder] == 0 {
		delete(h, holder)
	}
}
