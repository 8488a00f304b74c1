package udpguard

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/keying"
)

var protocol = admission.Protocol{Name: "udp", RoutesSetting: "operations", Datagrams: true, Defaults: defaultLimits()}

// defaultLimits cannot know the protocol. An address may send about 100 Mbit/s
// of full datagrams, which is a small part of what one core can read. They are
// rates alone, which Wrap can enforce.
func defaultLimits() []admission.Limit {
	return []admission.Limit{
		{Name: "address", By: admission.ByAddress, Rate: budget.PerSecond(10_000), Burst: 2000},
		{Name: "network", By: admission.ByNetwork, Rate: budget.PerSecond(20_000), Burst: 4000},
		{Name: "site", By: admission.ByNetwork, IPv4Prefix: 20, IPv6Prefix: 48, Rate: budget.PerSecond(40_000), Burst: 8000},
		{Name: "server", By: admission.ByGlobal, Rate: budget.PerSecond(200_000), Burst: 40_000, Reserve: budget.Reserve{Percent: 10}},
	}
}

// sessionLimits are the defaults with sessions on. Verified peers keep the
// rates above, and strangers get what handshakes need.
func sessionLimits() []admission.Limit {
	const strangers = admission.UnverifiedPeers
	limits := []admission.Limit{
		{Name: "address", By: admission.ByAddress, For: strangers, Rate: budget.PerSecond(200), Burst: 400},
		{Name: "network", By: admission.ByNetwork, For: strangers, Rate: budget.PerSecond(1000), Burst: 2000},
		{Name: "site", By: admission.ByNetwork, For: strangers, IPv4Prefix: 20, IPv6Prefix: 48, Rate: budget.PerSecond(4000), Burst: 8000},
		{Name: "strangers", By: admission.ByGlobal, For: strangers, Rate: budget.PerSecond(50_000), Burst: 10_000, Reserve: budget.Reserve{Percent: 10}},
	}
	for _, l := range defaultLimits() {
		if bySource(l) {
			l = verifiedTwin(l)
		}
		limits = append(limits, l)
	}
	return limits
}

const verifiedSuffix = ".verified"

func bySource(l admission.Limit) bool {
	return l.By == admission.ByAddress || l.By == admission.ByNetwork || l.By == admission.BySession
}

func verifiedTwin(l admission.Limit) admission.Limit {
	l.Name, l.For, l.Reserve = l.Name+verifiedSuffix, admission.VerifiedPeers, budget.Reserve{}
	return l
}

// separate gives verified peers their own copy of each limit by source that
// does not say whom it is for. On a shared one, whoever forged a peer's address
// could spend its budget and get it banned.
func separate(p *admission.Policy) {
	addTwins(p, func(l *admission.Limit) (admission.Limit, bool) {
		if !bySource(*l) || l.For != "" {
			return *l, false
		}
		twin := verifiedTwin(*l)
		l.For, l.Ban = admission.UnverifiedPeers, 0
		return twin, true
	})
}

// keepReserves keeps a tenth of each global rate of datagrams that says neither
// whom it is for nor what it reserves, since a forged flood could drain it. That
// takes nothing from the rate that strangers can keep up.
func keepReserves(p *admission.Policy) {
	costliest := 1
	for _, r := range p.Routes {
		costliest = max(costliest, r.Cost)
	}
	keep := func(limits []admission.Limit) {
		for i, l := range limits {
			unsaid := l.By == admission.ByGlobal && l.For == "" && l.Reserve == (budget.Reserve{})
			plainRate := l.Rate.Count > 0 && l.Concurrency == 0 && l.Unit == "" && l.Charge != admission.ChargeFailure
			burst := cmp.Or(l.Burst, l.Rate.Count)
			if unsaid && plainRate && burst/10 >= costliest {
				limits[i].Reserve.Percent = 10
			}
		}
	}
	keep(p.Limits)
	for _, r := range p.Routes {
		keep(r.Limits)
	}
}

// holdStrangersBack is for a policy whose reserves go to critical operations. So
// that strangers still cannot take the rest from verified peers, it holds them to
// a copy of each global limit that leaves a second reserve's worth unused.
func holdStrangersBack(p *admission.Policy) {
	addTwins(p, func(l *admission.Limit) (admission.Limit, bool) {
		twin := *l
		if l.By != admission.ByGlobal || l.For != "" || l.Reserve == (budget.Reserve{}) || l.Concurrency == budget.Auto {
			return twin, false // at an auto cap, verified peers go first in the line
		}
		size := cmp.Or(l.Burst, l.Rate.Count, l.Window.Count, l.Concurrency)
		share := float64(l.Reserve.Percent)/100 + float64(l.Reserve.Count)/float64(size)
		less := func(n int, reserves float64) int {
			return min(n, max(int(math.Round(float64(n)*(1-reserves*share))), 1))
		}
		twin.Name, twin.For, twin.Reserve = l.Name+".unverified", admission.UnverifiedPeers, budget.Reserve{}
		// A bucket's reserve is a level that others cannot go below, not a part of its rate.
		twin.Rate.Count, twin.Burst = less(l.Rate.Count, 1), less(cmp.Or(l.Burst, l.Rate.Count), 2)
		twin.Window.Count, twin.Concurrency = less(l.Window.Count, 2), less(l.Concurrency, 2)
		return twin, true
	})
}

