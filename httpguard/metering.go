package httpguard

import (
	"maps"
	"net/http"
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/gateset"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/internal/plan"
	"github.com/weir/weir/keying"
)

// metering is what a route's limits ask of the guard besides admission. Most
// routes have none. One with an advertised or a shadowed limit has, so that its
// requests get a ticket for the handler to inspect.
type metering struct {
	reads []guard.Reading[Source]
	piece int // the most bytes of a body to charge at once; 0 if they are not counted
}

// planMetering fills in s.metering, once the gate has the policy.
func (s *rules) planMetering() {
	var readings []guard.Reading[Source]
	for _, name := range slices.Sorted(maps.Keys(s.sources)) {
		readings = append(readings, guard.Reading[Source]{Name: name, Source: s.sources[name], Optional: s.sources[name].Optional})
	}
	defined := gateset.Limits(s.guard.Gate())
	for _, rt := range s.snapshot.Routes() {
		m := metering{reads: guard.ReadingsFor(rt, readings)}
		for _, l := range rt.Units[plan.Bytes] {
			m.piece = smallerPiece(m.piece, pieceFor(defined[l.Name]))
		}
		shadowed := slices.ContainsFunc(rt.Source, func(l *plan.Limit) bool { return l.Shadow })
		if rt.Advertises || shadowed || m.reads != nil || m.piece > 0 {
			if s.metering == nil {
				s.metering = map[string]*metering{}
			}
			s.metering[rt.Name] = &m
		}
	}
}

// meteringOf returns nil for a route that has none.
func (s *rules) meteringOf(rt *route) *metering {
	if s.metering == nil {
		return nil
	}
	if rt.via == nil {
		return s.metering[rt.name]
	}
	all := new(metering)
	for _, via := range slices.Concat(rt.via, []*route{s.fallback}) {
		if m := s.metering[via.name]; m != nil {
			all.reads, all.piece = append(all.reads, m.reads...), smallerPiece(all.piece, m.piece)
		}
	}
	return all
}

func (m *metering) countsBytes() bool { return m != nil && m.piece > 0 }

// meter does what m asks for before the handler, and reports whether that may run.
func (v *visit) meter(w http.ResponseWriter, m *metering, beforeWait func()) bool {
	if m.reads != nil {
		ids, d := guard.ReadIdentities(v.rules.snapshot, v.Ticket, m.reads, func(src *Source) guard.Claim {
			claim := src.read(&v.request, v.route, v.rules.patterns.Ignores)
			claim.IsTarget = src.isCredential() || v.route.fails(http.StatusOK)
			return claim
		}, beforeWait)
		if v.owner.read != nil {
			ids = slices.Concat(*v.owner.read, ids)
		}
		v.owner.read = &ids
		if !v.conclude(w, &v.request, d) {
			return false
		}
	}
	if m.piece > 0 {
		v.countBytes(m.piece)
	}
	return true
}

// identityRead returns the identity that v's guard has read under name.
func (v *visit) identityRead(name string) (_ keying.Identity, ok bool) {
	if read := v.owner.read; read != nil {
		for _, id := range *read {
			if id.Name() == name {
				return id, true
			}
		}
	}
	return keying.Identity{}, false
}

// advertises reports whether any limit of c asks for quota headers.
func (c *Config) advertises() bool {
	asks := func(l admission.Limit) bool { return l.Advertise }
	return slices.ContainsFunc(c.Limits, asks) || slices.ContainsFunc(c.Routes, func(r Route) bool { return slices.ContainsFunc(r.Limits, asks) })
}
