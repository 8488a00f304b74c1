package overload

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

// This file counts who is shed, for the operator. No decision depends on it.

const (
	shedPeriod   = int64(10 * time.Second)
	shedNetworks = 16 // that one period tells apart
)

// Shed describes the requests that a pool has refused.
type Shed struct {
	Ever [Low + 1]uint64 // by class

	// The rest is of the last ten to twenty seconds. Networks has the most refused
	// first. A count of theirs may fall short, but is never too high.
	Lately   [Low + 1]uint64
	Networks []ShedNetwork
}

// A ShedNetwork is a network, and how many of its requests were refused.
type ShedNetwork struct {
	Network netip.Prefix
	Count   uint64
}

type shedCounts struct {
	ever              [Low + 1]uint64
	latest            int64 // the time of the last refusal
	period            int64
	current, previous shedTable
}

// A shedTable runs the Space-Saving algorithm: a newcomer replaces the lightest network
// and inherits its weight, so a spray of networks cannot push out a heavy one.
type shedTable struct {
	classes  [Low + 1]uint64
	networks []weighedNetwork
}

type weighedNetwork struct {
	ShedNetwork
	weight uint64
}

func (t *shedTable) add(network netip.Prefix) {
	lightest := 0
	for i := range t.networks {
		n := &t.networks[i]
		if n.Network == network {
			n.Count++
			n.weight++
			return
		}
		if n.weight < t.networks[lightest].weight {
			lightest = i
		}
	}
	newcomer := weighedNetwork{ShedNetwork{network, 1}, 1}
	if len(t.networks) < shedNetworks {
		t.networks = append(t.networks, newcomer)
		return
	}
	newcomer.weight += t.networks[lightest].weight
	t.networks[lightest] = newcomer
}

func (s *shedCounts) age(now int64) {
	switch period := now / shedPeriod; {
	case period == s.period+1:
		s.period, s.previous, s.current = period, s.current, shedTable{}
	case period > s.period:
		s.period, s.previous, s.current = period, shedTable{}, shedTable{}
	}
}

// CountShed counts a refusal. The network is the zero Prefix if there is no address.
func (p *Pool) CountShed(c Class, network netip.Prefix, now int64) {
	p.Lock()
	defer p.Unlock()
	s := &p.shed
	s.age(now)
	s.latest = max(s.latest, now)
	s.ever[c]++
	s.current.classes[c]++
	if network.IsValid() {
		s.current.add(network)
	}
}

// Shed reads the counts.
func (p *Pool) Shed(now int64) Shed {
	p.Lock()
	defer p.Unlock()
	s := &p.shed
	s.age(now)
	shed, counts := Shed{Ever: s.ever}, map[netip.Prefix]uint64{}
	for _, t := range []*shedTable{&s.previous, &s.current} {
		for class, n := range t.classes {
			shed.Lately[class] += n
		}
		for _, n := range t.networks {
			counts[n.Network] += n.Count
		}
	}
	for network, n := range counts {
		shed.Networks = append(shed.Networks, ShedNetwork{network, n})
	}
	slices.SortFunc(shed.Networks, func(a, b ShedNetwork) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), a.Network.Compare(b.Network))
	})
	return shed
}
