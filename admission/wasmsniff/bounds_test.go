package wasmsniff

import (
	"encoding/binary"
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tetratelabs/wazero"

	"github.com/weir/weir/admission"
)

// The tricks of testdata/hostile.wat.
const (
	spin = iota
	spinByTable
	recurse
	recurseByTable
	tree
	callOften
	fill
	copyMemory
	initMemory
	growMemory
	growByPages
	growTable
	fillTable
	copyTable
	takeRefs
	chase
	crash
	readAt
	leaveMarks
	answerAt
)

func trick(which, argument uint32) []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, which), argument)
}

func fixture(name string) []Module { return []Module{{File: "testdata/" + name + ".wasm"}} }

// eachEngine also runs f on the interpreter, which wazero falls back to on
// platforms that it has no compiler for.
func eachEngine(t *testing.T, cfg Config, f func(*testing.T, *Set)) {
	t.Run("default", func(t *testing.T) { f(t, newSet(t, cfg)) })
	t.Run("interpreter", func(t *testing.T) {
		if testing.Short() {
			t.Skip("slow under the race detector")
		}
		g, err := load(cfg, wazero.NewRuntimeConfigInterpreter())
		if err != nil {
			t.Fatal(err)
		}
		s := &Set{current: g}
		defer s.Close()
		f(t, s)
	})
}

var tricks = []struct {
	name  string
	input []byte
	want  error
}{
	{"short loop", trick(spin, 100_000), nil},
	{"endless loop", trick(spin, 0), errFuel},
	{"endless br_table", trick(spinByTable, 1), errFuel},
	{"endless alloc", make([]byte, 9), errFuel},
	{"deep recursion", trick(recurse, 1023), nil},
	{"recursion past the limit", trick(recurse, 1024), errTrap},
	{"endless indirect recursion", trick(recurseByTable, 0), errTrap},
	{"small call tree", trick(tree, 12), nil},
	{"loop-free call tree", trick(tree, 64), errFuel},
	{"many calls in turn", trick(callOften, 10_000), nil},
	{"few fills", trick(fill, 100), nil},
	{"many fills", trick(fill, 2000), errFuel},
	{"few copies", trick(copyMemory, 100), nil},
	{"many copies", trick(copyMemory, 2000), errFuel},
	{"endless memory.init", trick(initMemory, 0), errFuel},
	{"few table fills", trick(fillTable, 100), nil},
	{"many table fills", trick(fillTable, 4000), errFuel},
	{"many table copies", trick(copyTable, 4000), errFuel},
	{"many ref.funcs", trick(takeRefs, 50_000), errFuel},
	{"cache misses", trick(chase, 0), errFuel},
	{"memory up to the limit", trick(growMemory, 255), nil},
	{"memory past the limit", trick(growMemory, 256), errTrap},
	{"memory page by page", trick(growByPages, 0), errTrap},
	{"4 GiB of memory", trick(growMemory, 65535), errFuel},
	{"table within its share", trick(growTable, 4983), nil},
	{"table past its share", trick(growTable, 4984), errTrap},
	{"a billion table elements", trick(growTable, 1e9), errFuel},
	{"crash", trick(crash, 0), errTrap},
	{"last byte of memory", trick(readAt, 65535), nil},
	{"read past memory", trick(readAt, 65536), errTrap},
	{"region past memory", make([]byte, 10), errAnswer},
	{"answer past memory", trick(answerAt, 65535), errAnswer},
	{"answer that wraps", trick(answerAt, 1<<32-1), errAnswer},
}

func TestEveryCallIsBounded(t *testing.T) {
	eachEngine(t, Config{Modules: fixture("hostile")}, func(t *testing.T, s *Set) {
		for _, tt := range tricks {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			hint, err := s.Sniff(tt.input)
			runtime.ReadMemStats(&after)
			if !errors.Is(err, tt.want) || hint != (admission.Hint{}) {
				t.Errorf("%s: got %+v, %v; want no hint and %v", tt.name, hint, err, tt.want)
			}
			if err != nil && (!strings.Contains(err.Error(), `"hostile"`) || strings.Contains(err.Error(), "\n")) {
				t.Errorf("%s: %q should be one line that names the module", tt.name, err)
			}
			// Doubling leaves garbage of up to twice the final size.
			if spent := after.TotalAlloc - before.TotalAlloc; spent > 4*defaultMemory {
				t.Errorf("%s: allocated %d bytes", tt.name, spent)
			}
			if _, err := s.Sniff(trick(spin, 1)); err != nil {
				t.Errorf("after %s: %v", tt.name, err)
			}
		}
	})
}

func TestMaxMemoryIsRoundedDownToPages(t *testing.T) {
	s := newSet(t, Config{Modules: fixture("hostile"), MaxMemory: 4<<16 - 1})
	expect(t, s, trick(growMemory, 2), admission.Hint{})
	if _, err := s.Sniff(trick(growMemory, 3)); !errors.Is(err, errTrap) {
		t.Errorf("a fourth page: got %v, want a trap", err)
	}
}

func TestNothingSurvivesACall(t *testing.T) {
	eachEngine(t, Config{Modules: fixture("hostile")}, func(t *testing.T, s *Set) {
		for range 20 {
			// This call leaves ones all over its memory, and ends in a trap.
			if _, err := s.Sniff(trick(fill, 0)); !errors.Is(err, errFuel) {
				t.Fatal(err)
			}
			expect(t, s, trick(leaveMarks, 7), admission.Hint{})
			expect(t, s, trick(leaveMarks, 7), admission.Hint{})
		}
	})
}

func TestStartFunctionSharesEachCallsFuel(t *testing.T) {
	// Each of the two spins costs between 8,000 and 12,000.
	withFuel := func(fuel int64) Config { return Config{Modules: fixture("start"), Fuel: fuel} }
	if _, err := New(withFuel(4000)); !errors.Is(err, errFuel) {
		t.Errorf("too little to start: got %v, want errFuel", err)
	}
	if _, err := newSet(t, withFuel(14_000)).Sniff(nil); !errors.Is(err, errFuel) {
		t.Errorf("enough for one spin: got %v, want errFuel", err)
	}
	s := newSet(t, withFuel(25_000))
	for range 3 {
		expect(t, s, nil, rejected)
	}
}

func TestTheSameCallAlwaysFitsTheSameFuel(t *testing.T) {
	s := newSet(t, Config{Modules: fixture("hostile"), Fuel: 10_000, Concurrency: 2})
	most := uint32(1)
	for ; ; most++ {
		if _, err := s.Sniff(trick(spin, most+1)); err != nil {
			break
		}
	}
	var wg sync.WaitGroup
	for range 32 {
		wg.Go(func() {
			for range 20 {
				_, fits := s.Sniff(trick(spin, most))
				_, over := s.Sniff(trick(spin, most+1))
				if fits != nil || !errors.Is(over, errFuel) {
					t.Errorf("%d turns: %v; one more: %v", most, fits, over)
				}
			}
		})
	}
	wg.Wait()
}

func TestACallWaitsForItsTurnHoweverLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSet(t, Config{Modules: fixture("echo"), Concurrency: 2})
		slots := s.current.slots
		slots <- struct{}{}
		expect(t, s, []byte{flagReject}, rejected)
		slots <- struct{}{}

		done := make(chan struct{})
		go func() {
			defer close(done)
			expect(t, s, []byte{flagReject}, rejected)
		}()
		select {
		case <-done:
			t.Error("a third call ran beside two others")
		case <-time.After(time.Hour):
		}
		<-slots
		<-done
	})
}
