package admin

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/keying"
)

// A visitor is a client as one gate sees it.
type visitor struct {
	client
	gate     *admission.Gate
	snapshot *engine.Snapshot
	requests []engine.Trial    // the one that was asked about, or one for each route
	values   map[string]string // of its identities, as they are counted
	guessed  []string          // the identities that the value without a name stands for
}

// visit returns the client at each of the gates that knows its route.
func (c client) visit(gates []*admission.Gate) (visitors []visitor, _ error) {
	var firstErr error
	for _, g := range gates {
		v := visitor{client: c, gate: g, snapshot: inside(g), values: map[string]string{}}
		if err := v.readRoute(); err != nil {
			firstErr = cmp.Or(firstErr, err)
			continue
		}
		if err := v.readIdentities(); err != nil {
			return nil, err
		}
		visitors = append(visitors, v)
	}
	if visitors == nil {
		return nil, firstErr
	}
	return visitors, nil
}

// asGiven is the reader of a gate whose guard reads nothing from requests.
type asGiven struct{}

func (asGiven) Identity(_, sent string) (string, bool) { return sent, true }

func (asGiven) OnRoute(name string) engine.Trial {
	return engine.Trial{Input: engine.Input{Route: name}}
}

func (asGiven) Request(string) (engine.Trial, map[string]string, error) {
	return engine.Trial{}, nil, invalidf("want the name of a route")
}

func readerOf(g *admission.Gate) engine.Reader {
	return cmp.Or[engine.Reader](inside(g).Engine().Reader, asGiven{})
}

func (v *visitor) readRoute() error {
	var names []string
	for _, rt := range v.snapshot.Routes() {
		if v.route == "" || v.route == rt.Name {
			v.requests = append(v.requests, readerOf(v.gate).OnRoute(rt.Name))
		}
		names = append(names, rt.Name)
	}
	if v.requests != nil {
		return nil
	}
	t, values, err := readerOf(v.gate).Request(v.route)
	switch {
	case err != nil && !strings.Contains(v.route, "/"):
		return invalidf("route: %.64q is not among %q, and is no request", v.route, names[1:])
	case err != nil:
		return invalidf("route: %v", err)
	case slices.ContainsFunc(append(t.Via, t.Route), func(name string) bool { return v.snapshot.Route(name) == nil }):
		return invalidf("route: the policy has just changed; ask again")
	}
	v.requests = []engine.Trial{t}
	maps.Copy(v.values, values)
	return nil
}

func (v *visitor) readIdentities() error {
	for _, name := range identitiesOf(v.gate) {
		_, isInRoute := v.values[name]
		if sent, given := v.identities[name]; given {
			value, ok := readerOf(v.gate).Identity(name, sent)
			if !ok {
				return invalidf("identities: gate %q cannot decode this %s, and refuses a request with it as malformed; give it as it was sent", v.gate.Name(), name)
			}
			v.values[name] = value
		} else if v.anyName != "" && !isInRoute {
			if value, ok := readerOf(v.gate).Identity(name, v.anyName); ok {
				v.values[name], v.guessed = value, append(v.guessed, name)
			}
		}
	}
	return nil
}

func (v visitor) ids() (ids []keying.Identity) {
	for name, value := range v.values {
		id := keying.Secret(name, value)
		if v.plan != "" {
			id = id.WithPlan(v.plan)
		}
		ids = append(ids, id)
	}
	return ids
}

// lacks returns what l is charged by, and the client does not give. A value without a
// name can stand for one of a limit's identities, but not for two.
func (v visitor) lacks(l *engine.Limit) (lacks []admission.By) {
	if l.Key.Session && !v.peer.IsValid() {
		return []admission.By{admission.BySession}
	}
	unnamed := slices.DeleteFunc(slices.Clone(l.Identities), func(name string) bool {
		_, known := v.values[name]
		return known && !slices.Contains(v.guessed, name)
	})
	for _, name := range unnamed {
		if len(unnamed) > 1 || !slices.Contains(v.guessed, name) {
			lacks = append(lacks, admission.ByIdentity(name))
		}
	}
	if l.Key.IPv4 != 0 && !l.Key.Session && !v.isOneKeyOf(l) {
		lacks = append(lacks, admission.ByAddress)
	}
	return lacks
}
