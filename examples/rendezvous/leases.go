package main

import (
	"container/list"
	"crypto/rand"
	"net/netip"
	"sync"
	"time"
)

const (
	leaseLife   = time.Minute
	bindingLife = 30 * time.Second // about as long as a NAT remembers
	maxLeases   = 100_000
)

type leaseID [16]byte

type role byte

const (
	host role = iota
	guest
	owner // renews and deletes, over HTTP
)

type lease struct {
	id         leaseID
	expires    time.Time
	place      *list.Element
	bindings   [2]binding // the host's and the guest's
	introduced bool
}

// A binding is where a role has proved to be.
type binding struct {
	public, private netip.AddrPort
	proved          time.Time
}

type leases struct {
	mu    sync.Mutex
	byID  map[leaseID]*lease
	order list.List // by expiry
}

func (ls *leases) create(now time.Time) (id leaseID, ok bool) {
	rand.Read(id[:])
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if oldest := ls.order.Front(); oldest != nil {
		ls.live(oldest.Value.(*lease).id, now) // makes room, if it has expired
	}
	if len(ls.byID) >= maxLeases {
		return id, false
	}
	l := &lease{id: id, expires: now.Add(leaseLife)}
	ls.byID[id], l.place = l, ls.order.PushBack(l)
	return id, true
}

// live returns a lease, or nil. It removes one that has expired.
func (ls *leases) live(id leaseID, now time.Time) *lease {
	l := ls.byID[id]
	if l != nil && !now.Before(l.expires) {
		ls.drop(l)
		return nil
	}
	return l
}

func (ls *leases) drop(l *lease) {
	delete(ls.byID, l.id)
	ls.order.Remove(l.place)
}

func (ls *leases) renew(id leaseID, now time.Time) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.live(id, now)
	if l != nil {
		l.expires = now.Add(leaseLife)
		ls.order.MoveToBack(l.place)
	}
	return l != nil
}

func (ls *leases) delete(id leaseID, now time.Time) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.live(id, now)
	if l != nil {
		ls.drop(l)
	}
	return l != nil
}

// bind records b, unless the lease is gone or spent or the role has a binding
// as new, as it has after a replay. The one call that completes a pair gets
// both bindings.
func (ls *leases) bind(id leaseID, r role, b binding, now time.Time) (pair []binding, bound bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.live(id, now)
	if l == nil || l.introduced || !b.proved.After(l.bindings[r].proved) {
		return nil, false
	}
	l.bindings[r] = b
	if other := l.bindings[1-r]; now.Sub(other.proved) < bindingLife {
		l.introduced = true
		return []binding{b, other}, true
	}
	return nil, true
}
