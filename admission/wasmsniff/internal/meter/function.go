package meter

import (
	"errors"
	"math"
	"slices"
)

// Prices in fuel, on top of the 1 that every instruction costs.
const (
	priceAccess = 3   // a load or a store may miss the cache
	priceCall   = 8   // also bulk instructions, which call memmove
	priceHost   = 256 // wazero returns to Go for these, and allocates

	// valuesPerFuel prices the moves that no instruction shows. Compiled code
	// may have to move every variable on entry to a function and where paths
	// meet, and every argument, result and mutable global at a call.
	valuesPerFuel = 4
)

// A bulk instruction also costs its count times a power of two, which comes to
// 1 for every 8 bytes that it touches.
const (
	shiftBytes    = -3
	shiftElements = 0
	shiftPages    = 13
)

var errTooComplex = errors.New("too much code or too many locals; build with optimisation, or split the function")

// A function is one function body that is being rewritten.
type function struct {
	*module
	r *reader

	locals uint32 // its own, with the parameters; the meter's come after them
	values int64  // how many variables can be live where paths meet
	depth  int    // open blocks, counting the body

	// frame is an upper estimate of the native frame, in slots. wazero may
	// give a slot to each value that the code computes, and to each variable
	// at each place where paths meet.
	frame int64

	out   []byte // the finished runs
	run   []byte // the current run: instructions that no branch lands among
	price int64  // of the current run
	stops bool   // the current run traps if it cannot be paid

	instructions, branches int64 // of the metered code, for the cost of compiling it
}

// stackLocal holds the stack that is left while this function is innermost.
func (f *function) stackLocal() uint32 { return f.locals }

// operandLocal lets the meter look at an i32 on top of the operand stack.
func (f *function) operandLocal() uint32 { return f.locals + 1 }

func (m *module) rewriteFunction(body []byte, params uint32) ([]byte, error) {
	r := &reader{rest: body}
	groups := r.count("groups of locals", Stack)
	declared := appendU32(nil, groups+2)
	locals := int64(params)
	for range groups {
		n := r.u32()
		declared = append(appendU32(declared, n), r.valueType())
		locals += int64(n)
	}
	declared = append(declared, 1, typeI64, 1, typeI32)

	f := &function{module: m, r: r, locals: uint32(locals), depth: 1, stops: true}
	f.values = locals + int64(m.mutable) + int64(m.arity)
	f.frame, f.price = f.values, f.values/valuesPerFuel
	for f.depth > 0 && r.err == nil && f.frame <= Stack {
		f.instruction()
	}
	m.tangle += f.tangle() - tanglePerInstruction*f.instructions
	m.slots += f.frame
	if f.frame > Stack || m.slots > maxSlots || f.instructions > maxInstructions {
		return nil, errTooComplex
	}
	if err := r.finish(); err != nil {
		return nil, err
	}

	entry := appendSpend(nil, f.stackGlobal(), i64Const(max(f.frame, Stack/maxDepth)))
	entry = appendOp(appendOp(entry, opGlobalGet, f.stackGlobal()), opLocalSet, f.stackLocal())
	return slices.Concat(declared, entry, f.out), nil
}

// tangle estimates the part of wazero's time to compile the function that is not
// linear, in microseconds. It is fitted to the shapes of BenchmarkLoad.
func (f *function) tangle() int64 {
	branches := min(f.branches, maxInstructions)
	return branches * branches * min(10+f.values, Stack) / 200
}

// instruction moves one instruction to the current run, and prices it.
func (f *function) instruction() {
	r := f.r
	f.price++
	f.frame++
	f.instructions++
	switch op := r.byte(); op {
	case opUnreachable, opNop, opReturn, opDrop, opSelect, opRefIsNull:
		f.emit(op)

	case opBlock:
		f.open(op)
	case opIf:
		f.open(op)
		f.endRun()
	case opLoop:
		f.open(op)
		f.meet()
		f.stops = true
	case opElse:
		f.emit(op)
		f.endRun()
	case opEnd:
		f.depth--
		f.emit(op)
		f.meet()
	case opBr:
		f.emit(op, r.u32())
	case opBrIf:
		f.emit(op, r.u32())
		f.endRun()
	case opBrTable:
		n := r.count("branch targets", Stack)
		f.emit(op, n)
		for range n + 1 {
			f.run = appendU32(f.run, r.u32())
		}
		f.frame += int64(n)
		f.instructions += 3 * int64(n)

	case opCall:
		f.call(op, r.u32())
	case opCallIndirect:
		f.call(op, r.u32(), r.u32())

	// These two checks keep the module's hands off the meter's variables.
	case opLocalGet, opLocalSet, opLocalTee:
		f.emit(op, r.index("local", f.locals))
	case opGlobalGet, opGlobalSet:
		f.emit(op, r.index("global", f.globals))

	case opTypedSelect:
		f.emit(op, r.count("select types", 1))
		f.run = append(f.run, r.valueType())
	case opTableGet, opTableSet:
		f.price += priceAccess
		f.emit(op, r.u32())
	case opMemorySize:
		f.emit(op, r.index("memory", 1))
	case opMemoryGrow:
		f.chargeCount(priceHost, shiftPages)
		f.emit(op, r.index("memory", 1))
		f.trapIfNotGrown()

	case opI32Const:
		f.run = appendSigned(append(f.run, op), r.signed(32))
	case opI64Const:
		f.run = appendSigned(append(f.run, op), r.signed(64))
	case opF32Const:
		f.run = append(append(f.run, op), r.take(4)...)
	case opF64Const:
		f.run = append(append(f.run, op), r.take(8)...)
	case opRefNull:
		f.run = append(f.run, op, r.refType())
	case opRefFunc:
		f.price, f.stops = f.price+priceHost, true
		f.emit(op, r.u32())
	case opMisc:
		f.misc(r.u32())

	default:
		switch {
		case opFirstAccess <= op && op <= opLastAccess:
			f.price += priceAccess
			f.emit(op, r.index("alignment", 4), r.u32())
		case opFirstNumeric <= op && op <= opLastNumeric:
			f.emit(op)
		default:
			r.unsupported("instruction", uint32(op))
		}
	}
}

