// Package testengine makes engines for the tests of the packages around them.
package testengine

import (
	"log/slog"
	"net/netip"
	"testing"
	"time"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/plan"
	"github.com/weir/weir/internal/seclog"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// Some keys, and a client.
var (
	ByAddress = plan.Key{IPv4: 32, IPv6: 64}
	ByTenant  = plan.Key{Identity: "tenant"}
	Client    = netip.MustParseAddr("192.0.2.1")
	Acme      = []keying.Identity{keying.Secret("tenant", "acme")}
)

// Hourly returns a limit of n in an hour.
func Hourly(name string, key plan.Key, n int) *plan.Limit {
	return &plan.Limit{Name: name, Key: key, Terms: tracker.Terms{Window: tracker.Rate{Count: n, Per: time.Hour}}}
}

// AtOnce returns a limit of n requests in flight.
func AtOnce(name string, key plan.Key, n int) *plan.Limit {
	return &plan.Limit{Name: name, Key: key, Terms: tracker.Terms{Concurrency: n}}
}

// New returns a new engine's snapshot of some guard-wide limits.
func New(t testing.TB, limits ...*plan.Limit) *engine.Snapshot {
	t.Helper()
	var faults fault.List
	p := plan.Compile(plan.Policy{Keys: budget.Keys{Max: 1000}, Limits: limits}, &faults)
	if err := faults.Err(); err != nil {
		t.Fatal(err)
	}
	e := &engine.Engine{Clock: clock.New(nil), Log: seclog.Log{To: slog.New(slog.DiscardHandler)}}
	return e.Install(p)
}

// Left returns what Client, as Acme, has left of a limit.
func Left(t testing.TB, s *engine.Snapshot, limit string) int {
	t.Helper()
	q, err := s.Engine().Peek(s.Limit(limit), Client, Acme)
	if err != nil {
		t.Fatal(err)
	}
	return q.Remaining
}
