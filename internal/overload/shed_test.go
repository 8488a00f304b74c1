package overload

import (
	"net/netip"
	"testing"
)

func TestASprayOfNetworksHidesNoHeavyOne(t *testing.T) {
	var p Pool
	heavy := netip.MustParsePrefix("203.0.113.0/24")
	for n := range 10000 {
		p.CountShed(Low, netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(n >> 8), byte(n), 0}), 24), 1)
		if n%10 == 0 {
			p.CountShed(Normal, heavy, 1)
		}
	}
	shed := p.Shed(shedPeriod)
	if len(shed.Networks) > shedNetworks || shed.Networks[0] != (ShedNetwork{heavy, 1000}) || shed.Lately != [...]uint64{Normal: 1000, Low: 10000} {
		t.Errorf("got %+v", shed)
	}
	if later := p.Shed(2 * shedPeriod); later.Networks != nil || later.Lately[Low] != 0 || later.Ever != shed.Lately {
		t.Errorf("two periods later: %+v", later)
	}
}
