package accesslog

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/weir/weir/cmd/weir/internal/timeline"
)

const (
	// Entries wait to be put in order until there are this many, or their
	// lines come to this size.
	windowEntries = 1 << 16
	windowBytes   = 64 << 20

	// maxLate is how far an entry that the window could not put in order may be
	// moved. Moving a whole stretch of a log to one instant would invent a flood.
	maxLate = time.Minute
)

// A Log is one input.
type Log struct {
	Name string
	io.Reader
}

// Counts says what became of the lines that are not blank, comments or directives.
type Counts struct {
	Lines       int64 `json:"lines"`
	Unreadable  int64 `json:"unreadable"`
	NotRequests int64 `json:"not_requests"` // such as a TLS handshake on a plain port, or a debug entry
	Moved       int64 `json:"moved"`        // out of order, and given a later time
	TooLate     int64 `json:"too_late"`     // far out of order, and left out

	FirstUnreadable *BadLine `json:"first_unreadable,omitempty"`
}

// A BadLine is a line that could not be read.
type BadLine struct {
	Log     string `json:"log"`
	Line    int64  `json:"line"`
	Problem string `json:"problem"`
	Text    string `json:"text"` // its start, quoted, in printable ASCII
}

// A Stream merges logs into one sequence whose times never go back.
type Stream struct {
	Counts
	Empty []string // the logs that have no line

	parser  *parser
	sources timeline.Queue[*source]
	window  timeline.Queue[*waiting]
	waiting int // bytes
	now     time.Time
	buf     []byte
	spare   *waiting // has left the window, and takes the next line
}

type source struct {
	name  string
	text  *bufio.Reader
	line  int64
	table w3cTable
	head  *waiting
	last  time.Time // head's start
}

type waiting struct {
	Entry
	size int
}

// Open starts reading logs, which may be given in any order.
func Open(o Options, logs ...Log) (*Stream, error) {
	s := &Stream{parser: newParser(o)}
	for _, log := range logs {
		text, err := openText(log)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", log.Name, err)
		}
		before := s.Lines
		if err := s.advance(&source{name: log.Name, text: text}); err != nil {
			return nil, err
		}
		if s.Lines == before {
			s.Empty = append(s.Empty, log.Name)
		}
	}
	return s, s.fill()
}

// fill reads until the window is full, or the logs end.
func (s *Stream) fill() error {
	for s.sources.Len() > 0 && s.window.Len() < windowEntries && s.waiting < windowBytes {
		src := s.sources.Pop()
		s.window.Push(src.head.Start, src.head)
		s.waiting += src.head.size
		if err := s.advance(src); err != nil {
			return err
		}
	}
	return nil
}

// Waiting yields the entries that have been read ahead, in no particular order.
func (s *Stream) Waiting() iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		for w := range s.window.All() {
			if !yield(&w.Entry) {
				return
			}
		}
	}
}

// Next returns the next entry, or io.EOF.
func (s *Stream) Next() (Entry, error) {
	for {
		if err := s.fill(); err != nil {
			return Entry{}, err
		}
		if s.window.Len() == 0 {
			return Entry{}, io.EOF
		}
		e := s.window.Pop()
		s.waiting, s.spare = s.waiting-e.size, e
		// A long request is logged long after its start, and is not out of place.
		if late := s.now.Sub(e.Start); late > maxLate+e.Duration {
			s.TooLate++
			continue
		} else if late > 0 {
			s.Moved++
			e.Start, e.Duration = s.now, max(e.Duration-late, 0)
		}
		s.now = e.Start
		return e.Entry, nil
	}
}

// advance reads src's next entry and queues src by it, unless src has ended.
func (s *Stream) advance(src *source) error {
	for {
		raw, whole, err := readLine(src.text, s.buf)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: damaged or cut short after line %d: %w", src.name, src.line, err)
		}
		s.buf = raw
		src.line++
		line := string(bytes.TrimSpace(bytes.TrimPrefix(raw, []byte("\ufeff"))))
		if line == "" && whole {
			continue
		}
		if s.spare == nil {
			s.spare = new(waiting)
		}
		e := s.spare
		err = errTooLong
		if whole {
			err = s.parser.parse(line, &src.table, &e.Entry)
		}
		if errors.Is(err, errDirective) {
			continue
		}
		s.Lines++
		switch {
		case errors.Is(err, errNoRequest):
			s.NotRequests++
		case err != nil:
			s.Unreadable++
			if s.FirstUnreadable == nil {
				s.FirstUnreadable = &BadLine{src.name, src.line, err.Error(), fmt.Sprintf("%+.200q", line)}
			}
		default:
			// One line stamped far in the future must not hold up its whole log.
			turn := e.Start
			if src.head != nil && src.last.Before(turn) {
				turn = src.last
			}
			e.size, src.head, src.last, s.spare = len(line), e, e.Start, nil
			s.sources.Push(turn, src)
			return nil
		}
	}
}

var errTooLong = fmt.Errorf("the line is over the limit of %d KiB", maxLine>>10)
