package proxy

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// A room shares the proxy's descriptors and memory among connections and requests.
//
// While there is space anybody may use it, so an ingress that the policy does not name
// is refused nothing. When there is none, a newcomer displaces something of whoever
// holds most, or is refused if that is the newcomer. Fixed shares would do neither: a few
// addresses could still take them all.
type room struct {
	ceiling
	onFull func() // hears of each hold that is displaced or refused

	mu     sync.Mutex
	holds  []*hold
	used   int64
	conns  int
	loads  map[netip.Prefix]*load
	nobody load // stays zero

	// A displaced header keeps its memory until its goroutine has run, which under a flood
	// can take seconds. Meanwhile other long headers wait.
	unfreed int64
	freed   sync.Cond
}

// A load is what an address or a network holds.
type load struct {
	key         netip.Prefix
	bytes       int64
	longHeaders int64 // the part of bytes that is in those
}

// A use is what a hold is doing.
type use uint8

const (
	opening  use = iota // a connection that has yet to send a request
	idle                // one between requests
	carrying            // one with requests
	working             // a request
)

// A hold is one connection or request in the room.
type hold struct {
	end func() // makes its holder let go; called without the lock

	// Under the room's lock.
	place            int // in holds, or -1
	use              use
	since            time.Time // when a connection began to wait
	cost, arrived    int64     // arrived is for what a connection has sent in this use
	longHeader       int64     // arrived, if that is for one
	unfreed          int64     // longHeader, once it has been displaced
	network, address *load
}

func (h *hold) isWaiting() bool { return h.use <= idle }

// outweighs reports whether h's holder has more than factor times what other's has.
func (h *hold) outweighs(other *hold, factor int64) bool {
	if h.network != other.network {
		return h.network.bytes > factor*other.network.bytes
	}
	return h.address.bytes > factor*other.address.bytes
}

func newRoom(c ceiling, onFull func()) *room {
	r := &room{ceiling: c, onFull: onFull, loads: map[netip.Prefix]*load{}}
	r.freed.L = &r.mu
	return r
}

// enter adds h, which has its use, cost and end, and reports whether it may stay. The zero
// Addr is for a trusted proxy's connection, which never counts as holding much.
func (r *room) enter(h *hold, holder netip.Addr) bool {
	r.mu.Lock()
	h.place, h.network, h.address = len(r.holds), &r.nobody, &r.nobody
	r.holds = append(r.holds, h)
	if holder.Is4() {
		h.network, h.address = r.loadOf(holder, 24), r.loadOf(holder, 32)
	} else if holder.Is6() {
		h.network, h.address = r.loadOf(holder, 48), r.loadOf(holder, 64)
	}
	if h.use != working {
		h.since = time.Now()
		r.conns++
	}
	r.charge(h, h.cost)
	return r.fitAndUnlock(h)
}

func (r *room) loadOf(addr netip.Addr, bits int) *load {
	key, _ := addr.Prefix(bits)
	if r.loads[key] == nil {
		r.loads[key] = &load{key: key}
	}
	return r.loads[key]
}

func (r *room) charge(h *hold, bytes int64) {
	r.used += bytes
	if h.address != &r.nobody {
		h.network.bytes += bytes
		h.address.bytes += bytes
	}
}

// receive charges a connection for n more bytes of a header, or of HTTP/2 bodies. It
// reports whether the connection may stay.
func (r *room) receive(h *hold, n int) bool {
	r.mu.Lock()
	for h.longHeader > 0 && r.unfreed > r.headerShare {
		r.freed.Wait()
	}
	if h.place < 0 {
		r.mu.Unlock()
		return false
	}
	each, most := int64(1), int64(http2Window)
	if h.isWaiting() {
		each, most = perHeaderByte, longestHeader*perHeaderByte
	}
	more := min(int64(n)*each, most-h.arrived)
	h.arrived += more
	r.charge(h, more)
	if h.isWaiting() && h.arrived > usualHeader*perHeaderByte && h.address != &r.nobody {
		h.address.longHeaders += h.arrived - h.longHeader
		h.longHeader = h.arrived
	}
	return r.fitAndUnlock(h)
}

