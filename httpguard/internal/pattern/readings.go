package pattern

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Match returns the pattern that ServeMux would choose for r, or nil.
//
// Other routers may decode or clean the path first, or not, and may ignore a
// trailing slash, parameters after a semicolon, the host's case, and whatever
// t.Ignores says. If those readings lead to different patterns, Match returns
// them instead, the most specific last, with nil for a reading that matches none.
func (t *Table[T]) Match(r *http.Request) (_ *Pattern[T], readings []*Pattern[T]) {
	if t.Empty() {
		return nil, nil
	}
	q := query{method: r.Method, path: r.URL.Path}
	if t.hosts {
		q.host = bareHost(r.Host)
	}
	found := make([]*Pattern[T], 0, 4)
	if plain := r.URL.RawPath == "" && isClean(q.path) && strings.IndexByte(q.path, ';') < 0; plain && q.host == plainHost(q.host) {
		found = t.read(found, q)
	} else {
		found = t.readEveryForm(found, q, r.URL.EscapedPath(), r.URL.RawPath)
	}
	if len(found) == 1 {
		return found[0], nil
	}
	readings = append(readings, found...)
	slices.SortStableFunc(readings, func(a, b *Pattern[T]) int { return cmp.Compare(a.specificity(), b.specificity()) })
	return nil, readings
}

func (p *Pattern[T]) specificity() int {
	switch {
	case p == nil:
		return -1
	case p.subtree:
		return 2 * len(p.shape)
	}
	return 2*len(p.shape) + 1
}

func include[T any](found []*Pattern[T], p *Pattern[T]) []*Pattern[T] {
	if slices.Contains(found, p) {
		return found
	}
	return append(found, p)
}

func (t *Table[T]) readEveryForm(found []*Pattern[T], q query, escaped, raw string) []*Pattern[T] {
	forms := []query{q}
	if raw != "" {
		forms = append(forms, query{path: raw}, query{path: escaped, escaped: true})
	}
	for _, form := range forms {
		before, _, _ := strings.Cut(form.path, ";")
		for _, path := range slices.Compact([]string{form.path, withoutParameters(form.path), before}) {
			for _, path := range slices.Compact([]string{path, clean(path)}) {
				for _, host := range slices.Compact([]string{q.host, plainHost(q.host)}) {
					found = t.read(found, query{host: host, method: q.method, path: path, escaped: form.escaped})
				}
			}
		}
	}
	return found
}

// withoutParameters cuts each segment at its first semicolon.
func withoutParameters(path string) string {
	if !strings.Contains(path, ";") {
		return path
	}
	var bare strings.Builder
	for segment := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		segment, _, _ = strings.Cut(segment, ";")
		bare.WriteByte('/')
		bare.WriteString(segment)
	}
	return bare.String()
}

// read adds the patterns for one form of a path.
func (t *Table[T]) read(found []*Pattern[T], q query) []*Pattern[T] {
	own, whole := t.find(q)
	found = t.readSpellings(found, q, own, whole)
	if own != nil && own.host != "" && own.Inherits {
		found = t.readBeneathHost(found, q, own)
	}
	return found
}

// readSpellings adds p, which is the pattern for q as it is, and those for what a router may take q for.
func (t *Table[T]) readSpellings(found []*Pattern[T], q query, p *Pattern[T], whole bool) []*Pattern[T] {
	found = t.readLeniently(include(found, p), q, p, whole, t.Ignores)
	if t.folded == nil || !t.capitals && !q.escaped && isFolded(q.path) {
		return found
	}
	q.folded = true
	p, whole = t.folded.find(q)
	if p != nil {
		found = include(found, p)
	}
	return t.folded.readLeniently(found, q, p, whole, t.Ignores)
}

// readLeniently adds the patterns that would name the whole of a path that was a
// little different. own is the pattern for the path as it is.
func (t *Table[T]) readLeniently(found []*Pattern[T], q query, own *Pattern[T], whole bool, ignores Ignores) []*Pattern[T] {
	try := func(path string, slash bool) {
		if p, whole := t.find(query{q.host, q.method, path, q.escaped, q.folded, slash}); whole {
			found = include(found, p)
		}
	}
	path, trimmed := strings.CutSuffix(q.path, "/")
	if !whole {
		try(path, !trimmed)
	}
	if last := strings.LastIndexByte(path, '/') + 1; ignores.Suffix {
		for _, dot := range [...]int{strings.IndexByte(path[last:], '.'), strings.LastIndexByte(path[last:], '.')} {
			if dot >= 0 {
				try(path[:last+dot], false)
				try(path[:last+dot], true)
			}
		}
	}
	if !ignores.Tail {
		return found
	}
	// A router prefers a literal to a wildcard, so a shorter pattern that has one
	// earlier wins even against a pattern that names the whole path.
	for i, segments := 1, 0; i < len(q.path) && segments < t.deepest; i++ {
		if q.path[i] != '/' {
			continue
		}
		head := q.path[:i]
		segments++
		if q.path[i-1] == '/' {
			head += "-" // an empty segment with a tail fills a wildcard
		}
		if p, ok := t.find(query{q.host, q.method, head, q.escaped, q.folded, false}); ok && (!whole || own.shape[:min(len(own.shape), len(p.shape))] > p.shape) {
			found = include(found, p)
		}
	}
	return found
}

// isFolded reports whether s is ASCII with no capital, which Fold leaves as it is.
func isFolded(s string) bool {
	for i := range len(s) {
		if c := s[i]; c >= utf8.RuneSelf || 'A' <= c && c <= 'Z' {
			return false
		}
	}
	return true
}

// Fold gives one spelling to all the strings that differ only in case.
func Fold(s string) string {
	return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, s)
}
