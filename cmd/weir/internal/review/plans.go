package review

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/weir/weir/admission"
)

// warnOfPlans warns of limits by identity that promise more than a guard-wide
// limit lets one address have.
func (r *Review) warnOfPlans(s *section) {
	bounds := slices.DeleteFunc(s.guardWide(), func(m placed) bool { return !bySource(m) || m.Charge != admission.ChargeRequest })
	limits := s.guardWide()
	for i, rt := range s.policy.Routes {
		if rt.Class != admission.Isolated {
			limits = append(limits, s.chosen(i)...)
		}
	}
	seen := map[string]bool{}
	for _, l := range limits {
		if l.at == "" || l.By.Identity() == "" || l.Charge != admission.ChargeRequest || seen[l.Name] {
			continue
		}
		seen[l.Name] = true
		// The limit's own cap is left out: it often bounds a tenant of many hosts, and promises nothing.
		r.warnOfPlan(l.at, l, admission.Plan{Rate: l.Rate, Window: l.Window}, bounds)
		for _, name := range slices.Sorted(maps.Keys(l.Plans)) {
			r.warnOfPlan(l.at+".plans."+name, l, l.Plans[name], bounds)
		}
		r.warnOfPlan(l.at+".ceiling", l, l.Ceiling, bounds)
	}
}

func (r *Review) warnOfPlan(at string, l placed, p admission.Plan, bounds []placed) {
	for _, m := range bounds {
		var promised, allowed string
		switch want, have := cmp.Or(p.Rate, p.Window), cmp.Or(m.Rate, m.Window); {
		case m.Mode == admission.Shadow && l.Mode != admission.Shadow:
			continue
		case m.Unit == l.Unit && want.Count > 0 && have.Count > 0 && secondsPerToken(want) < secondsPerToken(have):
			promised, allowed = want.String(), have.String()
		case m.Concurrency > 0 && p.Concurrency > max(m.Concurrency, l.Concurrency):
			promised, allowed = fmt.Sprint(p.Concurrency, " in flight"), fmt.Sprint(m.Concurrency)
		default:
			continue
		}
		r.warnf(at, "%s is more than the %s that %q allows by %s, so a customer who calls from one place cannot have it; "+
			"raise that in the section's limits, or list the customer in exempt", promised, allowed, m.name, m.By)
		return
	}
}
