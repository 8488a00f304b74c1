package endpoint

import (
	"hash/maphash"
	"maps"
)

// learn counts a sighting of a stranger at position n, and returns its word if
// it has earned one.
func (t *Tree[T]) learn(n *Leaf[T], segment string) *Leaf[T] {
	if !n.takesWhole() && isID(segment) {
		return nil
	}
	seen := t.sight(sighting{index: t.index, segment: segment})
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
	n.calm = 0
	return t.addWord(n, segment)
}

// A sighting is a segment, or one and the next. It goes by index in the path and not by
// position, so that all of a new path is learnt at once.
type sighting struct {
	index         int
	segment, next string
}

// sight returns how often s was seen, this time included.
func (t *Tree[T]) sight(s sighting) int {
	if len(t.sightings) >= maxSightings {
		maps.DeleteFunc(t.sightings, func(_ uint64, seen int) bool { return seen == 1 })
		if len(t.sightings) > maxSightings/2 {
			t.startPeriod()
		}
	}
	key := maphash.Comparable(t.seed, s)
	t.sightings[key]++
	return t.sightings[key]
}

// findNames hears of a stranger at position n. If many have led to next, they are
// names, and so are the words that n has just learnt and that lead anywhere.
func (t *Tree[T]) findNames(n *Leaf[T], stranger, next string) {
	if next == "" || isID(stranger) || isID(next) || t.sight(sighting{t.index, stranger, next}) > 1 {
		return
	}
	if t.sight(sighting{index: t.index, next: next}) >= namesakes {
		n.holdsNames = true
		t.drop(n, func(w *Leaf[T]) bool { return !w.settled && len(w.words) > 0 })
	}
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
