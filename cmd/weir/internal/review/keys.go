package review

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/plan"
)

const (
	fewKeys  = 1024
	siteBits = 48 // the IPv6 allocation that anybody can get

	// fastestFlood is the requests a second that are assumed where no limit allows fewer.
	fastestFlood = 100_000
)

// warnOfRoom warns of key tables that are small, or that one site can fill.
func (r *Review) warnOfRoom(s *section) {
	keyed := slices.DeleteFunc(s.limits(), func(l placed) bool { return l.By == admission.ByGlobal })
	stated := make([]int, len(keyed))
	for i, l := range keyed {
		stated[i] = l.MaxKeys
	}
	share := plan.EvenRoom(s.policy.Keys, stated).Keys
	if share < fewKeys && slices.Contains(stated, 0) {
		whom := "each keyed limit"
		if slices.Max(stated) > 0 {
			whom += " without max_keys"
		}
		r.warnf(s.name+".keys.max", "%d leaves %s only %d keys, after which newcomers find no room; raise it", s.policy.Keys.Max, whom, share)
	}
	soonest := map[string]float64{} // by name, for the tables that can be filled
	for w := range s.ways {
		for _, l := range w.limits {
			if l.By.Identity() == "" {
				continue
			}
			if seconds := w.secondsToFill(l, cmp.Or(l.MaxKeys, share)); seconds < cmp.Or(soonest[l.Name], math.Inf(1)) {
				soonest[l.Name] = seconds
			}
		}
	}
	for _, l := range keyed {
		if l.By.Identity() == "" {
			if 0 < l.MaxKeys && l.MaxKeys < fewKeys {
				r.warnf(l.at+".max_keys", "%q has only %d keys, after which newcomers find no room; raise it", l.name, l.MaxKeys)
			}
			continue
		}
		if l.Unit != "" && l.Unit != plan.Bytes {
			continue // only the program makes its keys
		}
		if seconds, ok := soonest[l.Name]; ok {
			r.warnf(l.at, "one IPv6 /48 can fill the %d keys of %q with invented identities in about %v, which locks out real ones; "+
				"add a failure budget by network with ipv6_prefix: 48, as preset: authentication does for HTTP, or raise max_keys",
				cmp.Or(l.MaxKeys, share), l.name, time.Duration(max(seconds, 1))*time.Second)
		}
	}
}

// A way is the limits that one kind of request meets, and what it costs there.
type way struct {
	limits []placed
	bounds []placed // those of them that count requests before any identity is known
	cost   int
}

// ways yields them one at a time, since together they can be large.
func (s *section) ways(yield func(way) bool) {
	both := func(limits []placed, cost int) bool {
		without := func(absent admission.Peers) way {
			w := way{cost: max(cost, 1)}
			for _, l := range limits {
				if l.For == absent {
					continue
				}
				w.limits = append(w.limits, l)
				if countsRequests(l) && identity(l.Limit) == "" {
					w.bounds = append(w.bounds, l)
				}
			}
			return w
		}
		return yield(without(admission.VerifiedPeers)) && yield(without(admission.UnverifiedPeers))
	}
	if s.fallback != "" && !both(s.guardWide(), 1) {
		return
	}
	for i, rt := range s.policy.Routes {
		if !both(s.effective(i), rt.Cost) {
			return
		}
	}
}

// secondsToFill returns how soon one site can have room keys in the table of l,
// or infinity if they lapse too soon for that. Each of its requests names a new
// identity, and fails.
func (w way) secondsToFill(l placed, room int) float64 {
	if !slices.ContainsFunc(w.bounds, bySource) { // which has a warning of its own
		return math.Inf(1)
	}
	seconds := float64(room) / fastestFlood
	for _, m := range w.bounds {
		enforced := m.Mode == admission.Enforce || m.Mode == l.Mode
		if enforced && m.IPv6Prefix != budget.None {
			budgets := math.Exp2(float64(max(m.IPv6Prefix-siteBits, 0)))
			seconds = max(seconds, secondsToSpend(m, math.Ceil(float64(room)/budgets)*w.tokens(m)))
		}
	}
	lifetime := l.Window.Per.Seconds()
	if l.Rate.Count > 0 {
		lifetime = w.tokens(l) * secondsPerToken(l.Rate)
	}
	if seconds >= lifetime {
		return math.Inf(1)
	}
	return seconds
}

// tokens returns what one failed request takes from l.
func (w way) tokens(l placed) float64 {
	if l.Charge == admission.ChargeFailure {
		return 1
	}
	return float64(w.cost)
}

// secondsToSpend returns the least time in which a new key of l can spend some tokens.
func secondsToSpend(l placed, tokens float64) float64 {
	switch {
	case l.Rate.Count > 0:
		return max(tokens-float64(l.Burst), 0) * secondsPerToken(l.Rate)
	case l.Window.Count > 0:
		return (math.Ceil(tokens/float64(l.Window.Count)) - 1) * l.Window.Per.Seconds()
	}
	return 0
}

func secondsPerToken(r budget.Rate) float64 { return r.Per.Seconds() / float64(r.Count) }
