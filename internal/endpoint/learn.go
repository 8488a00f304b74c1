package endpoint

import (
	"cmp"
	"hash/maphash"
	"maps"
)

// learn counts a sighting of a stranger at position n, and returns its word if
// it has earned one.
func (t *Tree[T]) learn(n *Leaf[T], segment string) *Leaf[T] {
	if !n.takesWhole() && isID(segment) {
		return nil
	}
	seen := t.sight(segment)
	if seen == 2 {
		n.recurring++
	}
	if seen >= 2 && seen <= recurs {
		n.calm = 0
	}
	if n.recurring > crowd || len(n.words) >= crowd {
		if t.now >= n.crowdedUntil {
			t.drop(n, func(w *Leaf[T]) bool { return !w.settled })
		}
		n.crowdedUntil = t.now + memory
	}
	isBusy := seen >= busy && seen*busy >= n.requests
	hasRoom := t.now >= n.crowdedUntil && t.nodes < maxNodes-reserved
	if seen < recurs || t.nodes >= maxNodes || (!hasRoom && !isBusy) {
		return nil
	}
	w := t.addWord(n, segment)
	n.calm = 0
	if n.depth <= methodDepth || n.isWildcard() {
		return w
	}
	return cmp.Or(t.findNames(n.parent, segment), w)
}

// sight returns how often segment was seen, this time included. It counts by
// index in the path and not by position, so that all of a new path is learnt at once.
func (t *Tree[T]) sight(segment string) int {
	if len(t.sightings) >= maxSightings {
		maps.DeleteFunc(t.sightings, func(_ uint64, seen int) bool { return seen == 1 })
		if len(t.sightings) > maxSightings/2 {
			t.startPeriod()
		}
	}
	key := maphash.String(t.seed, segment) + uint64(t.index)
	t.sightings[key]++
	return t.sightings[key]
}

// findNames takes the new words of n for names, if next follows many of them.
// It then returns the word that next has become, below the wildcard.
func (t *Tree[T]) findNames(n *Leaf[T], next string) *Leaf[T] {
	leadsThere := func(w *Leaf[T]) bool { return !w.settled && w.words[next] != nil }
	count := 0
	for _, w := range n.words {
		if leadsThere(w) {
			count++
		}
	}
	if count < namesakes {
		return nil
	}
	t.drop(n, leadsThere)
	if n.wildcard == nil {
		n.wildcard = t.newNode(n, "")
	}
	after := n.wildcard.word(next)
	if after == nil {
		after = t.addWord(n.wildcard, next)
	}
	n.holdsNames = true
	n.wildcard.used = t.now
	after.followsName, after.settled = true, true
	return after
}

// drop forgets the words of n that match, and all below them.
func (t *Tree[T]) drop(n *Leaf[T], match func(*Leaf[T]) bool) {
	n.latest = nil
	for text, w := range n.words {
		if match(w) {
			delete(n.words, text)
			t.release(w)
		}
	}
}

// release takes n apart, so that a caller who holds it holds little else.
func (t *Tree[T]) release(n *Leaf[T]) {
	t.nodes--
	t.drop(n, func(*Leaf[T]) bool { return true })
	if n.wildcard != nil {
		t.release(n.wildcard)
		n.wildcard = nil
	}
}

func (t *Tree[T]) startPeriod() {
	if t.sightings == nil {
		t.sightings, t.seed = map[uint64]int{}, maphash.MakeSeed()
	}
	clear(t.sightings)
	t.periodEnd = t.now + period
	t.age(&t.top, t.nodes > maxNodes/2)
}

// age starts the counts at and below n afresh. Where room is short, it forgets
// what has long been unused.
func (t *Tree[T]) age(n *Leaf[T], isShort bool) {
	n.requests, n.recurring = 0, 0
	if t.now-n.clientsSince > 2*memory {
		n.clients, n.clientsSince = nil, t.now
	}
	isIdle := func(w *Leaf[T]) bool { return t.now-w.used > memory }
	if isShort || len(n.words) > crowd*3/4 {
		t.drop(n, isIdle)
	}
	for _, w := range n.words {
		t.age(w, isShort)
	}
	switch {
	case n.wildcard == nil:
	case isShort && isIdle(n.wildcard):
		t.release(n.wildcard)
		n.wildcard = nil
	default:
		t.age(n.wildcard, isShort)
	}
}
