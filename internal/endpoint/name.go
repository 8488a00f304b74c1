package endpoint

import (
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/weir/weir/keying"
)

const (
	routeDepth  = 1
	methodDepth = 2

	// These stand in a method's place, and their words are taken whole.
	byName   = "(name)"
	byMethod = "(method)"

	// A word is shown once this many clients have used it within some ten
	// minutes. One person may have a few addresses; an IPv6 /48 counts as one.
	publicAt = 5
)

// A label is a node's part in the names of endpoints.
type label struct {
	text         string // empty in a wildcard
	depth        int
	shown        atomic.Bool
	clients      []keying.Key
	clientsSince int64
}

func (l *label) usedBy(client keying.Key) {
	if len(l.clients) == publicAt || slices.Contains(l.clients, client) {
		return
	}
	l.clients = append(l.clients, client)
	if len(l.clients) == publicAt {
		l.shown.Store(isPlain(l.text))
	}
}

func (l *label) takesWhole() bool {
	return l.depth == methodDepth && (l.text == byName || l.text == byMethod)
}

// Name returns a name such as "GET /u/*/timeline", or "*" if nothing is known.
// A word that few clients use, or that looks like a secret, is written as "*".
// So two endpoints can have one name, and a name can change as clients come.
// Name needs no lock, and works after the tree has forgotten the endpoint.
func (n *Leaf[T]) Name() string {
	var parts []string
	isWhole := false
	for ; n.depth >= methodDepth; n = n.parent {
		switch {
		case n.takesWhole():
			isWhole = n.text == byName
		case n.shown.Load():
			parts = append(parts, n.text)
		default:
			parts = append(parts, "*")
		}
	}
	slices.Reverse(parts)
	switch {
	case len(parts) == 0 || (len(parts) == 1 && parts[0] == ""):
		return "*"
	case isWhole:
		return parts[0]
	}
	return strings.TrimPrefix(parts[0]+" /"+strings.Join(parts[1:], "/"), " ")
}

// Route returns the Route of the endpoint's requests. It needs no lock.
func (n *Leaf[T]) Route() string { return n.route().text }

func (n *Leaf[T]) route() *Leaf[T] {
	for n.depth > routeDepth {
		n = n.parent
	}
	return n
}

func isStandard(method string) bool {
	switch method {
	case "", "GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS":
		return true
	}
	return false
}

// isID reports whether a segment has the form of a number, a hash or the name
// of a static file. These are not: v2, oauth2, k8s, report120, search.php.
func isID(segment string) bool {
	if len(segment) > 64 {
		return true
	}
	digits, numbers, letters, dot := 0, 0, 0, -1
	for i := range len(segment) {
		switch c := segment[i]; {
		case isDigit(c):
			digits++
			if i == 0 || !isDigit(segment[i-1]) {
				numbers++
			}
		case c == '.':
			dot = i
		case c >= 'A':
			letters++
		}
	}
	return letters == 0 || digits > 3 || numbers > 2 || (dot >= 0 && isStatic(segment[dot+1:]))
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isStatic(extension string) bool {
	switch extension {
	case "css", "js", "mjs", "map", "png", "jpg", "jpeg", "gif", "svg", "webp", "avif", "ico", "woff", "woff2", "ttf", "mp3", "mp4", "webm":
		return true
	}
	return false
}

var (
	printable = regexp.MustCompile(`^[\pL0-9 _./:{}*~$-]+$`)
	// One word of camelCase or snake_case, or one number.
	piece = regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]+|[0-9]+`)
	// What is common in random text and rare in language.
	unspoken = regexp.MustCompile(`(?i)[b-df-hj-np-tv-xz]{5}|q[^ul]|j[^aeious]|[a-z]{18}|[0-9]{4}`)
)

// isPlain reports whether text is safe to print, and reads as words. A secret
// that many clients share, such as a webhook's token, seldom does.
func isPlain(text string) bool {
	if !printable.MatchString(text) {
		return false
	}
	if len(text) < 8 {
		return true
	}
	pieces, scraps := piece.FindAllString(text, -1), 0
	for _, p := range pieces {
		if !isDigit(p[0]) && (len(p) <= 2 || !strings.ContainsAny(p, "aeiouyAEIOUY")) {
			scraps++
		}
	}
	isChoppy := scraps > 2 || 2*len(text) < 5*len(pieces)
	return !isChoppy && !slices.ContainsFunc(pieces, unspoken.MatchString)
}
