// Package timeline keeps values in the order of their times.
package timeline

import "time"

// A Queue gives out its earliest value first, and values of one time in the
// order they were added. The zero Queue is empty.
//
// It is a binary heap; container/heap would allocate for each value.
type Queue[T any] struct {
	items []item[T]
	added uint64
}

type item[T any] struct {
	at    int64
	order uint64
	value T
}

// Len returns the number of values waiting.
func (q *Queue[T]) Len() int { return len(q.items) }

// Earliest returns the time of the next value. The queue must not be empty.
func (q *Queue[T]) Earliest() time.Time { return time.Unix(0, q.items[0].at) }

// Push adds a value.
func (q *Queue[T]) Push(at time.Time, value T) {
	q.added++
	q.items = append(q.items, item[T]{at.UnixNano(), q.added, value})
	for i := len(q.items) - 1; i > 0 && q.lift(i); {
		i = (i - 1) / 2
	}
}

// Pop removes the next value. The queue must not be empty.
func (q *Queue[T]) Pop() T {
	first, last := q.items[0].value, len(q.items)-1
	q.items[0], q.items[last] = q.items[last], item[T]{}
	q.items = q.items[:last]
	for i := 1; i < last; i = 2*i + 1 {
		if i+1 < last && q.before(i+1, i) {
			i++
		}
		if !q.lift(i) {
			break
		}
	}
	return first
}

// lift swaps an item with its parent if it comes before it.
func (q *Queue[T]) lift(i int) bool {
	parent := (i - 1) / 2
	if !q.before(i, parent) {
		return false
	}
	q.items[i], q.items[parent] = q.items[parent], q.items[i]
	return true
}

func (q *Queue[T]) before(i, j int) bool {
	a, b := &q.items[i], &q.items[j]
	return a.at < b.at || a.at == b.at && a.order < b.order
}
