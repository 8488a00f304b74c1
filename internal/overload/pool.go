package overload

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/endpoint"
	"github.com/weir/weir/internal/memory"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// Terms are a pool's settings.
type Terms struct {
	// Every pool has at most Max slots. An Auto pool also caps the endpoints that are
	// overloaded, at no less than Min.
	Auto     bool
	Remote   bool // the work is another process's, so this one's memory is no concern
	Min, Max int
	Reserve  tracker.Reserve

	// Wait is the longest wait for a slot. With AutoWait the pool chooses it.
	Wait       time.Duration
	AutoWait   bool
	MaxWaiting int
}

// A Pool is the slots of one global limit, and the line for them. A slot that
// comes free goes straight to a waiter, so no newcomer can take it first.
//
// Find, HasRoom, Fits and Take need the pool to be locked, so that a request can take a
// slot and its other charges all or none. The other methods lock it themselves.
type Pool struct {
	sync.Mutex
	terms    Terms
	busy     int // slots in use, or kept for a waiter that has been called
	ceiling  int // Max, or less while memory is short
	reserved int // of those, for critical work
	favoured int // slots and waiters of unchecked critical work that have had its privilege
	taken    uint64
	now      int64 // the latest time seen
	holders  holders

	only      Endpoint // of a fixed pool
	endpoints endpoint.Tree[Endpoint]
	active    []*Endpoint // those that have had requests lately
	control   controller
	memory    memory.Ceiling

	queued   []*Endpoint // those that have waiters
	waiting  int
	onCall   func(*Waiter) // for simulations, which have no goroutines to wake
	passed   int           // times that a class has gone ahead of a lower one
	usage    usage
	shortage shortage

	shed       shedCounts
	occupiedAt int64 // when a slot was last taken, for forecasts

	announced Overload   // the one that has begun and not ended, if its Cause is set
	news      []Overload // yet to be logged
	hasNews   atomic.Bool
}

// A Slot is one that has been taken.
type Slot struct {
	Since    int64         // when the server's own work began
	Yielded  time.Duration // how long it then waited for a processor
	waited   int64         // in the line
	takenAt  int64
	endpoint *Endpoint
	number   uint64
	epoch    uint32

	counted   bool // among its holder's ration
	favoured  bool
	streaming bool
	isSample  bool // of its endpoint's baseline
	borrowed  bool // over the cap
	lengthy   bool
}

// Lengthy reports whether the request may well take over 200 µs. A shorter one is
// not worth more effort, since to refuse it would save little.
func (s Slot) Lengthy() bool { return s.lengthy }

// Configure puts new terms in force. Slots in use stay in use.
func (p *Pool) Configure(t Terms) {
	p.Lock()
	defer p.Unlock()
	p.terms, p.control.min = t, t.Min
	p.setCeiling(t.Max)
	p.callWaiters()
}

func (p *Pool) setCeiling(slots int) {
	p.ceiling = slots
	p.reserved = min(int(p.terms.Reserve.Of(int64(slots))), slots-1)
}

// advance brings the pool up to now.
func (p *Pool) advance(now int64) {
	p.now = max(p.now, now)
	if !p.terms.Auto {
		return
	}
	ceiling := p.terms.Max
	if !p.terms.Remote {
		ceiling = min(ceiling, max(p.memory.Slots(p.busy, p.now), p.terms.Min))
	}
	if ceiling != p.ceiling {
		p.setCeiling(ceiling)
	}
	p.control.step(p.now)
	if p.announced.Cause != None {
		p.announceEnd()
	}
}

// Find returns the endpoint of a request.
func (p *Pool) Find(r *endpoint.Request, client keying.Key, now int64) *Endpoint {
	if !p.terms.Auto {
		return &p.only
	}
	leaf := p.endpoints.Find(r, client, now)
	e := &leaf.State
	if !e.listed {
		e.leaf = leaf
		p.list(e)
	}
	return e
}

func (p *Pool) endpointOf(c *Caller) *Endpoint {
	if c.Endpoint == nil {
		return &p.only
	}
	return c.Endpoint
}

// HasRoom reports whether a caller can take a slot now. In shadow mode the cap holds
// nobody back, so the controller cannot try it out.
func (p *Pool) HasRoom(c *Caller, shadow bool, now int64) bool {
	e := p.endpointOf(c)
	p.control.shadow = shadow
	if e.strained {
		p.control.age(e, max(p.now, now)) // to write off what will not come back
	}
	p.advance(now)
	if p.waiting > 0 {
		p.callWaiters()
	}
	if p.fits(p.classOf(c, e), c.Holder(), e) {
		return true
	}
	p.control.round.bound = p.control.round.bound || e.strained
	p.announceStart(e)
	return false
}

// Fits is HasRoom for a dry run: it changes nothing. A caller with no endpoint is taken
// for a request that is not overloaded.
func (p *Pool) Fits(c *Caller) bool {
	e := p.endpointOf(c)
	return p.fits(p.classOf(c, e), c.Holder(), e)
}

