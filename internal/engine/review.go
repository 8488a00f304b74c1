package engine

import (
	"net/netip"
	"slices"
	"time"

	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// These let a guard look again at a peer that it has admitted. They charge and
// count nothing, and leave out whatever is shadowed.

// Changed returns a channel that is closed when their answers may have changed
// by an update or an operator's hand.
func (s *Snapshot) Changed() <-chan struct{} { return s.engine.Changed.Next() }

// Denies returns the reason for which a list or a country rule refuses addr, or 0.
func (s *Snapshot) Denies(addr netip.Addr) Reason {
	unbraked := Route{snapshot: s}
	return unbraked.Refuses(addr, true)
}

// Bans reports whether a limit by source has banned a verified peer.
func (s *Snapshot) Bans(addr netip.Addr, session keying.Key) bool {
	host := keying.Host(addr)
	for _, l := range s.limits {
		if l.Terms.Ban == 0 || !l.Key.BySource() || !l.Covers(host.Is6(), true) || s.rules.Exempt.Contains(addr) {
			continue
		}
		c := charge{limit: l, key: session}
		if !l.Key.Session {
			c.findKey(host, nil, nil)
		}
		if s.engine.bans(&c) {
			return true
		}
	}
	return false
}

// BansAccount is Bans for an account's address, and for the identities that it has
// been charged with.
func (s *Snapshot) BansAccount(a *Account) bool {
	return s.Bans(a.Addr, a.session) || slices.ContainsFunc(a.charges, func(c charge) bool {
		l := s.limitByName[c.limit.Name]
		if l == nil || l.limitState != c.limit.limitState || l.Key.Identity == "" || l.Terms.Ban == 0 {
			return false
		}
		c.limit = l
		return s.engine.bans(&c)
	})
}

// bans never asks the store, so it knows of a shared ban once this instance has met it.
func (e *Engine) bans(c *charge) bool {
	if e.Shadows(c.limit) {
		return false
	}
	return c.limit.Tracker.Banned(c.spec(), c.key, e.Clock.Now()) ||
		c.limit.Shared && e.Store.Recall(&ledger.Request{Budget: c.budget(false), Cost: 1}).Verdict == tracker.Banned
}

// SniffTime returns how long the sniffer has run for in all.
func (s *Snapshot) SniffTime() time.Duration { return time.Duration(s.engine.Sniffer.Time.Load()) }
