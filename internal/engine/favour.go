package engine

import (
	"cmp"

	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// rationFavour makes an unchecked critical request an ordinary one, if a global rate has
// run short and such requests have had their part of it. Without that, they could keep the
// bucket below its reserve for good, and nobody else would get a token. Pools see to their
// slots themselves.
func (st *Stage) rationFavour() {
	cost := cmp.Or(st.account.cost, st.account.Route.Cost)
	for _, l := range st.limits.all {
		if !l.Key.Global() || l.Spec.Kind() != tracker.Bucket || l.Unit != "" || l.Spec.Failures() || st.engine.Shadows(l) {
			continue
		}
		isShort := l.Turns.Waiting() > 0 || l.Tracker.Peek(&l.Spec, keying.Key{}, st.now).Remaining < cost
		if isShort && !st.takeFavour(l, cost) {
			st.class, st.critical = overload.Normal, false
			return
		}
	}
}

// takeFavour draws on a bucket that is the reserve's part of l's, and fills as fast.
func (st *Stage) takeFavour(l *Limit, cost int) bool {
	n, now := l.Spec.Numbers(true), st.now
	size := cmp.Or(l.Terms.Reserve.Of(n.Size), (n.Size*overload.DefaultFavour+99)/100)
	refill := float64(n.Period) * float64(n.Size) / float64(n.Count)
	for {
		full := l.favourFullAt.Load()
		later := float64(max(full-now, 0)) + refill*float64(cost)/float64(size)
		if later > refill+float64(size) { // a nanosecond of rounding for each token
			return false
		}
		if st.Purpose == DryRun || l.favourFullAt.CompareAndSwap(full, now+int64(later)) {
			return true
		}
	}
}
