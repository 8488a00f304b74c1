package httpguard

import (
	"encoding/base64"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/httpguard/internal/pattern"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
)

// A Source says where in a request the guard finds an identity. Set one of the
// first six fields. The value is the client's own claim, so only a fingerprint of
// it is kept, and [Authentication] bounds the guesses at it.
//
// White space around a value is dropped. A request that has two different values,
// or one over 8 KiB, or one that cannot be decoded, is refused with 400.
type Source struct {
	Header    string `yaml:"header"`     // the name of a header
	Bearer    bool   `yaml:"bearer"`     // the token of "Authorization: Bearer"
	BasicUser bool   `yaml:"basic_user"` // the user of "Authorization: Basic"
	Cookie    string `yaml:"cookie"`     // the name of a cookie
	Query     string `yaml:"query"`      // the name of a parameter in the URL
	Path      string `yaml:"path"`       // the name of a wildcard in the route's patterns

	// IgnoreCase counts Acme and ACME as acme.
	IgnoreCase bool `yaml:"ignore_case"`

	// Optional lets a request with no value skip the identity's limits, unless
	// [Identify] supplies one. By default all such requests share one budget.
	Optional bool `yaml:"optional"`
}

var (
	identityName = regexp.MustCompile(`^[\w.-]{1,64}$`)
	httpToken    = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]*$")
)

func compileSources(c *Config, faults *fault.List) map[string]Source {
	sources := maps.Clone(c.Identities)
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		if !identityName.MatchString(name) {
			faults.Addf("identities", "%.64q: want a name of 1 to 64 letters, digits, '.', '-' or '_'", name)
			continue
		}
		src := sources[name]
		src.Header = http.CanonicalHeaderKey(src.Header)
		src.check("identities."+name, c.Routes, faults)
		sources[name] = src
	}
	return sources
}

func (src Source) check(at string, routes []Route, faults *fault.List) {
	places := []bool{src.Header != "", src.Bearer, src.BasicUser, src.Cookie != "", src.Query != "", src.Path != ""}
	places = slices.DeleteFunc(places, func(set bool) bool { return !set })
	mayHaveWildcard := func(r Route) bool {
		bound := len(r.Match) == 0 && !r.Preflight
		return bound || slices.ContainsFunc(r.Match, func(text string) bool {
			return slices.ContainsFunc(pattern.Wildcards(text), func(w pattern.Wildcard) bool { return w.Name == src.Path })
		})
	}
	switch {
	case len(places) != 1:
		faults.Addf(at, "names %d places; want one of header, bearer, basic_user, cookie, query and path", len(places))
	case !httpToken.MatchString(src.Header):
		faults.Addf(at+".header", "%.64q: want the name of a header, such as X-Api-Key", src.Header)
	case src.Header == "Authorization" || src.Header == "Cookie":
		faults.Addf(at+".header", "%s has many spellings of one value, and each would get a budget; use bearer, basic_user or cookie", src.Header)
	case src.Header == "Host":
		faults.Addf(at+".header", "net/http keeps Host out of the headers; give r.Host to Identify")
	case !httpToken.MatchString(src.Cookie):
		faults.Addf(at+".cookie", "%.64q: want the name of a cookie, such as session", src.Cookie)
	case src.Path != "" && !slices.ContainsFunc(routes, mayHaveWildcard):
		faults.Addf(at+".path", "%.64q: no route's pattern has this wildcard; want its name without braces, such as org for /orgs/{org}/", src.Path)
	}
}

func (src *Source) isCredential() bool {
	return src.Bearer || src.BasicUser || src.Cookie != "" || guard.NamesCredential(src.Header) || guard.NamesCredential(src.Query)
}

// read decodes as leniently as any application might. That can only put two
// spellings on one budget, whereas a strict reading would give each its own.
func (src *Source) read(r *http.Request, rt *route, ignores pattern.Ignores) (c guard.Claim) {
	if src.IgnoreCase {
		c.Fold = pattern.Fold
	}
	switch {
	case src.Header != "":
		for _, value := range r.Header[src.Header] {
			c.Add(value, true)
		}
	case src.Bearer:
		for _, line := range r.Header["Authorization"] {
			c.Add(guard.Credentials(line, "Bearer"))
		}
	case src.BasicUser:
		for _, line := range r.Header["Authorization"] {
			c.Add(basicUser(line))
		}
	case src.Cookie != "":
		for _, line := range r.Header["Cookie"] {
			addCookies(&c, line, src.Cookie)
		}
	case src.Query != "":
		addParameters(&c, r.URL.RawQuery, src.Query)
	default:
		for _, w := range rt.wildcards {
			if w.Name == src.Path {
				c.Add(w.Value(r.URL, ignores))
			}
		}
		if value := r.PathValue(src.Path); c.IsEmpty() && rt.bound && value != "" {
			c.Add(pattern.Unescape(value), true) // some routers leave it encoded
		}
		c.Absent = c.IsEmpty() // this pattern has no such wildcard
	}
	return c
}

var toStandardBase64 = strings.NewReplacer("-", "+", "_", "/", "=", "")

func basicUser(line string) (_ string, ok bool) {
	encoded, ok := guard.Credentials(line, "Basic")
	if !ok || len(encoded) > guard.MaxClaim {
		return "", false
	}
	decoded, err := base64.RawStdEncoding.DecodeString(toStandardBase64.Replace(encoded))
	user, _, _ := strings.Cut(string(decoded), ":")
	return user, err == nil
}

// addCookies does not use net/http's parser, which skips the cookies that it
// finds invalid, where another would read them.
func addCookies(c *guard.Claim, line, name string) {
	for pair := range strings.SplitSeq(line, ";") {
		if key, value, _ := strings.Cut(pair, "="); strings.TrimSpace(key) == name {
			// Some frameworks decode a cookie as they would a query, with + for a space.
			value = strings.TrimSpace(pattern.Unescape(strings.Trim(strings.TrimSpace(value), `"`)))
			c.Add(strings.ReplaceAll(value, " ", "+"), true)
		}
	}
}

func addParameters(c *guard.Claim, query, name string) {
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
		key, value, _ := strings.Cut(pair, "=")
		key, _ = url.QueryUnescape(key)
		if key == name {
			value, err := url.QueryUnescape(value)
			c.Add(value, err == nil)
		}
	}
}