// addTwins adds the limit that twinOf returns, if it reports true, wherever the
// original applies. twinOf may change the original.
func addTwins(p *admission.Policy, twinOf func(*admission.Limit) (admission.Limit, bool)) {
	twins := map[string]string{}
	add := func(limits []admission.Limit) []admission.Limit {
		for i := range len(limits) {
			if twin, ok := twinOf(&limits[i]); ok {
				twins[limits[i].Name], limits = twin.Name, append(limits, twin)
			}
		}
		return limits
	}
	p.Limits = add(p.Limits)
	for i := range p.Routes {
		p.Routes[i].Limits = add(p.Routes[i].Limits)
	}
	for i := range p.Routes {
		r := &p.Routes[i]
		for _, name := range r.Use {
			if twin := twins[name]; twin != "" && !slices.Contains(r.Use, twin) {
				r.Use = append(r.Use, twin)
			}
		}
	}
}

// boundAuto keeps an auto cap within the workers, unless it says otherwise. The
// surplus then waits in the cap's line, which is fair and short, and not in the
// backlog. A cap that is charged in the handler leaves some workers free to
// bring packets that far.
func (c *Config) boundAuto(limits []admission.Limit) {
	for i, l := range limits {
		if l.Concurrency != budget.Auto || l.MaxConcurrency != 0 || c.Strict {
			continue
		}
		most := c.Workers
		if l.ShareBy.Identity() != "" {
			most -= most / 4
		}
		limits[i].MaxConcurrency = max(most, l.MinConcurrency, l.Reserve.Count+1)
	}
}

func isHint(identity string) bool { return identity == "host" || identity == "key" }

func waitsForHint(s *engine.Snapshot) bool {
	return slices.ContainsFunc(s.Limits(), func(l *engine.Limit) bool { return isHint(l.Identity) && l.Queues() })
}

// limit reports what could never take effect, or would serve a forger.
func (k *checker) limit(at string, l admission.Limit, sessions bool) {
	if l.For == admission.VerifiedPeers && !sessions {
		k.Addf(at+".for", "%q: nobody is verified without sessions; turn them on, or remove the limit", l.For)
	}
	k.OnlyBytes(at, l)
	if l.By == admission.BySession && !sessions {
		k.Addf(at+".by", "%q: sessions are off; turn them on, or limit by address", l.By)
	}
	switch {
	case l.Ban == 0:
	case !sessions:
		k.Addf(at+".ban", "%v: only a verified peer can be banned; turn sessions on, or remove it", l.Ban)
	case l.For == admission.UnverifiedPeers:
		k.Addf(at+".ban", "%v: only a verified peer can be banned; remove it", l.Ban)
	case l.For == admission.AllPeers && bySource(l):
		k.Addf(at+".ban", "%v: forged datagrams could get a peer banned; remove for: all", l.Ban)
	}
}

// wrapFaults lists the limits that need a ticket, which a plain read has no way
// to hand out. A sniffer supplies its two identities without one.
func (c *Config) wrapFaults(sniffs bool) (faults fault.List) {
	const remedy = "remove it, or use Serve"
	c.eachLimit(func(at string, l admission.Limit) {
		if l.Concurrency != 0 {
			faults.Addf(at+".concurrency", "Wrap cannot tell when work ends; %s", remedy)
		}
		if l.Wait > 0 {
			faults.Addf(at+".wait", "%v: a read loop cannot wait for one peer; %s", l.Wait, remedy)
		}
		if l.Charge == admission.ChargeFailure {
			faults.Addf(at+".charge", "%q: Wrap cannot tell when work fails; %s", l.Charge, remedy)
		}
		if id := l.By.Identity(); id != "" && (!sniffs || !isHint(id)) {
			faults.Addf(at+".by", "%.80q: Wrap is told no identities; %s", l.By, remedy)
		}
	})
	for i, op := range c.Operations {
		if op.Priority == keying.PriorityLow || op.Priority == keying.PriorityHigh {
			faults.Addf(fmt.Sprintf("operations[%d].priority", i), "%q: a read loop has no line to put in order; %s", op.Priority, remedy)
		}
	}
	return faults
}
