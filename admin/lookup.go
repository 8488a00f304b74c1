package admin

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
)

type lookupQuery struct {
	clientQuery
	Gate string `json:"gate"`
}

// A lookup is what a client's next request would meet, at every gate.
type lookup struct {
	// The client as it was understood. Bits is the length of its widest prefix, and
	// Identities are by gate.
	Address    string                       `json:"address,omitempty"`
	Bits       int                          `json:"bits"`
	Identities map[string]map[string]string `json:"identities,omitempty"`

	Outcome outcome               `json:"outcome"`        // the worst of the verdicts'
	Refused bool                  `json:"refused"`        // or shed
	Brake   admission.BrakeChange `json:"brake,omitzero"` // the change that governs the client

	Verdicts  []verdict   `json:"verdicts"` // the worst first
	Denials   []denial    `json:"denials"`
	Limits    []standing  `json:"limits"` // those that refuse first, the longest wait first
	Unchecked []unchecked `json:"unchecked"`
}

// A denial is a list or a country rule that refuses the address.
type denial struct {
	Gate   string      `json:"gate"`
	Rule   engine.Rule `json:"rule"` // policy_deny, added_deny, allow, route_allow with a Route, or country
	Route  string      `json:"route,omitempty"`
	Shadow bool        `json:"shadow"`
	Partly bool        `json:"partly"` // it covers only some of a network
}

// unchecked is a limit whose key has parts that the look-up did not give.
type unchecked struct {
	Gate  string         `json:"gate"`
	Limit string         `json:"limit"`
	Needs []admission.By `json:"needs"`
}

func (h *Handler) lookUp(_ context.Context, q lookupQuery) (*lookup, error) {
	c, err := h.parseClient(q.clientQuery)
	if err != nil {
		return nil, err
	}
	if c.addrs == nil && c.anyName == "" && len(c.identities) == 0 && c.route == "" {
		return nil, invalidf("client: missing; give an address, a network, or an identity's value such as a tenant")
	}
	if plans := h.planNames(); c.plan != "" && !slices.Contains(plans, c.plan) {
		return nil, invalidf("plan: no limit has %.64q; want one of %q", c.plan, plans)
	}
	gates := h.config.Gates
	if q.Gate != "" {
		gates, err = h.choose(q.Gate, "")
	}
	if err != nil {
		return nil, err
	}
	visitors, err := c.visit(gates)
	if err != nil {
		return nil, err
	}

	out := &lookup{
		Identities: map[string]map[string]string{}, Brake: h.config.Brake.State(c.value("tenant")),
		Verdicts: []verdict{}, Denials: []denial{}, Limits: []standing{}, Unchecked: []unchecked{},
	}
	if c.addrs != nil {
		out.Address = spell(c.addrs)
		out.Bits = slices.MinFunc(c.addrs, func(a, b netip.Prefix) int { return a.Bits() - b.Bits() }).Bits()
	}
	for _, v := range visitors {
		out.addGate(v)
	}
	slices.SortStableFunc(out.Limits, func(a, b standing) int {
		return cmp.Or(b.severity()-a.severity(), cmp.Compare(b.RetryAfter, a.RetryAfter))
	})
	slices.SortStableFunc(out.Verdicts, func(a, b verdict) int { return int(b.Outcome - a.Outcome) })
	switch {
	case len(out.Verdicts) > 0:
		out.Outcome = out.Verdicts[0].Outcome
	case out.Brake.Mode != admission.BrakeReleased: // the handler has no gate
		out.Outcome = refused
	}
	out.Refused = out.Outcome >= shed
	return out, nil
}

// A trial is one request of the client's, and what would become of it.
type trial struct {
	engine.Forecast
	route *engine.Route
	peers admission.Peers // at a gate of datagrams
}

func (out *lookup) addGate(v visitor) {
	name := v.gate.Name()
	if len(v.values) > 0 {
		out.Identities[name] = v.values
	}
	if own := v.gate.Brake().State(v.values["tenant"]); own.Mode > out.Brake.Mode {
		out.Brake = own
	}
	var denials []engine.Denial
	if v.addrs != nil {
		denials = v.snapshot.Denials(v.addrs)
	}
	for _, d := range denials {
		if d.Route == "" || slices.ContainsFunc(v.requests, func(t engine.Trial) bool { return t.Passes(d.Route) }) {
			out.Denials = append(out.Denials, denial{name, d.Rule, d.Route, d.Shadow, d.Partly})
		}
	}

	var checked, unknown []*engine.Limit
	for _, l := range v.snapshot.Limits() {
		if !slices.ContainsFunc(v.requests, func(t engine.Trial) bool { return v.snapshot.Meets(&t, l) }) {
			continue
		}
		if lacks := v.lacks(l); len(lacks) > 0 {
			unknown, out.Unchecked = append(unknown, l), append(out.Unchecked, unchecked{name, l.Name, lacks})
		} else {
			checked = append(checked, l)
		}
	}
	trials := v.try(unknown, denials)
	out.Verdicts = append(out.Verdicts, verdictsOf(v, trials)...)
	out.Limits = append(out.Limits, standingsOf(v, checked, trials)...)
}

// try makes a dry run of each request, without the limits whose key is unknown.
func (v visitor) try(unknown []*engine.Limit, denials []engine.Denial) (trials []trial) {
	kinds, answers := []admission.Peers{""}, engine.StoreAnswers{}
	if v.snapshot.Engine().Datagrams {
		kinds = []admission.Peers{admission.UnverifiedPeers, admission.VerifiedPeers}
	}
	for _, t := range v.requests {
		t.Addr, t.Unlisted = v.addr(), len(v.addrs) != 1 || !v.addrs[0].IsSingleIP()
		t.IDs, t.Tenant, t.Unjudged = v.ids(), v.values["tenant"], unknown
		if v.peer.IsValid() {
			t.Session = v.session().Key()
		}
		isDenied := t.Unlisted && slices.ContainsFunc(denials, func(d engine.Denial) bool { return !d.Shadow && (d.Route == "" || t.Passes(d.Route)) })
		for _, peers := range kinds {
			t.Verified = peers == admission.VerifiedPeers
			f := v.snapshot.Forecast(t, answers)
			if isDenied {
				f = engine.Forecast{Decision: engine.Decision{Reason: engine.Denied}, Standings: f.Standings}
			}
			trials = append(trials, trial{f, v.snapshot.Route(t.LastRoute()), peers})
		}
	}
	return trials
}
