package tcpguard

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/internal/request"
)

// These are the causes of a connection's [Context] when [Config.EndDenied] or
// [Config.EndBanned] has closed it.
var (
	ErrDenied = errors.New("tcpguard: the client has been denied")
	ErrBanned = errors.New("tcpguard: the client has been banned")
)

// live is the connections that hold a ticket. All are listed, since one update
// may both deny a client and ask for its connections to be ended.
type live struct {
	mu                   sync.Mutex
	conns                map[*conn]struct{}
	endDenied, endBanned bool
	patrol               guard.Patrol
	gate                 *admission.Gate
}

func (l *live) configure(c *Config, gate *admission.Gate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns == nil {
		l.conns, l.gate = map[*conn]struct{}{}, gate
	}
	l.endDenied, l.endBanned = c.EndDenied, c.EndBanned
	l.setPatrol()
}

func (l *live) add(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns[c] = struct{}{}
	l.setPatrol()
}

func (l *live) remove(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.conns, c)
	l.setPatrol()
}

func (l *live) setPatrol() {
	l.patrol.Set(len(l.conns) > 0 && (l.endDenied || l.endBanned), l.gate, l)
}

// EndUnwelcome implements [guard.Patrolled].
func (l *live) EndUnwelcome(policy *engine.Snapshot) {
	l.mu.Lock()
	endDenied, endBanned, conns := l.endDenied, l.endBanned, slices.Collect(maps.Keys(l.conns))
	l.mu.Unlock()
	for _, c := range conns {
		if reason := policy.Denies(ipOf(c.RemoteAddr())); endDenied && reason != 0 {
			_ = c.end(cause{"end_denied", admission.Reason(reason)}, ErrDenied)
		} else if endBanned && request.Ticket(c.ticket).IsBanned(policy) {
			_ = c.end(cause{"end_banned", admission.Banned}, ErrBanned)
		}
	}
}