// turn gives a connection another use. Its own goroutine calls it, at the latest on closing.
func (r *room) turn(h *hold, u use) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if h.unfreed > 0 {
		r.unfreed, h.unfreed = r.unfreed-h.unfreed, 0
		r.freed.Broadcast()
	}
	if h.place < 0 {
		return
	}
	r.forgetArrived(h)
	h.use = u
	if u == idle {
		h.since = time.Now()
	}
}

func (r *room) forgetArrived(h *hold) {
	r.charge(h, -h.arrived)
	h.address.longHeaders -= h.longHeader
	h.arrived, h.longHeader = 0, 0
}

// leave does nothing if h has left or been displaced.
func (r *room) leave(h *hold) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.remove(h)
}

func (r *room) remove(h *hold) {
	if h.place < 0 {
		return
	}
	r.forgetArrived(h)
	r.charge(h, -h.cost)
	if h.use != working {
		r.conns--
	}
	for _, l := range [...]*load{h.network, h.address} {
		if l.bytes == 0 {
			delete(r.loads, l.key)
		}
	}
	last := len(r.holds) - 1
	r.holds[h.place], r.holds[last].place = r.holds[last], h.place
	r.holds[last], r.holds, h.place = nil, r.holds[:last], -1
}

// fitAndUnlock makes space for a hold that is new or has grown, or removes it.
func (r *room) fitAndUnlock(h *hold) (stays bool) {
	if h.longHeader > 0 && h.address.longHeaders > r.headerShare {
		r.remove(h)
	}
	var displaced []*hold
	for h.place >= 0 && (r.used > r.size || r.conns > r.mostConns) {
		other := r.chooseToDisplace(h)
		if other == nil {
			r.remove(h)
			break
		}
		r.unfreed, other.unfreed = r.unfreed+other.longHeader, other.longHeader
		r.remove(other)
		r.freed.Broadcast() // it may be among those that wait
		displaced = append(displaced, other)
	}
	stays = h.place >= 0
	r.mu.Unlock()

	for _, other := range displaced {
		other.end()
		r.onFull()
	}
	if !stays {
		r.onFull()
	}
	return stays
}

// chooseToDisplace looks at a random sample, in which whoever holds most is most likely
// to be: a holder of a fifth of the room is missed once in a million times.
func (r *room) chooseToDisplace(newcomer *hold) (chosen *hold) {
	const sample = 64
	now := time.Now()
	for i := range min(sample, len(r.holds)) {
		if len(r.holds) > sample {
			i = rand.IntN(len(r.holds)) //nolint:gosec // nothing depends on its being hard to guess
		}
		h := r.holds[i]
		helps := r.conns <= r.mostConns || h.use != working
		if helps && h.yieldsTo(newcomer, now) && (chosen == nil || h.goesBefore(chosen)) {
			chosen = h
		}
	}
	return chosen
}

func (h *hold) yieldsTo(newcomer *hold, now time.Time) bool {
	const (
		moment = 100 * time.Millisecond // a request may be about to be read
		long   = 5 * time.Second        // many servers would have closed the connection
		far    = 32                     // times what one connection holds is more than a browser has
	)
	switch {
	case h == newcomer:
		return false
	case !h.isWaiting():
		return h.outweighs(newcomer, 2) // work is lost, so equals do not displace each other
	case h.address == newcomer.address:
		return now.Sub(h.since) > moment
	case newcomer.address.bytes > far*h.address.bytes && now.Sub(h.since) <= moment:
		return false // or a light client would pay for a neighbour whose requests cannot be displaced
	}
	return h.outweighs(newcomer, 1) || now.Sub(h.since) > long
}

func (h *hold) goesBefore(other *hold) bool {
	return cmp.Or(
		cmp.Compare(other.network.bytes, h.network.bytes),
		cmp.Compare(other.address.bytes, h.address.bytes),
		cmp.Compare(h.use, other.use),
		h.since.Compare(other.since),
	) < 0
}

// expectsRequest reports whether a connection has opened within the given time, and has
// yet to send its first request.
func (r *room) expectsRequest(within time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.holds, func(h *hold) bool { return h.use == opening && time.Since(h.since) < within })
}

func (r *room) usage() (bytes int64, conns int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.used, r.conns
}

// endAll ends every connection and request.
func (r *room) endAll() {
	r.mu.Lock()
	holds := slices.Clone(r.holds)
	r.mu.Unlock()
	for _, h := range holds {
		h.end()
	}
}
