package review

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

var (
	methods = strings.Fields(`GET HEAD POST PUT PATCH DELETE OPTIONS CONNECT TRACE QUERY PURGE BAN
		PROPFIND PROPPATCH MKCOL MKCALENDAR COPY MOVE LOCK UNLOCK REPORT SEARCH LINK UNLINK`)
	hostName = regexp.MustCompile(`^localhost$|\.[a-z][a-z0-9-]+\.?$`)
)

// A pattern is one of a route's match, in parts.
type pattern struct {
	text, method, host, path string
	route                    int
}

func parsePattern(text string, route int) pattern {
	p, rest := pattern{text: text, route: route}, text
	if i := strings.IndexAny(rest, " \t"); i >= 0 {
		p.method, rest = rest[:i], strings.TrimLeft(rest[i:], " \t")
	}
	p.host, p.path, _ = strings.Cut(rest, "/")
	return p
}

// slip says why a valid pattern will not match what its author meant, or is empty.
func (p pattern) slip() string {
	_, err := netip.ParseAddr(strings.Trim(p.host, "[]"))
	switch {
	case p.host != "" && err != nil && !hostName.MatchString(p.host):
		return fmt.Sprintf("%q is read as a host; for a path, write %q", p.host, strings.TrimSpace(p.method+" /"+p.host+"/"+p.path))
	case p.method != "" && !slices.Contains(methods, p.method):
		return fmt.Sprintf("%q is no known method; write one pattern for each method, or none to match them all", p.method)
	}
	return ""
}

// warnOfPatterns warns of the slips that could also be meant.
func (r *Review) warnOfPatterns(s *section) {
	counts := map[int]int{}
	for _, p := range s.patterns {
		if slip := p.slip(); slip != "" {
			r.warnf(fmt.Sprintf("%s.match[%d]", s.routeAt(p.route), counts[p.route]), "%q: %s", p.text, slip)
		}
		counts[p.route]++
	}
}
