package addrlist

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const maxPlaces = 100_000

// usualPaths are where the best-known lists have their entries. A file with an
// entry at one of them is read from these alone: an address beside a "cidr" is a
// remark on it. Each object at one of them must then yield an entry, so
// that a renamed field cannot silently shorten the list.
var (
	usualPaths = []string{
		"", "cidr", "prefixes", "ipv6_prefixes", "prefixes.ip_prefix", "ipv6_prefixes.ipv6_prefix",
		"prefixes.ipv4Prefix", "prefixes.ipv6Prefix", "result.ipv4_cidrs", "result.ipv6_cidrs",
	}
	exceptionKey = regexp.MustCompile(`(?i)except|exclu`)

	errNoAddress = errors.New("a JSON object with no address; check the download's address and status")
)

// A survey gathers the addresses in a file's JSON by place. Which places make up
// the list is decided at the end.
type survey struct {
	root   place
	places int
	found  []*place // those with addresses, in the file's order
	values int      // at the top level
	usual  int      // entries at usualPaths
	rented string   // as in a Set

	bare    lateFault // the first object at a usual path with no usual entry
	message lateFault // a top-level object that has a message
}

// A place is the values that the same keys lead to, through any arrays.
type place struct {
	path     string
	parent   *place
	children map[string]*place
	unusual  bool // not one of usualPaths

	seen   int     // addresses, good or bad
	line   int     // of the first
	listed bool    // as in a spot
	field  bool    // an address is the value of a key, and not an item of an array
	list   builder // the selected entries
	bad    lateFault
}

// A lateFault is a fault only if the end of the survey makes it one.
type lateFault struct {
	line int
	err  error
}

func (s *survey) child(parent *place, key string) (*place, error) {
	key = key[:min(len(key), 64)] // a long key would be copied for every child
	if p := parent.children[key]; p != nil {
		return p, nil
	}
	s.places++
	if s.places > maxPlaces {
		return nil, fmt.Errorf("the JSON is over the limit of %d different keys; extract its addresses into an array", maxPlaces)
	}
	if parent.children == nil {
		parent.children = map[string]*place{}
	}
	p := &place{path: strings.TrimPrefix(parent.path+"."+key, "."), parent: parent}
	p.unusual = key == "" || strings.Contains(key, ".") || !slices.Contains(usualPaths, p.path)
	parent.children[key] = p
	return p, nil
}

// endJSON adds the entries of the places that make up the list.
func (r *reader) endJSON() (parts []Part) {
	s := &r.json
	places := slices.Clone(s.found)
	keep := func(wanted func(*place) bool) {
		places = slices.DeleteFunc(places, func(p *place) bool { return !wanted(p) })
	}
	isListed := func(p *place) bool { return p.listed }
	var fault lateFault
	switch {
	case len(r.name.selectors) > 0:
		keep(func(p *place) bool {
			return p.list.added > 0 || p.seen > 0 && p.bad.err != nil && r.name.namesPart(p.path)
		})
		fault = r.ambiguity(places)
	case s.usual > 0:
		keep(func(p *place) bool { return !p.unusual })
		fault = s.bare
	case slices.ContainsFunc(places, isListed):
		keep(isListed) // a lone address beside a list, such as the caller's own, is no part of it
		fault = r.ambiguity(places)
	case s.values == 1 && s.message.err != nil:
		fault = s.message
	default:
		fault = r.ambiguity(places)
	}
	for _, p := range places {
		fault = earliest(fault, p.bad)
	}
	if len(r.name.selectors) == 0 && (s.usual > 0 || len(places) == 0) {
		fault = earliest(fault, s.root.usualFault())
	}
	if !r.check(fault.line, fault.err) {
		return nil
	}
	for _, p := range places {
		parts = append(parts, Part{p.path, len(p.list.v4), len(p.list.v6)})
		r.list.take(&p.list)
	}
	return parts
}

func earliest(a, b lateFault) lateFault {
	if a.err == nil || b.err != nil && b.line <= a.line {
		return b
	}
	return a
}

// usualFault returns the first value at or under p that is at a usual path and is no entry.
func (p *place) usualFault() (first lateFault) {
	if !p.unusual {
		first = p.bad
	}
	for _, key := range slices.Sorted(maps.Keys(p.children)) {
		first = earliest(first, p.children[key].usualFault())
	}
	return first
}

// ambiguity finds addresses that may not be meant as entries: two fields of one
// kind of object, which could be the ends of a range, or a list of exceptions.
func (r *reader) ambiguity(places []*place) lateFault {
	type kind struct {
		parent *place
		ipv4   bool
	}
	fields := map[kind]*place{}
	for _, p := range places {
		if len(r.name.selectors) == 0 && exceptionKey.MatchString(p.path) {
			return lateFault{p.line, fmt.Errorf("%s may hold exceptions to the list; add #select=KEY to the file's name, with the key that holds the entries", quote(p.path))}
		}
		if !p.field {
			continue
		}
		k := kind{p.parent, len(p.list.v4) > 0}
		if other := fields[k]; other != nil {
			return lateFault{p.line, fmt.Errorf("both %s and %s hold an address; add #select=KEY to the file's name to choose one, or write a range as FIRST-LAST", quote(other.path), quote(p.path))}
		}
		fields[k] = p
	}
	return lateFault{}
}

// hint names the first places that hold addresses.
func (s *survey) hint() string {
	var paths []string
	for _, p := range s.found[:min(len(s.found), 6)] {
		paths = append(paths, quote(cmp.Or(p.path, "[]")))
	}
	if paths == nil {
		return " against the table's heading"
	}
	return "; it has addresses under " + strings.Join(paths, ", ")
}
