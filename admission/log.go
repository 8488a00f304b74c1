package admission

import (
	"net/netip"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/weir/weir/keying"
)

// A sampler spaces out the log lines about one recurring event. The first is
// logged at once, and the gaps then widen to a minute, so that a short flood
// shows its size and a long one costs a line a minute. An event that is not due
// costs one load, where rate.Sometimes would take a lock and read the clock.
type sampler struct {
	next, gap atomic.Int64
	logged    atomic.Uint64
}

func (s *sampler) due(now int64) bool { return now >= s.next.Load() && s.claim(now) }

func (s *sampler) claim(now int64) bool {
	const first, widest, quiet = int64(250 * time.Millisecond), int64(time.Minute), int64(10 * time.Minute)
	next, gap := s.next.Load(), min(max(4*s.gap.Load(), first), widest)
	if now-next > quiet {
		gap = first
	}
	if now < next || !s.next.CompareAndSwap(next, now+gap) {
		return false
	}
	s.gap.Store(gap)
	return true
}

// since returns how much a total has grown since the last line.
func (s *sampler) since(total uint64) uint64 { return total - min(s.logged.Swap(total), total) }

// announce tells the log and the observers of a refusal, by l if a limit made it.
func (rt *route) announce(d Decision, l *limit, addr netip.Addr, now int64) {
	g := rt.snapshot.gate
	if l != nil {
		if l.refusals.due(now) {
			counts := l.tracker.Counts()
			g.logRefusals(d, "limit", l.name, l.refusals.since(counts.Refused+counts.WouldRefuse))
		}
	} else if s := &rt.refusals[d.Reason]; s.due(now) {
		total := rt.tally.sum(refused+counter(d.Reason)) + rt.tally.sum(wouldRefuse+counter(d.Reason))
		g.logRefusals(d, "route", rt.name, max(s.since(total), 1))
	}
	if len(g.observers) == 0 {
		return
	}
	origin, bits := keying.Origin(addr), 48
	if origin.Is4() {
		bits = 24
	}
	network, _ := origin.Prefix(bits) // the zero Addr has the zero Prefix
	for _, observe := range g.observers {
		observe(Event{g.name, rt.name, d.Reason, d.Limit, d.Shadow, network})
	}
}

func (g *Gate) logRefusals(d Decision, kind, name string, count uint64) {
	message := "weir: refused"
	if d.Shadow {
		message = "weir: would have refused"
	}
	g.Logger().Info(message, "reason", d.Reason.String(), kind, name, "count", count)
}

func (g *Gate) logOverflow(l *limit) {
	g.Logger().Warn("weir: a key table is full; raise keys.max unless this is a flood",
		"limit", l.name, "count", l.overflows.since(l.tracker.Counts().Overflowed))
}

func (g *Gate) logUnidentified(r *route) {
	g.Logger().Warn("weir: a request succeeded without its route's identity, so a limit was not enforced; call Identify",
		"route", r.name)
}

func (g *Gate) logUpdate(prev, next *Snapshot) {
	var added, changed, removed []string
	for _, l := range next.limits {
		if old := prev.byName[l.name]; old == nil {
			added = append(added, l.name)
		} else if !reflect.DeepEqual(old.defined, l.defined) {
			changed = append(changed, l.name)
		}
	}
	for _, l := range prev.limits {
		if next.byName[l.name] == nil {
			removed = append(removed, l.name)
		}
	}
	g.Logger().Info("weir: policy updated", "mode", next.policy.Mode,
		"limits_added", added, "limits_changed", changed, "limits_removed", removed,
		"routes", len(next.routes), "allow_entries", next.allow.Len(), "deny_entries", next.deny.Len())
}
