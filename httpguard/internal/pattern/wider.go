package pattern

import (
	"net/http"
	"slices"
)

// Wider returns the nearest other patterns that match every request that p does. There
// can be several, since one that names a host and one that does not may merely overlap.
func (t *Table[T]) Wider(p *Pattern[T]) (nearest []*Pattern[T]) {
	searched := t
	if t.folded != nil {
		searched = t.folded
	}
	found := func(q *Pattern[T]) {
		if q == nil || q == p || slices.ContainsFunc(nearest, func(n *Pattern[T]) bool { return t.covers(q, n) }) {
			return
		}
		nearest = append(slices.DeleteFunc(nearest, func(n *Pattern[T]) bool { return t.covers(n, q) }), q)
	}
	var walk func(n *node[T], depth int)
	walk = func(n *node[T], depth int) {
		switch {
		case n == nil:
		case depth < len(p.shape):
			found(n.below)
			if p.shape[depth] == 'l' {
				walk(n.literals[t.spell(p.literals[depth])], depth+1)
			}
			if p.fillsWildcard(depth) {
				walk(n.wildcard, depth+1)
			}
		case p.subtree:
			found(n.below)
		default:
			found(n.here)
		}
	}
	for _, tr := range searched.trees {
		if tr.takes(p.host, p.method) {
			walk(tr.root, 0)
		}
	}
	return nearest
}

func (t *Table[T]) spell(literal string) string {
	if t.Ignores.Case {
		return Fold(literal)
	}
	return literal
}

// fillsWildcard is false only for {$}, the empty segment after a final slash.
func (p *Pattern[T]) fillsWildcard(i int) bool { return p.shape[i] == 'w' || p.literals[i] != "" }

// A scope is the host and the method of a pattern, either of which may be empty.
type scope struct{ host, method string }

func (s scope) takes(host, method string) bool {
	sameMethod := s.method == "" || s.method == method || s.method == http.MethodGet && method == http.MethodHead
	return sameMethod && (s.host == "" || s.host == host)
}

// covers reports whether wide matches every request that narrow does.
func (t *Table[T]) covers(wide, narrow *Pattern[T]) bool {
	switch extra := len(narrow.shape) - len(wide.shape); {
	case !wide.takes(narrow.host, narrow.method), extra < 0:
		return false
	case extra > 0 && !wide.subtree, extra == 0 && wide.subtree != narrow.subtree:
		return false
	}
	for i, kind := range wide.shape {
		switch {
		case kind == 'w' && narrow.fillsWildcard(i):
		case kind == 'l' && narrow.shape[i] == 'l' && t.spell(wide.literals[i]) == t.spell(narrow.literals[i]):
		default:
			return false
		}
	}
	return true
}

// readBeneathHost adds the patterns with no host that own, which names one, would
// otherwise hide without having inherited their rules.
func (t *Table[T]) readBeneathHost(found []*Pattern[T], q query, own *Pattern[T]) []*Pattern[T] {
	q.host = ""
	beneath, whole := t.find(q)
	for _, p := range t.readSpellings(make([]*Pattern[T], 0, 4), q, beneath, whole) {
		if p != nil && p.Restricts && !t.covers(p, own) {
			found = include(found, p)
		}
	}
	return found
}
