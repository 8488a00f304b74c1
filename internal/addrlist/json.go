package addrlist

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go4.org/netipx"
)

const maxJSONDepth = 16

// startsJSON tells JSON from text, such as "[2001:db8::1]:443", that only looks
// like it.
func startsJSON(text string) bool {
	if inner, ok := strings.CutPrefix(text, "["); ok {
		inner = trimLeft(inner)
		return inner == "" || strings.ContainsAny(inner[:1], `"{[]`)
	}
	return strings.HasPrefix(text, "{")
}

// readJSON surveys the JSON value that comes next, and reports whether it could.
func (r *reader) readJSON() bool {
	w := &jsonWalk{reader: r}
	w.dec = json.NewDecoder(w)
	r.json.values++
	_, _, err := w.value(&r.json.root, spot{})
	for _, e := range w.pending {
		if r.name.selects(e.matches) {
			e.place.list.addRange(e.entry)
		}
	}
	r.pos = max(r.pos-w.unread(), 0)
	return r.check(r.line(0), err)
}

// A jsonWalk reads one value token by token, which keeps the position for errors.
type jsonWalk struct {
	*reader
	dec   *json.Decoder
	given int // bytes, to dec

	// Entries wait here while there are selectors, since the field that selects
	// an object may come after its addresses.
	pending []pendingEntry

	arrays int // so far
}

type pendingEntry struct {
	entry   netipx.IPRange
	place   *place
	matches matches
}

// A spot describes where one value is.
type spot struct {
	depth   int
	key     string  // the nearest
	listed  bool    // within an array, or an object whose keys are addresses
	item    bool    // directly in an array
	matches matches // by the keys that lead to it
}

func (w *jsonWalk) Read(p []byte) (int, error) {
	if w.unread() > maxRow {
		return 0, errLongToken
	}
	n, err := w.scanner.Read(p)
	w.given += n
	return n, err
}

func (w *jsonWalk) unread() int { return w.given - int(w.dec.InputOffset()) }

func (w *jsonWalk) token() (json.Token, error) {
	tok, err := w.dec.Token()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errors.New("the JSON is cut short; download it again")
	}
	if err != nil {
		return nil, fmt.Errorf("not valid JSON: %w", err)
	}
	return tok, nil
}

// value reads one value. It returns the first token, or nil for an empty array or
// object, and the selectors that the value makes the enclosing object match.
func (w *jsonWalk) value(p *place, at spot) (tok json.Token, m matches, err error) {
	tok, err = w.token()
	_, opens := tok.(json.Delim)
	switch {
	case err != nil:
		return nil, 0, err
	case at.depth > maxJSONDepth:
		return nil, 0, fmt.Errorf("JSON nested more than %d deep is not a list", maxJSONDepth)
	case !opens:
		if len(w.name.selectors) > 0 {
			m = w.name.match(selector{at.key, fmt.Sprint(tok), true})
		}
		return tok, m, w.scalar(p, at, tok)
	}
	empty := !w.dec.More()
	if tok == json.Delim('[') {
		m, err = w.array(p, at)
	} else {
		err = w.object(p, at)
	}
	if empty {
		tok = nil
	}
	return tok, m, err
}

// scalar notes an entry, or what would be a fault if p turns out to hold entries.
func (w *jsonWalk) scalar(p *place, at spot, tok json.Token) error {
	text, isText := tok.(string)
	w.json.noteRented(at.key, text)
	if isText && resemblesEntry(text) {
		return w.entry(p, at, text)
	}
	if absent := tok == nil || tok == ""; p.bad.err == nil && (!p.unusual || !absent) {
		p.bad = lateFault{w.line(w.unread()), fmt.Errorf("%.100v: %w", fmt.Sprint(tok), errSyntax)}
		if isText {
			_, p.bad.err = parseEntry(text)
		}
	}
	return nil
}

