package ledger

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
)

// connectTrips is how many timeouts a call may take to reach the wire. A new
// connection needs round trips for TCP, TLS and its greetings, and may first have
// to ask a sentinel or a cluster where the server is.
const connectTrips = 10

// A call is one batch on its way. The timeout counts from when it was last written
// to a connection, so a server that answers each round trip in time is waited for.
type call struct {
	ledger  *Ledger
	written atomic.Int64 // on the ledger's clock; 0 until then
	ended   atomic.Bool
}

func (c *call) wrote() { c.written.Store(int64(max(c.ledger.now(), 1))) }

// left returns how much longer to wait for a call that was to be written by then.
func (c *call) left(writeBy time.Duration) time.Duration {
	now, timeout := c.ledger.now(), c.ledger.config.Timeout
	if written := time.Duration(c.written.Load()); written != 0 {
		return min(written, writeBy) + timeout - now
	}
	return min(writeBy-now, timeout)
}

func failAll(ops []Op, err error) []Reply { return slices.Repeat([]Reply{{Err: err}}, len(ops)) }

// awaitWrite probes until the server takes a write to a key, or the ledger closes.
// A probe does not wait for those before it, which a frozen server may be holding.
func (l *Ledger) awaitWrite(name string) bool {
	const maxProbes = 64 // for a client that never gives up
	worked, room := make(chan struct{}, maxProbes), make(chan struct{}, maxProbes)
	tick := time.NewTicker(probeEvery)
	defer tick.Stop()
	for probe := (Op{Name: name, Holder: rand.Uint64(), Touch: true}); ; {
		select {
		case <-worked:
			return true
		case <-tick.C:
		}
		if l.closed.Load() {
			return false
		}
		if len(room) == maxProbes {
			continue
		}
		room <- struct{}{}
		probe.Seq++
		l.calls.Add(1)
		go func(op Op) {
			ctx, cancel := context.WithTimeout(context.Background(), (connectTrips+1)*l.config.Timeout)
			defer cancel()
			if l.backend.Probe(ctx, op) {
				worked <- struct{}{} // it keeps its room, so this cannot block
				return
			}
			l.failures.Add(1)
			<-room
		}(probe)
	}
}

// call runs ops, allowing trips timeouts for a connection. A client may ignore its
// context, so at the timeout another goroutine calls late with failures, and what
// call returns after that is void.
func (l *Ledger) call(run RunFunc, ops []Op, trips int, late func([]Reply)) (replies []Reply, inTime bool) {
	l.calls.Add(uint64(len(ops)))
	timeout := l.config.Timeout
	c, writeBy := &call{ledger: l}, l.now()+time.Duration(trips)*timeout
	ctx, cancel := context.WithTimeout(context.Background(), (connectTrips+1)*timeout)
	defer cancel()
	var check func()
	check = func() {
		if left := c.left(writeBy); left > 0 && !c.ended.Load() {
			time.AfterFunc(left, check)
		} else if !c.ended.Swap(true) {
			cancel()
			l.failures.Add(uint64(len(ops)))
			late(failAll(ops, errTimeout))
		}
	}
	defer time.AfterFunc(timeout, check).Stop()
	replies = run(ctx, ops, c.wrote)
	if c.ended.Swap(true) {
		return nil, false
	}
	for i := range replies {
		if replies[i].Err != nil {
			l.failures.Add(1)
		}
	}
	return replies, true
}
