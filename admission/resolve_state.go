package admission

import (
	"maps"
	"slices"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/tracker"
)

// needState refuses a local limit that nobody has said may be forgotten, if its period is
// longer than many a process lives.
func (r *resolver) needState(at string, l *Limit) {
	if r.stateFile != "" || l.Scope == Shared {
		return
	}
	settings, plans := []string{at}, []Plan{{Rate: l.Rate, Window: l.Window}}
	for _, name := range slices.Sorted(maps.Keys(l.Plans)) {
		settings, plans = append(settings, at+".plans."+name), append(plans, l.Plans[name])
	}
	for i, p := range plans {
		setting, rate := settings[i]+".window", p.Window
		if rate == (budget.Rate{}) {
			setting, rate = settings[i]+".rate", p.Rate
		}
		if rate.Per > tracker.Day && rate.Per <= tracker.MaxPeriod {
			r.Addf(setting, `each restart would give everybody a fresh %v; add the top-level line "state_file: weir.state", `+
				`or "state_file: none" to accept that (in Go, admission.WithState or Policy.StateFile), or set scope: shared`, rate)
			return
		}
	}
}
