package property

import (
	"log/slog"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/testkit/faketime"
	"github.com/weir/weir/keying"
)

// While time stands still, every kind is a plain sum.
func TestUnitsAgreeWithASum(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		day := budget.Rate{Count: 100, Per: 24 * time.Hour}
		l := rapid.SampledFrom([]admission.Limit{
			{Rate: day}, {Window: day, Kind: admission.Fixed}, {Window: day, Kind: admission.Sliding}, {Window: day, Kind: admission.Calendar},
		}).Draw(rt, "limit")
		l.Name, l.By, l.Unit = "tokens", admission.ByIdentity("org"), "tokens"
		gate, err := admission.New(admission.Policy{Limits: []admission.Limit{l}, NoDefaults: true, StateFile: admission.NoStateFile},
			admission.WithClock(new(faketime.Clock).Now), admission.WithLogger(slog.New(slog.DiscardHandler)))
		if err != nil {
			rt.Fatal(err)
		}
		var tickets [6]admission.Ticket
		var estimates [6]int
		var settled, refused [6]bool
		for i := range tickets {
			var d admission.Decision
			tickets[i], d = gate.Admit(admission.Request{Addr: client, Keep: true})
			if !d.Admitted() || !tickets[i].Identify(keying.ID("org", "acme")).Admitted() {
				rt.Fatalf("request %d was refused before it spent anything", i)
			}
		}
		spent := 0
		for range 30 {
			i, n := rapid.IntRange(0, 5).Draw(rt, "request"), rapid.IntRange(0, 60).Draw(rt, "amount")
			if refused[i] || rapid.Bool().Draw(rt, "settle") {
				if tickets[i].Settle("tokens", n); !settled[i] {
					spent, estimates[i], settled[i] = spent+n-estimates[i], 0, true
				}
				continue
			}
			got := tickets[i].Spend("tokens", n).Admitted()
			if got != (spent+max(n, 1) <= 100) {
				rt.Fatalf("spending %d after %d: admitted = %v", n, spent, got)
			}
			if refused[i] = !got; got {
				spent, estimates[i], settled[i] = spent+n, estimates[i]+n, false
			}
		}
	})
}
