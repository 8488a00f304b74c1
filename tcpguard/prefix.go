package tcpguard

import (
	"encoding/hex"
	"fmt"
	"strings"
)

// A Prefix is the bytes that a connection may open with, such as "SSH-2.0-" or
// "\x16\x03". Its text form is those bytes, or "hex:" and their hexadecimal
// digits, such as "hex:1603".
type Prefix string

const hexMark = "hex:"

// MarshalText implements [encoding.TextMarshaler].
func (p Prefix) MarshalText() ([]byte, error) {
	if strings.HasPrefix(string(p), hexMark) || strings.ContainsFunc(string(p), func(r rune) bool { return r < ' ' || r > '~' }) {
		return hex.AppendEncode([]byte(hexMark), []byte(p)), nil
	}
	return []byte(p), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler]. Outside the hexadecimal
// form it takes only ASCII, since YAML and JSON make two bytes of an escape
// such as \xff.
func (p *Prefix) UnmarshalText(text []byte) error {
	digits, isHex := strings.CutPrefix(string(text), hexMark)
	if !isHex {
		if strings.ContainsFunc(digits, func(r rune) bool { return r > 0x7f }) {
			return fmt.Errorf("%.64q is not ASCII; write the bytes in hexadecimal, such as hex:ff53", text)
		}
		*p = Prefix(text)
		return nil
	}
	raw, err := hex.DecodeString(digits)
	if err != nil {
		return fmt.Errorf("%.64q: want pairs of hexadecimal digits, such as hex:1603", text)
	}
	*p = Prefix(raw)
	return nil
}

// matchPrefix reports whether first begins with one of the prefixes, and
// whether it does or still could. With no prefixes any byte matches.
func matchPrefix(prefixes []Prefix, first []byte) (matched, possible bool) {
	if len(prefixes) == 0 {
		return len(first) > 0, true
	}
	for _, p := range prefixes {
		if n := min(len(p), len(first)); string(first[:n]) == string(p[:n]) {
			if n == len(p) {
				return true, true
			}
			possible = true
		}
	}
	return false, possible
}
