package keying_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"

	"github.com/weir/weir/keying"
)

func TestEverySpellingOfAnIPv4ClientHasOneKey(t *testing.T) {
	client := netip.MustParseAddr("192.0.2.1")
	for _, form := range []string{
		"::ffff:192.0.2.1", "::ffff:c000:201%eth0", "::192.0.2.1", "::ffff:0:192.0.2.1",
		"64:ff9b::c000:201", "64:ff9b:1:abcd::c000:201", "2002:c000:201:77::5",
		"2001:0:4136:e378:8000:63bf:3fff:fdfe",
	} {
		a := netip.MustParseAddr(form)
		if keying.Address(a) != keying.Address(client) || keying.Network(a) != keying.Network(client) {
			t.Errorf("%s is not keyed as %s", form, client)
		}
		if got := keying.Origin(a); got != client {
			t.Errorf("Origin(%s) = %s", form, got)
		}
	}
}

func TestOtherAddressesAreTheirOwnOrigin(t *testing.T) {
	for _, s := range []string{"::1", "::", "2001:db8::c000:201", "2001:1::1", "64:ff9b::1:c000:201", "ff02::1", "192.0.2.1"} {
		if a := netip.MustParseAddr(s); keying.Origin(a) != a {
			t.Errorf("Origin(%s) = %s", a, keying.Origin(a))
		}
	}
	zoned := netip.MustParseAddr("fe80::1%eth0")
	if keying.Origin(zoned).Zone() != "" || keying.Host(zoned) != keying.Host(zoned.WithZone("")) {
		t.Error("a zone survived")
	}
}

func TestAClientWithNoAddressHasAKeyOfItsOwn(t *testing.T) {
	none := keying.Network(netip.Addr{})
	for _, s := range []string{"0.0.0.0", "::", "::1"} {
		if none == keying.Network(netip.MustParseAddr(s)) {
			t.Errorf("it shares the key of %s", s)
		}
	}
	if keying.Address(netip.MustParseAddr("ff02::1")) != none {
		t.Error("a multicast source could pose as an identity")
	}
}

func TestIdentityKeysAreStableAndNeverMasked(t *testing.T) {
	key := keying.Secret("key", "abc").Key()
	// SHA-256("abc") begins ba7816bf8f01cfea 414140de5dae2223. Shared stores keep these keys.
	if hi, lo := key.Bits(); hi != 0xff7816bf8f01cfea || lo != 0x414140de5dae2223 {
		t.Errorf("bits = %x %x", hi, lo)
	}
	if key.Mask(16, 32) != key || key != keying.ID("key", "abc").Key() || key == keying.ID("key", "abd").Key() {
		t.Error("an identity's key must depend on its value alone")
	}
}

func TestASecretNeverPrints(t *testing.T) {
	const token = "hunter2-marker"
	id := keying.Secret("key", token)
	var out bytes.Buffer
	for _, v := range []any{id, &id, []keying.Identity{id}, struct{ ID keying.Identity }{id}} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
			if s := fmt.Sprintf(verb, v); !strings.Contains(s, "key=[redacted]") {
				t.Errorf("%s printed %s", verb, s)
			}
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "id", v)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "id", v)
		if err := json.NewEncoder(&out).Encode(v); err != nil {
			t.Fatal(err)
		}
	}
	if n := strings.Count(out.String(), "key=[redacted]"); n != 12 {
		t.Errorf("%d of 12 records are redacted:\n%s", n, &out)
	}
	// fmt cannot call methods on an unexported field, and shows what is kept.
	if s := fmt.Sprintf("%+v %v", struct{ id keying.Identity }{id}, id.Value()); strings.Contains(s, token) {
		t.Errorf("the value is kept: %s", s)
	}
	if s := fmt.Sprint(keying.Address(netip.MustParseAddr("192.0.2.1"))); s != "[redacted]" {
		t.Errorf("a key printed as %s", s)
	}
}

func TestKeysDoNotAllocate(t *testing.T) {
	a, token := netip.MustParseAddr("2001:db8::1"), strings.Repeat("x", 500)
	var sink keying.Key
	if n := testing.AllocsPerRun(100, func() { sink = keying.Network(a); sink = keying.Secret("k", token).Key() }); n != 0 {
		t.Errorf("%v allocations for %v", n, sink)
	}
}

func ExampleSecret() {
	fmt.Println(keying.ID("tenant", "acme"), keying.Secret("key", "s3cr3t"))
	// Output: tenant=acme key=[redacted]
}
