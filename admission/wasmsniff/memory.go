package wasmsniff

import (
	"sync"

	"github.com/tetratelabs/wazero/experimental"
)

// memories spares the garbage collector a linear memory on every call.
var memories = sync.Pool{New: func() any { return new(memory) }}

// A memory backs the linear memory of one instance at a time. All of buf
// between its length and its capacity is zero.
type memory struct {
	buf   []byte
	limit uint64
}

// Allocate implements [experimental.MemoryAllocator].
func (m *memory) Allocate(_, limit uint64) experimental.LinearMemory {
	m.limit = limit
	return m
}

// Reallocate implements [experimental.LinearMemory]. Capacity doubles, so that
// growing page by page costs no more than the fuel paid for it.
func (m *memory) Reallocate(size uint64) []byte {
	if have := uint64(cap(m.buf)); size > have {
		m.buf = append(make([]byte, 0, max(size, min(2*have, m.limit))), m.buf...)
	}
	m.buf = m.buf[:size]
	return m.buf[:size:size]
}

// Free implements [experimental.LinearMemory]. The work is left to recycle,
// because wazero does not call Free when instantiation fails.
func (*memory) Free() {}

func (m *memory) recycle() {
	clear(m.buf)
	m.buf = m.buf[:0]
	memories.Put(m)
}
