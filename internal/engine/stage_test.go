package engine_test

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/overload"
	"github.com/weir/weir/internal/plan"
	kit "github.com/weir/weir/internal/testkit/testengine"
)

// charge runs a first stage.
func charge(ctx context.Context, s *engine.Snapshot, in engine.Input) (*engine.Account, engine.Decision) {
	a, st := new(engine.Account), engine.Stage{Ctx: ctx}
	a.Open(s.Route(""), &in)
	st.First(a, s.Engine().Clock.Now())
	st.Attempt(a.Route.BySource, nil)
	st.Await()
	st.End()
	return a, st.Decision
}

func TestAStageCommitsAllOrNone(t *testing.T) {
	s := kit.New(t, kit.Hourly("wide", kit.ByAddress, 10), kit.Hourly("narrow", kit.ByAddress, 2))
	for i := range 5 {
		if _, d := charge(t.Context(), s, engine.Input{Addr: kit.Client}); d.Admitted() != (i < 2) {
			t.Errorf("request %d: %+v", i, d)
		}
	}
	if left := kit.Left(t, s, "wide"); left != 8 {
		t.Errorf("the limit that did not refuse has %d left, want 8", left)
	}
}

func TestAShadowedLimitStopsNoOther(t *testing.T) {
	shadowed := kit.Hourly("shadowed", kit.ByAddress, 1)
	shadowed.Shadow = true
	s := kit.New(t, shadowed, kit.Hourly("real", kit.ByAddress, 10))
	charge(t.Context(), s, engine.Input{Addr: kit.Client})
	a, d := charge(t.Context(), s, engine.Input{Addr: kit.Client})
	if !d.Shadow || len(a.WouldRefuse()) != 1 || kit.Left(t, s, "real") != 8 {
		t.Errorf("%+v, %+v, %d left", d, a.WouldRefuse(), kit.Left(t, s, "real"))
	}
}

func TestAWaiterHasSpentNothingUntilItIsServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slot := kit.AtOnce("slot", kit.ByAddress, 1)
		slot.Wait, slot.MaxWaiting = time.Minute, 10
		s := kit.New(t, slot, kit.Hourly("hour", kit.ByAddress, 10))
		first, _ := charge(t.Context(), s, engine.Input{Addr: kit.Client})
		go charge(t.Context(), s, engine.Input{Addr: kit.Client})
		synctest.Wait()
		waiting := kit.Left(t, s, "hour")
		first.Close(overload.Served)
		synctest.Wait()
		if served := kit.Left(t, s, "hour"); waiting != 9 || served != 8 {
			t.Errorf("%d left while it waited and %d afterwards, want 9 and 8", waiting, served)
		}
	})
}

func TestADryRunForetellsTheNextDecision(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(1, 2))
		s := kit.New(t, kit.Hourly("address", kit.ByAddress, 7), kit.AtOnce("slots", kit.ByAddress, 2), kit.Hourly("all", plan.Key{}, 20))
		var open []*engine.Account
		reasons := map[engine.Reason]bool{}
		for range 500 {
			in := engine.Input{Addr: netip.AddrFrom4([4]byte{192, 0, 2, byte(r.IntN(4))}), Cost: 1 + r.IntN(8)}
			foretold, _ := s.Route("").DryRun(&in, s.Route("").BySource, nil, nil)
			again, _ := s.Route("").DryRun(&in, s.Route("").BySource, nil, nil)
			a, d := charge(t.Context(), s, in)
			if d != foretold || d != again {
				t.Fatalf("foretold %+v and %+v, but got %+v", foretold, again, d)
			}
			reasons[d.Reason] = true
			if d.Admitted() {
				open = append(open, a)
			}
			if len(open) > 0 && r.IntN(6) == 0 {
				open[0].Close(overload.Served)
				open = open[1:]
			}
			time.Sleep(time.Duration(r.IntN(10)) * time.Minute)
		}
		if len(reasons) != 4 {
			t.Errorf("met only %v", reasons)
		}
	})
}
