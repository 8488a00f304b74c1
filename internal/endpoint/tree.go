// Package endpoint learns which kinds of work a server does, from the shapes of
// its requests' paths.
//
// A segment that recurs becomes a word in a tree. Any other is a stranger, and
// takes its position's wildcard, below which learning goes on: /u/*/timeline.
// Names of users and files recur too. Three things tell them from words:
//
//   - Their form, as with 1234 or logo.png. Those are never learnt.
//   - Their number. A position at which hundreds of segments recur is crowded,
//     and learns only those that take a good share of its requests.
//   - What follows. If dozens of strangers lead to one word, they are names.
//
// The last two undo what the position has just learnt, but spare its settled
// words: those that it knew during a run of requests in which no stranger
// recurred. So a flood cannot push out what was in use before it.
//
// A few dozen names that end a path, and have the form of words, cannot be told
// from as many endpoints. Each gets a leaf.
package endpoint

import (
	"hash/maphash"
	"strings"
	"time"

	"github.com/weir/weir/keying"
)

const (
	maxNodes = 1024
	reserved = maxNodes / 4 // room that only busy segments get
	maxDepth = 8            // segments beyond it are ignored
	maxName  = 128          // bytes of a Request.Name that count

	period       = int64(time.Minute) // sightings and requests are counted for this long
	memory       = 5 * period         // how long a position stays crowded, and an unused word is safe
	maxSightings = 8192

	recurs    = 4   // sightings that make a word
	busy      = 32  // a busy segment has this many sightings, and one in this many of its position's requests
	crowd     = 200 // recurring segments that make a position crowded
	namesakes = 24  // strangers that are names if one word follows them all
)

// A Request is what tells one kind of work from another. All of it may be empty.
type Request struct {
	Route        string // the policy's route; requests of different routes are never one endpoint
	Name         string // if set, it is taken whole in place of Method and Path
	Method, Path string
}

// A Tree holds the endpoints learnt so far, each with a state of type T. The
// zero value is ready for use. It is not safe for concurrent use.
type Tree[T any] struct {
	top       Leaf[T] // its words are the routes; theirs are the methods and byName
	nodes     int
	sightings map[uint64]int // of strangers, by a hash of text and index
	seed      maphash.Seed
	periodEnd int64
	now       int64      // of the request at hand
	client    keying.Key // likewise
	index     int        // of the segment at hand, from 1; 0 for a method or a name
}

// A Leaf is an endpoint. It is also the position that follows its last segment.
type Leaf[T any] struct {
	State T

	label
	parent   *Leaf[T]
	words    map[string]*Leaf[T]
	wildcard *Leaf[T]
	latest   *Leaf[T] // the word last used, which saves a look-up

	used         int64
	crowdedUntil int64
	requests     int  // that went through this position in this period
	recurring    int  // strangers seen twice in this period
	calm         int  // requests since a stranger recurred
	settled      bool // no flood undoes this word
	holdsNames   bool // many different segments here lead to one word
}

// Find returns the endpoint of r, and learns from r. The time is in nanoseconds.
func (t *Tree[T]) Find(r *Request, client keying.Key, now int64) *Leaf[T] {
	t.now, t.client, t.index = now, client.Mask(32, 48), 0
	if now >= t.periodEnd || t.sightings == nil {
		t.startPeriod()
	}
	route := t.given(&t.top, r.Route)
	if r.Name != "" {
		return t.step(t.given(route, byName), r.Name[:min(len(r.Name), maxName)], "")
	}
	var n *Leaf[T]
	if isStandard(r.Method) {
		n = t.given(route, r.Method)
	} else {
		n = t.step(t.given(route, byMethod), r.Method[:min(len(r.Method), maxName)], "")
	}
	segment, rest := cut(r.Path)
	for t.index = 1; segment != "" && t.index <= maxDepth && n != route; t.index++ {
		var next string
		next, rest = cut(rest)
		n, segment = t.step(n, segment, next), next
	}
	return n
}

// cut returns the first segment of path that is not empty, and what follows it.
func cut(path string) (segment, rest string) {
	for path != "" && path[0] == '/' {
		path = path[1:]
	}
	for i := range len(path) {
		if path[i] == '/' {
			return path[:i], path[i+1:]
		}
	}
	return path, ""
}

func (n *Leaf[T]) word(text string) *Leaf[T] {
	if n.latest == nil || n.latest.text != text {
		n.latest = n.words[text]
	}
	return n.latest
}

// given returns the word for a text that no client can invent.
func (t *Tree[T]) given(n *Leaf[T], text string) *Leaf[T] {
	w := n.word(text)
	if w == nil {
		w = t.addWord(n, text)
		w.settled = true
		w.shown.Store(true)
	}
	w.used = t.now
	return w
}

// step goes from position n through segment. Where there is no room for that,
// it returns the route's own leaf.
func (t *Tree[T]) step(n *Leaf[T], segment, next string) *Leaf[T] {
	n.requests++
	n.calm++
	if n.calm == 16+2*len(n.words) {
		for _, w := range n.words {
			w.settled = true
		}
	}
	w := n.word(segment)
	if w == nil && !n.holdsNames {
		t.findNames(n, segment, next)
	}
	if n.holdsNames && isName(w, next) {
		w = nil
	} else if w == nil {
		w = t.learn(n, segment)
	}
	if w == nil {
		return t.wildcard(n)
	}
	w.used = t.now
	if !w.shown.Load() {
		w.usedBy(t.client)
	}
	return w
}

// isName reports whether a segment is a name, at a position that holds names. If it
// is also a word, that is w, and it stands if paths have been learnt through it.
func isName[T any](w *Leaf[T], next string) bool {
	return next != "" && (w == nil || len(w.words) == 0) && !isID(next)
}

func (t *Tree[T]) wildcard(n *Leaf[T]) *Leaf[T] {
	if n.wildcard == nil {
		if n.isWildcard() && n.parent.isWildcard() {
			return n // a longer run of wildcards would say nothing more
		}
		if t.nodes >= maxNodes || (t.nodes >= maxNodes-reserved && n.requests < busy) {
			return n.route()
		}
		n.wildcard = t.newNode(n, "")
	}
	n.wildcard.used = t.now
	return n.wildcard
}

func (n *Leaf[T]) isWildcard() bool { return n.text == "" && n.depth > methodDepth }

func (t *Tree[T]) newNode(parent *Leaf[T], text string) *Leaf[T] {
	t.nodes++
	n := &Leaf[T]{parent: parent, used: t.now}
	n.text, n.depth = strings.Clone(text), parent.depth+1
	n.clientsSince = t.now
	return n
}

func (t *Tree[T]) addWord(n *Leaf[T], text string) *Leaf[T] {
	if n.words == nil {
		n.words = map[string]*Leaf[T]{}
	}
	w := t.newNode(n, text)
	n.words[w.text] = w
	return w
}
