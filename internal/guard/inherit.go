package guard

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/fault"
)

// mostInherited bounds the work for a policy, since each route lists all that it inherits.
const mostInherited = 500_000

// A Pattern is one of a route's patterns, as far as inheritance goes.
type Pattern struct {
	Text  string
	Route int // the index of its route

	// Wider has the nearest patterns that match all that this one does. It is empty if
	// the route does not inherit.
	Wider []*Pattern

	// Anonymous says that its requests carry no credential, as preflights do not, and so
	// inherit no limit by identity.
	Anonymous bool

	rules *rulesOf // once known
}

// rulesOf is what the requests of one pattern meet, besides the guard-wide limits.
type rulesOf struct {
	limits map[string]*admission.Limit // by the name that a narrower route would override
	allow  []string
	cost   int
}

// Inherit gives each route the limits, the allow list and the cost of the routes around
// it, as if it had named them itself. A limit that overrides one of those has a budget
// of its own, and so is renamed NAME.ROUTE. Applied to its own result, it changes nothing.
func Inherit(routes []admission.Route, patterns []*Pattern, faults *fault.List) {
	if !slices.ContainsFunc(patterns, func(p *Pattern) bool { return len(p.Wider) > 0 }) {
		return
	}
	in := inheritance{routes: routes, faults: faults, byName: map[string]*admission.Limit{}, renamed: map[*admission.Limit]string{}}
	for i := range routes {
		routes[i].Limits = slices.Clone(routes[i].Limits)
	}
	first := make([]*Pattern, len(routes))
	for _, p := range patterns {
		first[p.Route] = cmp.Or(first[p.Route], p)
	}
	in.index(patterns)
	for _, p := range patterns {
		in.resolve(p)
	}
	if in.total > mostInherited {
		faults.Addf("routes", "they inherit over %d limits in all; put each limit on the route that needs it, or add inherit: false", mostInherited)
		return
	}
	for l, name := range in.renamed {
		l.Name = name
	}
	for _, p := range patterns {
		if q := first[p.Route]; !q.rules.equal(p.rules) {
			faults.Addf(in.at(p, "match"), "%.200q and %.200q lie in different routes, and would inherit different limits or lists; "+
				"give each a route of its own and share limits with use, or add inherit: false", q.Text, p.Text)
		}
	}
	for i, p := range first {
		if p != nil {
			p.rules.giveTo(&routes[i])
		}
	}
}

type inheritance struct {
	routes  []admission.Route
	faults  *fault.List
	byName  map[string]*admission.Limit // the limits of routes, for use
	renamed map[*admission.Limit]string
	total   int
}

func (in *inheritance) at(p *Pattern, key string) string {
	return fmt.Sprintf("routes[%d].%s", p.Route, key)
}

// index notes the limit that each name stands for. Of several with one name, that is the
// widest route's, which keeps the name.
func (in *inheritance) index(patterns []*Pattern) {
	depths := make([]int, len(in.routes))
	for _, p := range patterns {
		depth := 0
		for q := p; len(q.Wider) > 0; q = q.Wider[0] {
			depth++
		}
		depths[p.Route] = max(depths[p.Route], depth)
	}
	depthOf := map[string]int{}
	for i, r := range in.routes {
		for j, l := range r.Limits {
			if depth, ok := depthOf[l.Name]; !ok || depths[i] < depth {
				in.byName[l.Name], depthOf[l.Name] = &r.Limits[j], depths[i]
			}
		}
	}
}

func (in *inheritance) resolve(p *Pattern) *rulesOf {
	if p.rules != nil {
		return p.rules
	}
	route := &in.routes[p.Route]
	p.rules = &rulesOf{limits: map[string]*admission.Limit{}, allow: route.Allow, cost: route.Cost}
	if in.total > mostInherited {
		return p.rules
	}
	for _, q := range p.Wider {
		wider := in.resolve(q)
		in.total += len(wider.limits)
		for name, l := range wider.limits {
			if byIdentity := l.By.Identity() != "" || l.ShareBy.Identity() != ""; !p.Anonymous || !byIdentity {
				p.rules.limits[name] = l
			}
		}
		in.takeAllow(p, q)
		in.takeCost(p, q)
	}
	in.addOwn(p)
	return p.rules
}

