package httpguard

import (
	"fmt"
	"strconv"
	"strings"
)

// A Status is a final HTTP status, such as 401, or a class of them. Its text
// form is "401" or "4xx".
type Status int

// The classes of status that can be failures.
const (
	Any2xx Status = 2
	Any3xx Status = 3
	Any4xx Status = 4
	Any5xx Status = 5
)

const wantStatus = "want a status from 200 to 599, or 2xx, 3xx, 4xx or 5xx"

func (s Status) isClass() bool { return Any2xx <= s && s <= Any5xx }

func (s Status) valid() bool { return s.isClass() || 200 <= s && s <= 599 }

func (s Status) covers(code int) bool { return int(s) == code || int(s) == code/100 }

// String returns the text form.
func (s Status) String() string {
	if s.isClass() {
		return strconv.Itoa(int(s)) + "xx"
	}
	return strconv.Itoa(int(s))
}

// MarshalText implements [encoding.TextMarshaler].
func (s Status) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Status) UnmarshalText(text []byte) error {
	lower := strings.ToLower(string(text))
	n, err := strconv.Atoi(strings.TrimSuffix(lower, "xx"))
	if err != nil || !Status(n).valid() || Status(n).String() != lower {
		return fmt.Errorf("%.64q: %s", text, wantStatus)
	}
	*s = Status(n)
	return nil
}
