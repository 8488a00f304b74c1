package plan

import (
	"fmt"
	"slices"

	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/keying"
)

// A Route is a kind of work.
type Route struct {
	Name     string
	Limits   []*Limit // its own
	Use      []string
	Cost     int
	Allow    *addrlist.Set
	Priority keying.Priority
	Critical bool
	Isolated bool
	Open     bool // the brake does not apply

	// Compile sets the rest.
	Source, Identity []*Limit            // what each stage charges
	Units            map[string][]*Limit // what Spend charges; nil if there is nothing
	Advertises       bool                // some of its limits say advertise
	OwnAuto          bool                // it has an auto limit, which takes the place of the guard-wide ones
	Expected         []string            // the identities of the limits that it defines or uses
}

func (c *compiler) route(at string, r *Route, guardWide []*Limit) {
	if c.checkName(at+".name", r.Name) && c.routes[r.Name] {
		c.faults.Addf(at+".name", "%q is used twice; give each its own name", r.Name)
	}
	if r.Cost < 0 {
		c.faults.Addf(at+".cost", "%d is negative; want 1 or more", r.Cost)
	}
	own := slices.Clone(r.Limits)
	for i, name := range r.Use {
		if l := c.limits[name]; l != nil {
			own = append(own, l)
		} else {
			c.faults.Addf(fmt.Sprintf("%s.use[%d]", at, i), "%.64q: no limit has this name; define it in this policy first", name)
		}
	}
	for _, l := range own {
		r.Expected = append(r.Expected, l.Identities...)
	}
	if r.Isolated {
		guardWide = nil
	}
	r.OwnAuto = slices.ContainsFunc(own, (*Limit).Auto)
	if r.OwnAuto {
		guardWide = slices.DeleteFunc(slices.Clone(guardWide), (*Limit).Auto)
	}
	r.divide(slices.Concat(guardWide, own))
	for _, l := range slices.Concat(r.Source, r.Identity) {
		if most := l.maxCost(r.Critical); r.Cost > max(most, 1) {
			remedy := "lower the cost or raise the limit"
			if l.Default {
				remedy = "lower the cost, replace that default, or add no_defaults: true"
			}
			c.faults.Addf(at+".cost", "%d is more than limit %q ever has for this route (%d); %s", r.Cost, l.Name, most, remedy)
		}
	}
	c.routes[r.Name], c.Routes = true, append(c.Routes, r)
}

// divide gives each limit to its stage, once. A limit of bytes is in one too, so that
// a key that has none left is not let in.
func (r *Route) divide(limits []*Limit) {
	seen := make(map[*Limit]bool, len(limits))
	for _, l := range limits {
		if l.Unit != "" && !seen[l] {
			if r.Units == nil {
				r.Units = map[string][]*Limit{}
			}
			r.Units[l.Unit] = append(r.Units[l.Unit], l)
		}
		r.Advertises = r.Advertises || l.Advertise
		switch {
		case seen[l], l.Unit != "" && l.Unit != Bytes:
		case l.Identity != "":
			r.Identity = append(r.Identity, l)
		default:
			r.Source = append(r.Source, l)
		}
		seen[l] = true
	}
}
