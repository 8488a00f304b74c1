package budget

import (
	"fmt"
	"strconv"
	"strings"
)

// A Reserve is the part of a limit that only critical work may use: either a
// percentage, rounded up, or a count. It applies to the limit's tokens and to
// its concurrency slots alike. Its text form is "10%" or "16". The zero
// Reserve sets nothing aside.
type Reserve struct {
	Percent int
	Count   int
}

// String returns the text form.
func (r Reserve) String() string {
	if r.Percent != 0 {
		return strconv.Itoa(r.Percent) + "%"
	}
	return strconv.Itoa(r.Count)
}

// MarshalText implements [encoding.TextMarshaler].
func (r Reserve) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *Reserve) UnmarshalText(text []byte) error {
	number, percent := strings.CutSuffix(string(text), "%")
	n, err := strconv.ParseUint(strings.TrimSpace(number), 10, 31)
	switch {
	case err != nil:
		return fmt.Errorf("%.64q: want a whole percentage or a count, such as 10%% or 16", text)
	case percent:
		*r = Reserve{Percent: int(n)}
	default:
		*r = Reserve{Count: int(n)}
	}
	return nil
}
