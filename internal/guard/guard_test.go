package guard_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/internal/request"
	kit "github.com/weir/weir/internal/testkit/testengine"
)

type way struct{ guard.Carrier }

func (w *way) Carried() (request.Ticket, *guard.Carrier) { return w.Ticket, &w.Carrier }

func enter(t *testing.T, s *engine.Snapshot) *way {
	w := new(way)
	w.Context = t.Context()
	w.Ticket, _ = request.Admit(t.Context(), s, &engine.Input{Addr: kit.Client}, nil)
	return w
}

func chain(ways ...*way) guard.Chain[*way] { return guard.Chain[*way](slices.Values(ways)) }

func TestAChainNamesTheGuardThatRefuses(t *testing.T) {
	loose, tight := kit.New(t, kit.Hourly("loose", kit.ByTenant, 9)), kit.New(t, kit.Hourly("tight", kit.ByTenant, 1))
	chain(enter(t, loose), enter(t, tight)).Identify(kit.Acme)
	outer := enter(t, tight)
	if refuser, d := chain(enter(t, loose), outer).Identify(kit.Acme); refuser != outer || d.Limit != "tight" {
		t.Errorf("%+v", d)
	}
}

func TestHoldKeepsATicketUntilItsLastUserLeaves(t *testing.T) {
	w := enter(t, kit.New(t, kit.AtOnce("slot", kit.ByAddress, 1)))
	first, second := chain(w).Hold(), chain(w).Hold()
	w.Leave()
	first()
	first()
	if w.Ticket.Ended() {
		t.Error("it ended while it was held")
	}
	second()
	if !w.Ticket.Ended() || w.Join() {
		t.Error("it did not end")
	}
}

func TestTheValuesOfAnIdentityMustAgreeUnlessItsLimitIsShadowed(t *testing.T) {
	for _, c := range []struct {
		values []string
		shadow bool
		reason engine.Reason
		left   int
	}{
		{[]string{"acme", " ACME "}, false, 0, 8},
		{[]string{"acme", "other"}, false, engine.Malformed, 9},
		{[]string{strings.Repeat("x", guard.MaxClaim+1)}, false, engine.Malformed, 9},
		{[]string{"acme", "other"}, true, 0, 9},
	} {
		l := kit.Hourly("tenant", kit.ByTenant, 9)
		l.Shadow = c.shadow
		s := kit.New(t, l)
		readings := guard.ReadingsFor(s.Route(""), []guard.Reading[[]string]{{Name: "tenant", Source: c.values}, {Name: "unused"}})
		_, d := guard.ReadIdentities(s, enter(t, s).Ticket, readings, func(values *[]string) guard.Claim {
			claim := guard.Claim{Fold: strings.ToLower}
			for _, v := range *values {
				claim.Add(v, true)
			}
			return claim
		}, nil)
		if left := kit.Left(t, s, "tenant"); len(readings) != 1 || d.Reason != c.reason || left != c.left {
			t.Errorf("%.20q: %d readings, %+v, %d left", c.values, len(readings), d, left)
		}
	}
}
