package admission

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/tracker"
)

// Resolve checks a policy, reading its list files, and returns it with every
// default spelled out. The error has one line for each fault, and names the
// setting.
func (pr Protocol) Resolve(p Policy) (Policy, error) {
	s, err := pr.compile(p)
	if err != nil {
		return Policy{}, err
	}
	return s.policy, nil
}

// MaxBytes returns the most memory that the key tables of a resolved policy can
// take. Each banned key adds about 30 bytes, and after an update tables may hold
// what the old policy allowed until they have drained.
func (p Policy) MaxBytes() int64 {
	keyed := p.keyedLimits()
	if keyed == 0 {
		return 0
	}
	return int64(keyed) * p.room().Bytes()
}

func (p *Policy) keyedLimits() (n int) {
	count := func(limits []Limit) {
		for _, l := range limits {
			if l.By != ByGlobal {
				n++
			}
		}
	}
	count(p.Limits)
	for _, r := range p.Routes {
		count(r.Limits)
	}
	return n
}

// room returns each keyed limit's share of the key ceiling.
func (p *Policy) room() tracker.Room {
	n := max(p.keyedLimits(), 1)
	room := tracker.Room{Keys: p.Keys.Max / n, Reserve: (max(p.Keys.Reserve, 0) + n - 1) / n}
	if p.Keys.WhenFull == budget.Overflow {
		room.Rows = p.Keys.OverflowRows
	}
	return room
}

// A compiler turns a policy into a snapshot that has no state yet. It goes on
// after a fault, so that all of them are reported at once.
type compiler struct {
	Protocol
	*Snapshot
	faults  fault.List
	defined map[string]string // the setting of each limit, by name
}

func (pr Protocol) compile(p Policy) (*Snapshot, error) {
	c := compiler{
		Protocol: pr,
		Snapshot: &Snapshot{policy: p, byName: map[string]*limit{}, routes: map[string]*route{}},
		defined:  map[string]string{},
	}
	c.policy.Mode = oneOf(&c.faults, "mode", p.Mode, Enforce, Shadow)
	c.policy.SniffErrors = oneOf(&c.faults, "sniff_errors", p.SniffErrors, Deny, Allow)
	c.allow = addrlist.Load("allow", p.Allow, "allow_files", p.AllowFiles, &c.faults)
	c.deny = addrlist.Load("deny", p.Deny, "deny_files", p.DenyFiles, &c.faults)
	c.exempt = addrlist.Load("exempt", p.Exempt, "", nil, &c.faults)
	c.compileCountries()

	if len(p.Limits) == 0 && !p.NoDefaults {
		c.unlessStrict("limits", "list them, or set no_defaults: true")
		if p.Limits = pr.Defaults; p.Limits == nil {
			p.Limits = DefaultLimits()
		}
		c.policy.Strict = false // the defaults have been reported as a whole
	}
	c.policy.Limits = slices.Clone(p.Limits)
	guardWide := c.compileLimits("limits", c.policy.Limits)
	for _, l := range guardWide {
		l.guardWide = true
	}
	c.policy.Strict = p.Strict
	c.compileRoutes(guardWide)
	c.compileKeys()
	return c.Snapshot, c.faults.Err()
}

func (c *compiler) unlessStrict(setting, remedy string) {
	if c.policy.Strict {
		c.faults.AddDefaulted(setting, remedy)
	}
}

func (c *compiler) compileKeys() {
	given := c.policy.Keys
	keys, err := given.Resolve()
	c.faults.Add("keys", err)
	c.policy.Keys = keys
	keyed := c.policy.keyedLimits()
	if keyed == 0 {
		return
	}
	if given.Max == 0 {
		c.unlessStrict("keys.max", "set it")
	}
	if given.Reserve == 0 {
		c.unlessStrict("keys.reserve", "set it to a number or to none")
	}
	if given.OverflowRows == 0 && keys.WhenFull == budget.Overflow {
		c.unlessStrict("keys.overflow_rows", "set it")
	}
	if room := c.policy.room(); err == nil && room.Keys <= room.Reserve {
		c.faults.Addf("keys.max", "%d leaves no ordinary key for each of the %d keyed limits; raise it, or lower keys.reserve", keys.Max, keyed)
	}
}

