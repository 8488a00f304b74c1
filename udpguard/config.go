package udpguard

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
)

// A Config is plain data that says which datagrams get in. The zero Config
// enforces default rates that let an address send 100 Mbit/s; a server that
// knows its protocol should set lower ones.
type Config struct {
	admission.Policy `yaml:",inline"`

	// MinDatagram and MaxDatagram bound a payload's size; by default 0 and 1,500.
	MinDatagram int `yaml:"min_datagram" weir:"bytes"`
	MaxDatagram int `yaml:"max_datagram" weir:"bytes"`

	// Operations are the kinds of datagram. If there are any, a datagram of no
	// known kind is dropped. They take the place of Policy.Routes.
	Operations []Operation `yaml:"operations" weir:"nonzero"`

	// Sessions turns sessions on.
	Sessions *Sessions `yaml:"sessions"`

	// ReceiveBuffer is the size that a smaller socket buffer is raised to; by
	// default 4 MiB. With [budget.None] the buffer is left alone.
	ReceiveBuffer int `yaml:"receive_buffer" weir:"bytes,none"`

	// NoSocketFilter keeps the guard from attaching a filter on Linux. Junk
	// then takes room in the socket's buffer, and is counted by its reason
	// rather than among the kernel's drops.
	NoSocketFilter bool `yaml:"no_socket_filter"`

	// Workers is the most handlers that a call of [Guard.Serve] runs at once,
	// by default 64, and Backlog the most packets that wait for one, by default
	// 1,024. A quarter of the backlog is kept for verified peers and for
	// critical and isolated operations, and in a server that verifies peers, a
	// quarter of the workers is kept for those. Workers is also the default
	// MaxConcurrency of a limit whose Concurrency is [budget.Auto].
	Workers int `yaml:"workers"`
	Backlog int `yaml:"backlog"`
}

// Sessions configures a table of peers, each an address and a port. A peer can
// be sent only what it has earned until it is verified. Shadow mode lifts none of
// these bounds.
//
// With sessions on, each limit by address, network or session that does not say
// whom it is for becomes two: NAME for strangers and NAME.verified for verified
// peers. The reserves belong to verified peers. If an operation is Critical they
// belong to verified peers' critical datagrams, and each global limit with a
// reserve gets a smaller copy, NAME.unverified, that strangers are held to.
type Sessions struct {
	// Open says what opens a session; by default Auto.
	Open Opening `yaml:"open"`

	// Max, PerAddress and PerNetwork cap the live sessions: in all, by default
	// 65,536; of an IPv4 address or IPv6 /64, by default 64; and of an IPv4 /24
	// or IPv6 /56, by default 1,024. The last two may be [budget.None]. At a
	// cap, a peer that proves its address displaces one that has not. A verified
	// peer is never displaced.
	Max        int `yaml:"max"`
	PerAddress int `yaml:"per_address" weir:"none"`
	PerNetwork int `yaml:"per_network" weir:"none"`

	// Rate caps new sessions, with a burst of its count; by default 2000/s. First
	// datagrams and proofs each have their own, so a forger spends none of the proofs'.
	Rate budget.Rate `yaml:"rate"`

	// Idle is how long an admitted datagram keeps a verified session alive,
	// unless its operation says otherwise; by default 2 minutes. Until the peer
	// is verified, that is cut to UnverifiedIdle; by default 5 seconds.
	Idle           time.Duration `yaml:"idle"`
	UnverifiedIdle time.Duration `yaml:"unverified_idle"`

	// Amplification is the most bytes that an unverified peer is sent for each
	// byte admitted from it; by default 3. It may be [budget.None].
	Amplification int `yaml:"amplification" weir:"none"`

	// SniffTime is how much of each second the sniffer may take, over all the
	// guard's sockets; by default 500 ms. Beyond it, strangers that have no
	// session are dropped.
	SniffTime time.Duration `yaml:"sniff_time"`

	// KeepDenied lets a peer that a list or a country rule has come to refuse be
	// written to until it falls idle. EndDenied spells out the default, which
	// ends its session.
	KeepDenied bool `yaml:"keep_denied"`
	EndDenied  bool `yaml:"end_denied"`

	// EndBanned ends the session of a peer that a limit has banned.
	EndBanned bool `yaml:"end_banned"`
}

// An Opening says what opens a session.
type Opening string

const (
	// Auto is OnFirst within [Sessions.Rate], and OnVerify beyond it, so that a
	// forged flood shuts no newcomer out. With no bound on amplification, it is
	// OnFirst until the application has shown that it verifies peers.
	Auto Opening = "auto"

	// OnFirst opens a session for a peer's first admitted datagram, and drops that
	// beyond [Sessions.Rate].
	OnFirst Opening = "on_first"

	// OnVerify opens one only in [Guard.Verify], so a forged flood has nothing to
	// fill. A stranger's datagram can be answered, within [Sessions.Amplification].
	OnVerify Opening = "on_verify"
)

const (
	largestDatagram = 65535 - udpHeader
	udpHeader       = 8
	longestIdle     = 366 * 24 * time.Hour
)

// Resolve checks c and returns it with every default spelled out. The error has
// one line for each fault, and names the setting.
func (c Config) Resolve() (Config, error) {
	var faults fault.List
	r, policy := compile(c, &faults)
	policy, err := protocol.Resolve(policy)
	faults.Add("", err)
	if len(faults) > 0 {
		return Config{}, faults.Err()
	}
	c = r.config
	for i, route := range policy.Routes {
		op := &c.Operations[i]
		op.Class, op.Limits, op.Use, op.Cost = route.Class, route.Limits, route.Use, route.Cost
	}
	c.Policy, c.Routes = policy, nil
	return c, nil
}

