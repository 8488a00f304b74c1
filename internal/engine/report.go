package engine

import (
	"cmp"
	"net/netip"
	"reflect"

	"github.com/weir/weir/keying"
)

// IsNews reports whether Report has anything to do.
func (st *Stage) IsNews() bool { return st.Reason != 0 || st.overflowed != nil }

// Report tells the log and the observers what the stage met. No lock may be held, so
// it does not look at the account.
func (st *Stage) Report(rt *Route, addr netip.Addr) {
	if l := st.overflowed; l != nil && l.overflowLog.Due(st.now) {
		st.engine.Log.Logger().Warn("weir: a key table is full; raise keys.max unless this is a flood",
			"limit", l.Name, "count", l.overflowLog.Since(l.Tracker.Counts().Overflowed))
		l.Tracker.FinishResize(st.now)
	}
	if st.Reason != 0 {
		rt.announce(&st.Decision, st.refuser, addr, st.now)
	}
}

// Refuse counts, logs and reports to observers a refusal that a guard has made
// itself, in place of asking for a decision.
func (s *Snapshot) Refuse(in *Input, reason Reason) Decision {
	d := Decision{Reason: reason.Known()}
	rt := cmp.Or(s.Route(in.Route), s.routes[0])
	rt.Count(d.Fate())
	rt.announce(&d, nil, in.Addr, s.engine.Instant(in.At))
	return d
}

// announce tells the log and the observers of a refusal, by l if a limit made it.
func (rt *Route) announce(d *Decision, l *Limit, addr netip.Addr, now int64) {
	e := rt.snapshot.engine
	if l != nil {
		if l.refusalLog.Due(now) {
			counts := l.Tracker.Counts()
			e.logRefusals(d, "limit", l.Name, l.refusalLog.Since(counts.Refused+counts.WouldRefuse))
		}
	} else if log := &rt.refusalLogs[d.Reason]; log.Due(now) {
		e.logRefusals(d, "route", rt.Name, max(log.Since(rt.Refusals(d.Reason, false)+rt.Refusals(d.Reason, true)), 1))
	}
	if e.Observe != nil {
		e.Observe(rt.Name, *d, NetworkOf(addr))
	}
}

// NetworkOf returns as much of an address as may be shown: the /24 or the /48 of its origin.
func NetworkOf(addr netip.Addr) netip.Prefix {
	origin, bits := keying.Origin(addr), 48
	if origin.Is4() {
		bits = 24
	}
	network, _ := origin.Prefix(bits) // the zero Addr has the zero Prefix
	return network
}

func (e *Engine) logRefusals(d *Decision, kind, name string, count uint64) {
	message := "weir: refused"
	if d.Shadow {
		message = "weir: would have refused"
	}
	e.Log.Logger().Info(message, "reason", d.Reason.String(), kind, name, "count", count)
}

// LogUpdate logs how s differs from the snapshot before it.
func (s *Snapshot) LogUpdate(prev *Snapshot) {
	var added, changed, removed []string
	for _, l := range s.limits {
		if old := prev.limitByName[l.Name]; old == nil {
			added = append(added, l.Name)
		} else if !reflect.DeepEqual(old.Given(), l.Given()) {
			changed = append(changed, l.Name)
		}
	}
	for _, l := range prev.limits {
		if s.limitByName[l.Name] == nil {
			removed = append(removed, l.Name)
		}
	}
	mode := "enforce"
	if s.rules.Shadow {
		mode = "shadow"
	}
	s.engine.Log.Logger().Info("weir: policy updated", "mode", mode,
		"limits_added", added, "limits_changed", changed, "limits_removed", removed,
		"routes", len(s.routes)-1, "allow_entries", s.rules.Lists.Allow.Len(), "deny_entries", s.rules.Lists.Deny.Len())
}
