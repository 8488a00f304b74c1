package admission

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// Peek returns what a client has left of the named limit, outside its reserve,
// and spends nothing. A limit by address or network takes its key from addr,
// and one by identity from ids. For a shared limit it asks the store, and fails
// if that cannot be reached.
func (g *Gate) Peek(limit string, addr netip.Addr, ids ...keying.Identity) (Quota, error) {
	l, key, spec, err := g.locate(limit, addr, ids)
	if err != nil {
		return Quota{}, err
	}
	var level tracker.Level
	if l.shared() {
		level, err = g.store.Peek(l.budget(&spec, key, false))
		err = l.storeError(err)
	} else {
		level = l.tracker.Peek(&spec, key, g.clock.Now())
	}
	var q Quota
	l.describe(&q, &level)
	return q, err
}

// Reset forgives what a client has spent of the named limit, and lifts its
// ban. The arguments are those of Peek. Work in flight still counts, and an
// overflow row is never reset, since others share it.
func (g *Gate) Reset(limit string, addr netip.Addr, ids ...keying.Identity) error {
	l, key, spec, err := g.locate(limit, addr, ids)
	if err != nil {
		return err
	}
	l.tracker.Reset(key)
	if l.shared() {
		return l.storeError(g.store.Reset(l.budget(&spec, key, false)))
	}
	return nil
}

func (g *Gate) locate(name string, addr netip.Addr, ids []keying.Identity) (*limit, keying.Key, tracker.Spec, error) {
	l, err := g.limit(name)
	if err != nil {
		return nil, keying.Key{}, tracker.Spec{}, err
	}
	if l.identity == "" {
		return l, keying.Host(addr).Mask(l.ipv4, l.ipv6), l.spec, nil
	}
	id := l.identityIn(ids)
	if id == nil {
		return nil, keying.Key{}, tracker.Spec{}, fmt.Errorf("limit %q is by %s; give an identity named %q", name, l.defined.By, l.identity)
	}
	return l, id.Key(), l.specFor(id), nil
}

func (g *Gate) limit(name string) (*limit, error) {
	if l := g.current.Load().byName[name]; l != nil {
		return l, nil
	}
	return nil, fmt.Errorf("the policy has no limit named %.64q", name)
}

// SetShadow shadows the named limit whatever the policy says, or ends that.
// The empty name is the kill switch, which shadows every limit and deny rule.
// The setting outlives updates.
func (g *Gate) SetShadow(limit string, on bool) error {
	if limit == "" {
		g.killed.Store(on)
		return nil
	}
	l, err := g.limit(limit)
	if err == nil {
		l.shadowed.Store(on)
	}
	return err
}

// Shadowed returns what was last given to SetShadow for a limit, or for the
// empty name.
func (g *Gate) Shadowed(limit string) bool {
	if l, err := g.limit(limit); err == nil {
		return l.shadowed.Load()
	}
	return limit == "" && g.killed.Load()
}

// Lists are addresses, CIDRs and ranges that are added to the policy's lists
// while the gate runs.
type Lists struct {
	Allow []string `json:"allow"`
	Deny  []string `json:"deny"`
}

type extraLists struct {
	allow, deny *addrlist.Set
	given       Lists
}

// SetLists replaces the entries added to the policy's lists, without blocking
// any request. They outlive updates, but not the process. Allow entries make a
// gate that had no allow list refuse everybody else.
func (g *Gate) SetLists(l Lists) error {
	var faults fault.List
	extra := &extraLists{
		allow: addrlist.Load("allow", l.Allow, "", nil, &faults),
		deny:  addrlist.Load("deny", l.Deny, "", nil, &faults),
		given: l.clone(),
	}
	if len(faults) > 0 {
		return faults.Err()
	}
	if extra.allow == nil && extra.deny == nil {
		extra = nil
	}
	g.extra.Store(extra)
	return nil
}

// Lists returns what was last given to SetLists.
func (g *Gate) Lists() Lists {
	if extra := g.extra.Load(); extra != nil {
		return extra.given.clone()
	}
	return Lists{}
}

func (l Lists) clone() Lists { return Lists{slices.Clone(l.Allow), slices.Clone(l.Deny)} }
