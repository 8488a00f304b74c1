package tcpguard

import (
	"errors"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/internal/request"
)

// These are the causes of a connection's [Context] when a list or a country rule
// has closed it, and when [Config.EndBanned] has.
var (
	ErrDenied = errors.New("tcpguard: the client has been denied")
	ErrBanned = errors.New("tcpguard: the client has been banned")
)

// live is the connections that hold a ticket.
type live struct {
	mu                   sync.Mutex
	conns                map[*conn]struct{}
	byAddr               map[net.Addr]*conn // by the pointer; see find
	endDenied, endBanned bool
	patrol               guard.Patrol
	guard                *Guard
}

func (l *live) configure(c *Config, g *Guard) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns == nil {
		l.conns, l.byAddr, l.guard = map[*conn]struct{}{}, map[net.Addr]*conn{}, g
	}
	l.endDenied, l.endBanned = !c.KeepDenied, c.EndBanned
	l.setPatrol()
}

func (l *live) add(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.conns) == 0 {
		busy.add(l.guard)
	}
	l.conns[c] = struct{}{}
	if isHandle(c.remote) {
		l.byAddr[c.remote] = c
	}
	l.setPatrol()
}

func (l *live) remove(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, listed := l.conns[c]; !listed {
		return
	}
	delete(l.conns, c)
	if isHandle(c.remote) {
		delete(l.byAddr, c.remote)
	}
	if len(l.conns) == 0 {
		busy.remove(l.guard)
	}
	l.setPatrol()
}

// withAddr returns the connection whose RemoteAddr returned a, or nil.
func (l *live) withAddr(a net.Addr) *conn {
	if !isHandle(a) {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byAddr[a]
}

func (l *live) setPatrol() {
	l.patrol.Set(len(l.conns) > 0 && (l.endDenied || l.endBanned), l.guard.Gate(), l)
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
