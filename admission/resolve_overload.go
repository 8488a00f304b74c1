package admission

import (
	"cmp"
	"math"
	"time"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/plan"
	"github.com/weir/weir/internal/tracker"
)

// overload resolves the settings of l that have to do with auto, waiting and
// sharing.
func (r *resolver) overload(at string, l *Limit, restated *plan.Limit) {
	const most, longest = 1 << 20, time.Hour
	auto, pooled := l.Concurrency == budget.Auto, l.By == ByGlobal && l.Scope != Shared
	// count fills in a number that means something only if the limit uses it.
	count := func(setting string, n *int, usual int, used bool, otherwise string) {
		switch {
		case !used && *n != 0:
			r.Addf(at+setting, "%d has no effect %s", *n, otherwise)
		case *n < 0 || *n > most:
			r.Addf(at+setting, "%d is out of range; want 1 to %d", *n, most)
			*n = usual
		case used:
			*n = cmp.Or(*n, usual)
		}
	}
	if auto && !pooled {
		r.Addf(at+".concurrency", "auto finds one process's cap, so it needs by: global and scope: local; set those, or give a number")
	}
	r.defaulted(auto && l.MaxConcurrency == 0, at+".max_concurrency", "set it")
	count(".min_concurrency", &l.MinConcurrency, 1, auto, "without concurrency: auto; set that, or remove it")
	count(".max_concurrency", &l.MaxConcurrency, max(4096, min(l.MinConcurrency, most)), auto, "without concurrency: auto; set that, or remove it")
	if auto {
		restated.Terms.Concurrency = l.MaxConcurrency
		if l.MinConcurrency > l.MaxConcurrency {
			r.Addf(at+".min_concurrency", "%d is more than max_concurrency (%d); lower it", l.MinConcurrency, l.MaxConcurrency)
		}
	}

	switch {
	case l.Wait == 0 || l.Wait == budget.None:
	case l.Wait < time.Microsecond || l.Wait > longest:
		r.Addf(at+".wait", "%v is out of range; want a duration of up to an hour, such as 2s, or none", l.Wait)
	case l.Scope == Shared:
		r.Addf(at+".wait", "%v: instances have no line in common, so a shared limit cannot wait; remove it, or make the limit local", l.Wait)
	default:
		restated.Wait = l.Wait
	}
	autoWait := auto && l.Wait == 0
	waits := l.Wait != 0 && l.Wait != budget.None || autoWait
	r.defaulted(waits && l.MaxWaiting == 0, at+".max_waiting", "set it")
	count(".max_waiting", &l.MaxWaiting, int(min(max(4096, servedInTime(l)), most)), waits, "on a limit that does not wait; add a wait, or remove it")
	restated.MaxWaiting = l.MaxWaiting

	if pooled && l.Concurrency != 0 {
		restated.Slots = &overload.Terms{
			Auto: auto, Min: l.MinConcurrency, Max: restated.Terms.Concurrency, Reserve: tracker.Reserve(l.Reserve),
			Wait: restated.Wait, AutoWait: autoWait, MaxWaiting: l.MaxWaiting,
		}
	}
	if pooled && (waits || auto) {
		l.ShareBy = cmp.Or(l.ShareBy, ByNetwork)
	}
	switch restated.Share = (plan.Share{Network: l.ShareBy == ByNetwork, Address: l.ShareBy == ByAddress, Identity: l.ShareBy.Identity()}); {
	case l.ShareBy == "" || l.ShareBy == ByNone:
	case restated.Share == plan.Share{}:
		r.Addf(at+".share_by", "%.64q: want network, address, identity.NAME or none", l.ShareBy)
	case !pooled:
		r.Addf(at+".share_by", "%q: only a limit with by: global and scope: local is shared out; remove it", l.ShareBy)
		restated.Share = plan.Share{}
	case !waits && l.Concurrency == 0:
		r.Addf(at+".share_by", "%q: tokens are shared among those who wait for them; add a wait, or remove it", l.ShareBy)
	}
}

// servedInTime returns how many waiters l's rate serves within its wait. A shorter line
// would refuse requests that the wait promises to serve.
func servedInTime(l *Limit) float64 {
	if l.Rate.Per <= 0 || l.Unit != "" {
		return 0
	}
	return math.Ceil(float64(l.Rate.Count) * l.Wait.Seconds() / l.Rate.Per.Seconds())
}