func (p *Pool) fits(c Class, holder keying.Key, e *Endpoint) bool {
	return (!e.strained || !p.terms.Auto || p.control.busy < p.capFor(c)) && p.hasSlot(c, holder)
}

func (p *Pool) hasSlot(c Class, holder keying.Key) bool {
	if c == Critical {
		return p.busy < p.ceiling
	}
	free := p.untilMax()
	return p.busy < p.ceiling-p.reserved && (free > rationed(p.terms.Max) || p.holders[holder] < ration(free))
}

// capFor returns the cap of the strained endpoints. The controller's is for ordinary
// work, so the reserve comes on top of it.
func (p *Pool) capFor(c Class) int {
	slots, r := p.control.limit(), p.terms.Reserve
	if c == Critical {
		slots = (slots*100+99-r.Percent)/(100-r.Percent) + r.Count
	}
	return slots
}

// untilMax returns the ordinary slots that are free, were memory no concern.
func (p *Pool) untilMax() int { return p.terms.Max - p.reserved - p.busy }

// Take takes a slot: the one kept for w if that has been called, or else a free one.
func (p *Pool) Take(c *Caller, w *Waiter, now int64) Slot {
	p.taken++
	p.now = max(p.now, now)
	if w != nil && w.State() == Called {
		w.state.Store(uint32(served))
		w.slot.Since, w.slot.waited = now, now-w.since
		return w.slot
	}
	e := p.endpointOf(c)
	e.asked++
	isFavoured := c.Unchecked && c.Class == Critical && !p.fits(Normal, c.Holder(), e)
	s := p.occupy(e, c.Holder())
	s.favoured = isFavoured
	p.countFavour(isFavoured, 1)
	return s
}

func (p *Pool) occupy(e *Endpoint, holder keying.Key) Slot {
	p.busy++
	p.occupiedAt = p.now
	s := Slot{Since: p.now, takenAt: p.now, endpoint: e, lengthy: e.baseline == 0 || e.baseline > float64(200*time.Microsecond)}
	if p.untilMax() < rationed(p.terms.Max) && holder != (keying.Key{}) {
		p.holders.add(holder)
		s.counted = true
	}
	if e != &p.only {
		e.admitted++
		p.control.begin(e, &s, p.now)
	}
	return s
}

// vacate stops counting a slot against the ceiling.
func (p *Pool) vacate(s *Slot, holder keying.Key) {
	if s.streaming {
		return
	}
	p.busy--
	p.countFavour(s.favoured, -1)
	if s.counted {
		p.holders.remove(holder)
	}
}

// Stream hears that a request's answer has begun to stream. It no longer counts
// against Max, but is still its endpoint's work until it ends or is written off.
func (p *Pool) Stream(s *Slot, c *Caller) {
	p.Lock()
	defer p.Unlock()
	p.vacate(s, c.Holder())
	s.streaming = true
	p.callWaiters()
}

// An End is how the use of a slot ended.
type End uint8

// The ends.
const (
	Served     End = iota
	Failed         // an error, a panic, or a client that gave up
	Unmeasured     // its time says nothing of the server
)

// Release frees a slot. If no time is given, it is [Unmeasured].
func (p *Pool) Release(s Slot, c *Caller, end End, now int64) {
	p.Lock()
	defer p.Unlock()
	if now == 0 {
		end = Unmeasured
	}
	if s.streaming && end == Failed {
		end = Served // to hang up is how a client ends a stream
	}
	p.now = max(p.now, now)
	if end != Unmeasured && s.endpoint != nil {
		p.noteUse(s.endpoint, c, float64(max(now-s.Since, 1)))
	}
	if end == Failed && p.waiting > 0 {
		p.shortage.quitters++
	}
	if end == Failed && s.waited > 8*(now-s.Since) {
		end = Unmeasured // the line used up its client's patience, and not the server
	}
	p.release(&s, c.Holder(), end)
}

func (p *Pool) release(s *Slot, holder keying.Key, end End) {
	p.vacate(s, holder)
	if e := s.endpoint; e != nil && e != &p.only {
		p.control.end(e, s, holder, end, p.now)
	}
	p.advance(p.now)
	p.callWaiters()
}

// PoolStats describe a pool.
type PoolStats struct {
	Cap, Busy, Waiting int
	Taken              uint64
}

// Stats reads the pool's state. Cap is that of the strained endpoints, if there are any.
func (p *Pool) Stats() PoolStats {
	p.Lock()
	defer p.Unlock()
	return PoolStats{p.cap(), p.busy, p.waiting, p.taken}
}

func (p *Pool) cap() int {
	if p.terms.Auto && len(p.control.strained) > 0 {
		return min(p.capFor(Critical), p.ceiling)
	}
	return p.ceiling
}
