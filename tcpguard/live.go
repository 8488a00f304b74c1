package tcpguard

import (
	"errors"
	"maps"
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/request"
)

// These are the causes of a connection's [Context] when a list or a country rule
// has closed it, and when [Config.EndBanned] has.
var (
	ErrDenied = errors.New("tcpguard: the client has been denied")
	ErrBanned = errors.New("tcpguard: the client has been banned")
)

// add lists a connection that holds a ticket.
func (g *Guard) add(c *conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.live) == 0 {
		busy.Store(g, nil)
	}
	g.live[c] = struct{}{}
	if isHandle(c.remote) {
		byAddr.Store(c.remote, c)
	}
	g.setPatrol()
}

func (g *Guard) remove(c *conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, listed := g.live[c]; !listed {
		return
	}
	delete(g.live, c)
	if isHandle(c.remote) {
		byAddr.Delete(c.remote)
	}
	if len(g.live) == 0 {
		busy.Delete(g)
	}
	g.setPatrol()
}

// setPatrol needs g.mu.
func (g *Guard) setPatrol() {
	g.patrol.Set(len(g.live) > 0 && (g.endDenied || g.endBanned), g.Gate())
}

// endUnwelcome is a round of the patrol.
func (g *Guard) endUnwelcome(policy *engine.Snapshot) {
	g.mu.Lock()
	endDenied, endBanned, conns := g.endDenied, g.endBanned, slices.Collect(maps.Keys(g.live))
	g.mu.Unlock()
	for _, c := range conns {
		if reason := policy.Denies(ipOf(c.RemoteAddr())); endDenied && reason != 0 {
			_ = c.end(cause{"end_denied", admission.Reason(reason)}, ErrDenied)
		} else if endBanned && request.Ticket(c.ticket).IsBanned(policy) {
			_ = c.end(cause{"end_banned", admission.Banned}, ErrBanned)
		}
	}
}
