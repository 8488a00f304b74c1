package dnslimit

import "bytes"

// A reader walks a message. Once it has failed it returns zeros.
type reader struct {
	wire   []byte
	at     int
	failed bool
}

func (r *reader) take(n int) []byte {
	r.failed = r.failed || n > len(r.wire)-r.at
	if r.failed {
		return nil
	}
	r.at += n
	return r.wire[r.at-n : r.at]
}

// skipName counts a name's labels up to its end or its compression pointer.
func (r *reader) skipName() (labels int, compressed bool) {
	for ; ; labels++ {
		switch size := r.take(1); {
		case r.failed || size[0] == 0:
			return labels, false
		case size[0] >= pointerMark:
			r.take(1)
			return labels, true
		default:
			r.take(int(size[0]))
		}
	}
}

func (r *reader) record() record {
	owner := r.at
	r.skipName()
	fixed := r.take(10)
	if r.failed {
		return record{}
	}
	dataAt := r.at
	return record{owner, fixed[:8], r.take(int(be16(fixed[8:]))), dataAt}
}

// appendName appends the name at an offset, expanded and in lower case. It stops
// where a name is cut short, too long, or points in a circle.
func appendName(b, wire []byte, at int) []byte {
	limit := len(b) + maxNameLen
	for range maxNameLen {
		if at+1 >= len(wire) || wire[at] == 0 {
			break
		}
		if wire[at] >= pointerMark {
			at = int(be16(wire[at:]) &^ (pointerMark << 8))
			continue
		}
		end := at + 1 + int(wire[at])
		if end > len(wire) || len(b)+end-at > limit {
			break
		}
		for _, c := range wire[at:end] {
			if 'A' <= c && c <= 'Z' { // no label is this long
				c += 'a' - 'A'
			}
			b = append(b, c)
		}
		at = end
	}
	return b
}

func sameName(wire []byte, a, b int) bool {
	var one, other [maxNameLen]byte
	return bytes.Equal(appendName(one[:0], wire, a), appendName(other[:0], wire, b))
}
