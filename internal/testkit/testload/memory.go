package testload

import (
	"runtime"
	"runtime/debug"
	"testing"
	"time"
)

// MemoryLimit is what [FillMemory] sets GOMEMLIMIT to.
const MemoryLimit = 256 << 20

// FillMemory sets GOMEMLIMIT, and starts requests that each hold 8 MiB, until admit
// refuses one. The limit and their memory stay until the test ends. No request may have
// reached the gate before, since it is slow to notice a new limit.
func FillMemory(t *testing.T, admit func() bool) {
	const each = 8 << 20
	var held [][]byte
	former := debug.SetMemoryLimit(MemoryLimit)
	t.Cleanup(func() {
		runtime.KeepAlive(held)
		debug.SetMemoryLimit(former)
	})
	runtime.GC()
	for admit() {
		held = append(held, make([]byte, each))
		if len(held)*each > MemoryLimit {
			t.Fatal("the requests have passed the memory limit")
		}
		runtime.GC()
		time.Sleep(20 * time.Millisecond)
	}
}
