// Package pattern matches requests against net/http.ServeMux patterns.
//
// ServeMux.Handler would do for the usual reading of a path, but it takes a
// lock, allocates for a wildcard or a miss, and cannot say where a more lenient
// router might send the request. A real ServeMux still checks the patterns.
package pattern

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// A Table holds patterns, each with a value. The zero Table is empty.
type Table[T any] struct {
	Ignores Ignores // set before the first Add

	trees   []tree[T] // in order of precedence
	folded  *Table[T] // with Ignores.Case, the same patterns in lower case
	deepest int       // the most segments of any pattern
	mux     *http.ServeMux
	texts   []string
	hosts   bool // some pattern names one

	capitals bool // folding may change some pattern
}

// Ignores says what the application's router ignores in a path.
type Ignores struct {
	Suffix bool // what follows a dot in the last segment
	Case   bool
	Tail   bool // segments after those of a pattern
}

// A Pattern is an entry of a Table.
type Pattern[T any] struct {
	Value T

	// A pattern that names a host wins over all that do not. If it Inherits, Match also
	// returns any of those that Restricts and is not simply wider.
	Inherits, Restricts bool

	scope
	shape    string   // a letter for each segment: l for a literal, w for a wildcard
	literals []string // for each segment, decoded; empty for a wildcard
	subtree  bool
}

// Method returns the pattern's method, or "" if it takes any.
func (p *Pattern[T]) Method() string { return p.method }

// OnePath reports whether the pattern matches only one path.
func (p *Pattern[T]) OnePath() bool { return !strings.Contains(p.shape, "w") && !p.subtree }

// A tree holds the patterns of one scope.
type tree[T any] struct {
	scope
	root *node[T]
}

// rank orders trees as ServeMux tries them: by host, then by method, with HEAD
// before the GET that also serves it.
func (t tree[T]) rank() (n int) {
	if t.host == "" {
		n = 3
	}
	switch t.method {
	case "":
		return n + 2
	case http.MethodGet:
		return n + 1
	}
	return n
}

// A node stands for the segments that lead to it. A path that ends in a slash
// has a last segment that is empty.
type node[T any] struct {
	literals map[string]*node[T]
	wildcard *node[T]
	here     *Pattern[T] // ends at this node
	below    *Pattern[T] // matches whatever follows a further slash
}

// Empty reports whether the table has no pattern.
func (t *Table[T]) Empty() bool { return len(t.trees) == 0 }

// Add adds a pattern, unless it is malformed or conflicts with an earlier one.
func (t *Table[T]) Add(text string, value T) (*Pattern[T], error) {
	if err := t.check(text); err != nil {
		return nil, fmt.Errorf("%.200q: %w", text, err)
	}
	t.texts = append(t.texts, text)
	p := &Pattern[T]{Value: value}
	*t.place(text, p, Unescape) = p
	if t.Ignores.Case {
		t.folded = cmp.Or(t.folded, new(Table[T]))
		place := t.folded.place(text, new(Pattern[T]), func(segment string) string { return Fold(Unescape(segment)) })
		if *place != nil {
			return nil, fmt.Errorf("%.200q: differs from an earlier pattern only in case, which many routers ignore; keep one, or set router_ignores: [suffix, tail]", text)
		}
		*place = p
		t.capitals = t.capitals || slices.ContainsFunc(p.literals, func(s string) bool { return !isFolded(s) })
	}
	return p, nil
}

// place returns where a pattern belongs, and notes its shape in p. spell gives
// the form in which a literal segment is looked up.
func (t *Table[T]) place(text string, p *Pattern[T], spell func(string) string) **Pattern[T] {
	method, host, path := split(text)
	n := t.root(host, method)
	p.scope = scope{host, method}
	for segment := range strings.SplitSeq(path, "/") {
		kind, literal := "l", ""
		switch {
		case segment == "" || segment[0] == '{' && strings.HasSuffix(segment, "...}"):
			p.subtree = true
			return &n.below
		case segment == "{$}":
			n = n.literal("")
		case segment[0] == '{':
			kind = "w"
			if n.wildcard == nil {
				n.wildcard = new(node[T])
			}
			n = n.wildcard
		default:
			n, literal = n.literal(spell(segment)), Unescape(segment)
		}
		p.shape, p.literals = p.shape+kind, append(p.literals, literal)
		t.deepest = max(t.deepest, len(p.shape))
	}
	return &n.here
}

