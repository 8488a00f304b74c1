package admin

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/gateset"
	"github.com/weir/weir/internal/overload"
)

// statusEntries bounds the lists in a status, which the page asks for every second.
// A gate's endpoints are so many strained ones of each limit, and so many others.
const statusEntries = 20

type status struct {
	Uptime      float64         `json:"uptime_seconds"` // monotonic, for working out rates
	Started     time.Time       `json:"started"`
	Instance    string          `json:"instance"`   // new at each start
	Identities  []string        `json:"identities"` // that a look-up can name
	CanReload   bool            `json:"can_reload"`
	ReloadError string          `json:"reload_error,omitempty"`
	ReloadSince time.Time       `json:"reload_error_since,omitzero"`
	Changes     int64           `json:"changes"` // how many the audit has had
	Upstream    *Upstream       `json:"upstream,omitempty"`
	Gates       []gateStatus    `json:"gates"`
	Brake       *brakeStatus    `json:"brake,omitempty"`
	Networks    *networksStatus `json:"networks,omitempty"`
}

type gateStatus struct {
	admission.Stats
	Limits []limitStatus `json:"limits"` // in place of the Stats'

	Mode       admission.Mode `json:"mode"` // the policy's
	Loaded     time.Time      `json:"policy_since"`
	KillSwitch bool           `json:"kill_switch"`
	Restart    restart        `json:"restart"` // what a restart keeps

	// Totals over the routes. Admitted includes WouldRefuse, InFlight and cached answers.
	Admitted    uint64 `json:"admitted"`
	Refused     uint64 `json:"refused"`
	WouldRefuse uint64 `json:"would_refuse"`
	InFlight    int64  `json:"in_flight"`
}

// restart is a gate's [admission.Durability].
type restart struct {
	StateFile   string   `json:"state_file,omitempty"`
	SaveError   string   `json:"save_error,omitempty"`
	KeepsBrake  bool     `json:"keeps_brake"`
	SharesBrake bool     `json:"shares_brake"`
	Forgets     []string `json:"forgets"`
}

func restartOf(g *admission.Gate) restart {
	d := g.Durability()
	r := restart{StateFile: d.StateFile, KeepsBrake: d.Brake, SharesBrake: d.SharedBrake, Forgets: orEmpty(d.Forgets)}
	if d.Err != nil {
		r.SaveError = d.Err.Error()
	}
	return r
}

type limitStatus struct {
	admission.LimitStats
	Mode         admission.Mode `json:"mode"` // the policy's
	ShadowSwitch bool           `json:"shadow_switch"`

	By          admission.By     `json:"by"`
	Charge      admission.Charge `json:"charge"`
	Rate        budget.Rate      `json:"rate,omitzero"`
	Burst       int              `json:"burst,omitzero"`
	Window      budget.Rate      `json:"window,omitzero"`
	Concurrency int              `json:"concurrency,omitzero"` // a fixed cap; an auto one has Cap and the bounds below
	Quota       quota            `json:"quota,omitzero"`       // of a global rate or window

	Kind     admission.Kind `json:"kind,omitzero"`
	Timezone string         `json:"timezone,omitzero"`
	Unit     string         `json:"unit,omitzero"`
	Plans    []string       `json:"plans,omitempty"`
	Shared   bool           `json:"shared,omitzero"`

	MinConcurrency int           `json:"min_concurrency,omitzero"`
	MaxConcurrency int           `json:"max_concurrency,omitzero"`
	MaxWait        time.Duration `json:"max_wait_ns,omitzero"` // the policy's wait, if it gives one
	MaxWaiting     int           `json:"max_waiting,omitzero"`
	ShareBy        admission.By  `json:"share_by,omitzero"`

	Shedding *shedding `json:"shedding,omitempty"`
}

// shedding is whom a limit has shed in the last ten to twenty seconds.
type shedding struct {
	Total      uint64               `json:"total"`
	Priorities admission.ShedCounts `json:"priorities"`
	Networks   []shedNetwork        `json:"networks"` // the most shed first
}

type shedNetwork struct {
	Network netip.Prefix `json:"network"`
	Count   uint64       `json:"count"`
}

