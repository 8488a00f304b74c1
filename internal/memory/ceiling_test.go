package memory

import (
	"flag"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var seeds = flag.Int("seeds", 2, "how many seeds each scene is run with")

const (
	mib   = 1 << 20
	limit = 512 * mib
)

// A load is a kind of request. It allocates after lag, and holds until it ends.
type load struct {
	pool           int
	perSecond      func(at time.Duration) float64
	holds, garbage float64
	lag, lasts     time.Duration

	served, refused int
	lastRefusal     time.Duration
}

func steady(rate float64) func(time.Duration) float64 {
	return func(time.Duration) float64 { return rate }
}

func heavy() *load { return &load{perSecond: steady(250), holds: 20 * mib, lasts: time.Second} }

func light() *load {
	return &load{perSecond: steady(1000), holds: 16 << 10, lasts: 50 * time.Millisecond}
}

// A process has a heap, and a collector that is paced as Go's is.
type process struct {
	reading
	cache                    func(at time.Duration) float64
	cached, kept, heap, peak float64
}

func underGoLimit() *process { return &process{reading: reading{goLimit: limit, growth: 1}} }
func underCgroup() *process  { return &process{reading: reading{cgroupLimit: limit, growth: 1}} }

func (p *process) allocate(kept, garbage float64) {
	p.kept += kept
	p.heap += kept + garbage
	p.allocated += kept + garbage
	p.peak = max(p.peak, p.heap)
	goal := max(p.live*(1+p.growth), 4*mib)
	if p.goLimit != 0 {
		goal = min(goal, 0.95*p.goLimit)
	}
	if p.heap >= goal {
		p.live, p.heap = p.kept, p.kept
		p.collections++
	}
}

// run offers the loads for a minute. What does not fit is refused.
func (p *process) run(seed uint64, loads ...*load) {
	type request struct {
		*load
		allocates, ends time.Duration
	}
	var (
		random   = rand.New(rand.NewPCG(seed, 1))
		pools    [2]Ceiling
		inFlight [2]int
		requests []request
	)
	for i := range pools {
		pools[i].read = func() reading { return p.reading }
	}
	for at := time.Duration(0); at < time.Minute; at += time.Millisecond {
		if p.cache != nil {
			p.allocate(p.cache(at)-p.cached, 0)
			p.cached = p.cache(at)
		}
		for _, l := range loads {
			for due := random.ExpFloat64(); due < l.perSecond(at)/1000; due += random.ExpFloat64() {
				if inFlight[l.pool] >= pools[l.pool].Slots(inFlight[l.pool], int64(at)) {
					l.refused++
					l.lastRefusal = at
					continue
				}
				inFlight[l.pool]++
				requests = append(requests, request{l, at + l.lag, at + l.lasts})
			}
		}
		requests = slices.DeleteFunc(requests, func(r request) bool {
			if at == r.allocates {
				p.allocate(r.holds, r.garbage)
			}
			if at == r.ends {
				p.kept -= r.holds
				r.served++
				inFlight[r.pool]--
				pools[r.pool].Slots(inFlight[r.pool], int64(at))
			}
			return at == r.ends
		})
	}
}

func TestHeavyRequestsStayWithinTheLimitAndAreServed(t *testing.T) {
	scenes := map[string]func(p *process, l *load) (others []*load){
		"from the start":  func(*process, *load) []*load { return nil },
		"allocating late": func(_ *process, l *load) []*load { l.lag = 15 * time.Millisecond; return nil },
		"many and small":  func(_ *process, l *load) []*load { l.holds, l.perSecond = 2*mib, steady(2500); return nil },
		"long":            func(_ *process, l *load) []*load { l.lasts, l.perSecond = 15*time.Second, steady(17); return nil },
		"rising slowly": func(_ *process, l *load) []*load {
			l.perSecond = func(at time.Duration) float64 { return at.Seconds() }
			return nil
		},
		"beside a cache":    func(p *process, _ *load) []*load { p.cache = steady(60 * mib); return nil },
		"beside quick ones": func(*process, *load) []*load { l := light(); l.lasts = time.Millisecond; return []*load{l} },
		"in two pools":      func(*process, *load) []*load { l := heavy(); l.pool = 1; return []*load{l} },
	}
	// A collector that does not know the limit lets the heap double between samples,
	// so in these the cost can be learnt too late. They need GOMEMLIMIT to be safe.
	overshoots := []string{"allocating late", "beside a cache"}
	for name, change := range scenes {
		for kind, start := range map[string]func() *process{"GOMEMLIMIT": underGoLimit, "cgroup": underCgroup} {
			for seed := range uint64(*seeds) {
				p, l := start(), heavy()
				loads := append(change(p, l), l)
				p.run(seed, loads...)
				held := 0.0
				for _, l := range loads {
					held += float64(l.served) * l.holds * l.lasts.Minutes()
				}
				// Requests this large get minShare, less what is unfinished at the end.
				// An allocation that sets off a collection is made before it.
				most := limit + p.goLimit/limit*l.holds
				if kind == "cgroup" && slices.Contains(overshoots, name) {
					most = 1.3 * limit
				}
				if p.peak > most || held < (p.maxLive()-p.cached)/4 {
					t.Errorf("%s, %s, seed %d: a peak of %.0f MiB, and requests held %.0f on average", name, kind, seed, p.peak/mib, held/mib)
				}
			}
		}
	}
}

func TestACacheAndGarbageRefuseNothing(t *testing.T) {
	for name, cache := range map[string]func(time.Duration) float64{
		"none":    nil,
		"steady":  steady(0.9 * limit),
		"filling": func(at time.Duration) float64 { return 0.9 * limit * min(at.Seconds()/40, 1) },
		"loaded":  func(at time.Duration) float64 { return 0.9 * limit * min(max(at.Seconds()-10, 0)/2, 1) },
	} {
		for _, garbage := range []float64{0, 2 * mib} {
			for seed := range uint64(*seeds) {
				p, l := underGoLimit(), light()
				p.cache, l.garbage = cache, garbage
				p.run(seed, l)
				if l.refused > 0 {
					t.Errorf("cache %s, garbage %.0f, seed %d: %d refused", name, garbage, seed, l.refused)
				}
			}
		}
	}
}

// Both pools fill at once, so the light one can at first take the other's memory for its own.
func TestALightPoolRecoversBesideAHeavyOne(t *testing.T) {
	for seed := range uint64(*seeds) {
		l := light()
		l.pool = 1
		underGoLimit().run(seed, heavy(), l)
		if l.lastRefusal > 45*time.Second {
			t.Errorf("seed %d: %d refused, the last at %v", seed, l.refused, l.lastRefusal)
		}
	}
}

func TestTheCeilingLiftsAfterTheHeavyRequests(t *testing.T) {
	h, l := heavy(), light()
	h.perSecond = func(at time.Duration) float64 { return 250 * float64(1-min(at/(10*time.Second), 1)) }
	l.perSecond = func(at time.Duration) float64 { return 1000 * float64(min(at/(25*time.Second), 1)) }
	underGoLimit().run(1, h, l)
	if h.refused == 0 || l.refused > 0 {
		t.Errorf("%d heavy and %d light requests were refused", h.refused, l.refused)
	}
}

func TestALeakDoesNotStopTheServer(t *testing.T) {
	p, l := underGoLimit(), heavy()
	p.cache = func(at time.Duration) float64 { return at.Seconds() * 50 * mib }
	p.run(1, l)
	if l.served < 59*minSlots {
		t.Errorf("%d served", l.served)
	}
}

func TestNoLimitIsNoConcern(t *testing.T) {
	c := Ceiling{read: func() reading { return reading{live: limit} }}
	if slots := c.Slots(1000, 0); slots != math.MaxInt {
		t.Errorf("%d slots", slots)
	}
}

func BenchmarkSlots(b *testing.B) {
	var c Ceiling
	for i := int64(0); b.Loop(); i++ {
		c.Slots(10, i)
	}
}

func BenchmarkLook(b *testing.B) {
	var c Ceiling
	for b.Loop() {
		c.look(10, 0)
	}
}