// rules are one version of a Config, compiled.
type rules struct {
	snapshot   *engine.Snapshot
	config     Config // with the guard's own defaults spelled out
	operations []operation
	byName     map[string]*operation // nil if the Config has no operations

	sniffingWaits bool // a limit by the sniffer's hint has a line
	hasCritical   bool // some operation is
}

// A checker gathers the faults in the guard's own settings.
type checker struct{ guard.Checker }

// compile goes on after a fault, so that all of them are reported at once. The
// policy is left for the gate to check.
func compile(c Config, faults *fault.List) (*rules, admission.Policy) {
	k := checker{guard.Checker{List: faults, Strict: c.Strict}}
	if len(c.Routes) > 0 {
		k.Addf("routes", "a UDP guard has operations in place of routes; move them there")
	}
	k.Ceiling("max_datagram", &c.MaxDatagram, 1500, largestDatagram)
	k.size("min_datagram", c.MinDatagram, c.MaxDatagram)
	k.CeilingOrNone("receive_buffer", &c.ReceiveBuffer, 4<<20, 1<<29)
	k.Ceiling("workers", &c.Workers, 64, 1<<20)
	k.Ceiling("backlog", &c.Backlog, 1024, 1<<20)
	if c.Sessions != nil {
		c.Sessions = k.sessions(*c.Sessions)
	}
	c.Operations = slices.Clone(c.Operations)
	r := &rules{config: c}
	r.compileOperations(&k)
	c.eachLimit(func(at string, l admission.Limit) { k.limit(at, l, c.Sessions != nil) })
	// Limits that have faults are left as written, so that a fault is not
	// repeated for its limit's verified twin.
	p := c.policy()
	if _, err := protocol.Resolve(admission.Policy{Strict: p.Strict, NoDefaults: p.NoDefaults, Keys: p.Keys, Limits: p.Limits, Routes: p.Routes}); err == nil && c.Sessions != nil {
		separate(&p)
		if !p.Strict {
			keepReserves(&p)
			p.Limits = append(p.Limits, admission.Protocol{Defaults: sessionLimits()}.DefaultsFor(p)...)
		}
		if r.hasCritical {
			holdStrangersBack(&p)
		}
	}
	return r, p
}

// policy returns c as the gate knows it, sharing no limits with c.
func (c *Config) policy() admission.Policy {
	p := c.Policy
	p.Limits, p.Routes = slices.Clone(p.Limits), nil
	for _, op := range c.Operations {
		p.Routes = append(p.Routes, admission.Route{
			Name: op.Name, Class: op.Class, Priority: op.Priority, Limits: slices.Clone(op.Limits), Use: slices.Clone(op.Use),
			Cost: op.Cost, Allow: op.Allow, StayOpen: op.StayOpen,
		})
	}
	c.boundAuto(p.Limits)
	for _, r := range p.Routes {
		c.boundAuto(r.Limits)
	}
	return p
}

func (c *Config) eachLimit(f func(setting string, l admission.Limit)) {
	for i, l := range c.Limits {
		f(fmt.Sprintf("limits[%d]", i), l)
	}
	for i, op := range c.Operations {
		for j, l := range op.Limits {
			f(fmt.Sprintf("operations[%d].limits[%d]", i, j), l)
		}
	}
}

func (k *checker) sessions(s Sessions) *Sessions {
	const most = 1 << 26
	k.Ceiling("sessions.max", &s.Max, 1<<16, most)
	k.CeilingOrNone("sessions.per_address", &s.PerAddress, 64, most)
	k.CeilingOrNone("sessions.per_network", &s.PerNetwork, 1024, most)
	k.CeilingOrNone("sessions.amplification", &s.Amplification, 3, 1<<16)
	fill(k, "sessions.rate", &s.Rate, budget.PerSecond(2000))
	if s.Rate.Count < 1 || s.Rate.Per <= 0 {
		k.Addf("sessions.rate", "%d per %v: want a positive count and period, such as 2000/s", s.Rate.Count, s.Rate.Per)
	}
	fill(k, "sessions.idle", &s.Idle, 2*time.Minute)
	k.idle("sessions.idle", s.Idle)
	fill(k, "sessions.unverified_idle", &s.UnverifiedIdle, 5*time.Second)
	k.idle("sessions.unverified_idle", s.UnverifiedIdle)
	fill(k, "sessions.open", &s.Open, Auto)
	s.Open = fault.OneOf(k.List, "sessions.open", s.Open, Auto, OnFirst, OnVerify)
	if s.KeepDenied && s.EndDenied {
		k.Addf("sessions.keep_denied", "end_denied says the opposite; remove one")
	}
	fill(k, "sessions.sniff_time", &s.SniffTime, 500*time.Millisecond)
	if s.SniffTime < time.Millisecond || s.SniffTime > time.Minute {
		k.Addf("sessions.sniff_time", "%v is out of range; want 1ms to 1m", s.SniffTime)
	}
	return &s
}

func fill[T comparable](k *checker, setting string, v *T, usual T) {
	guard.Default(k.Checker, setting, v, usual, "set it")
}

func (k *checker) size(setting string, v, most int) {
	if v < 0 || v > most {
		k.Addf(setting, "%d is out of range; want 0 to max_datagram (%d)", v, most)
	}
}

func (k *checker) idle(setting string, d time.Duration) {
	if d < time.Millisecond || d > longestIdle {
		k.Addf(setting, "%v is out of range; want 1ms to 366 days", d)
	}
}
