package tcpguard

import (
	"net"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/admission"
)

// A Guard enforces a [Config] on the listeners that it wraps, which share its
// budgets. It is safe for concurrent use, and needs no closing.
type Guard struct {
	gate     *admission.Gate
	rules    atomic.Pointer[rules]
	pace     pacer
	updating sync.Mutex
}

// New returns a guard that enforces c. The error has one line for each fault in
// c, and names the setting.
func New(c Config, opts ...admission.Option) (*Guard, error) {
	policy := c.Policy
	policy.Routes = nil // compile reports them
	gate, err := protocol.New(policy, opts...)
	r, faults := c.compile(err == nil && gate.Sniffs())
	if err := allFaults(err, faults); err != nil {
		return nil, err
	}
	g := &Guard{gate: gate}
	g.install(r)
	return g, nil
}

// Update puts c in force for new connections, all at once, or changes nothing
// and returns its faults. Clients keep what they have spent. Live connections
// stay open, keep their idle timeout, and count against the new caps.
func (g *Guard) Update(c Config) error {
	commit, err := g.Prepare(c)
	if err == nil {
		commit()
	}
	return err
}

// Prepare does the part of Update that can fail, and changes nothing, so that
// several guards can be updated together or not at all. The first call of
// commit puts c in force.
func (g *Guard) Prepare(c Config) (commit func(), err error) {
	r, faults := c.compile(g.gate.Sniffs())
	commitGate, err := g.gate.Prepare(r.Policy)
	if err := allFaults(err, faults); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() {
		g.updating.Lock()
		defer g.updating.Unlock()
		commitGate()
		g.install(r)
	}), nil
}

func (g *Guard) install(r *rules) {
	r.gate = g.gate.Snapshot()
	g.rules.Store(r)
	g.pace.setRate(r.AcceptRate, r.AcceptBurst)
}

// Gate returns the gate that makes the guard's decisions, for metrics and for
// the operator's endpoints.
func (g *Guard) Gate() *admission.Gate { return g.gate }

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
func (g *Guard) Wrap(ln net.Listener) net.Listener { return newListener(g, ln) }
