package ledger

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxBatch = 128

	// Few batches in flight make for large ones, which cost both sides less.
	// If accounts are left waiting for as long as linger, the server is far
	// away, and another batch sets out.
	eagerWorkers = 2
	maxWorkers   = 16
	linger       = time.Millisecond

	// maxBacklog is the queue beyond which NoWait requests open no accounts.
	maxBacklog = 1024

	// The breaker opens after this many batches in a row have failed.
	maxStrikes = 3
	probeEvery = 250 * time.Millisecond
)

var errBacklog = errors.New("too many new keys await the server")

// A lane carries the ops for one server. Its goroutines last only while there
// is work, or an outage to see the end of.
type lane struct {
	ledger *Ledger
	node   string
	down   atomic.Bool // the breaker is open

	mu        sync.Mutex
	queue     []*account
	workers   int
	lingering bool
	strikes   int
	parked    map[*account]struct{} // those with news for the server, while it is down
}

func (l *Ledger) lane(name string) *lane {
	node := l.backend.Node(name)
	ln, ok := l.lanes.Load(node)
	if !ok {
		ln, _ = l.lanes.LoadOrStore(node, &lane{ledger: l, node: node, parked: map[*account]struct{}{}})
	}
	return ln.(*lane)
}

// err says why it is no use asking the server, if it is not.
func (ln *lane) err() error {
	switch {
	case ln.ledger.closed.Load():
		return errClosed
	case ln.down.Load():
		return errDown
	}
	return nil
}

func (ln *lane) queued() int {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	return len(ln.queue)
}

func (ln *lane) add(a *account) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.queue = append(ln.queue, a)
	if ln.workers < eagerWorkers {
		ln.workers++
		go ln.work()
	} else {
		ln.watch()
	}
}

// watch adds a worker if the queue is still waiting after a while.
func (ln *lane) watch() {
	if ln.lingering || ln.workers >= maxWorkers {
		return
	}
	ln.lingering = true
	time.AfterFunc(linger, func() {
		ln.mu.Lock()
		ln.lingering = false
		ln.workers++
		ln.mu.Unlock()
		ln.work()
	})
}

// next returns a batch, or nil if the calling worker is to end.
func (ln *lane) next() []*account {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	n := min(len(ln.queue), maxBatch)
	if n == 0 {
		ln.workers--
		return nil
	}
	batch := ln.queue[:n:n]
	ln.queue = ln.queue[n:]
	if len(ln.queue) > 0 {
		ln.watch()
	} else {
		ln.queue = nil
	}
	return batch
}

func (ln *lane) work() {
	for batch := ln.next(); batch != nil; batch = ln.next() {
		if ln.down.Load() || ln.ledger.stopped.Load() {
			for _, a := range batch {
				a.turnBack()
			}
			continue
		}
		if !ln.send(ln.ledger.backend.Run, batch) {
			return
		}
	}
}

// send makes a worker's call for a batch. If that is not in time, another goroutine
// has failed the batch and taken the worker's place.
func (ln *lane) send(run RunFunc, batch []*account) (inTime bool) {
	ops, flights := make([]Op, len(batch)), make([]flight, len(batch))
	for i, a := range batch {
		flights[i] = a.depart(&ops[i])
	}
	land := func(replies []Reply) {
		ln.score(ops, replies)
		for i := range flights {
			flights[i].arrive(&ops[i], &replies[i])
		}
	}
	replies, inTime := ln.ledger.call(run, ops, ln.trips(), func(replies []Reply) {
		land(replies)
		ln.work()
	})
	if inTime {
		land(replies)
	}
	return inTime
}

// enlist makes the caller a worker, if the lane is idle and its server is well. To hand
// a lone call to another goroutine and back would take as long as a near server does.
func (ln *lane) enlist() bool {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if ln.workers > 0 || ln.strikes > 0 || ln.ledger.config.RunInTime == nil {
		return false
	}
	ln.workers++
	return true
}

// sendOwn makes an enlisted caller's call, and leaves what has queued up to another.
func (ln *lane) sendOwn(a *account) {
	if !ln.send(ln.ledger.config.RunInTime, []*account{a}) {
		return
	}
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if len(ln.queue) > 0 {
		go ln.work()
	} else {
		ln.workers--
	}
}

// trips returns how many timeouts a call may take to connect. A server that has
// just failed gets no more than one.
func (ln *lane) trips() int {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if ln.strikes > 0 {
		return 1
	}
	return connectTrips
}

// score counts a batch for or against the server.
func (ln *lane) score(ops []Op, replies []Reply) {
	worked := slices.ContainsFunc(replies, func(r Reply) bool { return r.Err == nil })
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.strikes++
	if worked {
		ln.strikes = 0
	}
	if ln.strikes >= maxStrikes && !ln.down.Swap(true) {
		ln.ledger.outages.Add(1)
		ln.ledger.down.Add(1)
		go ln.outage(ops[0].Name, replies[0].Err)
	}
}

// outage probes until the server takes a write again, so that no request has
// to find out. It writes to a key that failed, which follows a failover.
func (ln *lane) outage(name string, cause error) {
	l, began := ln.ledger, time.Now()
	logger := l.config.Logger
	if ln.node != "" {
		logger = logger.With("node", ln.node)
	}
	logger.Warn("weir: the shared store is unreachable; shared limits follow their outage setting", "error", cause)
	if !l.awaitWrite(name) {
		return
	}
	logger.Info("weir: the shared store is back", "after", time.Since(began).Round(time.Millisecond))
	ln.mu.Lock()
	ln.strikes = 0
	ln.down.Store(false)
	l.down.Add(-1)
	ln.mu.Unlock()

	// A batch at a time, so that no request queues behind the whole backlog.
	for batch := range slices.Chunk(ln.backlog(), maxBatch) {
		for ln.queued() >= maxBatch {
			time.Sleep(linger)
		}
		for _, a := range batch {
			a.resume()
		}
	}
}

// A parking is what became of an account that has news for a lane.
type parking uint8

const (
	notDown parking = iota
	parked
	noRoom // only for an account that is outside the cache, or has given way to one
)

// park keeps an account until the server is back, if it is down.
func (ln *lane) park(a *account) parking {
	if !ln.down.Load() {
		return notDown
	}
	ln.mu.Lock()
	defer ln.mu.Unlock()
	switch _, has := ln.parked[a]; {
	case !ln.down.Load():
		return notDown
	case !has && len(ln.parked) >= ln.ledger.config.MaxKeys:
		return noRoom
	}
	ln.parked[a] = struct{}{}
	return parked
}

func (ln *lane) backlog() []*account {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	return slices.Collect(maps.Keys(ln.parked))
}

func (ln *lane) backlogSize() int {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	return len(ln.parked)
}

func (ln *lane) forget(a *account) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	delete(ln.parked, a)
}
