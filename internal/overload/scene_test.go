package overload

import (
	"container/heap"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/weir/weir/internal/endpoint"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// A scene is a server behind an auto pool, simulated event by event. Times are
// in units of S, the mean service time.
type scene struct {
	s        time.Duration
	workers  int // 0 for no bottleneck
	length   float64
	patience float64 // of clients
	service  func(r *rand.Rand, at float64) float64
	flows    []*flow
	aborts   bool    // the server drops work whose client has gone
	proxied  bool    // the slot comes free when the client goes, but the work goes on
	barging  float64 // how often a worker that comes free goes to the newest request
	trace    func(at float64, p *Pool)

	random *rand.Rand
	pool   Pool
	events events
	now    float64
	queue  []*job // inside the server
	idle   int
	line   map[*Waiter]*job
	called []*Waiter
}

// A flow is open-loop traffic of one kind.
type flow struct {
	rate    func(at float64) float64 // for each S
	from    func(r *rand.Rand) netip.Addr
	class   Class
	name    string // of its endpoint
	retries bool
	service func(r *rand.Rand, at float64) float64 // in place of the scene's
	bypass  bool                                   // it needs no worker

	jobs []*job
}

type job struct {
	flow           *flow
	caller         Caller
	slot           Slot
	sent, answered float64 // answered is 0 unless in time
	work           float64
	released       bool
}

type event struct {
	at float64
	do func()
}

type events []event

func (e events) Len() int           { return len(e) }
func (e events) Less(i, j int) bool { return e[i].at < e[j].at }
func (e events) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)        { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func (s *scene) after(d float64, do func()) { heap.Push(&s.events, event{s.now + d, do}) }

func (s *scene) clock() int64 { return int64((s.now + 1) * float64(s.s)) }

func (s *scene) run(seed uint64) *scene {
	s.random, s.idle, s.line = rand.New(rand.NewPCG(seed, 7)), s.workers, map[*Waiter]*job{}
	s.pool.Configure(Terms{Auto: true, Min: 1, Max: 4096, AutoWait: true, MaxWaiting: 4096, Reserve: tracker.Reserve{}})
	s.pool.usage.age(0, 0)
	hash := rand.New(rand.NewPCG(seed, 8))
	s.pool.usage.seed = tracker.Seed{hash.Uint64(), hash.Uint64(), hash.Uint64(), hash.Uint64()}
	s.pool.onCall = func(w *Waiter) { s.called = append(s.called, w) }
	for _, f := range s.flows {
		s.send(f)
	}
	for len(s.events) > 0 {
		e := heap.Pop(&s.events).(event)
		s.now = e.at
		e.do()
		s.startCalled()
		if s.trace != nil {
			s.trace(s.now, &s.pool)
		}
	}
	return s
}

func (s *scene) send(f *flow) {
	s.after(s.random.ExpFloat64()/f.rate(s.now), func() {
		if s.now < s.length {
			s.arrive(f, f.from(s.random), 0)
			s.send(f)
		}
	})
}

func (s *scene) arrive(f *flow, from netip.Addr, tries int) {
	j := &job{flow: f, sent: s.now, caller: ByNetwork(keying.Host(from))}
	j.caller.Class, f.jobs = f.class, append(f.jobs, j)
	s.pool.Lock()
	j.caller.Endpoint = s.pool.Find(&endpoint.Request{Name: f.name}, keying.Host(from), s.clock())
	room := s.pool.HasRoom(&j.caller, false, s.clock())
	if room {
		j.slot = s.pool.Take(&j.caller, nil, s.clock())
	}
	s.pool.Unlock()
	if room {
		s.start(j)
		return
	}
	refuse := func() {
		if s.pool.Refuse(j.caller.Endpoint, s.clock()); f.retries && tries < 2 {
			s.arrive(f, from, tries+1)
		}
	}
	w, patience := s.pool.Join(&j.caller, math.MaxInt64, s.clock())
	if w == nil {
		refuse()
		return
	}
	s.line[w] = j
	s.after(min(float64(patience)/float64(s.s), s.patience), func() {
		if s.line[w] != nil {
			delete(s.line, w)
			s.pool.Leave(w)
			refuse()
		}
	})
}

// startCalled does what the goroutines of the waiters would.
func (s *scene) startCalled() {
	for len(s.called) > 0 {
		w := s.called[0]
		s.called = s.called[1:]
		if w.State() == Dismissed {
			delete(s.line, w)
		}
		if j := s.line[w]; j != nil {
			delete(s.line, w)
			j.slot = s.pool.Take(&j.caller, w, s.clock())
			s.start(j)
		}
	}
}

func (s *scene) start(j *job) {
	service := s.service
	if j.flow.service != nil {
		service = j.flow.service
	}
	if j.work = service(s.random, s.now); s.proxied {
		s.after(j.sent+s.patience-s.now, func() { s.release(j, Failed) })
	}
	switch {
	case s.workers == 0 || j.flow.bypass:
		s.after(j.work, func() { s.end(j) })
	case s.idle > 0:
		s.idle--
		s.work(j)
	default:
		s.queue = append(s.queue, j)
		if s.aborts {
			s.after(j.sent+s.patience-s.now, func() {
				if i := slices.Index(s.queue, j); i >= 0 {
					s.queue = slices.Delete(s.queue, i, i+1)
					s.release(j, Failed)
				}
			})
		}
	}
}

func (s *scene) work(j *job) {
	s.after(j.work, func() {
		if s.end(j); len(s.queue) == 0 {
			s.idle++
			return
		}
		next, rest := s.queue[0], s.queue[1:]
		if last := len(s.queue) - 1; s.barging > 0 && s.random.Float64() < s.barging {
			next, rest = s.queue[last], s.queue[:last]
		}
		s.queue = rest
		s.work(next)
	})
}

func (s *scene) end(j *job) {
	end := Failed
	if s.now-j.sent <= s.patience {
		j.answered, end = s.now, Served
	}
	s.release(j, end)
}

func (s *scene) release(j *job, end End) {
	if !j.released {
		j.released = true
		s.pool.Release(j.slot, &j.caller, end, s.clock())
	}
}

// goodput returns the part of the workers' time in a span that went into answers in time.
func (s *scene) goodput(from, to float64) (useful float64) {
	for _, f := range s.flows {
		for _, j := range f.jobs {
			if j.answered > from && !f.bypass {
				useful += max(min(j.answered, to)-max(j.answered-j.work, from), 0)
			}
		}
	}
	return useful / (to - from) / float64(s.workers)
}

// served returns the part of the requests sent in a span that were answered in
// time, and the 99th percentile of their latency.
func (f *flow) served(from, to float64) (part, p99 float64) {
	var latencies []float64
	sent := 0
	for _, j := range f.jobs {
		if j.sent >= from && j.sent < to {
			if sent++; j.answered > 0 {
				latencies = append(latencies, j.answered-j.sent)
			}
		}
	}
	if len(latencies) == 0 {
		return 0, math.Inf(1)
	}
	slices.Sort(latencies)
	return float64(len(latencies)) / float64(sent), latencies[len(latencies)*99/100]
}

func steady(rate float64) func(float64) float64 { return func(float64) float64 { return rate } }

// clients returns n addresses, each in a network of its own.
func clients(first byte, n int) func(*rand.Rand) netip.Addr {
	return func(r *rand.Rand) netip.Addr {
		i := r.IntN(n)
		return netip.AddrFrom4([4]byte{first, byte(i >> 8), byte(i), 1})
	}
}

// Service times, each with a mean of 1.
func even(r *rand.Rand, _ float64) float64        { return 0.5 + r.Float64() }
func exponential(r *rand.Rand, _ float64) float64 { return r.ExpFloat64() }
func constant(*rand.Rand, float64) float64        { return 1 }
func spread(r *rand.Rand, _ float64) float64      { return 0.0025 + 1.995*r.Float64() }
func heavyTail(r *rand.Rand, _ float64) float64   { return math.Exp(1.2*r.NormFloat64() - 0.72) }

func fastAndSlow(r *rand.Rand, at float64) float64 {
	if r.IntN(10) == 0 {
		return 8.2 * even(r, at)
	}
	return 0.2 * even(r, at)
}
