package udpguard

import (
	"sync"
	"sync/atomic"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/internal/option"
)

// A Guard enforces a [Config] on any number of sockets, which share its budgets
// and its sessions. It is safe for concurrent use, leaves no goroutine running
// once its sockets are closed, and needs no closing.
type Guard struct {
	// core.Updating also orders new sockets. It is held while lists load, so
	// Close and Stats take only mu.
	core guard.Core[Config, rules]
	settings
	sessions table

	drops                          causeCounts
	refusedSessions, refusedWrites guard.Causes

	keepsWorkers atomic.Bool // for verified peers, once there has been one

	mu          sync.Mutex // guards what follows, and each Conn's tuning
	conns       map[*Conn]struct{}
	kernelDrops uint64
	patrol      guard.Patrol
}

type settings struct {
	operation func([]byte) string
	tag       func([]byte) []byte
}

func guardOption(name string, set func(*settings)) admission.Option {
	return option.For[settings]{Set: set, Misplaced: "udpguard." + name + " is for a UDP guard; remove it"}
}

// WithOperation has f name each datagram's operation, in place of the
// operations' patterns. A name that the Config lacks drops the datagram. f runs
// before any list or limit, at the rate of a flood, so it must be quick. It is
// given only datagrams within the size bounds, and must not keep them.
func WithOperation(f func(datagram []byte) string) admission.Option {
	return guardOption("WithOperation", func(s *settings) { s.operation = f })
}

// WithTag has f find the tag in a datagram; see [Guard.VerifyTag]. It returns
// nil if there is none, and is bound by the same rules as [WithOperation]'s.
func WithTag(f func(datagram []byte) []byte) admission.Option {
	return guardOption("WithTag", func(s *settings) { s.tag = f })
}

// New returns a guard that enforces c. It takes the options of package
// admission as well as its own. The error has one line for each fault in c, and
// names the setting.
func New(c Config, opts ...admission.Option) (*Guard, error) {
	g := &Guard{conns: map[*Conn]struct{}{}}
	opts = option.Apply(&g.settings, opts)
	withStats := protocol
	withStats.Stats = g.stats
	g.core.Compile, g.core.Install = g.compile, g.install
	g.patrol.Round = g.endUnwelcome
	if err := g.core.Start(withStats, c, opts); err != nil {
		return nil, err
	}
	return g, nil
}

// Update puts c in force on every socket, or changes nothing and returns its
// faults. Peers keep their sessions and what they have spent. While a [Conn]
// from [Guard.Wrap] is open, a limit that it cannot enforce is a fault.
func (g *Guard) Update(c Config) error { return g.core.Update(c) }

// Prepare does the part of Update that can fail, and changes nothing, so that
// several guards can be updated together or not at all. The first call of
// commit puts c in force. Do not call Wrap in between.
func (g *Guard) Prepare(c Config) (commit func(), err error) { return g.core.Prepare(c) }

func (g *Guard) compile(c Config, faults *fault.List) (*rules, admission.Policy) {
	r, policy := compile(c, faults)
	*faults = append(*faults, g.optionFaults(r)...)
	if g.wrapping() {
		*faults = append(*faults, c.wrapFaults(g.core.Sniffs())...)
	}
	return r, policy
}

// Gate returns the gate beneath the guard, for metrics and the operator's page.
func (g *Guard) Gate() *admission.Gate { return g.core.Gate }

// optionFaults reports where r and the guard's options do not fit each other.
func (g *Guard) optionFaults(r *rules) (faults fault.List) {
	switch {
	case g.operation == nil && !r.hasPatterns():
		faults = r.unreachable()
	case g.operation == nil:
	case len(r.config.Operations) == 0:
		faults.Addf("operations", "there are none for WithOperation to name; list them")
	case r.hasPatterns():
		faults.Addf("operations", "WithOperation names them, so match would be ignored; remove one or the other")
	}
	if r.config.Sessions == nil && g.tag != nil {
		faults.Addf("sessions", "missing, but WithTag recognises sessions; turn them on, or remove the option")
	}
	if r.config.Sessions == nil && g.core.Sniffs() {
		faults.Addf("sessions", "missing, but the sniffer reads the first datagram of a session; turn them on, or remove the option")
	}
	return faults
}

func (g *Guard) install(r *rules, s *engine.Snapshot) {
	if faults := r.config.wrapFaults(g.core.Sniffs()); len(faults) > 0 && g.wrapping() {
		g.Gate().Logger().Error("weir: a socket was wrapped during an update, and cannot enforce all of it", "error", faults.Err())
	}
	r.snapshot = s
	r.sniffingWaits = g.core.Sniffs() && waitsForHint(r.snapshot)
	g.sessions.configure(r.config.Sessions, r.expectsProofs(), g.Gate().Now)
	g.mu.Lock()
	defer g.mu.Unlock()
	if r.expectsProofs() {
		g.keepsWorkers.Store(true)
	}
	for c := range g.conns {
		c.follow(r)
	}
	g.setPatrol(r)
}

// keepWorkers starts keeping workers for verified peers. Until there is a sign of
// those, a server whose peers are all strangers has the use of every worker.
func (g *Guard) keepWorkers() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.keepsWorkers.Store(true)
	for c := range g.conns {
		c.resizeWorkers()
	}
}

// follow fits the socket and its workers to r.
func (c *Conn) follow(r *rules) {
	c.tune(r)
	c.following = r
	c.resizeWorkers()
}

func (c *Conn) resizeWorkers() {
	if config := &c.following.config; c.workers != nil {
		c.workers.resize(config.Workers, config.Sessions != nil && c.guard.keepsWorkers.Load())
	}
}

// wrapping reports whether a Conn from Wrap is open.
func (g *Guard) wrapping() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.forgetClosed()
	for c := range g.conns {
		if c.workers == nil {
			return true
		}
	}
	return false
}

// forgetClosed forgets each Conn whose socket was closed behind its back. It needs g.mu.
func (g *Guard) forgetClosed() {
	for c := range g.conns {
		if c.raw != nil && c.raw.Control(func(uintptr) {}) != nil {
			g.forget(c)
		}
	}
}

// attach puts c under the guard until detach.
func (g *Guard) attach(c *Conn) error {
	g.core.Updating.Lock()
	defer g.core.Updating.Unlock()
	r := g.core.Rules.Load()
	if faults := r.config.wrapFaults(g.core.Sniffs()); len(faults) > 0 && c.workers == nil {
		return faults.Err()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	c.adopt()
	c.follow(r)
	g.conns[c] = struct{}{}
	g.setPatrol(r)
	return nil
}

func (g *Guard) detach(c *Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, attached := g.conns[c]; attached {
		g.kernelDrops += c.newDrops()
		c.removeFilter()
		g.forget(c)
	}
}

// forget needs g.mu.
func (g *Guard) forget(c *Conn) {
	delete(g.conns, c)
	if len(g.conns) == 0 {
		g.setPatrol(c.following)
		g.sessions.endAttached()
	}
}

func (g *Guard) stats(s *admission.Stats) {
	s.Sessions, s.VerifiedSessions, s.MaxSessions = g.sessions.count(g.Gate().Now())
	s.Drops, s.RefusedWrites = g.drops.read(), g.refusedWrites.Read()
	s.RefusedSessions, s.EndedSessions = g.refusedSessions.Read(), g.sessions.ends.Read()
	g.mu.Lock()
	defer g.mu.Unlock()
	for c := range g.conns {
		g.kernelDrops += c.newDrops()
	}
	s.KernelDrops = g.kernelDrops
}
