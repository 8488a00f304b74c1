package replay

// A relay hands values, in order, to a function on another goroutine, so that
// reading, deciding and counting can each have a processor. The values travel
// in a few batches that go round, which bounds its memory.
type relay[T any] struct {
	batch      []T
	full, free chan []T
	done       chan struct{}
}

const batches, batchSize = 4, 256

func newRelay[T any](consume func(*T)) *relay[T] {
	r := &relay[T]{full: make(chan []T, batches), free: make(chan []T, batches), done: make(chan struct{})}
	for range batches - 1 {
		r.free <- nil
	}
	go func() {
		defer close(r.done)
		for batch := range r.full {
			for i := range batch {
				consume(&batch[i])
			}
			clear(batch)
			r.free <- batch[:0]
		}
	}()
	return r
}

func (r *relay[T]) send(value T) {
	r.batch = append(r.batch, value)
	if len(r.batch) == batchSize {
		r.full <- r.batch
		r.batch = <-r.free
	}
}

// close returns when every value has been consumed.
func (r *relay[T]) close() {
	r.full <- r.batch
	close(r.full)
	<-r.done
}
