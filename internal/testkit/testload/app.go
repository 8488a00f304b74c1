package testload

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"
)

// An App is an application drawn from a seed: endpoints behind one handler, and the
// back ends that they use. Its usual traffic keeps each back end 30 to 60% busy.
//
// It has 2 to 6 endpoints, or sometimes over 100, with work of 1 ms to 4 s: even,
// log-normal or hit-or-miss. They use one or two back ends of 4 to 24 workers (in order,
// database/sql's pool, or time-shared), or none. Clients wait for 3 s, or ten service times.
//
// It runs healthy from a cold start, with one surprise: a burst, more traffic, a step in
// latency, a stall, one quick first request, an impatient client or invented paths. Then
// one endpoint, or all traffic, comes at 1.5 to 10 times the capacity. The first 10 s of
// that, or ten service times if longer, are scored apart. A bystander shares nothing with
// the overload, and a light endpoint asks for under half an even share of an overloaded
// back end.
type App struct {
	seed      uint64
	endpoints []*appEndpoint
	backends  []*Backend
	slowest   time.Duration // the longest mean work of an endpoint

	flooded  *appEndpoint // nil if the overload is of all traffic
	load     float64      // over capacity
	born     bool         // the overload begins with the first request
	surprise surprise     // of the healthy run
}

type appEndpoint struct {
	path    string   // with {id} and {name}
	backend *Backend // with no Workers if it has no bottleneck
	work    time.Duration
	spread  Work
	hits    float64 // the part of its calls that a cache answers
	rate    float64 // its usual calls a second
}

const (
	hitTime   = 500 * time.Microsecond
	mostCalls = 60_000 // of an overload, so that a draw plays in about a second
)

// slots returns how many workers e keeps busy at some rate.
func (e *appEndpoint) slots(rate float64) float64 { return rate * (1 - e.hits) * e.work.Seconds() }

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func logUniform(r *rand.Rand, least, most float64) float64 {
	return least * math.Pow(most/least, r.Float64())
}

// logNormal has a mean of about 1, and is cut at 5 so that a patient client can be served.
func logNormal(r *rand.Rand, _ float64) float64 { return min(math.Exp(0.8*r.NormFloat64()-0.3), 5) }

// NewApp draws an application. One whose overload would take too long to play is drawn
// again, so the flooded work is seldom under 10 ms.
func NewApp(seed uint64) *App {
	r := rand.New(rand.NewPCG(seed, 0))
	many, all, load := r.IntN(10) == 0, r.IntN(3) == 0, logUniform(r, 1.5, 10)
	for {
		a := &App{seed: seed, load: load, born: r.IntN(5) == 0, surprise: pick(r, surprises...)}
		a.drawEndpoints(r, many)
		a.drawRates(r)
		if !all {
			a.flooded = a.endpoints[0]
		}
		var calls float64
		for _, e := range a.endpoints {
			calls += a.overloadRate(e) * (a.settling() + a.counted()).Seconds()
		}
		if calls < mostCalls {
			return a
		}
	}
}

func (a *App) drawEndpoints(r *rand.Rand, many bool) {
	for range 1 + r.IntN(2) {
		a.backends = append(a.backends, &Backend{Workers: 4 + r.IntN(21), Order: pick(r, InOrder, SQLPool, TimeShared), Cancels: r.IntN(2) == 0})
	}
	n, quickest, slowest := 2+r.IntN(5), 0.001, 4.0
	if many {
		n, slowest = 101+r.IntN(30), logUniform(r, 0.05, 2)
		quickest = slowest / 30
	}
	for i := range n {
		e := &appEndpoint{
			path:    fmt.Sprintf(pick(r, "/%s", "/api/%s/{id}", "/u/{name}/%s", "/%s/{id}/items"), word(i)),
			backend: &Backend{Cancels: r.IntN(2) == 0},
			work:    time.Duration(logUniform(r, quickest, slowest) * float64(time.Second)),
			spread:  pick[Work](r, Even, logNormal),
		}
		if r.IntN(4) == 0 && e.work > 10*hitTime {
			e.hits = 0.5 + 0.4*r.Float64()
		}
		if i < len(a.backends) {
			e.backend = a.backends[i]
		} else if r.IntN(3) > 0 {
			e.backend = pick(r, a.backends...)
		}
		a.endpoints, a.slowest = append(a.endpoints, e), max(a.slowest, e.work)
	}
}

