package accesslog

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"io"

	"github.com/weir/weir/internal/textfile"
)

// maxLine is the length of the longest readable line. Servers bound a request's
// headers well below it.
const maxLine = 128 << 10

// openText returns the text in r, which may be compressed or in UTF-16.
func openText(r io.Reader) (*bufio.Reader, error) {
	b := bufio.NewReader(r)
	switch magic, _ := b.Peek(3); {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		z, err := gzip.NewReader(b)
		if err != nil {
			return nil, err
		}
		b = bufio.NewReader(z)
	case string(magic) == "BZh":
		b = bufio.NewReader(bzip2.NewReader(b))
	}
	magic, _ := b.Peek(4)
	for _, other := range []string{"\xfd7zX", "\x28\xb5\x2f\xfd", "PK\x03\x04"} {
		if bytes.HasPrefix(magic, []byte(other)) {
			return nil, errors.New("compressed, but not with gzip or bzip2; unpack it, or pipe it to standard input")
		}
	}
	return bufio.NewReaderSize(textfile.NewReader(b), 32<<10), nil
}

// readLine returns the next line, or the start of one that is too long. The
// result is valid until buf is used again.
func readLine(r *bufio.Reader, buf []byte) (line []byte, whole bool, err error) {
	line, whole = buf[:0], true
	for {
		piece, err := r.ReadSlice('\n')
		if len(line) == 0 {
			// A log that was truncated under its writer starts with a hole.
			piece = bytes.TrimLeft(piece, "\x00")
		}
		whole = whole && len(line)+len(piece) <= maxLine
		if whole {
			line = append(line, piece...)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case errors.Is(err, io.EOF) && len(line) > 0:
			return line, whole, nil
		default:
			return line, whole, err
		}
	}
}