func (w *jsonWalk) entry(p *place, at spot, text string) error {
	p.seen++
	if p.seen == 1 {
		p.line = w.line(w.unread())
		w.json.found = append(w.json.found, p)
	}
	p.listed, p.field = p.listed || at.listed, p.field || !at.item
	if !p.unusual {
		w.json.usual++
	}
	switch entry, err := parseEntry(text); {
	case err != nil && p.bad.err == nil:
		p.bad = lateFault{w.line(w.unread()), err}
	case err != nil:
	case len(w.name.selectors) > 0:
		w.pending = append(w.pending, pendingEntry{entry, p, at.matches})
	default:
		p.list.addRange(entry)
	}
	return w.count()
}

func (w *jsonWalk) array(p *place, at spot) (all matches, err error) {
	w.arrays++
	at.depth, at.listed, at.item = at.depth+1, true, true
	for w.dec.More() {
		_, m, err := w.value(p, at)
		if err != nil {
			return 0, err
		}
		all |= m
	}
	_, err = w.token()
	return all, err
}

func (w *jsonWalk) object(p *place, at spot) error {
	seen, usual, arrays, firstPending := w.seen, w.json.usual, w.arrays, len(w.pending)
	var matched matches
	var says envelope
	var yielded []string // the first few keys that held entries
	for w.dec.More() {
		tok, err := w.token()
		if err != nil {
			return err
		}
		key, _ := tok.(string)
		if slices.Contains(yielded, key) && !resemblesEntry(key) {
			return fmt.Errorf("%s appears twice in one object; give each entry its own", quote(key))
		}
		before := w.seen
		tok, m, err := w.member(p, at, key)
		if err != nil {
			return err
		}
		if w.seen > before && len(yielded) < 16 {
			yielded = append(yielded, key)
		}
		matched |= m
		says.note(key, tok)
	}
	if _, err := w.token(); err != nil {
		return err
	}
	for i := range w.pending[firstPending:] {
		w.pending[firstPending+i].matches |= matched
	}
	if says.metadata {
		return nil
	}
	if !p.unusual && w.json.usual == usual && w.json.bare.err == nil {
		w.json.bare = lateFault{w.line(w.unread()), errNoAddress}
	}
	switch {
	case at.depth > 0:
	case says.failure != nil && w.json.usual == usual:
		return says.failure
	case w.seen == seen && (w.arrays == arrays || says.message != nil):
		return errNoAddress
	case says.message != nil:
		w.json.message = lateFault{w.line(w.unread()), says.message}
	}
	return nil
}

// member reads the value of a key. A key that is an address is an entry itself.
func (w *jsonWalk) member(parent *place, at spot, key string) (json.Token, matches, error) {
	at.depth, at.key, at.item = at.depth+1, key, false
	at.matches |= w.name.match(selector{key: key})
	if !resemblesEntry(key) {
		p, err := w.json.child(parent, key)
		if err != nil {
			return nil, 0, err
		}
		return w.value(p, at)
	}
	p, err := w.json.child(parent, "*")
	if err != nil {
		return nil, 0, err
	}
	var details json.RawMessage
	if err := w.dec.Decode(&details); err != nil {
		return nil, 0, fmt.Errorf("not valid JSON: %w", err)
	}
	at.listed, at.item = true, true
	return nil, 0, w.entry(p, at, key)
}

// An envelope is what the fields of an object say about the object itself.
type envelope struct {
	metadata bool  // it describes the list, and is no part of it
	failure  error // it is an API's error
	message  error // it is one if there is no list beside it
}

func (e *envelope) note(key string, value json.Token) {
	var failed bool
	to := &e.failure
	switch strings.ToLower(key) {
	case "type":
		e.metadata = e.metadata || value == "metadata"
	case "error", "errors", "error_code", "errorcode", "error_message", "errormessage":
		failed = value != nil && value != false && value != "" && value != 0.0
	case "success", "ok":
		failed = value == false
	case "status", "code", "status_code", "statuscode":
		code, _ := value.(float64)
		failed = code >= 400 || slices.Contains([]string{"error", "fail", "failed"}, strings.ToLower(fmt.Sprint(value)))
	case "message", "msg", "detail":
		failed, to = value != nil && value != "", &e.message
	}
	if failed && *to == nil {
		*to = fmt.Errorf("this is an API's error message (%s: %s), not a list; check the download's address and status", quote(key), quote(fmt.Sprint(value)))
	}
}
