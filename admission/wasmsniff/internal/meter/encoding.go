package meter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

var (
	errTruncated = errors.New("ends too soon")
	errInteger   = errors.New("malformed integer")
)

// A reader decodes the binary format. It keeps its first error, and from then
// on is empty and yields zeros.
type reader struct {
	rest []byte
	err  error
}

// fail does nothing if err is nil.
func (r *reader) fail(err error) {
	if err != nil && r.err == nil {
		r.rest, r.err = nil, err
	}
}

func (r *reader) failf(format string, args ...any) {
	if r.err == nil {
		r.fail(fmt.Errorf(format, args...))
	}
}

func (r *reader) unsupported(what string, code uint32) {
	r.failf("%s %#x is not supported; build for WebAssembly 2.0 without SIMD", what, code)
}

// finish returns the reader's error, counting unread bytes as one.
func (r *reader) finish() error {
	if len(r.rest) > 0 {
		r.failf("%d bytes are left over", len(r.rest))
	}
	return r.err
}

func (r *reader) take(n uint32) []byte {
	if uint64(n) > uint64(len(r.rest)) {
		r.fail(errTruncated)
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) byte() byte {
	if b := r.take(1); b != nil {
		return b[0]
	}
	return 0
}

// sized reads a length and that many bytes.
func (r *reader) sized() []byte { return r.take(r.u32()) }

func (r *reader) u32() uint32 {
	v, n := binary.Uvarint(r.rest)
	switch {
	case n == 0:
		r.fail(errTruncated)
	case n < 0 || n > binary.MaxVarintLen32 || v > math.MaxUint32:
		r.fail(errInteger)
	default:
		r.rest = r.rest[n:]
		return uint32(v)
	}
	return 0
}

// signed reads a signed LEB128 integer of the given width.
func (r *reader) signed(bits int) int64 {
	var v int64
	for shift := 0; shift < bits; shift += 7 {
		b := r.byte()
		v |= int64(b&0x7f) << shift
		if b&0x80 != 0 {
			continue
		}
		if b&0x40 != 0 {
			v |= -1 << (shift + 7)
		}
		if sign := v >> (bits - 1); sign != 0 && sign != -1 || shift == 63 && b != 0 && b != 0x7f {
			break
		}
		return v
	}
	r.fail(errInteger)
	return 0
}

// count reads the length of a vector. The runtime allocates by such lengths
// before it reads the items, so each must be checked here.
func (r *reader) count(what string, limit uint32) uint32 {
	n := r.u32()
	switch {
	case n > limit:
		r.failf("%d %s: the limit is %d", n, what, limit)
	case uint64(n) > uint64(len(r.rest)):
		r.fail(errTruncated)
	default:
		return n
	}
	return 0
}

// index reads an index into a space of n items.
func (r *reader) index(what string, n uint32) uint32 {
	i := r.u32()
	if i >= n {
		r.failf("%s %d does not exist", what, i)
	}
	return i
}

const (
	typeI32       = 0x7f
	typeI64       = 0x7e
	typeF32       = 0x7d
	typeF64       = 0x7c
	typeFuncref   = 0x70
	typeExternref = 0x6f
	typeFunc      = 0x60
	typeEmpty     = 0x40
)

func (r *reader) valueType() byte {
	t := r.byte()
	switch t {
	case typeI32, typeI64, typeF32, typeF64, typeFuncref, typeExternref:
	default:
		r.unsupported("value type", uint32(t))
	}
	return t
}

func (r *reader) refType() byte {
	t := r.byte()
	if t != typeFuncref && t != typeExternref {
		r.unsupported("reference type", uint32(t))
	}
	return t
}

// limits reads the initial and greatest size of a memory or a table.
func (r *reader) limits() (initial, greatest uint32) {
	switch flag := r.byte(); flag {
	case 0:
		return r.u32(), math.MaxUint32
	case 1:
		return r.u32(), r.u32()
	default:
		r.unsupported("limits flag", uint32(flag))
		return 0, 0
	}
}

// constant skips a constant expression.
func (r *reader) constant() {
	switch op := r.byte(); op {
	case opI32Const:
		r.signed(32)
	case opI64Const:
		r.signed(64)
	case opF32Const:
		r.take(4)
	case opF64Const:
		r.take(8)
	case opRefNull:
		r.refType()
	case opRefFunc:
		r.u32()
	default:
		r.unsupported("constant instruction", uint32(op))
	}
	if op := r.byte(); op != opEnd {
		r.unsupported("constant instruction", uint32(op))
	}
}

func appendU32(b []byte, v uint32) []byte { return binary.AppendUvarint(b, uint64(v)) }

func appendSigned(b []byte, v int64) []byte {
	for v < -64 || v > 63 {
		b = append(b, byte(v)|0x80)
		v >>= 7
	}
	return append(b, byte(v)&0x7f)
}

func appendSized(b, data []byte) []byte {
	return append(appendU32(b, uint32(len(data))), data...)
}

func appendLimits(b []byte, initial, greatest uint32) []byte {
	return appendU32(appendU32(append(b, 1), initial), greatest)
}
