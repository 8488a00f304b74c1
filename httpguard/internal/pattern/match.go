package pattern

import (
	"cmp"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
)

// Match returns the pattern that ServeMux would choose for r, or nil.
//
// Other routers may decode or clean the path first, or not, and may ignore a
// trailing slash or the host's case. If those readings lead to different
// patterns, Match returns them instead, the most specific last, with nil for a
// reading that matches none.
func (t *Table[T]) Match(r *http.Request) (_ *Pattern[T], readings []*Pattern[T]) {
	if t.Empty() {
		return nil, nil
	}
	q := query{method: r.Method, path: r.URL.Path}
	if t.hosts {
		q.host = bareHost(r.Host)
	}
	var found []*Pattern[T]
	if r.URL.RawPath == "" && isClean(q.path) && q.host == plainHost(q.host) {
		p, other := t.read(q)
		if other == nil {
			return p, nil
		}
		found = []*Pattern[T]{p, other}
	} else if found = t.readAll(q, r.URL.EscapedPath(), r.URL.RawPath); len(found) == 1 {
		return found[0], nil
	}
	slices.SortStableFunc(found, func(a, b *Pattern[T]) int { return cmp.Compare(a.specificity(), b.specificity()) })
	return nil, found
}

func (p *Pattern[T]) specificity() int {
	switch {
	case p == nil:
		return -1
	case p.subtree:
		return 2 * p.segments
	}
	return 2*p.segments + 1
}

// A query is one reading of a request.
type query struct {
	host, method, path string
	escaped            bool // decode each segment of the path
	slash              bool // read the path as if a slash followed it
}

func (t *Table[T]) readAll(q query, escaped, raw string) (found []*Pattern[T]) {
	add := func(p *Pattern[T]) {
		if !slices.Contains(found, p) {
			found = append(found, p)
		}
	}
	forms := []query{q}
	if raw != "" {
		forms = append(forms, query{path: raw}, query{path: escaped, escaped: true})
	}
	for _, form := range forms {
		for _, path := range slices.Compact([]string{form.path, clean(form.path)}) {
			for _, host := range slices.Compact([]string{q.host, plainHost(q.host)}) {
				p, other := t.read(query{host: host, method: q.method, path: path, escaped: form.escaped})
				if add(p); other != nil {
					add(other)
				}
			}
		}
	}
	return found
}

// read returns the pattern for q. Unless that names the whole path, it also
// returns any other that would, given a trailing slash more or less.
func (t *Table[T]) read(q query) (p, other *Pattern[T]) {
	p, whole := t.find(q)
	if whole {
		return p, nil
	}
	var trimmed bool
	q.path, trimmed = strings.CutSuffix(q.path, "/")
	q.slash = !trimmed
	if other, whole = t.find(q); whole && other != p {
		return p, other
	}
	return p, nil
}

// find also reports whether the pattern names the whole path, leaving nothing
// to a final wildcard.
func (t *Table[T]) find(q query) (_ *Pattern[T], whole bool) {
	if q.path == "" || q.path[0] != '/' {
		return nil, false
	}
	for i := range t.trees {
		tr := &t.trees[i]
		if (tr.method == "" || tr.method == q.method || tr.method == http.MethodGet && q.method == http.MethodHead) &&
			(tr.host == "" || tr.host == q.host) {
			if p, whole := tr.root.find(q.path, q.escaped, q.slash); p != nil {
				return p, whole
			}
		}
	}
	return nil, false
}

// find tries a literal, a wildcard and a subtree in turn. Among patterns that
// do not conflict, the first match is then the most specific.
func (n *node[T]) find(path string, escaped, slash bool) (_ *Pattern[T], whole bool) {
	if path == "" {
		if !slash {
			return n.here, n.here != nil
		}
		path, slash = "/", false
	}
	segment, rest := path[1:], ""
	if i := strings.IndexByte(segment, '/'); i >= 0 {
		segment, rest = segment[:i], segment[i:]
	}
	if escaped {
		segment = unescape(segment)
	}
	if next := n.literals[segment]; next != nil {
		if p, whole := next.find(rest, escaped, slash); p != nil {
			return p, whole
		}
	}
	if n.wildcard != nil && path != "/" {
		if p, whole := n.wildcard.find(rest, escaped, slash); p != nil {
			return p, whole
		}
	}
	return n.below, n.below != nil && path == "/"
}

// isClean reports whether clean would return p as it is.
func isClean(p string) bool {
	if p == "" || p[0] != '/' {
		return false
	}
	for i := 1; i < len(p); i++ {
		if p[i-1] == '/' && (p[i] == '/' || p[i] == '.') {
			return clean(p) == p
		}
	}
	return true
}

// clean removes empty, . and .. segments, and keeps a trailing slash.
func clean(p string) string {
	cleaned := path.Clean("/" + p)
	if cleaned != "/" && strings.HasSuffix(p, "/") {
		return cleaned + "/"
	}
	return cleaned
}

func bareHost(host string) string {
	if strings.Contains(host, ":") {
		if bare, _, err := net.SplitHostPort(host); err == nil {
			return bare
		}
	}
	return host
}

func plainHost(host string) string {
	if host == "" {
		return ""
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}
