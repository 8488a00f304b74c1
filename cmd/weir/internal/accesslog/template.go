package accesslog

import "strings"

// A template cuts up the lines of a format whose fields are known by their places.
// It is written as such a line, with these marks:
//
//	<name>    a word, up to the next character of the template
//	"<name>"  a field in quotes, which a backslash escapes
//	<#name>   a word that starts with a digit
//	<+name>   text, which may have spaces or be empty; may follow #
//	<,name>   words that are joined by commas
//	^         a line that fits so far has this format, and it is an error if the rest does not fit
//	?         the rest may be missing
//
// A client chooses much of a line, so what stands before ^ should be the server's own.
type template []piece

// A piece is a mark, or literal text, or a field.
type piece struct {
	mark    byte // ^ or ?
	literal string

	slot  slot
	kind  fieldKind
	digit bool
	until byte // what follows the field; 0 for the end of the line
}

type fieldKind int

const (
	wordField fieldKind = iota
	textField
	listField
	quotedField
)

func compile(text string, r *record) (t template) {
	for text != "" {
		switch next := strings.IndexAny(text, "<^?"); {
		case next < 0:
			return append(t, piece{literal: text})
		case next > 0:
			t, text = append(t, piece{literal: text[:next]}), text[next:]
		case text[0] != '<':
			t, text = append(t, piece{mark: text[0]}), text[1:]
		default:
			var name string
			name, text, _ = strings.Cut(text[1:], ">")
			t = append(t, compileField(name, strings.TrimLeft(text, "^?"), r))
		}
	}
	return t
}

func compileField(name, following string, r *record) piece {
	p := piece{slot: r.slots[strings.TrimLeft(name, "#+,")], digit: strings.HasPrefix(name, "#")}
	if following != "" {
		p.until = following[0]
	}
	switch {
	case p.until == '"':
		p.kind = quotedField
	case strings.Contains(name, "+"):
		p.kind = textField
	case strings.Contains(name, ","):
		p.kind = listField
	}
	return p
}

// A fit says how a line stands to a template.
type fit int

const (
	otherFormat fit = iota
	broken
	fits
)

// match fills r with the line's fields, each passed through decode if there is one.
func (t template) match(line string, r *record, decode func(string) string) fit {
	mismatch := otherFormat
	for i := range t {
		p, ok := &t[i], true
		switch {
		case p.mark == '^':
			mismatch = broken
		case p.mark == '?':
			mismatch = fits
		case p.literal != "":
			line, ok = strings.CutPrefix(line, p.literal)
		default:
			var value string
			value, line, ok = p.cut(line)
			if ok && decode != nil && p.slot != 0 {
				value = decode(value)
			}
			if ok {
				r.set(p.slot, value)
			}
		}
		if !ok {
			return mismatch
		}
	}
	if line != "" {
		return mismatch
	}
	return fits
}

// cut cuts p's field off the line.
func (p *piece) cut(line string) (value, rest string, ok bool) {
	if p.digit && !isDigits(line[:min(len(line), 1)]) {
		return "", "", false
	}
	switch p.kind {
	case quotedField:
		value, _, ok = cutQuoted(line)
	case listField:
		value, _ = cutList(line)
		ok = true
	case textField:
		value, ok = line, true
		if i := strings.IndexByte(line, p.until); i >= 0 && p.until != 0 {
			value = line[:i]
		}
	case wordField:
		end := 0
		for end < len(line) && line[end] != p.until && line[end] != ' ' && line[end] != '"' {
			end++
		}
		value, ok = line[:end], end > 0
	}
	return value, line[len(value):], ok
}
