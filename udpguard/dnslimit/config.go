package dnslimit

import (
	"cmp"
	"math"
	"time"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
)

// Config describes a [Limiter]. A zero value means the default, and every rate
// is for one network of clients.
type Config struct {
	// ResponsesPerSecond limits identical responses; by default 20. It may be
	// [budget.None].
	ResponsesPerSecond int `yaml:"responses_per_second" weir:"none"`

	// NXDomainsPerSecond replaces it for the names that a zone lacks, as on a
	// block list, where most queries are for those. It may be [budget.None].
	NXDomainsPerSecond int `yaml:"nxdomains_per_second" weir:"none"`

	// BytesPerSecond limits responses of all kinds together, which stops floods
	// that vary the answer; by default 131,072. It may be [budget.None].
	BytesPerSecond int `yaml:"bytes_per_second" weir:"bytes,none"`

	// Window is the longest that a network stays limited after it has stopped
	// asking too much; by default 15 seconds. It is 1 to 3,600 whole seconds.
	Window time.Duration `yaml:"window"`

	// Slip sends one limited response in this many truncated, and drops the
	// rest. It is 1 to 10, by default 2, or [budget.None] to drop them all.
	Slip int `yaml:"slip" weir:"none"`

	// IPv4Prefix and IPv6Prefix are the size of a network; by default 24 and 56.
	IPv4Prefix int `yaml:"ipv4_prefix"`
	IPv6Prefix int `yaml:"ipv6_prefix"`

	// Exempt holds the addresses, CIDRs and ranges that are never limited.
	// Whoever forges one of them can aim any amount of traffic at it.
	Exempt []string `yaml:"exempt"`

	// Keys bounds the table of each of the three rates.
	Keys budget.Keys `yaml:"keys"`
}

// Resolve checks c and returns it with the defaults spelled out. The error has
// one line for each fault, and names the setting.
func (c Config) Resolve() (Config, error) {
	var faults fault.List
	c.resolve(&faults)
	if len(faults) > 0 {
		return Config{}, faults.Err()
	}
	return c, nil
}

// resolve fills in the defaults, and reports what is out of range.
func (c *Config) resolve(faults *fault.List) (exempt *addrlist.Set) {
	c.Window = cmp.Or(c.Window, 15*time.Second)
	if c.Window < time.Second || c.Window > time.Hour || c.Window%time.Second != 0 {
		faults.Addf("window", "%v is out of range; want whole seconds from 1s to 1h", c.Window)
		c.Window = time.Second
	}
	k := guard.Checker{List: faults}
	fastest := math.MaxInt32 / (1 + int(c.Window/time.Second)) // an account must fit a bucket
	k.CeilingOrNone("responses_per_second", &c.ResponsesPerSecond, 20, fastest)
	k.CeilingOrNone("nxdomains_per_second", &c.NXDomainsPerSecond, c.ResponsesPerSecond, fastest)
	k.CeilingOrNone("bytes_per_second", &c.BytesPerSecond, 128<<10, fastest)
	k.CeilingOrNone("slip", &c.Slip, 2, 10)

	k.Ceiling("ipv4_prefix", &c.IPv4Prefix, 24, 32)
	k.Ceiling("ipv6_prefix", &c.IPv6Prefix, 56, 128)

	_, err := c.Keys.Resolve()
	faults.Add("keys", err)
	return addrlist.Load("exempt", c.Exempt, "", nil, faults)
}
