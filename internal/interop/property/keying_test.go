package property

import (
	"net/netip"
	"testing"

	"pgregory.net/rapid"

	"github.com/weir/weir/keying"
)

func TestMaskAgreesWithNetip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		raw := rapid.SliceOfN(rapid.Byte(), 16, 16).Draw(t, "address")
		raw[0] = 0x24
		for _, a := range []netip.Addr{netip.AddrFrom16([16]byte(raw)), netip.AddrFrom4([4]byte(raw[12:]))} {
			bits := rapid.IntRange(8, a.BitLen()).Draw(t, "bits")
			if keying.Host(a).Mask(bits, bits) != keying.Host(netip.PrefixFrom(a, bits).Masked().Addr()) {
				t.Fatalf("%s/%d", a, bits)
			}
			if keying.Host(a).Is6() != a.Is6() {
				t.Fatalf("%s: wrong family", a)
			}
		}
	})
}
