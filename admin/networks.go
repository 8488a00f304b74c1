package admin

import (
	"cmp"
	"hash/maphash"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
)

const (
	networkGroups = 128
	networkWays   = 8
	networkPeriod = time.Minute
)

// Networks finds the networks that are refused most, never finer than an IPv4
// /24 or an IPv6 /48. Give its Observe to each guard with
// [admission.WithObserver], and the Networks to [Config].
//
// The zero Networks is switched off, and then remembers nothing. Switched on,
// it keeps at most 1,024 networks, in memory, and counts their refusals of the
// last one to two minutes. A count may fall short, but is never too high. It
// is safe for concurrent use and must not be copied.
type Networks struct {
	table atomic.Pointer[networkTable] // nil while off
}

// A networkTable runs the Space-Saving algorithm in each of many small groups:
// a newcomer replaces the lightest network of its group and inherits its
// weight, so a spray of one-off networks churns among itself and cannot push
// out a network that has more than an eighth of its group's refusals.
type networkTable struct {
	seed    maphash.Seed
	started time.Time
	groups  [networkGroups]networkGroup
}

type networkGroup struct {
	mu     sync.Mutex
	period int64
	ids    [networkWays]netip.Prefix
	slots  [networkWays]networkSlot
}

type networkSlot struct {
	current, previous uint64 // refusals seen in this period and the last
	inherited         uint64
	gate              string // of the latest refusal, as is the reason
	reason            admission.Reason
}

func (s *networkSlot) weight() uint64 { return s.current + s.previous + s.inherited }

// Switch turns the counting on or off, as the operator can. Off forgets
// everything.
func (n *Networks) Switch(on bool) {
	if !on {
		n.table.Store(nil)
		return
	}
	n.table.CompareAndSwap(nil, &networkTable{seed: maphash.MakeSeed(), started: time.Now()})
}

// Observe counts a refusal, real or shadowed, unless it is the brake's, which
// says nothing of the client. It does not allocate.
func (n *Networks) Observe(e admission.Event) {
	t := n.table.Load()
	if t == nil || !e.Network.IsValid() || e.Reason == admission.Braked {
		return
	}
	id, period := engine.NetworkOf(e.Network.Addr()), t.period()
	g := &t.groups[maphash.Comparable(t.seed, id)%networkGroups]
	g.mu.Lock()
	g.age(period)
	s := g.slot(id)
	s.current++
	s.gate, s.reason = e.Gate, e.Reason
	g.mu.Unlock()
}

func (t *networkTable) period() int64 { return int64(time.Since(t.started) / networkPeriod) }

func (g *networkGroup) age(period int64) {
	if period <= g.period {
		return
	}
	for i := range g.slots {
		if s := &g.slots[i]; period == g.period+1 && s.current > 0 {
			s.current, s.previous, s.inherited = 0, s.current, 0
		} else {
			g.ids[i], *s = netip.Prefix{}, networkSlot{}
		}
	}
	g.period = period
}

func (g *networkGroup) slot(id netip.Prefix) *networkSlot {
	if i := slices.Index(g.ids[:], id); i >= 0 {
		return &g.slots[i]
	}
	lightest, least := 0, g.slots[0].weight()
	for i := 1; i < networkWays; i++ {
		if w := g.slots[i].weight(); w < least {
			lightest, least = i, w
		}
	}
	g.ids[lightest], g.slots[lightest] = id, networkSlot{inherited: least}
	return &g.slots[lightest]
}

type noisyNetwork struct {
	Network  netip.Prefix     `json:"network"`
	Refusals uint64           `json:"refusals"`
	Gate     string           `json:"gate"`
	Reason   admission.Reason `json:"reason"`
}

func (n *Networks) top(count int) []noisyNetwork {
	t := n.table.Load()
	if t == nil {
		return nil
	}
	var all []noisyNetwork
	period := t.period()
	for i := range t.groups {
		g := &t.groups[i]
		g.mu.Lock()
		g.age(period)
		for j, s := range g.slots {
			if g.ids[j].IsValid() {
				all = append(all, noisyNetwork{g.ids[j], s.current + s.previous, s.gate, s.reason})
			}
		}
		g.mu.Unlock()
	}
	slices.SortFunc(all, func(a, b noisyNetwork) int {
		return cmp.Or(cmp.Compare(b.Refusals, a.Refusals), a.Network.Compare(b.Network))
	})
	return all[:min(len(all), count)]
}

// blur widens p to a /24 or a /48 if it is finer, so that it can be logged.
func blur(p netip.Prefix) netip.Prefix {
	// A 6to4 /48 would spell out a whole IPv4 address.
	if wide := engine.NetworkOf(p.Addr()); p.Bits() > wide.Bits() {
		return wide
	}
	return p
}
