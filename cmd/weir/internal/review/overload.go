package review

import (
	"cmp"
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/keying"
)

// waits reports whether l has a line. Resolve gives every line a ceiling.
func waits(l placed) bool { return l.MaxWaiting > 0 }

// sharedBySource reports whether l's line keeps one client from taking everything.
func sharedBySource(l placed) bool {
	return waits(l) && (l.ShareBy == admission.ByNetwork || l.ShareBy == admission.ByAddress)
}

// identity returns the name of the identity without which l is not charged, if any.
func identity(l admission.Limit) string { return cmp.Or(l.By.Identity(), l.ShareBy.Identity()) }

// capRange returns the lowest and the highest that l's cap can be, or zeros if it has none.
func capRange(l admission.Limit) (least, most int) {
	if l.Concurrency == budget.Auto {
		return l.MinConcurrency, l.MaxConcurrency
	}
	return l.Concurrency, l.Concurrency
}

func isUnusual(p keying.Priority) bool { return p == keying.PriorityLow || p == keying.PriorityHigh }

func hasPriority(rt admission.Route) bool { return isUnusual(rt.Priority) }

func (r *Review) warnOfOverload(l placed) {
	if l.Concurrency == budget.Auto && l.MinConcurrency == l.MaxConcurrency {
		r.warnf(l.at+".concurrency", "auto has nothing to find, since min_concurrency and max_concurrency are both %d; widen them, or give the number", l.MinConcurrency)
	}
}

func (r *Review) warnOfPriority(s *section, route int) {
	rt, at := s.policy.Routes[route], s.routeAt(route)+".priority"
	lines := slices.DeleteFunc(s.effective(route), func(l placed) bool { return !waits(l) })
	switch {
	case !hasPriority(rt):
	case rt.Class == admission.Critical:
		r.warnf(at, "%s has no effect, since critical requests go before every priority; remove it", rt.Priority)
	case s.name == "udp": // Serve has a line of its own, for its workers
	case len(lines) == 0:
		r.warnf(at, "%s has no effect, since %q meets no limit that waits; give one a wait or concurrency: auto", rt.Priority, rt.Name)
	case !slices.ContainsFunc(lines, func(l placed) bool { return s.othersMeet(l, rt.Priority) }):
		r.warnf(at, "%s puts %q before or behind nobody, since all who wait with it have that priority; share a limit that waits with other routes", rt.Priority, rt.Name)
	}
}

// othersMeet reports whether requests of some priority other than p meet l.
func (s *section) othersMeet(l placed, p keying.Priority) bool {
	if s.priorities == nil {
		s.priorities = map[meeting]bool{}
		for _, m := range s.guardWide() {
			s.priorities[meeting{m.Name, keying.PriorityNormal}] = true
		}
		for i, rt := range s.policy.Routes {
			priority := rt.Priority
			if !hasPriority(rt) || rt.Class == admission.Critical {
				priority = keying.PriorityNormal
			}
			for _, m := range s.chosen(i) {
				s.priorities[meeting{m.Name, priority}] = true
			}
		}
	}
	return slices.ContainsFunc([]keying.Priority{keying.PriorityLow, keying.PriorityNormal, keying.PriorityHigh}, func(other keying.Priority) bool {
		return other != p && s.priorities[meeting{l.Name, other}]
	})
}

// A meeting is a limit, and the priority of some requests that meet it.
type meeting struct {
	limit    string
	priority keying.Priority
}
