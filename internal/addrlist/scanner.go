package addrlist

import (
	"bufio"
	"errors"
	"io"
	"strings"

	"github.com/weir/weir/internal/textfile"
)

const (
	chunkSize = 64 << 10

	// maxRow bounds what has to be in memory at once: a row of a table, or one
	// token of JSON, whose lines may be of any length.
	maxRow = 1 << 20
)

var (
	errBinary     = errors.New("this is binary, damaged, in mixed encodings or in UTF-16 with no byte order mark; save it as UTF-8 text")
	errLongLine   = errors.New("the line is over the limit of 1 MiB; want one entry a line")
	errLongToken  = errors.New("a value is over the limit of 1 MiB")
	errCompressed = errors.New("this is a compressed file or a workbook; unpack it, or save it as plain text")
)

// A scanner holds a window of a file's text, so that a large list is never in
// memory whole. Its lines end in "\n".
type scanner struct {
	r   io.Reader
	buf []byte
	err error // why there is no more; io.EOF if all is well

	text    string
	pos     int // in text, of what has not been read
	counted int // in text, of the end of what lines covers
	lines   int
}

func newScanner(r io.Reader) *scanner {
	buffered := bufio.NewReaderSize(r, chunkSize)
	s := &scanner{r: textfile.NewReader(buffered)}
	start, _ := buffered.Peek(4) // reading on meets any error again
	if head := string(start); strings.HasPrefix(head, "\x1f\x8b") || head == "PK\x03\x04" {
		s.err = errCompressed
	}
	return s
}

func (s *scanner) rest() string { return s.text[s.pos:] }

// fill drops what has been read, adds a chunk, and reports whether it could.
func (s *scanner) fill() bool {
	if s.err != nil {
		return false
	}
	if size := max(chunkSize, len(s.rest())); size > len(s.buf) {
		s.buf = make([]byte, size) // doubling keeps a long line linear
	}
	n, err := io.ReadFull(s.r, s.buf)
	s.err = err
	if errors.Is(err, io.ErrUnexpectedEOF) {
		s.err = io.EOF
	}
	chunk := string(s.buf[:n])
	if strings.Contains(chunk, "\x00") {
		s.err = errBinary
		return false
	}
	s.line(0)
	s.text = s.rest() + chunk
	s.pos, s.counted = 0, 0
	return true
}

// line returns the number of the line that is some bytes back from the position.
func (s *scanner) line(back int) int {
	at := max(s.pos-back, 0)
	if at >= s.counted {
		s.lines += strings.Count(s.text[s.counted:at], "\n")
	} else {
		s.lines -= strings.Count(s.text[at:s.counted], "\n")
	}
	s.counted = at
	return s.lines + 1
}

// skipBlanks reports whether there is more. If so, enough of it is in the window
// to tell its format.
func (s *scanner) skipBlanks() bool {
	for {
		s.pos = len(s.text) - len(trimLeft(s.rest()))
		if len(s.rest()) >= maxEntryLength || !s.fill() {
			return s.rest() != ""
		}
	}
}

// peekLine returns the rest of the line, without the "\n".
func (s *scanner) peekLine() (string, error) {
	for {
		line, _, whole := strings.Cut(s.rest(), "\n")
		if len(line) > maxRow {
			return "", errLongLine
		}
		if whole || !s.fill() {
			return line, nil
		}
	}
}

// peekRow returns as much of what comes next as a row can have.
func (s *scanner) peekRow() string {
	for more := true; more && len(s.rest()) <= maxRow; {
		more = s.fill()
	}
	return s.rest()[:min(len(s.rest()), maxRow+1)]
}

// Read serves a JSON decoder. Whatever of the last Read the decoder does not use
// is still in the window, and can be given back by lowering pos.
func (s *scanner) Read(p []byte) (int, error) {
	for s.rest() == "" {
		if !s.fill() {
			return 0, s.err
		}
	}
	n := copy(p, s.rest())
	s.pos += n
	return n, nil
}
