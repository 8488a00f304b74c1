package tcpguard

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
)

// Config is plain data that says which connections get in. The zero Config
// enforces the default limits, trusts no proxy and waits for no bytes.
type Config struct {
	// In the policy's limits, a rate counts new connections and a concurrency
	// cap counts live ones. A limit of bytes counts what the application reads and
	// writes, and is the only kind that can wait. Connections have no routes.
	admission.Policy `yaml:",inline"`

	// AcceptRate paces what Accept returns, over all the guard's listeners; by
	// default 20,000 a second. It refuses nobody: the surplus waits in the
	// kernel's backlog, and refused connections do not count against it.
	// AcceptBurst is by default the rate's count.
	AcceptRate  budget.Rate `yaml:"accept_rate"`
	AcceptBurst int         `yaml:"accept_burst"`

	// TrustedProxies holds the addresses, CIDRs and ranges of the peers that
	// must open with a PROXY protocol header, of version 1 or 2. Any other peer
	// is itself the client, and nothing that it sends is read as a header.
	// TrustUnixSocket does the same for the peers of a Unix socket.
	TrustedProxies  []string `yaml:"trusted_proxies"`
	TrustUnixSocket bool     `yaml:"trust_unix_socket"`

	// TrustedProxyFiles names list files to add to TrustedProxies.
	TrustedProxyFiles []string `yaml:"trusted_proxy_files"`

	// ProxyTimeout is the time allowed for the whole header; by default 5 s.
	ProxyTimeout time.Duration `yaml:"proxy_timeout"`

	// PeekTimeout keeps a connection from Accept until it has sent its first
	// bytes, and drops it if they take longer than this. It suits only
	// protocols in which the client speaks first, so the default is 5 s with
	// FirstBytes or a sniffer, and otherwise [budget.None]: not to wait.
	PeekTimeout time.Duration `yaml:"peek_timeout" weir:"none"`

	// FirstBytes, unless empty, refuses a connection that opens with none of
	// these prefixes.
	FirstBytes []Prefix `yaml:"first_bytes" weir:"nonzero"`

	// MaxPending bounds each listener's connections that are waiting for a
	// header or for first bytes; by default 1,024. One more displaces the one
	// that has waited longest, once that has had 50 ms, so silent peers cannot
	// shut others out.
	MaxPending int `yaml:"max_pending"`

	// IdleTimeout closes a connection once the application has spent this long
	// in Read or Write with no byte moving; by default 10 minutes. With
	// [budget.None] a connection may be idle for ever.
	IdleTimeout time.Duration `yaml:"idle_timeout" weir:"none"`

	// KeepDenied leaves open the connections of a client that a list or a country
	// rule has come to refuse. EndDenied spells out the default, which closes them.
	KeepDenied bool `yaml:"keep_denied"`
	EndDenied  bool `yaml:"end_denied"`

	// EndBanned closes the connections whose address, network or identity a limit
	// has banned, within a second.
	EndBanned bool `yaml:"end_banned"`
}

const (
	defaultAcceptRate = 20_000
	defaultWait       = 5 * time.Second // the PROXY specification asks for 3 s or more, to cover a retransmission
	defaultMaxPending = 1024
	defaultIdle       = 10 * time.Minute
)

// The defaults let 170 browsers behind one address keep six connections each.
var protocol = admission.Protocol{
	Name: "tcp",
	Defaults: []admission.Limit{
		{Name: "address", By: admission.ByAddress, Rate: budget.PerSecond(100), Burst: 1200, Concurrency: 1024},
		{Name: "network", By: admission.ByNetwork, Rate: budget.PerSecond(400), Burst: 4000, Concurrency: 2048},
		{
			Name: "site", By: admission.ByNetwork, IPv4Prefix: 20, IPv6Prefix: 48,
			Rate: budget.PerSecond(1600), Burst: 16000, Concurrency: 4096,
		},
		{Name: "server", By: admission.ByGlobal, Concurrency: 16384, ShareBy: admission.ByNetwork},
	},
}

// Resolve checks c, reading its list files, and returns it with the defaults
// spelled out. Only a PeekTimeout that depends on whether [New] is given a
// sniffer stays 0. The error has one line for each fault, and names the setting.
func (c Config) Resolve() (Config, error) {
	var faults fault.List
	r := c.compile(false, &faults)
	policy, err := protocol.Resolve(r.Policy)
	faults.Add("", err)
	if len(faults) > 0 {
		return Config{}, faults.Err()
	}
	r.Policy = policy
	return r.Config, nil
}