// word returns the ith of many made-up words.
func word(i int) string {
	syllables := strings.Fields("ba de fi go ku la me ni po ru sa te")
	return syllables[i%12] + syllables[i/12%12] + syllables[i/144%12] + "s"
}

// drawRates gives each endpoint a modest rate, and then raises those of each back end
// in proportion to their work, until it is as busy as it should be.
func (a *App) drawRates(r *rand.Rand) {
	busy, most := 0.3+0.3*r.Float64(), 3000/a.counted().Seconds()/float64(len(a.endpoints))
	for _, e := range a.endpoints {
		e.rate = min(logUniform(r, most/30, most), 60/e.slots(1)/float64(len(a.endpoints)))
	}
	for _, b := range a.backends {
		var used, weights float64
		for _, e := range a.on(b) {
			used += e.slots(e.rate)
			weights += e.slots(1) * e.slots(1)
		}
		wanted := busy * float64(b.Workers)
		for _, e := range a.on(b) {
			if used > wanted {
				e.rate *= wanted / used
			} else {
				e.rate += (wanted - used) * e.slots(1) / weights
			}
		}
	}
}

func (a *App) on(b *Backend) (users []*appEndpoint) {
	for _, e := range a.endpoints {
		if e.backend == b {
			users = append(users, e)
		}
	}
	return users
}

// usualLoad returns the part of a back end that its usual traffic keeps busy.
func (a *App) usualLoad(b *Backend) (load float64) {
	for _, e := range a.on(b) {
		load += e.slots(e.rate) / float64(b.Workers)
	}
	return load
}

func (a *App) overloadRate(e *appEndpoint) float64 {
	switch first := a.backends[0]; a.flooded {
	case nil:
		return e.rate * a.load / a.usualLoad(first)
	case e:
		return e.rate + (a.load-a.usualLoad(first))*float64(first.Workers)/e.slots(1)
	}
	return e.rate
}

// patience is 3 s, or ten service times of the slowest work that e may queue behind.
func (a *App) patience(e *appEndpoint) time.Duration {
	patience := 3 * time.Second
	for _, other := range a.on(e.backend) {
		patience = max(patience, 10*other.work)
	}
	return patience
}

func (a *App) settling() time.Duration { return max(10*time.Second, 10*a.slowest) }
func (a *App) counted() time.Duration  { return max(10*time.Second, 50*a.slowest) }

var appClients = Networks(11, 5000)

// call draws one of e's requests.
func (a *App) call(r *rand.Rand, e *appEndpoint, at time.Duration) *Call {
	c := &Call{Sent: at, Patience: a.patience(e), Path: e.path, From: appClients(r), Backend: e.backend}
	if strings.Contains(c.Path, "{id}") {
		c.Path = strings.Replace(c.Path, "{id}", fmt.Sprint(r.IntN(1_000_000)), 1)
	} else if strings.Contains(c.Path, "{name}") { // a few names are popular
		c.Path = strings.Replace(c.Path, "{name}", "mc"+word(int(logUniform(r, 1, 1728))), 1)
	}
	c.Work = time.Duration(e.spread(r, 0) * float64(e.work))
	if r.Float64() < e.hits {
		c.Work, c.Backend = hitTime, noBackend
	}
	return c
}

var noBackend = new(Backend)

// traffic draws Poisson calls to e.
func (a *App) traffic(r *rand.Rand, e *appEndpoint, rate float64, s Span) (calls []*Call) {
	gap := func() time.Duration { return time.Duration(r.ExpFloat64() / rate * float64(time.Second)) }
	for at := s.From + gap(); at < s.To; at += gap() {
		calls = append(calls, a.call(r, e, at))
	}
	return calls
}

// String describes the application, for the report of a failure.
func (a *App) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "seed %d: load %.1f, all traffic %v, born overloaded %v, surprise %q, %d endpoints", a.seed, a.load, a.flooded == nil, a.born, a.surprise.name, len(a.endpoints))
	for _, e := range a.endpoints[:min(len(a.endpoints), 6)] {
		fmt.Fprintf(&b, "\n\t%s: %v, hits %.2f, slots %.1f then %.1f, %+v", e.path, e.work.Round(time.Millisecond), e.hits, e.slots(e.rate), e.slots(a.overloadRate(e)), *e.backend)
	}
	return b.String()
}
