package replay

import (
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/cmd/weir/internal/accesslog"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/gateset"
)

// A Report is the result of a replay. It names no client, except in the first
// unreadable line.
type Report struct {
	Version  int              `json:"version"` // of this JSON form
	Requests int64            `json:"requests"`
	Refused  int64            `json:"refused"`
	Reasons  map[string]int64 `json:"reasons"`
	Cached   int64            `json:"cached"` // over a health route's budget, and answered from its cache
	From     time.Time        `json:"from,omitzero"`
	To       time.Time        `json:"to,omitzero"`
	accesslog.Counts
	Formats []accesslog.Reading `json:"formats"`

	Limits []Limit `json:"limits"`

	// GuardWide is all the requests that meet the guard-wide limits. Routes ends with
	// the requests outside any route, under the empty name.
	GuardWide Route   `json:"guard_wide"`
	Routes    []Route `json:"routes"`

	Notes []string `json:"notes"`
}

// A Limit is what one limit did. A request that several refuse counts in each.
type Limit struct {
	Name    string       `json:"name"`
	By      admission.By `json:"by"`
	Refused uint64       `json:"refused"`
	LeftOut bool         `json:"left_out,omitzero"` // a log cannot show what it would do
}

// A Route is the traffic of one route. A client is an IPv4 address or an IPv6
// /64, and its peaks count every request, admitted or not.
type Route struct {
	Name           string `json:"name"`
	Requests       int64  `json:"requests"`
	Refused        int64  `json:"refused"`
	Clients        int64  `json:"clients"`
	ClientsRefused int64  `json:"clients_refused"`
	Sampled        bool   `json:"sampled,omitzero"` // the figures on clients are estimates

	PerSecond Spread `json:"peak_per_second,omitzero"`
	PerMinute Spread `json:"peak_per_minute,omitzero"`
	PerHour   Spread `json:"peak_per_hour,omitzero"`
	InFlight  Spread `json:"peak_in_flight,omitzero"`

	Suggested Suggestion `json:"suggested,omitzero"`
}

// A Spread is the percentiles of the clients' peaks.
type Spread struct {
	Median uint32 `json:"p50"`
	P99    uint32 `json:"p99"`
	P999   uint32 `json:"p99_9"`
	Max    uint32 `json:"max"`
}

// A Suggestion holds limits by address, each of which would have refused
// nothing to 99.9% of a route's clients.
type Suggestion struct {
	Rate        budget.Rate `json:"rate,omitzero"`
	Burst       uint32      `json:"burst,omitzero"`
	Window      budget.Rate `json:"window,omitzero"`
	Concurrency uint32      `json:"concurrency,omitzero"`
}

func (p *player) conclude(c httpguard.Config, stream *accesslog.Stream, notes []string) *Report {
	r := &p.report
	r.Version, r.Counts, r.GuardWide = 1, stream.Counts, p.guardWide.summary()
	limits := slices.Clone(c.Limits)
	for _, rt := range append(slices.Clone(c.Routes), httpguard.Route{}) {
		r.Routes = append(r.Routes, p.routes[rt.Name].summary())
		limits = append(limits, rt.Limits...)
	}
	refused := map[string]uint64{}
	stats := p.guard.Gate().Stats()
	for _, rt := range stats.Routes {
		r.Cached += int64(rt.Cached)
	}
	for _, l := range stats.Limits {
		refused[l.Name] = l.Refused
	}
	r.Limits = make([]Limit, len(limits))
	for i, l := range limits {
		onlyCap := l.Rate == budget.Rate{} && l.Window == budget.Rate{}
		capLeftOut := l.Concurrency == noCap || p.seen.untimed == r.Requests
		noVerdicts := l.Charge == admission.ChargeFailure && p.seen.noStatus == r.Requests
		noIdentity := needsProgram(l, c.Identities) || slices.ContainsFunc(gateset.Identities(l.By), p.identities.unlogged)
		r.Limits[i] = Limit{l.Name, l.By, refused[l.Name], noIdentity || l.Unit != "" || onlyCap && capLeftOut || noVerdicts}
	}
	var doubts []string
	r.Formats, doubts = stream.Readings()
	if len(stream.Empty) > 0 {
		doubts = append(doubts, "These logs are empty: "+strings.Join(stream.Empty, ", ")+".")
	}
	r.Notes = append([]string{}, slices.Concat(doubts, notes, p.identities.notes(r.Limits, r.Requests), p.caveats(limits))...)
	return r
}

func (rt *route) summary() Route {
	p := rt.clients
	window := func(i int) Spread {
		return p.spread(func(c *client) uint32 { return c.window[i] }, p.highest.window[i])
	}
	r := Route{
		Name: rt.Name, Requests: rt.requests, Refused: rt.refused,
		Clients: min(int64(len(p.sample))<<p.halved, rt.requests), Sampled: p.halved > 0,
		PerSecond: window(0), PerMinute: window(1), PerHour: window(2),
	}
	for _, who := range p.sample {
		if who.refused {
			r.ClientsRefused = min(r.ClientsRefused+1<<p.halved, r.Refused)
		}
	}
	if len(p.sample) == 0 {
		return r
	}
	if p.highest.inFlight > 0 {
		r.InFlight = p.spread(func(c *client) uint32 { return max(c.inFlight, 1) }, p.highest.inFlight)
	}
	r.Suggested = Suggestion{Window: budget.PerMinute(int(r.PerMinute.P999)), Concurrency: r.InFlight.P999}
	// The lowest rate that keeps up with the busiest minute, and the burst that it needs.
	if i := slices.IndexFunc(rates[:], func(rate int64) bool { return 60*rate >= int64(r.PerMinute.P999) }); i >= 0 {
		r.Suggested.Rate = budget.PerSecond(int(rates[i]))
		r.Suggested.Burst = p.spread(func(c *client) uint32 { return c.burst[i] }, 0).P999
	}
	return r
}
