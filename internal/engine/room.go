package engine

import "github.com/weir/weir/internal/tracker"

// allotRoom gives each keyed limit its room: what it states, or else an even share.
//
// But when an update adds limits, the shares shrink, and a busy table would turn
// its newcomers away. So a limit keeps as much of its old room as it may need, and
// the new and the idle ones make do with less, down to half a share.
func (s *Snapshot) allotRoom(even tracker.Room, prev *Snapshot) {
	var sharing []*Limit
	var spare []int // what each can do without
	var wanted, available int
	for _, l := range s.limits {
		if l.Key.Global() {
			continue
		}
		l.Room = even
		if l.MaxKeys > 0 {
			l.Room.Keys, l.Room.Reserve = l.MaxKeys, min(even.Reserve, l.MaxKeys/2)
			continue
		}
		needs := 0
		if old := prev.limitByName[l.Name]; old != nil && old.limitState == l.limitState {
			had := float64(old.Room.Keys) * min(float64(s.maxKeys)/float64(prev.maxKeys), 1)
			needs = int(min(had, 8*float64(l.Tracker.Stats(s.engine.Clock.Now()).Keys))) // it may still be filling
		}
		l.Room.Keys = max(needs, even.Keys)
		sharing, spare = append(sharing, l), append(spare, max(even.Keys-max(needs, even.Keys/2, even.Reserve+1), 0))
		wanted, available = wanted+l.Room.Keys-even.Keys, available+spare[len(spare)-1]
	}
	moved := int64(min(wanted, available))
	for i := 0; i < len(sharing) && wanted > 0; i++ {
		room := &sharing[i].Room
		gained := int64(room.Keys-even.Keys) * moved / int64(wanted)
		lost := (int64(spare[i])*moved + int64(available) - 1) / int64(max(available, 1))
		room.Keys = even.Keys + int(gained-max(lost, 0))
	}
}
