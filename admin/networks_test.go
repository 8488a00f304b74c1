package admin_test

import (
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/admission"
)

func from(network string) admission.Event {
	return admission.Event{Network: netip.MustParsePrefix(network), Reason: admission.RateLimited}
}

// sprayed is a refusal from the nth of many networks.
func sprayed(n int) admission.Event {
	return admission.Event{Network: netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(n>>16) & 127, byte(n >> 8), byte(n)}), 24)}
}

func (r *rig) noisiestAre(want ...noisy) {
	r.Helper()
	if got := r.noisiest(); !slices.Equal(got, want) {
		r.Errorf("the noisiest are %v, want %v", got, want)
	}
}

func TestNetworksAreKeptOnlyWhileSwitchedOn(t *testing.T) {
	r := newRig(t)
	r.meets(r.web, "192.0.2.66", "denied")
	r.call("networks", `{"actor":"oncall","on":true}`, 200, `"networks":{"on":true,"top":[]}`)
	r.meets(r.web, "192.0.2.66", "denied")
	r.call("networks", `{"actor":"oncall","on":true}`, 200,
		`{"network":"192.0.2.0/24","refusals":1,"gate":"http","reason":"denied"}`)
	r.call("networks", `{"actor":"oncall","on":false}`, 200, `"networks":{"on":false,"top":[]}`)
	r.networks.Switch(true)
	r.noisiestAre()
	r.logged("action=networks actor=oncall on=true")
}

func TestNetworksAreNeverFinerThanTheyMayBe(t *testing.T) {
	r := newRig(t)
	r.networks.Switch(true)
	for _, network := range []string{"203.0.113.7/32", "203.0.113.200/32", "::ffff:203.0.113.9/128", "2001:db8:1:2::/64", "2001:db8:1:3::/64", "0.0.0.0/24"} {
		r.networks.Observe(from(network))
	}
	r.networks.Observe(admission.Event{})
	r.networks.Observe(admission.Event{Network: netip.MustParsePrefix("192.0.2.0/24"), Reason: admission.Braked})
	r.noisiestAre(noisy{"203.0.113.0/24", 3}, noisy{"2001:db8:1::/48", 2}, noisy{"0.0.0.0/24", 1})
}

func TestANoisyNetworkStandsOutOfASpray(t *testing.T) {
	token := testToken(t)
	synctest.Test(t, func(t *testing.T) {
		r := newRigWith(t, token)
		r.networks.Switch(true)
		for n := range 400000 {
			r.networks.Observe(sprayed(n))
			if n >= 200000 && n%100 == 0 { // it starts when the table is long full
				r.networks.Observe(from("203.0.113.0/24"))
			}
		}
		top := r.noisiest()
		if len(top) != 20 || top[0].Network != "203.0.113.0/24" || top[0].Refusals < 1900 || top[0].Refusals > 2000 || top[1].Refusals != 1 {
			t.Errorf("the noisiest are %v", top)
		}
		n := 0
		if allocs := testing.AllocsPerRun(1000, func() { n++; r.networks.Observe(sprayed(n)) }); allocs > 0 {
			t.Errorf("a new network costs %v allocations", allocs)
		}
	})
}

func TestQuietNetworksAreForgotten(t *testing.T) {
	token := testToken(t)
	synctest.Test(t, func(t *testing.T) {
		r := newRigWith(t, token)
		r.networks.Switch(true)
		r.networks.Observe(from("192.0.2.0/24"))
		r.networks.Observe(from("203.0.113.0/24"))
		time.Sleep(time.Minute)
		r.networks.Observe(from("203.0.113.0/24"))
		r.noisiestAre(noisy{"203.0.113.0/24", 2}, noisy{"192.0.2.0/24", 1})
		time.Sleep(time.Minute)
		r.noisiestAre(noisy{"203.0.113.0/24", 1})
		time.Sleep(time.Hour)
		r.noisiestAre()
	})
}

func BenchmarkNetworks(b *testing.B) {
	for _, c := range []struct {
		name string
		on   bool
		step int
	}{{"off", false, 0}, {"one-network", true, 0}, {"spray", true, 1}} {
		b.Run(c.name, func(b *testing.B) {
			var networks admin.Networks
			networks.Switch(c.on)
			b.ReportAllocs()
			for n := 0; b.Loop(); n += c.step {
				networks.Observe(sprayed(n))
			}
		})
	}
}
