package udpguard

import (
	"sync"
	"sync/atomic"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/option"
)

// A Guard enforces a [Config] on any number of sockets, which share its budgets
// and its sessions. It is safe for concurrent use, starts no goroutine outside
// [Guard.Serve], and needs no closing.
type Guard struct {
	rules atomic.Pointer[rules]
	gate  *admission.Gate
	settings
	sessions table

	// updating orders updates and new sockets. It is held while lists load, so
	// Close and Stats take only mu.
	updating sync.Mutex

	mu          sync.Mutex // guards what follows, and each Conn's tuning
	conns       map[*Conn]struct{}
	kernelDrops uint64
}

type settings struct {
	operation func([]byte) string
	tag       func([]byte) []byte
}

// WithOperation has f name each datagram's operation, in place of the
// operations' patterns. A name that the Config lacks drops the datagram. f runs
// before any list or limit, at the rate of a flood, so it must be quick. It is
// given only datagrams within the size bounds, and must not keep them.
func WithOperation(f func(datagram []byte) string) admission.Option {
	return option.For[settings](func(s *settings) { s.operation = f })
}

// WithTag has f find the tag in a datagram; see [Guard.VerifyTag]. It returns
// nil if there is none, and is bound by the same rules as [WithOperation]'s.
func WithTag(f func(datagram []byte) []byte) admission.Option {
	return option.For[settings](func(s *settings) { s.tag = f })
}

// New returns a guard that enforces c. It takes the options of package
// admission as well as its own. The error has one line for each fault in c, and
// names the setting.
func New(c Config, opts ...admission.Option) (*Guard, error) {
	g := &Guard{conns: map[*Conn]struct{}{}}
	opts = option.Apply(&g.settings, opts)
	withStats := protocol
	withStats.Stats = g.stats

	r, faults := compile(c)
	gate, err := withStats.New(r.policy, opts...)
	g.gate = gate
	faults = append(faults, g.optionFaults(r)...)
	if faults.Add("", r.explain(err)); len(faults) > 0 {
		return nil, faults.Err()
	}
	g.install(r)
	return g, nil
}

// Update puts c in force on every socket, or changes nothing and returns its
// faults. Peers keep their sessions and what they have spent. While a [Conn]
// from [Guard.Wrap] is open, a limit that it cannot enforce is a fault.
func (g *Guard) Update(c Config) error {
	g.updating.Lock()
	defer g.updating.Unlock()
	commit, err := g.prepare(c)
	if err == nil {
		commit()
	}
	return err
}

// Prepare does the part of Update that can fail, and changes nothing, so that
// several guards can be updated together or not at all. The first call of
// commit puts c in force. Do not call Wrap in between.
func (g *Guard) Prepare(c Config) (commit func(), err error) {
	g.updating.Lock()
	defer g.updating.Unlock()
	locked, err := g.prepare(c)
	if err != nil {
		return nil, err
	}
	return func() {
		g.updating.Lock()
		defer g.updating.Unlock()
		if faults := c.wrapFaults(g.gate.Sniffs()); len(faults) > 0 && g.wrapping() {
			g.gate.Logger().Error("weir: a socket was wrapped during an update, and cannot enforce all of it", "error", faults.Err())
		}
		locked()
	}, nil
}

// prepare and its commit need g.updating.
func (g *Guard) prepare(c Config) (commit func(), err error) {
	r, faults := compile(c)
	faults = append(faults, g.optionFaults(r)...)
	if g.wrapping() {
		faults = append(faults, c.wrapFaults(g.gate.Sniffs())...)
	}
	commitGate, err := g.gate.Prepare(r.policy)
	if faults.Add("", r.explain(err)); len(faults) > 0 {
		return nil, faults.Err()
	}
	return sync.OnceFunc(func() {
		commitGate()
		g.install(r)
	}), nil
}

// Gate returns the gate beneath the guard, for metrics and the operator's page.
func (g *Guard) Gate() *admission.Gate { return g.gate }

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
	if r.config.Sessions == nil && g.gate != nil && g.gate.Sniffs() {
		faults.Addf("sessions", "missing, but the sniffer reads the first datagram of a session; turn them on, or remove the option")
	}
	return faults
}

func (g *Guard) install(r *rules) {
	r.snapshot = g.gate.Snapshot()
	g.sessions.configure(r.config.Sessions, g.gate.Now)
	g.rules.Store(r)
	g.mu.Lock()
	defer g.mu.Unlock()
	for c := range g.conns {
		c.tune(r)
	}
}

// wrapping reports whether a Conn from Wrap is open. It forgets those whose
// socket was closed behind their back.
func (g *Guard) wrapping() (found bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for c := range g.conns {
		if c.raw != nil && c.raw.Control(func(uintptr) {}) != nil {
			delete(g.conns, c)
		} else if !c.served {
			found = true
		}
	}
	return found
}

// attach puts c under the guard until detach.
func (g *Guard) attach(c *Conn) error {
	g.updating.Lock()
	defer g.updating.Unlock()
	r := g.rules.Load()
	if faults := r.config.wrapFaults(g.gate.Sniffs()); len(faults) > 0 && !c.served {
		return faults.Err()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	c.adopt()
	c.tune(r)
	g.conns[c] = struct{}{}
	return nil
}

func (g *Guard) detach(c *Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, attached := g.conns[c]; attached {
		delete(g.conns, c)
		g.kernelDrops += c.newDrops()
		c.removeFilter()
	}
}

func (g *Guard) stats(s *admission.Stats) {
	s.Sessions, s.VerifiedSessions, s.MaxSessions = g.sessions.count(g.gate.Now())
	g.mu.Lock()
	defer g.mu.Unlock()
	for c := range g.conns {
		g.kernelDrops += c.newDrops()
	}
	s.KernelDrops = g.kernelDrops
}
