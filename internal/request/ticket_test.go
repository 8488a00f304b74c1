package request_test

import (
	"testing"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/request"
	kit "github.com/weir/weir/internal/testkit/testengine"
)

func admit(t *testing.T, s *engine.Snapshot) (request.Ticket, bool) {
	ticket, d := request.Admit(t.Context(), s, &engine.Input{Addr: kit.Client}, nil)
	return ticket, d.Admitted()
}

func TestARequestThatHoldsNothingGetsNoTicket(t *testing.T) {
	s := kit.New(t, kit.Hourly("address", kit.ByAddress, 10))
	if ticket, ok := admit(t, s); !ok || ticket != (request.Ticket{}) || s.Route("").Outcomes(engine.OK) != 1 {
		t.Errorf("%+v, admitted: %v", ticket, ok)
	}
}

func TestATicketThatIsDoneCannotReachALaterRequest(t *testing.T) {
	s := kit.New(t, kit.AtOnce("slot", kit.ByAddress, 1), kit.Hourly("tenant", kit.ByTenant, 10))
	old, _ := admit(t, s)
	old.Done()
	live, _ := admit(t, s)
	defer live.Done()
	old.Release()
	old.Done()
	if _, ok := admit(t, s); ok {
		t.Error("it freed the later request's slot")
	}
	if d := old.Identify(kit.Acme); d.Reason != engine.Unavailable || kit.Left(t, s, "tenant") != 10 {
		t.Errorf("Identify: %+v", d)
	}
}

func TestAnIdentityIsChargedOnceAndCanBeRefunded(t *testing.T) {
	s := kit.New(t, kit.Hourly("address", kit.ByAddress, 10), kit.Hourly("tenant", kit.ByTenant, 10))
	ticket, _ := admit(t, s)
	defer ticket.Done()
	ticket.Identify(kit.Acme)
	ticket.Identify(kit.Acme)
	charged := kit.Left(t, s, "tenant")
	ticket.Refund()
	if tenant, address := kit.Left(t, s, "tenant"), kit.Left(t, s, "address"); charged != 9 || tenant != 10 || address != 9 {
		t.Errorf("the tenant had %d left and then %d, and the address has %d", charged, tenant, address)
	}
}

func TestAnEstimateIsSettledOnceEvenAfterDone(t *testing.T) {
	tokens := kit.Hourly("tokens", kit.ByAddress, 1000)
	tokens.Unit = "tokens"
	s := kit.New(t, tokens)
	ticket, _ := admit(t, s)
	ticket.Spend("tokens", 300)
	ticket.Done()
	ticket.Settle("tokens", 70)
	ticket.Settle("tokens", 500)
	if left := kit.Left(t, s, "tokens"); left != 930 {
		t.Errorf("%d left, want 930", left)
	}
}

func TestARequestIsCountedUnderExactlyOneFate(t *testing.T) {
	s := kit.New(t, kit.Hourly("tenant", kit.ByTenant, 1))
	for range 2 {
		ticket, _ := admit(t, s)
		ticket.Identify(kit.Acme)
		ticket.Report(engine.ClientError)
		ticket.Done()
	}
	rt := s.Route("")
	if got := [...]uint64{rt.Outcomes(engine.OK), rt.Outcomes(engine.ClientError), rt.Refusals(engine.RateLimited, false), uint64(rt.InFlight())}; got != [...]uint64{0, 1, 1, 0} {
		t.Errorf("OK, client errors, refusals and in flight: %v", got)
	}
}

func TestAGuardMayRefuseForAnyReasonOfItsOwn(t *testing.T) {
	s := kit.New(t, kit.AtOnce("slot", kit.ByAddress, 1))
	for reason := engine.Reason(1); reason < engine.Reasons; reason++ {
		ticket, ok := admit(t, s)
		if d := ticket.Refuse(reason); !ok || d.Reason != reason {
			t.Errorf("%v: %+v, admitted: %v", reason, d, ok)
		}
		ticket.Done()
	}
}
