package httpguard

import (
	"regexp"
	"strings"

	"github.com/weir/weir/internal/guard"
)

// challengeSchemes are those whose credential comes in the Authorization header.
var challengeSchemes = regexp.MustCompile(`(?i)^\s*(basic|bearer|digest|negotiate|ntlm)\b`)

// isChallenge reports whether a 401 asks for a credential that the request did not try. In
// doubt it reports false, since a guess must never be free.
func (v *visit) isChallenge() bool {
	r := &v.request
	if !challengeSchemes.MatchString(v.writer.Header().Get("WWW-Authenticate")) || !declaresNoBody(r) || guard.NamesCredential(r.URL.RawQuery) {
		return false
	}
	for name := range r.Header {
		if !strings.HasPrefix(name, "Sec-") && guard.NamesCredential(name) {
			return false
		}
	}
	for _, src := range v.rules.sources {
		if claim := src.read(r, v.route, v.rules.patterns.Ignores); src.Path == "" && !claim.IsEmpty() {
			return false
		}
	}
	return true
}
