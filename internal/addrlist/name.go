package addrlist

import (
	"fmt"
	"strings"
)

const (
	optionEmpty  = "may_be_empty"
	optionSelect = "select="
	maxSelectors = 8 // one bit each in a [matches]
)

// A Name is how a policy names a list file: a path, then any number of options,
// as in "ranges.json#select=service:CDN#may_be_empty".
type Name struct {
	Path       string
	mayBeEmpty bool
	selectors  []selector // an entry must match all of them
}

// A selector matches the entries under a JSON key. With a value, it matches the
// entries of each JSON object or table row in which the key has that value.
type selector struct {
	key, value string
	hasValue   bool
}

// matches has a bit for each selector that an entry has matched.
type matches uint8

// ParseName splits the options off a name. Any other "#" is part of the path.
func ParseName(name string) Name {
	n := Name{Path: name}
	for {
		i := strings.LastIndexByte(n.Path, '#')
		if i < 0 {
			return n
		}
		option := n.Path[i+1:]
		if text, ok := strings.CutPrefix(option, optionSelect); ok {
			key, value, hasValue := strings.Cut(text, ":")
			n.selectors = append(n.selectors, selector{key, value, hasValue})
		} else if option == optionEmpty {
			n.mayBeEmpty = true
		} else {
			return n
		}
		n.Path = n.Path[:i]
	}
}

func (n Name) check() error {
	if len(n.selectors) > maxSelectors {
		return fmt.Errorf("%s: has %d selectors; want at most %d", n.Path, len(n.selectors), maxSelectors)
	}
	for _, s := range n.selectors {
		if s.key == "" {
			return fmt.Errorf("%s: a selector has no key; want #select=KEY or #select=KEY:VALUE", n.Path)
		}
	}
	return nil
}

// match returns the selectors that are equal to want, ignoring case.
func (n Name) match(want selector) (m matches) {
	for i, s := range n.selectors {
		if s.hasValue == want.hasValue && strings.EqualFold(s.key, want.key) && strings.EqualFold(s.value, want.value) {
			m |= 1 << i
		}
	}
	return m
}

func (n Name) selects(m matches) bool { return int(m) == 1<<len(n.selectors)-1 }

// namesPart reports whether a selector is one of the keys in a dotted path.
func (n Name) namesPart(path string) bool {
	for key := range strings.SplitSeq(path, ".") {
		if n.match(selector{key: key}) != 0 {
			return true
		}
	}
	return false
}
