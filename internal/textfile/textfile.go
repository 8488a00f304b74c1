// Package textfile turns the bytes of a policy, a list or a log into UTF-8 whose
// lines end in "\n". Bytes that are not UTF-16 pass through, valid or not.
package textfile

import (
	"bytes"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader returns the text in r, which is UTF-16 if a byte order mark says so.
// A NUL in the text means a binary or damaged file, or UTF-16 without the mark.
func NewReader(r io.Reader) io.Reader {
	return &lineEnds{r: transform.NewReader(r, unicode.BOMOverride(transform.Nop))}
}

// Decode is [NewReader] for a whole file.
func Decode(data []byte) string {
	text, _ := io.ReadAll(NewReader(bytes.NewReader(data))) // nothing here can fail
	return string(text)
}

// lineEnds turns CR and CRLF into LF.
type lineEnds struct {
	r       io.Reader
	afterCR bool
}

func (l *lineEnds) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	if !l.afterCR && bytes.IndexByte(p[:n], '\r') < 0 {
		return n, err
	}
	text := p[:0]
	for _, c := range p[:n] {
		if c == '\r' {
			text = append(text, '\n')
		} else if c != '\n' || !l.afterCR {
			text = append(text, c)
		}
		l.afterCR = c == '\r'
	}
	return len(text), err
}
