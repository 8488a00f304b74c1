package addrlist

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A table is the lines of a file that are not JSON. A plain list has one column.
type table struct {
	started bool
	columns []string // from the heading, if there is one

	// An unfamiliar heading could be a server's error message. It is a fault, on
	// doubtLine, unless a row with the same separator follows.
	doubt     error
	doubtLine int
	separator byte
}

var (
	addressHeading = regexp.MustCompile(`(?i)^(?:(?:source|src|client|remote|blocked|banned|allowed)[ _-]?)?` +
		`(?:(?:ip(?:v[46])?|addr(?:ess)?e?|cidr|net(?:work)?|subnet|prefixe?|range|block)s?[ _/-]?)+$`)
	lengthHeading = regexp.MustCompile(`(?i)^(?:(?:sub)?net[ _-]?)?mask$|^(?:prefix[ _-]?)?(?:len|length|bits)$|^(?:cidr|prefix)$`)
	wordsHeading  = regexp.MustCompile(`^\pL[^.:]*$`)
)

// readRow adds the entry in the first column of a line, if there is one.
func (r *reader) readRow(line string) error {
	line = strings.TrimLeft(line, ", \t")
	if line == "" || line[0] == '#' || line[0] == ';' || isExcelHint(line) {
		return nil
	}
	first, separator, others := cutColumn(line)
	if first == "" && strings.Trim(others, `",;`+" \t") == "" {
		return nil
	}
	t := &r.table
	isFirst := !t.started
	t.started = true
	entry, err := parseEntry(first)
	switch {
	case err != nil && isFirst:
		return r.readHeading(line, err)
	case err != nil && separator != 0 && errors.Is(err, errSyntax):
		return fmt.Errorf("%w, in the first column of each row but one heading", err)
	case err != nil:
		return err
	case separator == ';' && startsWithEntry(others):
		return fmt.Errorf(`%s: the ";" could start a comment or a second entry; put one entry on a line, and # before a comment`, quote(line))
	case startsWithEntry(others):
		return fmt.Errorf("%s: want one entry a line, a range as FIRST-LAST, and # before a comment", quote(line))
	case len(t.columns) > 1 && lengthHeading.MatchString(t.columns[1]) && !strings.Contains(first, "/"):
		return fmt.Errorf("%s: the column %s would be ignored; write the network as ADDRESS/LENGTH in the first", quote(line), quote(t.columns[1]))
	}
	if separator == t.separator {
		t.doubt = nil
	}
	if err := r.count(); err != nil {
		return err
	}
	if len(r.name.selectors) == 0 || r.name.selects(r.matchRow(line, separator)) {
		r.list.addRange(entry)
	}
	return nil
}

// isExcelHint reports whether a line only names the separator.
func isExcelHint(line string) bool {
	return len(line) == len("sep=;") && strings.HasPrefix(line, "sep=")
}

// readHeading takes a first line that is no entry for the names of the columns,
// or returns notEntry.
func (r *reader) readHeading(line string, notEntry error) error {
	first, separator, others := cutColumn(line)
	t := &r.table
	switch {
	case startsWithEntry(others):
		return fmt.Errorf("%s: the address is not in the first column; move it there", quote(line))
	case addressHeading.MatchString(first):
	case separator != 0 && wordsHeading.MatchString(first):
		t.doubt, t.doubtLine = notEntry, r.line(0)
	default:
		return notEntry
	}
	t.columns, t.separator = cells(line, separator), separator
	return nil
}

func (r *reader) endTable() { r.check(r.table.doubtLine, r.table.doubt) }

func (r *reader) matchRow(line string, separator byte) (m matches) {
	row := cells(line, separator)
	for i, value := range row[:min(len(row), len(r.table.columns))] {
		m |= r.name.match(selector{r.table.columns[i], value, true})
	}
	return m
}

// cutColumn returns the first cell of a line. The separator is 0 if only a
// comment or nothing follows.
func cutColumn(line string) (first string, separator byte, others string) {
	i := strings.IndexAny(line, "#\t,;|")
	if i >= 0 && line[i] == '\t' && isSpacedRange(line) {
		i = strings.IndexAny(line, "#,;|")
	}
	switch {
	case i < 0:
		return unquote(line), 0, ""
	case line[i] == '#':
		return unquote(line[:i]), 0, ""
	}
	return unquote(line[:i]), line[i], line[i+1:]
}

// isSpacedRange reports whether the tabs of a line only pad the dash of a range.
func isSpacedRange(line string) bool {
	i := strings.IndexAny(line, "-\u2013")
	return i >= 0 && !strings.Contains(trim(line[:i]), "\t") && startsWithEntry(strings.TrimLeft(line[i:], "-\u2013"))
}

func cells(line string, separator byte) []string {
	if separator == 0 {
		return nil
	}
	row, _ := newCSVReader(line, separator, lenient).Read() // with lazy quotes, any line is a record
	for i := range row {
		row[i] = unquote(row[i])
	}
	return slices.Clip(row)
}

func unquote(s string) string {
	s = trim(s)
	if len(s) >= 2 && s[0] == '"' && s[len(s)-1] == '"' {
		return trim(s[1 : len(s)-1])
	}
	return s
}

func startsWithEntry(s string) bool {
	for field := range strings.FieldsFuncSeq(s, isSeparator) {
		return resemblesEntry(unquote(field))
	}
	return false
}
