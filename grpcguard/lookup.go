package grpcguard

import (
	"errors"
	"strings"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/guard"
)

// A reader lets an operator's look-up read what a client sends as the guard does.
type reader struct{ *Guard }

func (g reader) Identity(name, sent string) (string, bool) {
	for _, id := range g.core.Rules.Load().Identities {
		if id.Name == name {
			claim := readClaim(&id.Source, []string{guard.WithoutName(sent, id.Metadata)})
			return claim.Value()
		}
	}
	return sent, true
}

func (g reader) Request(method string) (t engine.Trial, _ map[string]string, _ error) {
	t.Class = engine.AsUnchecked
	if !strings.HasPrefix(method, "/") || strings.Count(method, "/") != 2 {
		return t, nil, errors.New("want a method such as /shop.Orders/Create")
	}
	t.Route, t.Endpoint.Name = g.core.Rules.Load().Route(method).Name, method
	return t, nil, nil
}

func (reader) OnRoute(name string) (t engine.Trial) {
	t.Class = engine.AsUnchecked
	t.Route = name
	return t
}
