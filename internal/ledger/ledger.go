// Package ledger is one instance's side of the budgets that it shares with
// others. It stands between package admission, which asks it, and a [Backend]
// such as Redis, so that neither imports the other.
//
// Each key in use has an account in a bounded cache, with the server's last
// word on the key, the tokens taken ahead and the slots held. An account has at
// most one [Op] in flight; whatever arises meanwhile goes into the next. The
// ops for one server travel in batches through its lane, which has the breaker.
// While that is open, accounts keep their news; see backlog.go.
//
// A shard's lock comes before a lane's, and neither is held across a call.
package ledger

import (
	"errors"
	"hash/maphash"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// The errors that are not the backend's.
var (
	errClosed  = errors.New("the store is closed")
	errDown    = errors.New("the server is unreachable")
	errTimeout = errors.New("the server did not answer in time")
	errNoRoom  = errors.New("every key that the store can cache is in use")
)

// Config has the settings of redisbudget.Config, with no default left open.
type Config struct {
	Timeout, Lease, Recheck time.Duration
	MaxKeys                 int
	Logger                  *slog.Logger

	// RunInTime is a Run that returns by itself within the timeout of each round trip.
	// If the backend has one, a lone caller makes its own call.
	RunInTime RunFunc
}

// A Ledger is safe for concurrent use.
type Ledger struct {
	config  Config
	backend Backend
	epoch   time.Time
	seed    maphash.Seed
	shards  []shard
	lanes   sync.Map    // *lane by node
	closed  atomic.Bool // no new requests are put to the server
	stopped atomic.Bool // nothing more is sent at all

	calls, failures, outages, lost atomic.Uint64
	down                           atomic.Int64 // lanes whose breaker is open
}

type shard struct {
	mu       sync.Mutex
	accounts *simplelru.LRU[Budget, *account]
	room     int
	resets   uint64 // a view from before the latest reset is not trusted

	returning map[string]*account // by name, those with tokens or slots on their way back
}

// A Budget is one key of one limit, under one set of numbers. Budgets that
// differ only in their numbers share their debt on the server.
type Budget struct {
	Limit   unique.Handle[string] // the same on every instance
	Key     keying.Key
	Numbers tracker.Numbers

	// Estimates says that charges are often given back in part, on any instance.
	Estimates bool
}

// New returns an empty ledger.
func New(b Backend, c Config) *Ledger {
	const maxShards, minShardKeys = 64, 256
	n := min(max(c.MaxKeys/minShardKeys, 1), maxShards)
	l := &Ledger{config: c, backend: b, epoch: time.Now(), seed: maphash.MakeSeed(), shards: make([]shard, n)}
	for i := range l.shards {
		sh := &l.shards[i]
		sh.returning = map[string]*account{}
		sh.room = (c.MaxKeys + n - 1 - i) / n
		sh.accounts, _ = simplelru.NewLRU[Budget, *account](sh.room, nil) // fails only for no room
	}
	return l
}

// now measures how long answers stay good. It is never the gate's clock, which
// may be fake, and is never compared with the server's.
func (l *Ledger) now() time.Duration { return time.Since(l.epoch) }

func (l *Ledger) lock(b *Budget) *shard {
	sh := &l.shards[maphash.Comparable(l.seed, b.Key)%uint64(len(l.shards))]
	sh.mu.Lock()
	return sh
}

// open adds an account to a locked shard, or returns nil if there is no room.
func (l *Ledger) open(sh *shard, b *Budget, name string) *account {
	const tries = 8
	for try := 0; sh.accounts.Len() >= sh.room; try++ {
		if try == tries {
			return nil
		}
		if key, oldest, _ := sh.accounts.GetOldest(); oldest.inUse(l.now()) {
			sh.accounts.Get(key)
		} else {
			sh.accounts.Remove(key)
			oldest.unpark()
			if sh.returning[oldest.name] == oldest {
				delete(sh.returning, oldest.name)
			}
		}
	}
	a := l.newAccount(sh, b, name)
	sh.accounts.Add(*b, a)
	return a
}

func (l *Ledger) newAccount(sh *shard, b *Budget, name string) *account {
	return &account{ledger: l, shard: sh, name: name, numbers: b.Numbers, estimates: b.Estimates, holder: rand.Uint64()}
}

// Peek asks the server what is left of a budget.
func (l *Ledger) Peek(b Budget) (tracker.Level, error) { return l.inspect(&b, &waiter{inspects: true}) }

// Reset forgives a budget's debt and lifts its ban.
func (l *Ledger) Reset(b Budget) error {
	_, err := l.inspect(&b, &waiter{inspects: true, resets: true})
	return err
}

func (l *Ledger) inspect(b *Budget, w *waiter) (tracker.Level, error) {
	sh := l.lock(b)
	defer sh.mu.Unlock()
	a, ok := sh.accounts.Get(*b)
	if !ok {
		a = l.open(sh, b, l.backend.Name(b.Limit.Value(), b.Key))
		if a == nil {
			return tracker.Level{}, errNoRoom
		}
	}
	answer := a.await(w, new(Stage))
	return answer.Level, answer.Err
}

// Close hands back every grant and slot, waiting no longer than a call in
// flight and one more can take. Afterwards the server counts as unreachable.
func (l *Ledger) Close() {
	if l.closed.Swap(true) {
		return
	}
	defer l.stopped.Store(true)
	var pending []*account
	for i := range l.shards {
		sh := &l.shards[i]
		sh.mu.Lock()
		for _, a := range sh.accounts.Values() {
			if a.timer != nil {
				a.timer.Stop()
			}
			if a.inUse(l.now()) {
				a.expires = 0
				a.schedule()
				pending = append(pending, a)
			}
		}
		sh.mu.Unlock()
	}
	for _, ln := range l.lanes.Range {
		pending = append(pending, ln.(*lane).backlog()...) // some may be outside the cache
	}
	deadline, lost := l.now()+2*l.config.Timeout, l.lost.Load()
	for _, a := range pending {
		for !a.settled() && l.now() < deadline {
			time.Sleep(time.Millisecond)
		}
		a.shard.mu.Lock()
		a.giveUp(l.now())
		a.shard.mu.Unlock()
	}
	if n := l.lost.Load() - lost; n > 0 {
		l.config.Logger.Warn("weir: the shared store was closed with charges that its server has not confirmed", "keys", n)
	}
}

// Stats has the fields of admission.StoreStats.
type Stats struct {
	Down                         bool
	Calls, Errors, Outages, Lost uint64
	Keys, MaxKeys, Backlog       int
}

// Stats reads the ledger's counters.
func (l *Ledger) Stats() Stats {
	s := Stats{
		Down: l.down.Load() > 0 || l.closed.Load(), MaxKeys: l.config.MaxKeys,
		Calls: l.calls.Load(), Errors: l.failures.Load(), Outages: l.outages.Load(), Lost: l.lost.Load(),
	}
	for i := range l.shards {
		sh := &l.shards[i]
		sh.mu.Lock()
		s.Keys += sh.accounts.Len()
		sh.mu.Unlock()
	}
	for _, ln := range l.lanes.Range {
		s.Backlog += ln.(*lane).backlogSize()
	}
	return s
}
