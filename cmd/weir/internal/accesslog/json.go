package accesslog

import (
	"encoding/json"
	"errors"
	"strings"
)

var errJSON = errors.New("not one whole JSON object; want one on each line")

// maxDepth bounds the nesting of a line's objects and arrays.
const maxDepth = 32

// A jsonScanner picks the wanted fields out of a line. Decoding all of it with
// encoding/json would take most of a replay's time. It checks the structure,
// but not the spelling of values that nobody wants.
type jsonScanner struct {
	record *record
	rest   string
	path   []byte // the keys that lead to the current value, joined with dots
}

func (s *jsonScanner) scan(line string, r *record) error {
	s.record, s.rest, s.path = r, line, s.path[:0]
	if _, ok := s.value(0, false); !ok || strings.Trim(s.rest, ", \t") != "" {
		return errJSON
	}
	return nil
}

// value reads one value, and returns its text if it is wanted. An object has
// none, and an array, which is how the lines of a header are logged, has its
// items joined with commas.
func (s *jsonScanner) value(depth int, wanted bool) (text string, ok bool) {
	switch {
	case depth > maxDepth:
		return "", false
	case s.skip('"'):
		return s.quoted(wanted)
	case s.skip('{'):
		return "", s.members(depth + 1)
	case s.skip('['):
		return s.items(depth+1, wanted)
	}
	end := 0
	for end < len(s.rest) && isLiteral(s.rest[end]) {
		end++
	}
	text, s.rest = s.rest[:end], s.rest[end:]
	if text == "null" {
		return "", true
	}
	return text, end > 0
}

func isLiteral(c byte) bool {
	return '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || c == '.' || c == '-' || c == '+' || c == 'E'
}

func (s *jsonScanner) members(depth int) bool {
	if s.skip('}') {
		return true
	}
	outer := len(s.path)
	for s.skip('"') {
		key, ok := s.quoted(true)
		if !ok || !s.skip(':') {
			return false
		}
		s.path = append(s.path[:outer], key...)
		var at slot
		if len(s.path) <= maxName {
			at = s.record.slots[string(s.path)]
		}
		s.path = append(s.path, '.')
		isObject := s.next() == '{'
		text, ok := s.value(depth, at != 0)
		if !isObject {
			s.record.set(at, text)
		}
		s.path = s.path[:outer]
		if !ok || !s.skip(',') {
			return ok && s.skip('}')
		}
	}
	return false
}

// maxName is the length of the longest name that is looked up. Without it, a long
// key would be hashed again for each key inside it.
const maxName = 256

func (s *jsonScanner) items(depth int, wanted bool) (text string, ok bool) {
	if s.skip(']') {
		return "", true
	}
	items := make([]string, 0, 4)
	for {
		item, ok := s.value(depth, wanted)
		if wanted {
			items = append(items, item)
		}
		if !ok || !s.skip(',') {
			return strings.Join(items, ", "), ok && s.skip(']')
		}
	}
}

// quoted reads a string whose opening quote has been skipped.
func (s *jsonScanner) quoted(wanted bool) (text string, ok bool) {
	text, s.rest, ok = cutQuoted(s.rest)
	if !ok || !wanted || !strings.Contains(text, `\`) {
		return text, ok
	}
	var plain string
	err := json.Unmarshal([]byte(`"`+nginxEscapes.Replace(text)+`"`), &plain)
	return plain, err == nil
}

// Without escape=json, nginx writes \xHH, which JSON does not have.
var nginxEscapes = strings.NewReplacer(`\\`, `\\`, `\x`, `\u00`)

// next passes over spaces, and returns the byte after them, or 0.
func (s *jsonScanner) next() byte {
	for ; s.rest != ""; s.rest = s.rest[1:] {
		if c := s.rest[0]; c != ' ' && c != '\t' {
			return c
		}
	}
	return 0
}

// skip passes over c, if it comes next.
func (s *jsonScanner) skip(c byte) bool {
	if s.next() != c {
		return false
	}
	s.rest = s.rest[1:]
	return true
}
