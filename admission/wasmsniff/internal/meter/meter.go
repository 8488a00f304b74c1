// Package meter rewrites a WebAssembly module so that it enforces its own
// bounds on work, stack, memory and tables.
//
// A deadline would make the outcome of a call depend on the machine's load,
// and wazero looks at one only in loops. A metered module instead counts down
// two globals that its own code cannot name, and traps when either goes below
// zero:
//
//   - Fuel is paid ahead of every straight run of instructions, and ahead of
//     every instruction whose work depends on an operand. Lack of it traps
//     only where work can repeat or is dear, since branches are slow to compile.
//     So code can run on for as many instructions as its stack has slots.
//   - Stack is taken on entry to a function, and restored by the caller.
//
// The package does not check types; the runtime validates the result. It does
// refuse everything that it does not understand, and it encodes every
// instruction anew, so that the runtime cannot read code differently than it
// was priced.
package meter

import (
	"bytes"
	"errors"
	"fmt"
)

// Exports that [Rewrite] adds.
const (
	// FuelExport is a mutable i64 global. It starts at 0, so the host must set
	// it. It is negative if a call has run out, whether or not that trapped.
	FuelExport = "weir.fuel"
	// StackExport is a mutable i64 global, which the host sets to [Stack]
	// before each call. It is negative after a trap for lack of stack.
	StackExport = "weir.stack"
	// StartExport is the start function, if the module has one. It no longer
	// runs by itself.
	StartExport = "weir.start"
)

const (
	// PageSize is the unit of WebAssembly memory, in bytes.
	PageSize = 64 << 10
	// Stack is a call's stack, in 8-byte slots.
	Stack = 1 << 21
	// maxDepth is how deep calls can nest, however small their frames are.
	maxDepth = 1024
	// maxElements bounds the elements of all of a module's tables together.
	maxElements = 10_000
)

// These bound what it costs to compile a module and to make an instance.
const (
	maxFunctions = 100_000 // also types and exports
	maxArity     = 256
	maxTables    = 16
	maxGlobals   = 1000
	maxSegments  = 10_000
	maxSlots     = 16 * Stack // of all functions together

	maxInstructions = 100_000 // of one function, which bounds the compiler's memory

	// These keep the time to compile linear in a module's size.
	maxTangle, tanglePerInstruction = 1_000_000, 20
)

const header = "\x00asm\x01\x00\x00\x00"

const (
	secCustom = iota
	secType
	secImport
	secFunction
	secTable
	secMemory
	secGlobal
	secExport
	secStart
	secElement
	secCode
	secData
	secDataCount
)

// sections lists the known sections in the order that the format requires.
var sections = []struct {
	id   byte
	name string
	// rewrite consumes the section and returns what takes its place, or nil
	// for nothing.
	rewrite func(*module, *reader) []byte
}{
	{secType, "type", (*module).typeSection},
	{secImport, "import", (*module).importSection},
	{secFunction, "function", (*module).functionSection},
	{secTable, "table", (*module).tableSection},
	{secMemory, "memory", (*module).memorySection},
	{secGlobal, "global", (*module).globalSection},
	{secExport, "export", (*module).exportSection},
	{secStart, "start", (*module).startSection},
	{secElement, "element", (*module).elementSection},
	{secDataCount, "data count", (*module).dataCountSection},
	{secCode, "code", (*module).codeSection},
	{secData, "data", (*module).dataSection},
}

// A Custom is a custom section.
type Custom struct {
	Name string
	Data []byte
}

// Rewrite returns a metered copy of wasm whose memory cannot grow past
// maxPages, and the custom sections, which the copy lacks. In the copy a
// failed memory.grow or table.grow traps.
//
// It accepts WebAssembly 2.0 without SIMD and without imports.
func Rewrite(wasm []byte, maxPages uint32) (metered []byte, customs []Custom, err error) {
	bodies, customs, err := split(wasm)
	if err != nil {
		return nil, nil, err
	}
	// The meter needs these two, and an absent code section must still be
	// compared with the function section.
	for _, id := range []byte{secGlobal, secExport, secCode} {
		if _, ok := bodies[id]; !ok {
			bodies[id] = []byte{0}
		}
	}
	m := &module{maxPages: maxPages, start: bodies[secStart]}
	metered = []byte(header)
	for _, s := range sections {
		body, ok := bodies[s.id]
		if !ok {
			continue
		}
		r := &reader{rest: body}
		body = s.rewrite(m, r)
		if err := r.finish(); err != nil {
			return nil, nil, fmt.Errorf("%s section: %w", s.name, err)
		}
		if body != nil {
			metered = appendSized(append(metered, s.id), body)
		}
	}
	return metered, customs, nil
}

// split cuts a module into its sections.
func split(wasm []byte) (bodies map[byte][]byte, customs []Custom, err error) {
	rest, ok := bytes.CutPrefix(wasm, []byte(header))
	if !ok {
		return nil, nil, errors.New("not a binary WebAssembly module; compile text with wat2wasm")
	}
	bodies = make(map[byte][]byte)
	allowed := sections
	r := &reader{rest: rest}
	for len(r.rest) > 0 {
		id, body := r.byte(), r.sized()
		if id == secCustom {
			custom := &reader{rest: body}
			customs = append(customs, Custom{Name: string(custom.sized()), Data: custom.rest})
			r.fail(custom.err)
			if len(customs) > maxSegments {
				r.failf("more than %d custom sections; strip the module", maxSegments)
			}
			continue
		}
		for len(allowed) > 0 && allowed[0].id != id {
			allowed = allowed[1:]
		}
		if len(allowed) == 0 {
			r.failf("section %d is unknown, repeated or out of order", id)
			break
		}
		bodies[id], allowed = body, allowed[1:]
	}
	return bodies, customs, r.err
}
