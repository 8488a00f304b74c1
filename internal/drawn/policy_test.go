package drawn

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// A policy is a section of a file, in parts. Its limits are all windows of an hour, so
// that with a clock that stands still a flood has one outcome.
type policy struct {
	limits []string
	routes []route
}

type route struct {
	name, match string
	settings    []string
	limits      []string
}

func (p policy) String() string {
	var routes []string
	for _, r := range p.routes {
		settings := append([]string{"name: " + r.name, fmt.Sprintf("match: [%q]", r.match)}, r.settings...)
		routes = append(routes, "{"+strings.Join(append(settings, list("limits", r.limits)...), ", ")+"}")
	}
	return strings.Join(slices.Concat(list("limits", p.limits), list("routes", routes)), ", ")
}

func list(key string, items []string) []string {
	if len(items) == 0 {
		return nil
	}
	return []string{key + ": [" + strings.Join(items, ", ") + "]"}
}

// These mean the same to HTTP and to gRPC.
var commonPatterns = []string{"/a/", "/a/x", "/a/y", "/b/", "/b/x", "/c/x"}

var httpPatterns = append([]string{"/", "POST /a/", "POST /a/x", "/b/{id}", "example.com/", "example.com/a/", "example.com/b/x"}, commonPatterns...)

var paths = []string{"/a/x", "/a/y", "/a/z", "/b/x", "/b/z", "/c/x", "/c/z"}

var clients = []string{"10.1.0.1", "10.2.0.1", "192.0.2.1"}

type dice struct {
	*rand.Rand
	names int
}

func newDice(seed int) *dice { return &dice{Rand: rand.New(rand.NewPCG(uint64(seed), 24))} }

func (d *dice) pick(from ...string) string { return from[d.IntN(len(from))] }

func (d *dice) name() string {
	d.names++
	return fmt.Sprint("n", d.names)
}

// limit never raises a default, which would be asking for more by its key.
func (d *dice) limit(name string) string {
	few := fmt.Sprintf("window: %d/h", 6+d.IntN(30))
	return fmt.Sprintf("{name: %s, %s}", name, d.pick(
		"by: address, "+few, "by: address, "+few, "by: network, "+few, "by: global, "+few, "by: identity.key, "+few,
		"by: identity.key, window: 9999/h", "by: address, concurrency: 2", "by: global, concurrency: 9", "by: address, charge: failure, "+few,
		"by: address, mode: shadow, window: 9999/h", "by: address, ipv4_prefix: none, "+few,
	))
}

// plainRoute restricts, and neither opts out nor overrides.
func (d *dice) plainRoute(patterns []string) route {
	r := route{name: d.name(), match: d.pick(patterns...)}
	for range d.IntN(3) {
		r.limits = append(r.limits, d.limit(d.name()))
	}
	if d.IntN(4) == 0 {
		r.settings = append(r.settings, d.pick("allow: [10.0.0.0/8]", "allow: [10.1.0.0/16]"))
	}
	return r
}

func (d *dice) policy(patterns []string) (p policy) {
	for range d.IntN(4) / 2 {
		p.limits = append(p.limits, d.limit(d.name()))
	}
	for range 1 + d.IntN(4) {
		r := d.plainRoute(patterns)
		if d.IntN(2) == 0 {
			r.settings = append(r.settings, d.pick("inherit: false", "class: isolated", "class: critical", "cost: 2", "cost: 3", "cost: 1"))
		}
		if d.IntN(4) == 0 {
			r.limits = append(r.limits, d.limit("overridden"))
		}
		p.routes = append(p.routes, r)
	}
	return p
}

// with returns p with a further limit or route.
func (d *dice) with(p policy) policy {
	p.limits, p.routes = slices.Clone(p.limits), slices.Clone(p.routes)
	switch r := &p.routes[d.IntN(len(p.routes))]; d.IntN(4) {
	case 0:
		p.limits = append(p.limits, d.limit(d.name()))
	case 1:
		r.limits = append(slices.Clone(r.limits), d.limit(d.name()))
	default:
		p.routes = append(p.routes, d.plainRoute(httpPatterns))
	}
	return p
}
