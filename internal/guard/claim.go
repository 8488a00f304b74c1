package guard

import (
	"slices"
	"strings"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/request"
	"github.com/weir/weir/keying"
)

// MaxClaim is the length of the longest value of an identity.
const MaxClaim = 8 << 10

var credentialWords = [...]string{"auth", "key", "token", "secret", "pass", "sig"}

// NamesCredential reports whether the name of a header, a parameter or an identity suggests
// a credential.
func NamesCredential(name string) bool {
	for _, word := range credentialWords {
		for i := 0; i+len(word) <= len(name); i++ {
			if name[i]|0x20 == word[0] && strings.EqualFold(name[i:i+len(word)], word) {
				return true
			}
		}
	}
	return false
}

// A Claim gathers the values that a request gives for one identity. Applications
// differ in which of several they read, so they must all agree.
type Claim struct {
	Fold   func(string) string // nil unless case is ignored
	Absent bool                // the place where it is read does not exist for this request

	// IsTarget says that the identity is a credential, or a name that guesses are aimed at.
	// Its limits then count the requests whose credential was wrong too.
	IsTarget bool

	value     string
	found     bool
	malformed bool
}

// Add adds a value, or with !ok one that cannot be decoded.
func (c *Claim) Add(value string, ok bool) {
	if !ok || len(value) > MaxClaim {
		c.malformed = true
		return
	}
	value = strings.TrimSpace(value)
	if c.Fold != nil {
		value = c.Fold(value)
	}
	c.malformed = c.malformed || c.found && value != c.value
	c.value, c.found = value, true
}

// Value returns the value that is counted, or false if the claim is malformed.
func (c *Claim) Value() (_ string, ok bool) { return c.value, !c.malformed }

// IsEmpty reports whether nothing has been added.
func (c *Claim) IsEmpty() bool { return !c.found && !c.malformed }

// Credentials returns what follows the scheme in an Authorization header, or "" for
// another scheme. A lone word counts, since many applications only trim the scheme off
// if it is there.
func Credentials(line, scheme string) (_ string, ok bool) {
	var words [2]string
	n := 0
	for word := range strings.FieldsSeq(line) {
		if n == len(words) {
			return "", !strings.EqualFold(words[0], scheme)
		}
		words[n], n = word, n+1
	}
	switch {
	case strings.EqualFold(words[0], scheme):
		return words[1], true
	case n == 1:
		return words[0], true
	}
	return "", true
}

// A Reading is an identity that a guard reads from the requests of one route. S says
// where it is found.
type Reading[S any] struct {
	Name     string
	Source   S
	Optional bool
	limits   []*engine.Limit
}

// ReadingsFor returns those of a policy's readings that a route has a use for: it has
// a limit by them, or the brake can stop a tenant on it.
func ReadingsFor[S any](rt *engine.Route, all []Reading[S]) (used []Reading[S]) {
	limits := slices.Clone(rt.ByIdentity.Limits())
	for _, list := range rt.ByUnit {
		limits = append(limits, list.Limits()...)
	}
	for _, r := range all {
		for _, l := range limits {
			if l.Needs(r.Name) {
				r.limits = append(r.limits, l)
			}
		}
		if r.limits != nil || r.Name == "tenant" && rt.Needs&engine.NeedContext != 0 {
			used = append(used, r)
		}
	}
	return used
}

// ReadIdentities charges the identities that read finds in a request, all or none, and
// returns them. It calls beforeWait, unless nil, before it waits for a limit.
func ReadIdentities[S any](s *engine.Snapshot, t request.Ticket, readings []Reading[S], read func(*S) Claim, beforeWait func()) ([]keying.Identity, engine.Decision) {
	ids := make([]keying.Identity, 0, len(readings))
	for i := range readings {
		r := &readings[i]
		mayEscapeBrake := r.Name == "tenant" && s.Engine().Brake.IsEngaged() && t.Needs(engine.NeedContext)
		switch c := read(&r.Source); {
		case c.malformed && (mayEscapeBrake || slices.ContainsFunc(r.limits, s.Enforces)):
			return nil, t.Refuse(engine.Malformed)
		case c.malformed: // a shadowed limit must not refuse anybody
		case c.value == "" && r.Optional:
			t.NoteOptional(r.Name)
		case !c.Absent:
			t.NoteRead(r.Name, !c.IsTarget && !NamesCredential(r.Name))
			ids = append(ids, keying.Secret(r.Name, c.value))
		}
	}
	if len(ids) == 0 {
		return nil, engine.Decision{}
	}
	return ids, t.IdentifyOrYield(ids, beforeWait)
}

// WithoutName returns the value of a header that an operator may have copied with its name.
func WithoutName(line, name string) string {
	if before, value, found := strings.Cut(line, ":"); found && strings.EqualFold(before, name) {
		return strings.TrimSpace(value)
	}
	return line
}
