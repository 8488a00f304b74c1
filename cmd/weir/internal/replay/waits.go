package replay

import (
	"math/big"
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/gateset"
	"github.com/weir/weir/internal/tracker"
)

// noCap stands in for a cap that is left out. A replay never reaches it, whatever
// share is reserved, and the limit stays valid for the routes that use it.
const noCap = maxInFlight << 10

// needsProgram reports whether l needs an identity that is not among those
// that the guard reads itself.
func needsProgram(l admission.Limit, read map[string]httpguard.Source) bool {
	return slices.ContainsFunc(gateset.Identities(l.By, l.ShareBy), func(name string) bool {
		_, ok := read[name]
		return !ok
	})
}

// A waitRemover rewrites limits so that no request waits, which on the log's clock
// none can. It keeps the names of those that it changed, by what they lost.
type waitRemover struct {
	identities                       map[string]httpguard.Source
	autoCaps, caps, buckets, windows []string
}

// remove rewrites a resolved limit.
func (w *waitRemover) remove(l admission.Limit) admission.Limit {
	auto, waits := l.Concurrency == budget.Auto, l.Wait > 0
	switch {
	case !auto && !waits:
		return l
	case needsProgram(l, w.identities): // left out already
		l.Concurrency = noCap
	default:
		l.ShareBy = ""
		if auto {
			l.Concurrency, w.autoCaps = noCap, append(w.autoCaps, l.Name)
		} else if l.Concurrency > 0 {
			l.Concurrency, w.caps = noCap, append(w.caps, l.Name)
		}
		if waits && l.Rate.Count > 0 {
			l.Burst, w.buckets = deeperBurst(l), append(w.buckets, l.Name)
		} else if waits && l.Window.Count > 0 {
			w.windows = append(w.windows, l.Name)
		}
	}
	l.Wait, l.MaxWaiting, l.MinConcurrency, l.MaxConcurrency = 0, 0, 0, 0
	return l
}

// deeperBurst returns the burst that admits at once what l admits within its wait:
// its own, and the tokens that come in that time, for as many as the line holds.
func deeperBurst(l admission.Limit) int {
	earned := big.NewInt(int64(l.Wait))
	earned.Mul(earned, big.NewInt(int64(l.Rate.Count))).Div(earned, big.NewInt(int64(l.Rate.Per)))
	extra := int64(l.MaxWaiting)
	if earned.IsInt64() {
		extra = min(extra, earned.Int64())
	}
	extra = extra * 100 / int64(100-l.Reserve.Percent) // the reserve grows with the burst
	return int(min(int64(l.Burst)+extra, tracker.MaxCount))
}
