// Package timeline keeps values in the order of their times.
package timeline

import (
	"container/heap"
	"iter"
	"time"
)

// A Queue gives out its earliest value first, and values of one time in the
// order they were added. The zero Queue is empty.
type Queue[T any] struct {
	items items[T]
	added uint64
}

type item[T any] struct {
	at    int64
	order uint64
	value T
}

// items is a [heap.Interface]. Its values do not pass through Push and Pop, where
// each would be allocated.
type items[T any] []item[T]

func (h *items[T]) Len() int      { return len(*h) }
func (h *items[T]) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *items[T]) Push(any)      {}
func (h *items[T]) Pop() any {
	last := len(*h) - 1
	(*h)[last], *h = item[T]{}, (*h)[:last]
	return nil
}

func (h *items[T]) Less(i, j int) bool {
	a, b := &(*h)[i], &(*h)[j]
	if a.at == b.at {
		return a.order < b.order
	}
	return a.at < b.at
}

// Len returns the number of values waiting.
func (q *Queue[T]) Len() int { return len(q.items) }

// Earliest returns the time of the next value. The queue must not be empty.
func (q *Queue[T]) Earliest() time.Time { return time.Unix(0, q.items[0].at) }

// All yields the waiting values, in no particular order.
func (q *Queue[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, item := range q.items {
			if !yield(item.value) {
				return
			}
		}
	}
}

// Push adds a value.
func (q *Queue[T]) Push(at time.Time, value T) {
	q.added++
	q.items = append(q.items, item[T]{at.UnixNano(), q.added, value})
	heap.Fix(&q.items, len(q.items)-1)
}

// Pop removes the next value. The queue must not be empty.
func (q *Queue[T]) Pop() T {
	next := q.items[0].value
	heap.Pop(&q.items)
	return next
}