func (c *compiler) compileCountries() {
	rules := &c.policy.Countries
	codes := func(setting string, list []string) map[string]bool {
		set := make(map[string]bool, len(list))
		for i, code := range list {
			upper := strings.ToUpper(code)
			if len(code) != 2 || strings.Trim(upper, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") != "" || upper == "UK" {
				c.faults.Addf(fmt.Sprintf("%s[%d]", setting, i), "%.64q: want a two-letter ISO 3166 code, such as DE or GB", code)
			}
			set[upper] = true
		}
		return set
	}
	allow, deny := codes("countries.allow", rules.Allow), codes("countries.deny", rules.Deny)
	usual, other := Allow, Deny
	if len(allow) > 0 {
		usual, other = Deny, Allow
	}
	rules.Private = oneOf(&c.faults, "countries.private", rules.Private, usual, other)
	rules.Unknown = oneOf(&c.faults, "countries.unknown", rules.Unknown, usual, other)
	if len(allow)+len(deny) > 0 || rules.Private == Deny || rules.Unknown == Deny {
		c.countries = &countryRules{allow, deny, rules.Private == Allow, rules.Unknown == Allow}
	}
}

func (c *compiler) compileRoutes(guardWide []*limit) {
	c.fallback = newRoute(Route{Class: Normal, Cost: 1}, guardWide)
	routes := slices.Clone(c.policy.Routes)
	c.policy.Routes = routes
	setting := func(i int) string { return fmt.Sprintf("%s[%d]", cmp.Or(c.RoutesSetting, "routes"), i) }

	// A route may use a limit that a later one defines.
	own := make([][]*limit, len(routes))
	for i := range routes {
		routes[i].Limits = slices.Clone(routes[i].Limits)
		own[i] = c.compileLimits(setting(i)+".limits", routes[i].Limits)
	}
	for i := range routes {
		c.compileRoute(setting(i), &routes[i], own[i], guardWide)
	}
}

func (c *compiler) compileRoute(at string, r *Route, own, guardWide []*limit) {
	if c.checkName(at+".name", r.Name) && c.routes[r.Name] != nil {
		c.faults.Addf(at+".name", "%q is used twice; give each its own name", r.Name)
	}
	r.Class = oneOf(&c.faults, at+".class", r.Class, Normal, Critical, Isolated)
	if r.Cost = cmp.Or(r.Cost, 1); r.Cost < 0 {
		c.faults.Addf(at+".cost", "%d is negative; want 1 or more", r.Cost)
	}
	for i, name := range r.Use {
		if l := c.byName[name]; l != nil {
			own = append(own, l)
		} else {
			c.faults.Addf(fmt.Sprintf("%s.use[%d]", at, i), "%.64q: no limit has this name; define it in this policy first", name)
		}
	}
	if r.Class == Isolated {
		guardWide = nil
	}
	compiled := newRoute(*r, slices.Concat(guardWide, own))
	compiled.allow = addrlist.Load(at+".allow", r.Allow, "", nil, &c.faults)
	compiled.expected = slices.DeleteFunc(own, func(l *limit) bool { return l.identity == "" })
	for _, l := range slices.Concat(compiled.source, compiled.identity) {
		most := l.spec.MaxCost(compiled.critical)
		for _, plan := range l.plans {
			most = max(most, plan.MaxCost(compiled.critical))
		}
		if r.Cost > max(most, 1) {
			c.faults.Addf(at+".cost", "%d is more than limit %q ever has for this route (%d); lower the cost or raise the limit", r.Cost, l.name, most)
		}
	}
	c.routes[r.Name] = compiled
}

// checkName keeps names safe to show in a header, a log or a metric label.
func (c *compiler) checkName(setting, name string) bool {
	ok := name != "" && len(name) <= 64 && !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '-' && r != '_'
	})
	if !ok {
		c.faults.Addf(setting, "%.70q: want a name of 1 to 64 letters, digits, '.', '-' or '_'", name)
	}
	return ok
}

// oneOf returns v if it is among the choices, and otherwise the first of them,
// which is the default.
func oneOf[T ~string](faults *fault.List, setting string, v T, choices ...T) T {
	if slices.Contains(choices, v) {
		return v
	}
	if v != "" {
		names := make([]string, len(choices))
		for i, choice := range choices {
			names[i] = string(choice)
		}
		last := len(names) - 1
		faults.Addf(setting, "%.64q: want %s or %s", v, strings.Join(names[:last], ", "), names[last])
	}
	return choices[0]
}
