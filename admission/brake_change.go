package admission

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// A BrakeMode says how hard a [Brake] is applied. A greater mode is harder.
type BrakeMode uint8

// The modes of a brake. Their text forms are "released", "drain" and
// "stop-now".
const (
	BrakeReleased BrakeMode = iota // work goes on; changing to this mode resumes
	BrakeDrain                     // new work is refused, active work may finish
	BrakeStopNow                   // new work is refused, active work is cancelled
)

var brakeModeNames = []string{"released", "drain", "stop-now"}

// String returns the mode's text form.
func (m BrakeMode) String() string {
	if m > BrakeStopNow {
		return fmt.Sprintf("BrakeMode(%d)", uint8(m))
	}
	return brakeModeNames[m]
}

// MarshalText implements [encoding.TextMarshaler].
func (m BrakeMode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (m *BrakeMode) UnmarshalText(text []byte) error {
	i := slices.Index(brakeModeNames, string(text))
	if i < 0 {
		return fmt.Errorf("brake mode %.40q: want drain, stop-now or released", text)
	}
	*m = BrakeMode(i)
	return nil
}

// A BrakeChange is one entry of a brake's audit trail: who set which mode for
// whom, when and why.
type BrakeChange struct {
	Tenant string    `json:"tenant,omitempty"` // empty for the global brake; at most 256 bytes
	Mode   BrakeMode `json:"mode"`
	Actor  string    `json:"actor"`  // required; at most 256 bytes
	Reason string    `json:"reason"` // required; one line of at most 1,024 bytes
	Time   time.Time `json:"time"`   // set by the brake
	Seq    int64     `json:"seq"`    // position in the trail; set by the brake or its store
}

// Validate returns the error with which [Brake.Set] would refuse c as
// malformed, or nil.
func (c BrakeChange) Validate() error {
	if c.Mode > BrakeStopNow {
		return fmt.Errorf("brake mode %d: want BrakeDrain, BrakeStopNow or BrakeReleased", uint8(c.Mode))
	}
	for _, field := range []struct {
		name, value string
		limit       int
		need        string
	}{
		{"tenant", c.Tenant, 256, ""},
		{"actor", c.Actor, 256, "say who makes the change"},
		{"reason", c.Reason, 1024, "say why, for the audit trail"},
	} {
		switch {
		case len(field.value) > field.limit:
			return fmt.Errorf("brake %s is %d bytes long: use at most %d", field.name, len(field.value), field.limit)
		case !utf8.ValidString(field.value) || strings.ContainsFunc(field.value, unicode.IsControl):
			return fmt.Errorf("brake %s %q: use one line of UTF-8 text", field.name, field.value)
		case field.need != "" && strings.TrimSpace(field.value) == "":
			return fmt.Errorf("brake %s is empty: %s", field.name, field.need)
		}
	}
	return nil
}

// A BrakeError says that a brake refused or cancelled work. It is the
// [context.Cause] of a context from [Brake.Context].
//
// Its text quotes the operator's reason, which may not be meant for clients.
type BrakeError struct {
	Change BrakeChange // the change that engaged the brake
}

// Error returns the mode and the reason.
func (e *BrakeError) Error() string {
	return fmt.Sprintf("the brake is engaged (%v): %s", e.Change.Mode, e.Change.Reason)
}
