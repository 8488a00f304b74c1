package testload

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"
)

// A surprise is something that happens to a healthy application, and may look like
// overload. It edits the usual calls of one endpoint, from a time on. It returns those
// that count, and any more that are sent but cannot or need not be served.
type surprise struct {
	name  string
	apply func(a *App, r *rand.Rand, e *appEndpoint, usual []*Call, s Span) (counted, others []*Call)
}

var surprises = []surprise{
	{"burst", burst}, {"more traffic", moreTraffic}, {"step in latency", step}, {"stall", stall},
	{"quick first request", quickFirst}, {"impatient client", impatient}, {"invented paths", invented},
}

// burst sends up to 600 calls within a second: as many as the spare workers clear in a
// third of their clients' patience.
func burst(a *App, r *rand.Rand, e *appEndpoint, usual []*Call, s Span) (counted, others []*Call) {
	n := 600.0
	if b := e.backend; b.Workers > 0 {
		n = min(n, float64(b.Workers)*(1-a.usualLoad(b))*a.patience(e).Seconds()/3/e.slots(1))
	}
	length := time.Duration(logUniform(r, 0.01, 1) * float64(time.Second))
	return append(usual, a.traffic(r, e, n/length.Seconds(), Span{s.From, s.From + length})...), nil
}

// moreTraffic triples the calls, or raises them until the back end is 75% busy.
func moreTraffic(a *App, r *rand.Rand, e *appEndpoint, usual []*Call, s Span) (counted, others []*Call) {
	more := 2 * e.rate
	if b := e.backend; b.Workers > 0 {
		more = min(more, float64(b.Workers)*(0.75-a.usualLoad(b))/e.slots(1))
	}
	return append(usual, a.traffic(r, e, more, s)...), nil
}

// dependency returns an endpoint that has no bottleneck, to go beside e.
func dependency(e *appEndpoint, work time.Duration) *appEndpoint {
	return &appEndpoint{path: "/remote/{id}", backend: &Backend{Cancels: e.backend.Cancels}, work: work, spread: e.spread, hits: e.hits}
}

// step makes a dependency of 20 ms take up to 5 s.
func step(a *App, r *rand.Rand, e *appEndpoint, usual []*Call, s Span) (counted, others []*Call) {
	rate, slow := logUniform(r, 2, 50), time.Duration(logUniform(r, 0.06, 5)*float64(time.Second))
	after := a.traffic(r, dependency(e, slow), rate, Span{s.From, s.From + max(20*slow, 10*time.Second)})
	for _, c := range after {
		c.Patience = max(c.Patience, 10*slow)
	}
	return slices.Concat(usual, a.traffic(r, dependency(e, 20*time.Millisecond), rate, Span{0, s.From}), after), nil
}

// stall stops a dependency for up to 30 s. The calls count again three service times later.
func stall(a *App, r *rand.Rand, e *appEndpoint, usual []*Call, s Span) (counted, others []*Call) {
	d, stalled := dependency(e, e.work), Span{s.From, s.From + time.Duration(logUniform(r, 0.3, 30)*float64(time.Second))}
	for _, c := range a.traffic(r, d, logUniform(r, 2, 30), Span{0, stalled.To + a.settling()}) {
		c.Stall, c.Patience = stalled, max(c.Patience, 10*d.work)
		if (Span{stalled.From, stalled.To + 3*d.work}).has(c.Sent) {
			others = append(others, c)
		} else {
			usual = append(usual, c)
		}
	}
	return usual, others
}

// quickFirst starts a dependency of up to 10 s with a request of 1 ms.
func quickFirst(a *App, r *rand.Rand, e *appEndpoint, usual []*Call, _ Span) (counted, others []*Call) {
	d := dependency(e, time.Duration(logUniform(r, 0.5, 10)*float64(time.Second)))
	calls := a.traffic(r, d, logUniform(r, 5, 50), Span{0, 10 * d.work})
	for _, c := range calls {
		c.Patience = 10 * d.work
	}
	calls[0].Work = time.Millisecond
	return append(usual, calls...), nil
}

// impatient has one address make 100 slow calls a second to e's path, and hang up on each.
func impatient(a *App, r *rand.Rand, e *appEndpoint, usual []*Call, s Span) (counted, others []*Call) {
	d := dependency(e, time.Duration(logUniform(r, 0.5, 5)*float64(time.Second)))
	d.path, d.hits, d.spread = e.path, 0, Even
	patience := time.Duration(logUniform(r, 0.02, 0.5) * float64(d.work))
	others = a.traffic(r, d, 100, Span{s.From, min(s.To, s.From+30*time.Second)})
	for _, c := range others {
		c.From, c.Patience = netip.AddrFrom4([4]byte{12, 0, 0, 1}), patience
	}
	return usual, others
}

// invented asks for 200 paths a second that do not exist.
func invented(a *App, r *rand.Rand, _ *appEndpoint, usual []*Call, s Span) (counted, others []*Call) {
	missing := &appEndpoint{backend: noBackend, work: hitTime, spread: Even}
	others = a.traffic(r, missing, 200, Span{s.From, min(s.To, s.From+30*time.Second)})
	for _, c := range others {
		c.Path = pick(r, "/", "/api/") + "x" + word(r.IntN(1728)) + word(r.IntN(1728))
	}
	return usual, others
}
