package tracker

// Resize changes the tracker's room. It evicts nobody: a shard that holds too
// much takes no new keys until it has drained.
func (t *Tracker) Resize(room Room, now int64) {
	if t.only != nil {
		return
	}
	t.resizing.Lock()
	t.room = room
	room.divide(*t.shards.Load())
	t.rows.resize(room.Rows, now)
	t.resizing.Unlock()
	t.FinishResize(now)
}

// divide gives each shard its part of the room.
func (r Room) divide(shards []shard) {
	n, spare := len(shards), r.Reserve
	if n > 1 && spare > 0 {
		spare = max((spare+n-1)/n, min(groupSlots, r.Keys/n/16)) // a critical key may land in any shard
	}
	for i := range shards {
		sh := &shards[i]
		size := (r.Keys + n - 1 - i) / n
		reserved := max(min(spare, size-1), 0)
		sh.mu.Lock()
		sh.main.limit(size - reserved)
		if sh.spare == nil && reserved > 0 {
			sh.spare = new(table)
		}
		if sh.spare != nil {
			sh.spare.limit(reserved)
		}
		sh.mu.Unlock()
	}
}

// FinishResize moves the keys to as many shards as a new tracker with this room
// would have. While they do not all fit it changes nothing, so call it again now
// and then if newcomers find no room. No claim may be held.
//
// Only a small room has fewer than maxShards, so there are few keys to move.
func (t *Tracker) FinishResize(now int64) {
	t.resizing.Lock()
	defer t.resizing.Unlock()
	old, n := *t.shards.Load(), t.room.shards()
	if n == len(old) || t.sweep(1<<groupBits, now).Keys > t.room.Keys {
		return
	}
	next := make([]shard, n)
	t.room.divide(next)
	for i := range old {
		old[i].mu.Lock()
		defer old[i].mu.Unlock()
		now = max(now, old[i].latest)
	}
	for i := range old {
		next[0].counts.add(old[i].counts)
		for tab := range old[i].tables {
			next[0].main.reclaimed += tab.reclaimed
			if !tab.copyTo(next, tab == old[i].spare, now) {
				return
			}
		}
	}
	for i := range next {
		next[i].latest = now
	}
	t.shards.Store(&next)
	for i := range old {
		old[i].moved = true
	}
}

// copyTo adds the table's keys to shards, and reports whether all found room.
func (t *table) copyTo(shards []shard, critical bool, now int64) bool {
	for s := range t.occupied {
		to, i := shards[s.hash&uint64(len(shards)-1)].vacancy(s.hash, critical, now)
		if i < 0 {
			return false
		}
		to.slots[i] = *s
		if s.marks&anyBan != 0 {
			to.ban(i, s.marks&anyBan, t.bans[s.hash])
		}
		if s.kind == Sliding {
			to.setHistory(s.hash, t.histories[s.hash])
		}
		to.put(i, s)
	}
	return true
}