// split returns the path without its first slash.
func split(text string) (method, host, path string) {
	if i := strings.IndexAny(text, " \t"); i >= 0 {
		method, text = text[:i], strings.TrimLeft(text[i:], " \t")
	}
	host, path, _ = strings.Cut(text, "/")
	return method, host, path
}

// otherRouters finds the syntax of regular expressions, and of other routers' wildcards.
var otherRouters = regexp.MustCompile(`[\^|\\<>\[\]]|\$$|\.\+|/\.\.\.$`)

// check also rejects what ServeMux would accept and then never match as meant.
func (t *Table[T]) check(text string) error {
	method, host, path := split(text)
	switch {
	case strings.Contains(host+path, "*"):
		return errors.New("* is not a wildcard here; end the path with / or {rest...}, or write %2A for a star")
	case strings.Contains("/"+path, "/:"):
		return errors.New(":name is not a wildcard here; write {name}, or %3A for a colon")
	case strings.Contains(path, "?"):
		return errors.New("a pattern cannot match the query; remove it")
	case strings.ContainsAny(path, " \t") || strings.Contains(path, ",/") || strings.HasSuffix(path, ","):
		return errors.New("the space or comma would be part of the path; make each pattern an item of the list, or write %20 or %2C")
	case strings.Contains(path, "#"):
		return errors.New("clients do not send a #fragment; remove it, or write %23")
	case otherRouters.MatchString("/" + path):
		return errors.New("this would be matched letter for letter; write {name} for a segment and end with / for a subtree, or percent-encode the character")
	case strings.ContainsAny(method, "|,"):
		return errors.New("a pattern has one method; write a pattern for each, or leave the method out to match them all")
	case method != strings.ToUpper(method):
		return errors.New("methods are case-sensitive; write it in upper case")
	case host != bareHost(host) || host != strings.ToLower(host):
		return errors.New("write the host in lower case and without a port, and leave a space after a method")
	case !isClean("/" + path):
		return errors.New("the path has an empty, . or .. segment; remove it")
	}
	if err := register(http.NewServeMux(), text); err != nil {
		return fmt.Errorf("want [METHOD ][HOST]/[PATH], as for http.ServeMux: %w", err)
	}
	if t.mux == nil {
		t.mux = http.NewServeMux()
	}
	if register(t.mux, text) == nil {
		return nil
	}
	// ServeMux's own message is long and names this file, so find the other party.
	i := slices.IndexFunc(t.texts, func(earlier string) bool { return register(http.NewServeMux(), earlier, text) != nil })
	return fmt.Errorf("conflicts with %.200q: some request matches both and neither is more specific; narrow one, such as by a method", t.texts[max(i, 0)])
}

func register(mux *http.ServeMux, texts ...string) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("%.300v", v)
		}
	}()
	for _, text := range texts {
		mux.Handle(text, http.NotFoundHandler())
	}
	return nil
}

func (t *Table[T]) root(host, method string) *node[T] {
	for _, tr := range t.trees {
		if tr.host == host && tr.method == method {
			return tr.root
		}
	}
	root := new(node[T])
	t.trees = append(t.trees, tree[T]{scope{host, method}, root})
	slices.SortStableFunc(t.trees, func(a, b tree[T]) int { return a.rank() - b.rank() })
	t.hosts = t.hosts || host != ""
	return root
}

func (n *node[T]) literal(segment string) *node[T] {
	if n.literals == nil {
		n.literals = map[string]*node[T]{}
	}
	if n.literals[segment] == nil {
		n.literals[segment] = new(node[T])
	}
	return n.literals[segment]
}

// Unescape leaves a malformed segment as it is, like ServeMux.
func Unescape(segment string) string {
	if s, err := url.PathUnescape(segment); err == nil {
		return s
	}
	return segment
}