func (f *function) misc(op uint32) {
	r := f.r
	switch op {
	case miscMemoryInit:
		f.chargeCount(priceCall, shiftBytes)
		f.emit(opMisc, op, r.u32(), r.index("memory", 1))
	case miscMemoryCopy:
		f.chargeCount(priceCall, shiftBytes)
		f.emit(opMisc, op, r.index("memory", 1), r.index("memory", 1))
	case miscMemoryFill:
		f.chargeCount(priceCall, shiftBytes)
		f.emit(opMisc, op, r.index("memory", 1))
	case miscTableInit, miscTableCopy:
		f.chargeCount(priceCall, shiftElements)
		f.emit(opMisc, op, r.u32(), r.u32())
	case miscTableFill:
		f.chargeCount(priceCall, shiftElements)
		f.emit(opMisc, op, r.u32())
	case miscTableGrow:
		f.chargeCount(priceHost, shiftElements)
		f.emit(opMisc, op, r.u32())
		f.trapIfNotGrown()
	case miscDataDrop, miscElemDrop, miscTableSize:
		f.emit(opMisc, op, r.u32())
	default:
		if op > miscLastTruncSat {
			r.unsupported("instruction 0xfc", op)
		}
		f.emit(opMisc, op)
	}
}

// open emits the start of a block, a loop or an if, with its type.
func (f *function) open(op byte) {
	r := f.r
	f.depth++
	f.frame += f.values
	f.emit(op)
	switch {
	case len(r.rest) == 0 || r.rest[0] == typeEmpty:
		f.run = append(f.run, r.byte())
	case r.rest[0]&0xc0 == 0x40: // a negative number in one byte
		f.run = append(f.run, r.valueType())
	default:
		i := r.signed(33)
		if i < 0 || i > math.MaxInt32 {
			r.fail(errInteger)
		}
		f.run = appendSigned(f.run, i)
	}
}

// call emits a call, then takes back the stack that the callee took. Doing
// that here spares finding all of the callee's ways out.
func (f *function) call(op byte, immediates ...uint32) {
	moved := int64(f.arity) + int64(f.mutable)
	f.price += priceCall + moved/valuesPerFuel
	f.frame += moved
	f.instructions += moved
	f.emit(op, immediates...)
	f.emit(opLocalGet, f.stackLocal())
	f.emit(opGlobalSet, f.stackGlobal())
}

// chargeCount prices the next instruction, whose last operand is a count.
func (f *function) chargeCount(base, shift int64) {
	f.price += base
	f.frame += 8 // the meter's values, and those of wazero's inlined loops
	f.branches += 4
	amount := append(appendOp(nil, opLocalGet, f.operandLocal()), opI64ExtendU)
	if shift < 0 {
		amount = append(append(amount, i64Const(-shift)...), opI64ShrU)
	} else {
		amount = append(append(amount, i64Const(shift)...), opI64Shl)
	}
	f.emit(opLocalTee, f.operandLocal())
	f.run = appendSpend(f.run, f.fuelGlobal(), amount)
}

// trapIfNotGrown follows a grow instruction, which yields -1 when it fails.
func (f *function) trapIfNotGrown() {
	f.emit(opLocalTee, f.operandLocal())
	f.run = appendTrapIf(append(appendSigned(append(f.run, opI32Const), -1), opI32Eq))
	f.emit(opLocalGet, f.operandLocal())
}

// endRun finishes the current run, with its payment in front of it.
func (f *function) endRun() {
	f.branches++
	if f.stops {
		f.branches += 2
		f.out = appendSpend(f.out, f.fuelGlobal(), i64Const(f.price))
	} else {
		f.out = appendSubtract(f.out, f.fuelGlobal(), i64Const(f.price))
	}
	f.out = append(f.out, f.run...)
	f.run, f.price, f.stops = f.run[:0], 0, false
	f.frame++
}

// meet starts a run at a place where paths meet.
func (f *function) meet() {
	f.endRun()
	f.price = f.values / valuesPerFuel
}

func (f *function) emit(op byte, immediates ...uint32) {
	f.run = appendOp(f.run, op, immediates...)
}

func appendOp(b []byte, op byte, immediates ...uint32) []byte {
	b = append(b, op)
	for _, v := range immediates {
		b = appendU32(b, v)
	}
	return b
}

func i64Const(v int64) []byte { return appendSigned([]byte{opI64Const}, v) }

// appendSubtract appends code that subtracts from a global the i64 that the code
// in amount computes.
func appendSubtract(b []byte, global uint32, amount []byte) []byte {
	b = append(append(appendOp(b, opGlobalGet, global), amount...), opI64Sub)
	return appendOp(b, opGlobalSet, global)
}

// appendSpend is appendSubtract, and traps if that leaves the global negative.
func appendSpend(b []byte, global uint32, amount []byte) []byte {
	b = appendOp(appendSubtract(b, global, amount), opGlobalGet, global)
	return appendTrapIf(append(b, opI64Const, 0, opI64LtS))
}

func appendTrapIf(b []byte) []byte { return append(b, opIf, typeEmpty, opUnreachable, opEnd) }
