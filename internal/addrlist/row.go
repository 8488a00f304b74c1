package addrlist

import (
	"encoding/csv"
	"errors"
	"strings"
)

var errOpenQuote = errors.New(`a quoted cell is not closed, or has a lone quote inside; end it with ", and write "" for a quote`)

// cutRow reads a line, or the lines that a quoted cell joins, and leaves the last "\n".
func (s *scanner) cutRow() (string, error) {
	row, err := s.peekLine()
	if err != nil {
		return "", err
	}
	if separator := csvSeparator(row); separator != 0 {
		record, _ := firstRecord(s.peekRow(), separator, lenient) // any text is a record
		if len(record) > len(row) {
			// A stray quote must not swallow the entries that follow it.
			row, err = firstRecord(record, separator, strict)
		}
	}
	if err != nil {
		return "", errOpenQuote
	}
	s.pos += len(row)
	return row, nil
}

// csvSeparator returns the separator of a line that may have a quoted cell, or 0.
func csvSeparator(line string) byte {
	if !strings.Contains(line, `"`) || line[0] == ';' {
		return 0
	}
	_, separator, _ := cutColumn(line)
	return separator
}

// A quoting says whether a quote may stand where RFC 4180 allows none.
type quoting bool

const (
	lenient quoting = true
	strict  quoting = false
)

func newCSVReader(text string, separator byte, q quoting) *csv.Reader {
	r := csv.NewReader(strings.NewReader(text))
	r.Comma, r.LazyQuotes = rune(separator), bool(q)
	// After "; " comes a comment, and a tab is itself a space.
	r.TrimLeadingSpace = separator != ';' && separator != '\t'
	return r
}

// firstRecord returns the text of the first record, without the line ends after it.
func firstRecord(text string, separator byte, q quoting) (string, error) {
	r := newCSVReader(text, separator, q)
	_, err := r.Read()
	return strings.TrimRight(text[:r.InputOffset()], "\n"), err
}
