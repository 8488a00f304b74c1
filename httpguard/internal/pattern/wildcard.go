package pattern

import (
	"net/url"
	"strings"
)

// A Wildcard is a named part of a pattern's path.
type Wildcard struct {
	Name string

	index int  // of its segment
	rest  bool // it takes all the segments from there on
}

// Wildcards returns those of a pattern.
func Wildcards(text string) (all []Wildcard) {
	_, _, path := split(text)
	segments := strings.Split(strings.TrimSuffix(strings.TrimSuffix(path, "{$}"), "/"), "/")
	for i, segment := range segments {
		if name, ok := strings.CutPrefix(segment, "{"); ok {
			name, rest := strings.CutSuffix(strings.TrimSuffix(name, "}"), "...")
			all = append(all, Wildcard{name, i, rest})
		}
	}
	return all
}

// Value returns the wildcard's decoded value in a URL that its pattern matches. It
// reports false if routers would disagree about it: if the path is not clean, or has
// a semicolon or an encoded slash before the wildcard's end.
func (w Wildcard) Value(u *url.URL, ignores Ignores) (value string, ok bool) {
	if !isClean(u.Path) || !isClean(withoutParameters(u.Path)) {
		return "", false
	}
	path := strings.TrimPrefix(u.EscapedPath(), "/")
	for range w.index + 1 {
		value, path, _ = strings.Cut(path, "/")
		if strings.ContainsAny(Unescape(value), "/;") {
			return "", false
		}
	}
	value = Unescape(value)
	if w.rest {
		value = strings.TrimSuffix(value+"/"+Unescape(path), "/")
	}
	if name := strings.LastIndexByte(value, '/') + 1; ignores.Suffix && (w.rest || path == "") {
		bare, _, _ := strings.Cut(value[name:], ".")
		value = value[:name] + bare
	}
	return value, !strings.Contains(value, ";")
}
