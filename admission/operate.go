package admission

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/screen"
	"github.com/weir/weir/keying"
)

// Peek returns what a client has left of the named limit, outside its reserve,
// and spends nothing. A limit by address or network takes its key from addr,
// and one by identity from ids; by session it is keying.ID("session", "192.0.2.1:4000").
// For a shared limit it asks the store, and fails
// if that cannot be reached.
func (g *Gate) Peek(limit string, addr netip.Addr, ids ...keying.Identity) (Quota, error) {
	l, err := g.limitFor(limit, ids)
	if err != nil {
		return Quota{}, err
	}
	q, err := g.engine.Peek(l, addr, ids)
	return Quota(q), storeError(limit, err)
}

// Reset forgives what a client has spent of the named limit, and lifts its
// ban. The arguments are those of Peek. Work in flight still counts, and an
// overflow row is never reset, since others share it.
func (g *Gate) Reset(limit string, addr netip.Addr, ids ...keying.Identity) error {
	l, err := g.limitFor(limit, ids)
	if err != nil {
		return err
	}
	return storeError(limit, g.engine.Reset(l, addr, ids))
}

func storeError(limit string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("asking the store for limit %q: %w", limit, err)
}

// limitFor returns the named limit, unless ids lack the identity that it is by.
func (g *Gate) limitFor(name string, ids []keying.Identity) (*engine.Limit, error) {
	l, err := g.limit(name)
	if err == nil && l.Key.Session && (len(ids) != 1 || ids[0].Name() != "session") {
		return nil, fmt.Errorf(`limit %q is by session; give one identity, named "session", with the peer's address and port`, name)
	}
	if err != nil || l.Key.Identity == "" {
		return l, err
	}
	for _, needed := range l.Identities {
		if !slices.ContainsFunc(ids, func(id keying.Identity) bool { return id.Name() == needed }) {
			err = fmt.Errorf("limit %q is by %s; give an identity named %q", name, ByIdentity(needed), needed)
		}
	}
	return l, err
}

func (g *Gate) limit(name string) (*engine.Limit, error) {
	if l := g.engine.Current().Limit(name); l != nil {
		return l, nil
	}
	return nil, fmt.Errorf("the policy has no limit named %.64q", name)
}

// SetShadow shadows the named limit whatever the policy says, or ends that.
// The empty name is the kill switch, which shadows every limit and deny rule.
// The setting outlives updates, and with [WithState], restarts.
func (g *Gate) SetShadow(limit string, on bool) error {
	defer g.engine.Changed.Send()
	if limit == "" {
		g.engine.ShadowAll.Store(on)
		g.killSwitch.Store(on)
		return nil
	}
	l, err := g.limit(limit)
	if err == nil {
		l.Shadowed.Store(on)
	}
	return err
}

// Shadowed returns what was last given to SetShadow for a limit, or for the
// empty name.
func (g *Gate) Shadowed(limit string) bool {
	if l, err := g.limit(limit); err == nil {
		return l.Shadowed.Load()
	}
	return limit == "" && g.engine.ShadowAll.Load()
}

// Lists are addresses, CIDRs and ranges that are added to the policy's lists
// while the gate runs.
type Lists struct {
	Allow []string `json:"allow"`
	Deny  []string `json:"deny"`
}

// SetLists replaces the entries added to the policy's lists, without blocking
// any request. They outlive updates, and with [WithState], restarts. Allow entries
// make a gate that had no allow list refuse everybody else.
func (g *Gate) SetLists(l Lists) error {
	added, err := l.load()
	if err != nil {
		return err
	}
	if *added == (screen.Lists{}) {
		added, l = nil, Lists{}
	}
	g.updating.Lock()
	defer g.updating.Unlock()
	g.engine.Added.Store(added)
	g.engine.Changed.Send()
	g.lists.Store(new(l.clone()))
	return nil
}

// Lists returns what was last given to SetLists.
func (g *Gate) Lists() Lists { return cmp.Or(g.lists.Load(), &Lists{}).clone() }

func (l Lists) load() (*screen.Lists, error) {
	var faults fault.List
	loaded := &screen.Lists{Allow: addrlist.Load("allow", l.Allow, "", nil, &faults), Deny: addrlist.Load("deny", l.Deny, "", nil, &faults)}
	return loaded, faults.Err()
}

func (l Lists) clone() Lists { return Lists{slices.Clone(l.Allow), slices.Clone(l.Deny)} }
