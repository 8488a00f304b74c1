package engine

import (
	"net/netip"

	"github.com/weir/weir/keying"
)

// This file answers an operator's questions about one client. None of it charges.

// Peek returns what a client has left of a limit, outside its reserve.
func (e *Engine) Peek(l *Limit, addr netip.Addr, ids []keying.Identity) (_ Quota, err error) {
	c := l.chargeFor(addr, ids)
	level := l.Tracker.Peek(c.spec(), c.key, e.Clock.Now())
	if l.Shared {
		level, err = e.Store.Peek(c.budget(false))
	}
	return quotaOf(l, level), err
}

// Reset forgives what a client has spent of a limit, and lifts its ban.
func (e *Engine) Reset(l *Limit, addr netip.Addr, ids []keying.Identity) error {
	c := l.chargeFor(addr, ids)
	l.Tracker.Reset(c.key)
	l.Turns.Nudge(c.key)
	if l.Shared {
		return e.Store.Reset(c.budget(false))
	}
	return nil
}

func (l *Limit) chargeFor(addr netip.Addr, ids []keying.Identity) *charge {
	c := &charge{limit: l}
	c.findKey(keying.Host(addr), l.IdentityIn(ids), ids)
	if l.Key.Session {
		c.key = ids[0].Key()
	}
	return c
}
