package tcpguard

import (
	"net"
	"sync"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
)

// A Guard enforces a [Config] on the listeners that it wraps, which share its
// budgets. It is safe for concurrent use, and needs no closing.
type Guard struct {
	core  guard.Core[Config, rules]
	pace  pacer
	drops guard.Causes

	hiddenWarning sync.Once

	mu                   sync.Mutex         // guards what follows
	live                 map[*conn]struct{} // those that hold a ticket
	endDenied, endBanned bool
	patrol               guard.Patrol
}

// New returns a guard that enforces c. The error has one line for each fault in
// c, and names the setting.
func New(c Config, opts ...admission.Option) (*Guard, error) {
	g := &Guard{live: map[*conn]struct{}{}}
	g.patrol.Round = g.endUnwelcome
	g.core.Compile = func(c Config, faults *fault.List) (*rules, admission.Policy) {
		r := c.compile(g.core.Sniffs(), faults)
		return r, r.Policy
	}
	g.core.Install = func(r *rules, s *engine.Snapshot) {
		r.gate, r.guard, r.meterPiece = s, g, meterPiece(s.Limits())
		g.pace.setRate(r.AcceptRate, r.AcceptBurst)
		g.mu.Lock()
		defer g.mu.Unlock()
		g.endDenied, g.endBanned = !r.KeepDenied, r.EndBanned
		g.setPatrol()
	}
	withStats := protocol
	withStats.Stats = func(s *admission.Stats) { s.Drops = g.drops.Read() }
	if err := g.core.Start(withStats, c, opts); err != nil {
		return nil, err
	}
	return g, nil
}

// Update puts c in force for new connections, all at once, or changes nothing
// and returns its faults. Clients keep what they have spent. Live connections
// keep their idle timeout and their limits of bytes, and count against the new
// caps. Those of a client that c denies are closed; see [Config.KeepDenied].
func (g *Guard) Update(c Config) error { return g.core.Update(c) }

// Prepare does the part of Update that can fail, and changes nothing, so that
// several guards can be updated together or not at all. The first call of
// commit puts c in force.
func (g *Guard) Prepare(c Config) (commit func(), err error) { return g.core.Prepare(c) }

// Gate returns the gate that makes the guard's decisions, for metrics and for
// the operator's endpoints.
func (g *Guard) Gate() *admission.Gate { return g.core.Gate }

// SetOverloaded stops and resumes accepting. While the application says that it
// is overloaded, Accept blocks, and new connections wait in the kernel's
// backlog. Live connections are left alone.
func (g *Guard) SetOverloaded(on bool) { g.pace.setPaused(on) }

// Wrap returns a listener whose Accept returns only admitted connections. Wrap
// the listener of the socket, and put TLS on top of the result.
//
// An admitted connection holds its slots until it is closed. Its RemoteAddr and
// LocalAddr never block, and are those of the PROXY header if there was one. It
// has the methods CloseRead, CloseWrite and ReadFrom of a [net.TCPConn], and
// NetConn, which returns the socket so that its options can be set.
//
// Closing the listener closes ln and every connection that Accept has not yet
// returned, and waits for the listener's goroutines to end.
func (g *Guard) Wrap(ln net.Listener) net.Listener {
	return &listener{
		inner: ln, guard: g,
		taking: make(chan struct{}, 1), ready: make(chan accepted),
		vacated: make(chan struct{}, 1), closed: make(chan struct{}),
	}
}
