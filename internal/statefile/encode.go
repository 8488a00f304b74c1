package statefile

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"hash/maphash"
	"io"
	"runtime"
	"slices"

	"github.com/weir/weir/internal/tracker"
)

const chunkBytes = 64 << 10

var digestSeed = maphash.MakeSeed()

// An encoder writes a chunk at a time, so a save needs little memory.
type encoder struct {
	w      io.Writer
	chunk  []byte
	sum    uint32
	digest maphash.Hash
	err    error
}

// Encode writes c, less the limits that have nothing to keep. Within a process, contents
// that differ only in when they were saved have the same digest.
func Encode(w io.Writer, c Contents) (digest uint64, err error) {
	e := encoder{w: w, chunk: fmt.Appendf(make([]byte, 0, 2*chunkBytes), "%s%d\n", magic, version)}
	e.digest.SetSeed(digestSeed)
	e.line(c.Operator)
	for _, l := range c.Limits {
		e.limit(l)
	}
	e.flush()
	e.write(binary.LittleEndian.AppendUint32(nil, e.sum))
	return e.digest.Sum64(), e.err
}

func (e *encoder) write(p []byte) {
	e.sum = crc32.Update(e.sum, castagnoli, p)
	if e.err == nil {
		_, e.err = e.w.Write(p)
	}
}

func (e *encoder) flush() {
	_, _ = e.digest.Write(e.chunk) // it cannot fail
	e.write(e.chunk)
	e.chunk = e.chunk[:0]
}

func (e *encoder) line(v any) {
	text, err := json.Marshal(v)
	if err != nil {
		e.err = err
	}
	e.chunk = append(append(e.chunk, text...), '\n')
}

func (e *encoder) word(n uint64) { e.chunk = binary.LittleEndian.AppendUint64(e.chunk, n) }

func (e *encoder) number(n uint64) { e.chunk = binary.AppendUvarint(e.chunk, n) }

func (e *encoder) limit(l Limit) {
	begun := l.Shadowed
	if begun {
		e.begin(l)
	}
	var last pace
	for r := range l.Records {
		if !begun {
			e.begin(l)
			begun = true
		}
		e.record(r, &last)
		if len(e.chunk) >= chunkBytes {
			e.flush()
			runtime.Gosched() // on a busy processor, requests would wait out a whole time slice
		}
		if e.err != nil {
			return
		}
	}
	if begun {
		e.number(0)
	}
}

func (e *encoder) begin(l Limit) {
	e.line(l)
	e.flush()
	e.write(binary.LittleEndian.AppendUint64(nil, uint64(max(l.Saved, 0)))) // past the digest
	for _, word := range l.Seed {
		e.word(word)
	}
}

type pace struct {
	kind   tracker.Kind
	period int64
	count  uint32
}

func bitIf(set bool, bit uint64) uint64 {
	if set {
		return bit
	}
	return 0
}

func (e *encoder) record(r *tracker.Record, last *pace) {
	own := pace{r.Kind, r.Period, r.Count}
	e.number(bitIf(r.Rows == 0, isKey) | bitIf(r.Rows != 0, isRow) | bitIf(own != *last, hasPace) |
		bitIf(r.BanEnd != 0, hasBan) | bitIf(r.ShadowBan, shadowBan) | bitIf(r.FromRow, fromRow))
	if r.Rows != 0 {
		e.number(uint64(r.Row))
		e.number(uint64(r.Rows))
		for _, word := range r.Drawers {
			e.word(word)
		}
	} else {
		e.word(r.Hash)
	}
	if own != *last {
		*last = own
		e.number(uint64(slices.Index(kinds, r.Kind)))
		e.number(uint64(r.Period))
		e.number(uint64(r.Count))
	}
	e.word(uint64(max(r.End, 0)))
	if r.BanEnd != 0 {
		e.word(uint64(max(r.BanEnd, 0)))
	}
	if r.Kind == tracker.Bucket {
		e.number(uint64(r.Early))
		return
	}
	e.number(uint64(len(r.Spent)))
	for _, spent := range r.Spent {
		e.number(uint64(spent.Tokens))
		e.number(uint64(spent.BeforeEnd))
	}
}