// sheddingOf returns nil if l has shed nobody lately.
func sheddingOf(g *admission.Gate, l *engine.Limit) *shedding {
	if l == nil || l.Slots == nil {
		return nil
	}
	shed := l.Pool.Shed(int64(g.Now()))
	n := shed.Lately
	s := &shedding{
		Priorities: admission.ShedCounts{Critical: n[overload.Critical], High: n[overload.High], Normal: n[overload.Normal], Low: n[overload.Low]},
		Networks:   []shedNetwork{},
	}
	for _, count := range n {
		s.Total += count
	}
	for _, network := range shed.Networks {
		s.Networks = append(s.Networks, shedNetwork(network))
	}
	if s.Total == 0 {
		return nil
	}
	return s
}

type brakeStatus struct {
	Engaged      []admission.BrakeChange `json:"engaged"` // the first of them, the global one first
	EngagedCount int                     `json:"engaged_count"`
	Seq          int64                   `json:"seq"` // of the latest change
}

type networksStatus struct {
	On  bool           `json:"on"`
	Top []noisyNetwork `json:"top"`
}

func (h *Handler) status() *status {
	reloads := h.noticeReloads()
	s := &status{
		Uptime: time.Since(h.started).Seconds(), Started: h.started, Instance: h.id, Identities: orEmpty(h.identityNames()),
		CanReload: h.config.Reload != nil, ReloadError: reloads.fault, ReloadSince: reloads.faultySince,
		Changes: h.trail.latest(), Gates: []gateStatus{},
	}
	for i, g := range h.config.Gates {
		s.Gates = append(s.Gates, describeGate(g))
		s.Gates[i].Loaded = reloads.loaded[i]
	}
	if h.config.Upstream != nil {
		s.Upstream = new(h.config.Upstream())
	}
	if b := h.config.Brake; b != nil {
		engaged := orEmpty(b.Status())
		s.Brake = &brakeStatus{Engaged: engaged[:min(len(engaged), statusEntries)], EngagedCount: len(engaged)}
		if audit := b.Audit(); len(audit) > 0 {
			s.Brake.Seq = audit[len(audit)-1].Seq
		}
	}
	if n := h.config.Networks; n != nil {
		s.Networks = &networksStatus{n.table.Load() != nil, orEmpty(n.top(statusEntries))}
	}
	return s
}

func describeGate(g *admission.Gate) gateStatus {
	s := gateStatus{Stats: g.Stats(), Limits: []limitStatus{}, Mode: g.Policy().Mode, KillSwitch: g.Shadowed("")}
	s.Endpoints, s.Restart = firstOfEachLimit(s.Endpoints), restartOf(g)
	for _, r := range s.Routes {
		would := total(r.WouldRefuse)
		s.Admitted += r.OK + r.ClientError + r.ServerError + r.Cached + would + uint64(r.InFlight)
		s.Refused += total(r.Refused)
		s.WouldRefuse += would
		s.InFlight += r.InFlight
	}
	defined := gateset.Limits(g)
	for _, stats := range s.Stats.Limits {
		l := defined[stats.Name]
		described := limitStatus{
			LimitStats: stats, Mode: cmp.Or(l.Mode, s.Mode), ShadowSwitch: g.Shadowed(stats.Name),
			By: l.By, Charge: l.Charge, Rate: l.Rate, Burst: l.Burst, Window: l.Window, Concurrency: max(l.Concurrency, 0),
			Kind: l.Kind, Timezone: l.Timezone, Unit: l.Unit, Plans: slices.Sorted(maps.Keys(l.Plans)), Shared: l.Scope == admission.Shared,
			MinConcurrency: l.MinConcurrency, MaxConcurrency: l.MaxConcurrency,
			MaxWait: max(l.Wait, 0), MaxWaiting: l.MaxWaiting, ShareBy: l.ShareBy, Shedding: sheddingOf(g, inside(g).Limit(stats.Name)),
		}
		if l.By == admission.ByGlobal {
			// The rest of the status is worth having when a shared store is down.
			if q, err := g.Peek(l.Name, netip.Addr{}); err == nil {
				described.Quota = quotaOf(q)
			}
		}
		s.Limits = append(s.Limits, described)
	}
	return s
}

// firstOfEachLimit keeps some of the strained endpoints, and as many of the others.
func firstOfEachLimit(endpoints []admission.EndpointStats) (first []admission.EndpointStats) {
	type kind struct {
		limit    string
		strained bool
	}
	listed := map[kind]int{}
	for _, e := range endpoints {
		if k := (kind{e.Limit, e.Strained}); listed[k] < statusEntries {
			listed[k]++
			first = append(first, e)
		}
	}
	return first
}

func total[K comparable](counts map[K]uint64) (sum uint64) {
	for _, n := range counts {
		sum += n
	}
	return sum
}
