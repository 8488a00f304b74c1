package dnslimit

import (
	"cmp"
	"math"
	"time"

	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/fault"
)

// Config describes a [Limiter]. A zero value means the default, and every rate
// is for one network of clients.
type Config struct {
	// ResponsesPerSecond limits identical responses; by default 20. It may be
	// [budget.None].
	ResponsesPerSecond int

	// NXDomainsPerSecond replaces it for the names that a zone lacks, as on a
	// block list, where most queries are for those. It may be [budget.None].
	NXDomainsPerSecond int

	// BytesPerSecond limits responses of all kinds together, which stops floods
	// that vary the answer; by default 131,072. It may be [budget.None].
	BytesPerSecond int

	// Window is the longest that a network stays limited after it has stopped
	// asking too much; by default 15 seconds. It is 1 to 3,600 whole seconds.
	Window time.Duration

	// Slip sends one limited response in this many truncated, and drops the
	// rest. It is 1 to 10, by default 2, or [budget.None] to drop them all.
	Slip int

	// IPv4Prefix and IPv6Prefix are the size of a network; by default 24 and 56.
	IPv4Prefix, IPv6Prefix int

	// Exempt holds the addresses, CIDRs and ranges that are never limited.
	// Whoever forges one of them can aim any amount of traffic at it.
	Exempt []string

	// Keys bounds the table of each of the three rates.
	Keys budget.Keys
}

// resolve fills in the defaults, and reports what is out of range.
func (c *Config) resolve(faults *fault.List) {
	c.Window = cmp.Or(c.Window, 15*time.Second)
	if c.Window < time.Second || c.Window > time.Hour || c.Window%time.Second != 0 {
		faults.Addf("Window", "%v is out of range; want whole seconds from 1s to 1h", c.Window)
		c.Window = time.Second
	}
	orNone := func(setting string, n *int, byDefault, most int) {
		if *n < budget.None || *n > most {
			faults.Addf(setting, "%d is out of range; want 1 to %d, or budget.None", *n, most)
			*n = 0
		}
		*n = cmp.Or(*n, byDefault)
	}
	fastest := math.MaxInt32 / (1 + int(c.Window/time.Second)) // an account must fit a bucket
	orNone("ResponsesPerSecond", &c.ResponsesPerSecond, 20, fastest)
	orNone("NXDomainsPerSecond", &c.NXDomainsPerSecond, c.ResponsesPerSecond, fastest)
	orNone("BytesPerSecond", &c.BytesPerSecond, 128<<10, fastest)
	orNone("Slip", &c.Slip, 2, 10)

	prefix := func(setting string, bits *int, byDefault, most int) {
		*bits = cmp.Or(*bits, byDefault)
		if *bits < 1 || *bits > most {
			faults.Addf(setting, "%d is out of range; want 1 to %d", *bits, most)
		}
	}
	prefix("IPv4Prefix", &c.IPv4Prefix, 24, 32)
	prefix("IPv6Prefix", &c.IPv6Prefix, 56, 128)

	_, err := c.Keys.Resolve()
	faults.Add("Keys", err)
}
