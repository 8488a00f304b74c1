package admission

import (
	"slices"
	"sync/atomic"

	"github.com/weir/weir/keying"
)

type sniffCounts struct {
	verdicts [Rejected + 1]atomic.Uint64
	errors   atomic.Uint64
	log      sampler
}

// Sniffs reports whether the gate has a sniffer.
func (g *Gate) Sniffs() bool { return g.sniffer != nil }

// Sniff shows a peer's first bytes to the gate's sniffer, and identifies the
// request with the hint as "host" and "key". A later Identify under those
// names is charged as well. The ticket must come from a request with Keep.
//
// With more, an Unrecognised answer is not final: nothing is counted or
// charged, and the caller asks again when it has more bytes, or without more.
func (t Ticket) Sniff(first []byte, more bool) (Hint, Decision) {
	rec := t.lock()
	if rec == nil {
		return Hint{}, Decision{}
	}
	s := rec.route.snapshot
	rec.mu.Unlock()
	g := s.gate
	if g.sniffer == nil {
		return Hint{}, Decision{}
	}
	hint, err := g.sniffer.Sniff(first[:min(len(first), MaxSniff)])
	refuse := hint.Verdict >= Rejected
	switch {
	case err != nil:
		if total := g.sniffs.errors.Add(1); g.sniffs.log.due(g.clock.Now()) {
			g.Logger().Warn("weir: the sniffer failed", "error", err, "count", g.sniffs.log.since(total))
		}
		hint, refuse = Hint{}, s.policy.SniffErrors == Deny
		if !refuse {
			hint.Verdict = Recognised // final, with nothing learned
		}
	case hint.Verdict == Unrecognised && more:
		return Hint{}, Decision{}
	default:
		g.sniffs.verdicts[min(hint.Verdict, Rejected)].Add(1)
	}
	if refuse {
		return Hint{Verdict: Rejected}, t.RefuseSoftly(Sniffed)
	}
	if hint.Verdict == Unrecognised {
		hint = Hint{}
	}
	d := t.Identify(keying.ID("host", hint.Host), keying.ID("key", hint.Key))
	if rec := t.lock(); rec != nil {
		// A peer's own claim must not stand in for what the application learns.
		rec.charged = slices.DeleteFunc(rec.charged, func(l *limit) bool { return l.identity != "" })
		rec.mu.Unlock()
	}
	return hint, d
}
