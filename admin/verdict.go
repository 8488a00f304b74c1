package admin

import (
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/gateset"
)

// An outcome is what becomes of a request. A higher one is worse.
type outcome int

const (
	served outcome = iota
	cached         // a probe over its limit
	waits
	shed // for want of room in the server, and not for what the client has spent
	refused
)

func (o outcome) MarshalText() ([]byte, error) {
	return []byte([...]string{"served", "cached", "waits", "shed", "refused"}[o]), nil
}

// A verdict is what becomes of a whole request, on some routes of one gate.
type verdict struct {
	Gate    string          `json:"gate"`
	Routes  []string        `json:"routes,omitempty"` // left out if that is all of them
	For     admission.Peers `json:"for,omitempty"`    // the kind of UDP peer, if that matters
	Outcome outcome         `json:"outcome"`

	Reason     admission.Reason `json:"reason,omitzero"`
	Limit      string           `json:"limit,omitempty"`
	RetryAfter float64          `json:"retry_seconds,omitzero"`    // left out if it depends on other work ending
	Wait       float64          `json:"wait_seconds,omitzero"`     // about how long it waits, if that can be told
	MaxWait    float64          `json:"max_wait_seconds,omitzero"` // when it would be refused after all
	Shed       float64          `json:"shed_share,omitzero"`       // the part that get no slot in time; from a half, the outcome is shed
	Endpoint   string           `json:"endpoint,omitempty"`        // the strained one
}

func verdictOf(t trial) verdict {
	at := t.Decisive
	v := verdict{
		For: t.peers, Reason: admission.Reason(t.Reason), Limit: at.Limit,
		Wait: at.Wait.Seconds(), MaxWait: at.MaxWait.Seconds(), Shed: at.Shed, Endpoint: at.Endpoint,
	}
	switch {
	case t.Cached:
		v.Outcome = cached
	case t.Reason == engine.Overloaded, t.Reason == engine.GroupConcurrency:
		v.Outcome = shed
	case t.Reason != 0:
		v.Outcome, v.RetryAfter = refused, at.RetryAfter.Seconds()
	case at.Waits:
		v.Outcome = waits
	}
	return v
}

// verdictsOf gives the routes that fare alike one verdict, with the figures of the first.
func verdictsOf(v visitor, trials []trial) (verdicts []verdict) {
	alike := func(a, b verdict) bool {
		sameTime := a.RetryAfter-b.RetryAfter < 1 && b.RetryAfter-a.RetryAfter < 1
		return a.Outcome == b.Outcome && a.Reason == b.Reason && a.Limit == b.Limit && a.Endpoint == b.Endpoint && sameTime
	}
	for _, t := range trials {
		own := verdictOf(t)
		if !slices.ContainsFunc(trials, func(other trial) bool { return other.route == t.route && !alike(own, verdictOf(other)) }) {
			own.For = "" // it makes no difference
		}
		i := slices.IndexFunc(verdicts, func(other verdict) bool { return alike(own, other) && own.For == other.For })
		if i < 0 {
			own.Gate = v.gate.Name()
			i, verdicts = len(verdicts), append(verdicts, own)
		}
		verdicts[i].Routes = slices.Compact(append(verdicts[i].Routes, t.route.Name))
	}
	for i := range verdicts {
		if len(verdicts[i].Routes) == len(v.snapshot.Routes()) {
			verdicts[i].Routes = nil
		}
	}
	return verdicts
}