// rules are a Config's own settings, ready for use.
type rules struct {
	Config
	proxies *addrlist.Set
	gate    *engine.Snapshot
	guard   *Guard

	meterPiece int  // 0 if no limit counts bytes
	shares     bool // some limit has scope: shared
}

// compile spells out the guard's own defaults, and leaves the policy alone.
func (c Config) compile(sniffs bool, faults *fault.List) *rules {
	k := guard.Checker{List: faults, Strict: c.Strict}
	if len(c.Routes) > 0 {
		faults.Addf("routes", "connections have no routes; move their limits to limits, or use a guard for each listener")
		c.Routes = nil
	}
	for i, l := range c.Limits {
		if l.Concurrency == budget.Auto {
			faults.Addf(fmt.Sprintf("limits[%d].concurrency", i), "auto: how long a connection lasts says nothing of the server's load; give a number, and put auto on the requests inside")
		}
		k.OnlyBytes(fmt.Sprintf("limits[%d]", i), l)
		if l.Wait > 0 && l.Unit == "" {
			faults.Addf(fmt.Sprintf("limits[%d].wait", i), "%v: Accept cannot wait for one client; remove it, and use accept_rate to pace connections", l.Wait)
		}
	}
	proxies := addrlist.LoadTrusted("trusted_proxies", c.TrustedProxies, faults, c.TrustedProxyFiles...)
	proxied := proxies != nil || c.TrustUnixSocket
	shares := slices.ContainsFunc(c.Limits, func(l admission.Limit) bool { return l.Scope == admission.Shared })
	inspects := sniffs || len(c.FirstBytes) > 0

	// A ceiling that is not in use may be left out even of a strict policy.
	ifUsed := func(used bool) guard.Checker { return guard.Checker{List: faults, Strict: c.Strict && used} }
	guard.Default(k, "accept_rate", &c.AcceptRate, budget.PerSecond(defaultAcceptRate), "set it")
	guard.Default(ifUsed(proxied), "proxy_timeout", &c.ProxyTimeout, defaultWait, "set it")
	if inspects {
		guard.Default(k, "peek_timeout", &c.PeekTimeout, defaultWait, "set it")
	}
	guard.Default(ifUsed(proxied || c.PeekTimeout > 0), "max_pending", &c.MaxPending, defaultMaxPending, "set it")
	guard.Default(k, "idle_timeout", &c.IdleTimeout, defaultIdle, "set it")
	c.checkRanges(faults)
	if c.KeepDenied && c.EndDenied {
		faults.Addf("keep_denied", "end_denied says the opposite; remove one")
	}
	if c.PeekTimeout == budget.None && inspects {
		faults.Addf("peek_timeout", "none: first_bytes and sniffers have to wait for bytes; want a duration, such as 5s")
	}
	c.AcceptBurst = cmp.Or(c.AcceptBurst, c.AcceptRate.Count)
	c.FirstBytes = slices.Clone(c.FirstBytes)
	return &rules{Config: c, proxies: proxies, shares: shares}
}

func (c *Config) checkRanges(faults *fault.List) {
	if r := c.AcceptRate; r.Count < 1 || r.Per <= 0 {
		faults.Addf("accept_rate", "%d per %v: want a count and a period above 0, such as 1000/s", r.Count, r.Per)
	}
	if c.AcceptBurst < 0 {
		faults.Addf("accept_burst", "%d is negative; want 1 or more", c.AcceptBurst)
	}
	if c.MaxPending < 0 {
		faults.Addf("max_pending", "%d is negative; want 1 or more", c.MaxPending)
	}
	// A bare 5 in a Go literal is 5 ns, which would drop every connection.
	timeout := func(name string, d time.Duration, alsoAllowed ...time.Duration) {
		if d < time.Millisecond && !slices.Contains(alsoAllowed, d) {
			faults.Addf(name, "%v: want a duration of 1ms or more, such as 5s", d)
		}
	}
	timeout("proxy_timeout", c.ProxyTimeout)
	timeout("peek_timeout", c.PeekTimeout, 0, budget.None)
	timeout("idle_timeout", c.IdleTimeout, budget.None)
	for i, p := range c.FirstBytes {
		if len(p) == 0 || len(p) > admission.MaxSniff {
			faults.Addf(fmt.Sprintf("first_bytes[%d]", i), "has %d bytes; want 1 to %d", len(p), admission.MaxSniff)
		}
	}
}
