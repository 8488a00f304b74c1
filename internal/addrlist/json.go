package addrlist

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// entryPaths are the places, as keys from the top, where JSON holds an entry or
// an array of them. A "cidr" anywhere else might be an exception to the list.
var entryPaths = []string{
	"",                           // a plain array
	".cidr",                      // Spamhaus
	".prefixes.ip_prefix",        // AWS
	".ipv6_prefixes.ipv6_prefix", // AWS
	".prefixes.ipv4Prefix",       // Google
	".prefixes.ipv6Prefix",       // Google
	".result.ipv4_cidrs",         // Cloudflare's API
	".result.ipv6_cidrs",         // Cloudflare's API
}

// recordPaths are the places of objects that must each yield an entry, so that
// a renamed field cannot silently shorten a list.
var recordPaths = []string{"", ".prefixes", ".ipv6_prefixes"}

const maxJSONDepth = 16

// startsJSON tells JSON from text, such as "[2001:db8::1]:443", that only looks
// like it.
func startsJSON(text string) bool {
	if inner, ok := strings.CutPrefix(text, "["); ok {
		inner = trimLeft(inner)
		return inner == "" || strings.ContainsAny(inner[:1], `"{]`)
	}
	return strings.HasPrefix(text, "{")
}

// addJSON adds the entries of the JSON value that text starts with. It returns
// how far it read: to the end of the value, or to the error.
func (b *builder) addJSON(text string) (int, error) {
	w := jsonWalk{b, json.NewDecoder(strings.NewReader(text))}
	_, err := w.value("", 0)
	return int(w.dec.InputOffset()), err
}

// jsonWalk reads token by token, which keeps the position for errors.
type jsonWalk struct {
	b   *builder
	dec *json.Decoder
}

func (w jsonWalk) token() (json.Token, error) {
	tok, err := w.dec.Token()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errors.New("the JSON is cut short; download it again")
	}
	if err != nil {
		return nil, fmt.Errorf("not valid JSON: %w", err)
	}
	return tok, nil
}

// value reads the value at path and returns its first token.
func (w jsonWalk) value(path string, depth int) (json.Token, error) {
	tok, err := w.token()
	switch {
	case err != nil:
		return nil, err
	case depth > maxJSONDepth:
		return nil, fmt.Errorf("JSON nested more than %d deep is not a list", maxJSONDepth)
	case tok == json.Delim('['):
		return tok, w.array(path, depth)
	case tok == json.Delim('{'):
		return tok, w.object(path, depth)
	case !slices.Contains(entryPaths, path) && !slices.Contains(recordPaths, path):
		return tok, nil
	}
	entry, ok := tok.(string)
	if !ok {
		return nil, fmt.Errorf("%v: %w", tok, errSyntax)
	}
	return tok, w.b.add(entry)
}

func (w jsonWalk) array(path string, depth int) error {
	for w.dec.More() {
		if _, err := w.value(path, depth+1); err != nil {
			return err
		}
	}
	_, err := w.token()
	return err
}

func (w jsonWalk) object(path string, depth int) error {
	before, metadata := w.b.added, false
	var yielded []string // the keys that held entries
	for w.dec.More() {
		tok, err := w.token()
		if err != nil {
			return err
		}
		key, _ := tok.(string)
		if slices.Contains(yielded, key) {
			return fmt.Errorf("%s appears twice in one object; give each entry its own", quote(key))
		}
		added := w.b.added
		// No known key is long, and a long one would be copied for every child.
		if tok, err = w.value(path+"."+key[:min(len(key), 32)], depth+1); err != nil {
			return err
		}
		if w.b.added > added {
			yielded = append(yielded, key)
		}
		metadata = metadata || key == "type" && tok == "metadata"
	}
	if _, err := w.token(); err != nil {
		return err
	}
	wanted := slices.Contains(recordPaths, path) || slices.Contains(entryPaths, path)
	if wanted && !metadata && w.b.added == before {
		return errors.New(`a JSON object with no address; want {"cidr": "192.0.2.0/24"}, or ranges as AWS, Google or Cloudflare publish them`)
	}
	return nil
}