func (in *inheritance) addOwn(p *Pattern) {
	route, limits := &in.routes[p.Route], p.rules.limits
	inherited := maps.Clone(limits)
	for i := range route.Limits {
		l := &route.Limits[i]
		name := l.Name
		if plain := strings.TrimSuffix(name, "."+route.Name); inherited[plain] != nil && inherited[name] == nil {
			name = plain // it has been renamed before
		}
		if overridden := inherited[name]; overridden != nil && overridden != l {
			in.renamed[l] = name + "." + route.Name
		}
		limits[name] = l
	}
	met := map[*admission.Limit]bool{}
	for _, l := range limits {
		met[l] = true
	}
	for _, name := range route.Use {
		if in.byName[name] == nil { // it is guard-wide, or a fault that the gate reports
			in.byName[name] = &admission.Limit{Name: name}
		}
		if l := in.byName[name]; !met[l] {
			limits[name] = l
		}
	}
}

// takeAllow leaves p with the narrower of its list and q's.
func (in *inheritance) takeAllow(p, q *Pattern) {
	own, wider := p.rules.allow, q.rules.allow
	stated := len(in.routes[p.Route].Allow) > 0
	switch {
	case len(wider) == 0:
	case len(own) == 0:
		p.rules.allow = wider
	case outside(own, wider) == "":
	case !stated && outside(wider, own) == "":
		p.rules.allow = wider
	default:
		in.faults.Addf(in.at(p, "allow"), "%.64q is refused by route %.64q, whose allow list %.200q inherits; allow it there too, or add inherit: false",
			outside(own, wider), in.routes[q.Route].Name, p.Text)
	}
}

// outside returns the first of some entries that a list does not cover, or "".
func outside(entries, list []string) string {
	if slices.Equal(entries, list) {
		return ""
	}
	set := addrlist.Load("", list, "", nil, new(fault.List)) // the gate reports bad entries
	for _, entry := range entries {
		prefixes, _ := addrlist.ParseEntry(entry)
		for _, p := range prefixes {
			if !set.Covers(p) {
				return entry
			}
		}
	}
	return ""
}

// takeCost keeps p from drawing on q's budgets more cheaply than q does, unless it says so.
func (in *inheritance) takeCost(p, q *Pattern) {
	route, cost := &in.routes[p.Route], q.rules.cost
	if route.Cost != 0 || cost <= 1 {
		return
	}
	countsRequests := func(l admission.Limit) bool {
		return (l.Rate.Count > 0 || l.Window.Count > 0) && l.Unit == "" && l.Charge != admission.ChargeFailure
	}
	if p.Route != q.Route && slices.ContainsFunc(route.Limits, countsRequests) {
		in.faults.Addf(in.at(p, "cost"), "route %.64q has a cost of %d, which would count against this route's own limits too; add cost: %d or cost: 1",
			in.routes[q.Route].Name, cost, cost)
		return
	}
	p.rules.cost = max(p.rules.cost, cost)
}

func (r *rulesOf) names() []string {
	names := make([]string, 0, len(r.limits))
	for _, l := range r.limits {
		names = append(names, l.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (r *rulesOf) equal(s *rulesOf) bool {
	return r == s || slices.Equal(r.names(), s.names()) && slices.Equal(r.allow, s.allow) && r.cost == s.cost
}

func (r *rulesOf) giveTo(route *admission.Route) {
	has := map[string]bool{}
	for _, l := range route.Limits {
		has[l.Name] = true
	}
	for _, name := range route.Use {
		has[name] = true
	}
	inherited := slices.DeleteFunc(r.names(), func(name string) bool { return has[name] })
	route.Use, route.Allow, route.Cost = slices.Concat(route.Use, inherited), r.allow, r.cost
}
