package pattern

import (
	"net"
	"path"
	"strings"
)

// A query is one reading of a request.
type query struct {
	host, method, path string
	escaped            bool // decode each segment of the path
	folded             bool // fold the case of each segment
	slash              bool // read the path as if a slash followed it
}

// find also reports whether the pattern names the whole path, leaving nothing
// to a final wildcard.
func (t *Table[T]) find(q query) (_ *Pattern[T], whole bool) {
	if q.path == "" || q.path[0] != '/' {
		return nil, false
	}
	for i := range t.trees {
		tr := &t.trees[i]
		if tr.takes(q.host, q.method) {
			if p, whole := tr.root.find(&q, q.path, q.slash); p != nil {
				return p, whole
			}
		}
	}
	return nil, false
}

// find tries a literal, a wildcard and a subtree in turn. Among patterns that
// do not conflict, the first match is then the most specific.
func (n *node[T]) find(q *query, path string, slash bool) (_ *Pattern[T], whole bool) {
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
	if q.escaped {
		segment = Unescape(segment)
	}
	if q.folded {
		segment = Fold(segment)
	}
	if next := n.literals[segment]; next != nil {
		if p, whole := next.find(q, rest, slash); p != nil {
			return p, whole
		}
	}
	if n.wildcard != nil && path != "/" {
		if p, whole := n.wildcard.find(q, rest, slash); p != nil {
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