// A standing is the client at one limit; see [engine.Standing].
type standing struct {
	Gate  string       `json:"gate"`
	Limit string       `json:"limit"`
	By    admission.By `json:"by"`

	Refuses    bool             `json:"refuses"` // it has a Reason, and is not Shadow and not Waits
	Reason     admission.Reason `json:"reason,omitzero"`
	RetryAfter float64          `json:"retry_seconds,omitzero"`
	Ban        float64          `json:"ban_seconds,omitzero"` // that a request would start if it is refused for want of tokens
	Shadow     bool             `json:"shadow"`               // a refusal is only counted
	Waits      bool             `json:"waits,omitzero"`       // in line, in place of a refusal
	Routes     []string         `json:"routes,omitempty"`     // that Reason is about, or else that have the limit; nil for all
	Cost       int              `json:"cost,omitzero"`        // the tokens that the cheapest of those routes needs
	For        admission.Peers  `json:"for,omitempty"`

	Quota      quota  `json:"quota,omitzero"` // what is left
	Unit       string `json:"unit,omitempty"`
	InFlight   int    `json:"in_flight"`
	Slots      int    `json:"concurrency,omitzero"` // the cap on InFlight
	Overflowed bool   `json:"overflowed,omitzero"`  // the table is full, so the key shares a budget
	Exempt     bool   `json:"exempt,omitzero"`      // the limit skips this address
	Unlimited  bool   `json:"unlimited,omitzero"`   // the limit skips this plan

	Plan     string `json:"plan,omitempty"`
	Adjusted bool   `json:"adjusted,omitzero"`     // the plan is raised or lowered
	Assumed  bool   `json:"plan_assumed,omitzero"` // the client's terms are not known here

	Shared     bool             `json:"shared,omitzero"`
	StoreError string           `json:"store_error,omitempty"` // why the shared store did not answer
	Outage     admission.Outage `json:"outage,omitempty"`      // with a StoreError: what the limit does meanwhile
}

func standingsOf(v visitor, limits []*engine.Limit, trials []trial) (standings []standing) {
	policy := gateset.Limits(v.gate)
	trials = slices.SortedStableFunc(slices.Values(trials), func(a, b trial) int { return a.route.Cost - b.route.Cost })
	for _, l := range limits {
		met, routes, found := worstAt(l, trials)
		given, shadow := policy[l.Name], !v.snapshot.Enforces(l)
		s := standing{
			Gate: v.gate.Name(), Limit: l.Name, By: given.By, Unit: l.Unit, Shared: l.Shared, Shadow: shadow, Waits: met.Waits,
			Refuses: met.Reason != 0 && !shadow && !met.Waits,
			Reason:  admission.Reason(met.Reason), RetryAfter: met.RetryAfter.Seconds(), Routes: routes, Cost: met.Cost,
			Quota: quotaOf(admission.Quota(met.Quota)), InFlight: met.InFlight, Slots: met.Slots,
			Overflowed: met.Overflowed, Exempt: !found, Unlimited: met.Unlimited,
			Plan: met.Plan, Adjusted: met.Adjusted, Assumed: met.Assumed, Ban: given.Ban.Seconds(),
		}
		if given.For != admission.AllPeers {
			s.For = given.For
		}
		if met.Err != nil {
			s.StoreError, s.Outage = met.Err.Error(), given.Outage
		}
		standings = append(standings, s)
	}
	return standings
}

// worstAt returns the first standing at l that has a reason, or else the first. It goes by
// the ordinary routes, unless only critical ones have the limit.
func worstAt(l *engine.Limit, trials []trial) (worst engine.Standing, routes []string, found bool) {
	var all, held []string
	for _, critical := range []bool{false, true} {
		for _, t := range trials {
			i := slices.IndexFunc(t.Standings, func(s engine.Standing) bool { return s.Limit == l.Name })
			if i < 0 || t.route.Critical != critical {
				continue
			}
			s := t.Standings[i]
			if all == nil || held == nil && s.Reason != 0 {
				worst = s
			}
			all = append(all, t.route.Name)
			if s.Reason != 0 {
				held = append(held, t.route.Name)
			}
		}
		if all != nil {
			break
		}
	}
	all, held = slices.Compact(all), slices.Compact(held)
	switch {
	case held != nil && len(held) < len(all):
		routes = held
	case !l.GuardWide:
		routes = all
	}
	return worst, routes, all != nil
}

func (s standing) severity() int {
	switch {
	case s.Refuses && s.Reason == admission.TooCostly: // no wait is long enough
		return 3
	case s.Refuses:
		return 2
	case s.Reason != 0:
		return 1
	}
	return 0
}
