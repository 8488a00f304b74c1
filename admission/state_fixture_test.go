package admission_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/testkit/faketime"
	"github.com/weir/weir/keying"
)

func fixtureLimits() []admission.Limit {
	hourly := budget.Rate{Count: 70, Per: time.Hour}
	return []admission.Limit{
		monthly(50),
		{Name: "rate", By: admission.ByNetwork, Rate: hourly},
		{Name: "sliding", By: admission.ByIdentity("key"), Window: hourly, Kind: admission.Sliding},
		{Name: "global", By: admission.ByGlobal, Window: hourly},
		{Name: "ban", By: admission.ByIdentity("user"), Rate: budget.PerSecond(1), Ban: 5 * time.Hour},
		{Name: "overflow", By: admission.ByIdentity("crowd"), Window: hourly, MaxKeys: 1},
	}
}

// The fixture was saved at minute 20 of the fake clock. At minute 0, client 1 made 10 requests with
// the key, one as each of a crowd of three, and two as the user. At minute 20 it made 20 with the key.
func TestVersion1OfTheStateFileOpensWhole(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.state")
	noError(t, err)
	p := &process{rig: &rig{t: t}, path: filepath.Join(t.TempDir(), "state"), wall: new(faketime.Clock)}
	noError(t, os.WriteFile(p.path, data, 0o600))
	p.wall.Advance(21 * time.Minute)
	p.begin(fixtureLimits()...)

	left := func(limit string, ids ...keying.Identity) string {
		q, err := p.Peek(limit, nthClient(1).Addr, ids...)
		noError(t, err)
		return fmt.Sprint(q.Remaining, " until ", q.Reset.Round(time.Second))
	}
	want(t, "monthly", left("monthly"), "15 until 525h52m20s")
	want(t, "rate", left("rate"), "51 until 16m9s")
	want(t, "global", left("global"), "35 until 39m0s")
	want(t, "ban", left("ban", keying.ID("user", "mallory")), "0 until 4h39m0s")
	want(t, "overflow", left("overflow", keying.ID("crowd", "2")), "69 until 39m0s")
	want(t, "sliding", left("sliding", keying.Secret("key", "k")), "40 until 59m0s")
	p.wall.Advance(39 * time.Minute)
	want(t, "sliding, later", left("sliding", keying.Secret("key", "k")), "50 until 20m0s")

	want(t, "lists", fmt.Sprint(p.Lists()), "{[10.0.0.0/8] [198.51.100.0/24 2001:db8::/32]}")
	want(t, "shadowed", fmt.Sprint(p.Shadowed(""), p.Shadowed("rate"), p.Shadowed("ban")), "true true false")
	want(t, "brake", fmt.Sprint(p.Brake().Status()), "[{ drain ana deploy 2001-09-09 02:06:40 +0000 UTC 2} {acme stop-now bo spend 2001-09-09 02:06:40 +0000 UTC 1}]")
	want(t, "trail", len(p.Brake().Audit()), 2)
}
