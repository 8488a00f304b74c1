package quota

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxPath    = 1000 // bytes; macOS allows 1,024
	maxElement = 255
)

// cleanName returns the slash-separated path at which a sender's name is
// stored, or "." for the folder itself. It refuses rather than repairs a name
// that points elsewhere, since such a name is never an accident.
func cleanName(name string) (string, error) {
	if err := checkText(name); err != nil {
		return "", err
	}
	if path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return "", invalid("name %.80q: want a relative path without \"..\"", name)
	}
	name = path.Clean(name)
	if _, err := filepath.Localize(name); err != nil {
		return "", invalid("name %.80q: not a file name on this system; rename it", name)
	}
	if strings.HasPrefix(strings.ToLower(name), stagePrefix) {
		return "", invalid("name %.80q: reserved; rename it", name)
	}
	// The name is kept, and must not pin the header that it was cut from.
	return strings.Clone(name), nil
}

func checkText(name string) error {
	long := func(element string) bool { return len(element) > maxElement }
	switch {
	case name == "":
		return invalid("a name is empty")
	case len(name) > maxPath || slices.ContainsFunc(strings.Split(name, "/"), long):
		return invalid("name %.80q: want at most %d bytes, and %d between slashes", name, maxPath, maxElement)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) || strings.Contains(name, `\`):
		return invalid("name %.80q: want UTF-8 without control characters or backslashes", name)
	}
	return nil
}

// cleanTarget returns the target to give the symbolic link at name.
//
// A cleaned target climbs first and then only descends. The link's own folders
// are never links, so the climb is what it seems to be; and each link met on
// the descent has passed this same test. No chain of links can therefore leave.
func cleanTarget(name, target string) (string, error) {
	if err := checkText(target); err != nil {
		return "", err
	}
	target = path.Clean(target)
	if _, err := cleanName(path.Join(path.Dir(name), target)); err != nil || path.IsAbs(target) {
		return "", invalid("link %.80q: its target is outside the folder", name)
	}
	return target, nil
}
