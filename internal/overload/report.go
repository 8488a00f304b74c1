package overload

import (
	"cmp"
	"slices"
	"time"
)

// A Cause says what has run short.
type Cause uint8

// The causes.
const (
	None    Cause = iota
	Latency       // requests queue inside the server
	Memory
)

// An Overload is the state of an auto pool.
type Overload struct {
	Cause             Cause
	Since             int64
	Cap               int
	Latency, Baseline time.Duration // of the strained endpoints

	MemoryUsed, MemoryLimit int64

	Endpoints []EndpointStats // those that have had requests lately, the strained first
}

// EndpointStats describe an endpoint. Two may have the same name.
type EndpointStats struct {
	Name, Route       string
	Strained          bool
	InFlight, Waiting int
	Latency, Baseline time.Duration
	Idle              time.Duration // from its last request to the pool's
	Admitted, Refused uint64
}

// IsQuiet reports whether the pool has held nobody back for some seconds. Only requests
// move the controller, so an overload that ends in silence is not announced as over.
func (p *Pool) IsQuiet(now int64) bool {
	p.Lock()
	defer p.Unlock()
	return p.waiting == 0 && now > p.shortage.until+int64(10*time.Second)
}

// Overload reads the pool's state.
func (p *Pool) Overload() Overload {
	p.Lock()
	defer p.Unlock()
	return p.describe(p.announced.Cause, p.announced.Since)
}

func (p *Pool) describe(cause Cause, since int64) Overload {
	o := Overload{Cause: cause, Since: since, Cap: p.cap()}
	o.MemoryUsed, o.MemoryLimit = p.memory.Usage()
	for _, e := range p.active {
		if e.strained && e.recent > float64(o.Latency) {
			o.Latency, o.Baseline = time.Duration(e.recent), time.Duration(e.baseline)
		}
		o.Endpoints = append(o.Endpoints, EndpointStats{
			Name: e.leaf.Name(), Route: e.leaf.Route(), Strained: e.strained, InFlight: e.inFlight, Waiting: e.line.len,
			Latency: time.Duration(e.held), Baseline: time.Duration(e.mean), Admitted: e.admitted, Refused: e.refused,
			Idle: time.Duration(max(p.now-e.agedAt, 0)),
		})
	}
	slices.SortStableFunc(o.Endpoints, func(a, b EndpointStats) int {
		switch {
		case a.Strained == b.Strained:
			return cmp.Compare(b.Admitted+b.Refused, a.Admitted+a.Refused)
		case a.Strained:
			return -1
		}
		return 1
	})
	return o
}

// mostActive bounds the list of active endpoints, which may hold some that the tree
// has forgotten.
const mostActive = 1024

// list adds e to the active endpoints, in place of the longest idle if they are full.
func (p *Pool) list(e *Endpoint) {
	if len(p.active) == mostActive {
		idlest := slices.MinFunc(p.active, func(a, b *Endpoint) int { return cmp.Compare(a.agedAt, b.agedAt) })
		idlest.listed = false
		p.active = slices.DeleteFunc(p.active, func(e *Endpoint) bool { return e == idlest })
	}
	e.listed = true
	p.active = append(p.active, e)
}

// announceStart hears that a request of e has found no room.
func (p *Pool) announceStart(e *Endpoint) {
	cause := None
	switch {
	case !p.terms.Auto:
	case p.ceiling < p.terms.Max && p.busy >= p.ceiling-p.reserved:
		cause = Memory
	case e.strained:
		cause = Latency
	}
	if cause != None && p.announced.Cause == None {
		p.announced = p.describe(cause, p.now)
		p.tell(p.announced)
	}
}

// announceEnd ends the overload, if it is over.
func (p *Pool) announceEnd() {
	if len(p.control.strained) > 0 || p.announced.Cause == Memory && p.now < p.shortage.until {
		return
	}
	p.announced.Cause = None
	p.tell(p.announced)
	p.announced = Overload{}
}

func (p *Pool) tell(o Overload) {
	const most = 16 // should nobody be reading
	if len(p.news) < most {
		p.news = append(p.news, o)
		p.hasNews.Store(true)
	}
}

// News returns the overloads that have begun since the last call, and with no Cause
// those that have ended.
func (p *Pool) News() []Overload {
	if !p.hasNews.Load() {
		return nil
	}
	p.Lock()
	defer p.Unlock()
	news := p.news
	p.news = nil
	p.hasNews.Store(false)
	return news
}
