package testload

import (
	"cmp"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"
)

// A Scene is a server and its traffic. The server finishes all the work that reaches
// it, even if the client has gone. Times are in units of S, the mean service time.
type Scene struct {
	S        time.Duration
	Workers  int     // 0 for no bottleneck
	Length   float64 // how long requests are sent for
	Patience float64 // how long a client waits before it hangs up
	Order    Order   // InOrder if empty

	flows   []*Flow
	calls   []*Call
	backend *Backend
}

// A Flow is Poisson traffic of one kind.
type Flow struct {
	Path    string
	Rate    func(at float64) float64 // requests in each S
	From    Clients
	Work    Work
	Workers int // if not 0, it has a pool of its own
	Retries int
	Handle  func(r *http.Request, work func()) // as in a Call
	Edit    func(c *Call)                      // unless nil, it has the last word on each call

	Start, Stop float64 // when it is sent; a Stop of 0 is the end of the scene

	scene *Scene
	calls []*Call
}

// Add adds a flow of so many requests in each S. A worker can do one.
func (s *Scene) Add(rate float64, from Clients) *Flow {
	f := &Flow{Path: "/", Rate: func(float64) float64 { return rate }, From: from, Work: Even, scene: s}
	s.flows = append(s.flows, f)
	return f
}

func (s *Scene) duration(t float64) time.Duration { return time.Duration(t * float64(s.S)) }

func (s *Scene) newBackend(workers int) *Backend {
	return &Backend{Workers: workers, Order: cmp.Or(s.Order, InOrder)}
}

// Run plays the scene. The seed decides the arrivals and their work.
func (s *Scene) Run(guard Middleware, seed uint64) {
	s.backend = s.newBackend(s.Workers)
	for i, f := range s.flows {
		backend, random := s.backend, rand.New(rand.NewPCG(seed, uint64(i)))
		if f.Workers > 0 {
			backend = s.newBackend(f.Workers)
		}
		for at := f.Start + random.ExpFloat64()/f.Rate(f.Start); at < cmp.Or(f.Stop, s.Length); at += random.ExpFloat64() / f.Rate(at) {
			c := &Call{
				Sent: s.duration(at), Work: s.duration(f.Work(random, at)), Patience: s.duration(s.Patience),
				Path: f.Path, From: f.From(random), Backend: backend, Retries: f.Retries, Handle: f.Handle,
			}
			if f.Edit != nil {
				f.Edit(c)
			}
			f.calls = append(f.calls, c)
		}
		s.calls = append(s.calls, f.calls...)
	}
	Play(s.calls, guard, seed)
}

// Goodput returns the part of the workers' time in a span that went into answers
// in time. It leaves out flows that have a pool of their own.
func (s *Scene) Goodput(from, to float64) float64 {
	return goodput(s.calls, s.backend, Span{s.duration(from), s.duration(to)})
}

// Served returns the part of the requests sent in a span that were answered in
// time, and the 99th percentile of their latency, which is NaN if none was.
func (f *Flow) Served(from, to float64) (part, p99 float64) {
	var latencies []time.Duration
	sent, span := 0, Span{f.scene.duration(from), f.scene.duration(to)}
	for _, c := range f.calls {
		if !span.has(c.Sent) {
			continue
		}
		sent++
		if c.Answered > 0 {
			latencies = append(latencies, c.Answered-c.Sent)
		}
	}
	if len(latencies) == 0 {
		return 0, math.NaN()
	}
	slices.Sort(latencies)
	return float64(len(latencies)) / float64(sent), float64(latencies[len(latencies)*99/100]) / float64(f.scene.S)
}
