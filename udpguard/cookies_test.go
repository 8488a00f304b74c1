package udpguard

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"testing"
	"time"
)

var cookieSecret = []byte("sixteen or more bytes")

func cookiesAt(now *time.Time) *Cookies {
	return must(NewCookies(CookieConfig{Secret: cookieSecret, Clock: func() time.Time { return *now }}))
}

func TestACookieIsGoodForOnePeerAndOneLifetime(t *testing.T) {
	const wrap = 1 << 32 * time.Millisecond
	// The lifetimes span a change of key, a wrap of the stamp, and neither.
	for _, issued := range []time.Time{time.Unix(1.2e9-3, 0), time.UnixMilli(400<<32 - 5), time.Unix(1.2e9+30, 0), {}} {
		now := issued
		cookies := cookiesAt(&now)
		cookie := cookies.Append(nil, peerOf(alice))
		for peer, want := range map[string]bool{alice: true, "[::ffff:192.0.2.1]:1000": true, aliceAgain: false, neighbour: false} {
			equal(t, "accepted from "+peer, cookies.Check(cookie, peerOf(peer)), want)
		}
		for age, want := range map[time.Duration]bool{
			-3 * time.Second: false, -time.Second: true, 9999 * time.Millisecond: true, 10 * time.Second: false, wrap: false,
		} {
			now = issued.Add(age)
			equal(t, "accepted after "+age.String(), cookies.Check(cookie, peerOf(alice)), want)
		}
	}
}

func TestOnlyServersWithOneSecretShareCookies(t *testing.T) {
	now := time.Now()
	equal(t, "with one secret", cookiesAt(&now).Check(cookiesAt(&now).Append(nil, peerOf(bob)), peerOf(bob)), true)
	first, second := must(NewCookies(CookieConfig{})), must(NewCookies(CookieConfig{}))
	equal(t, "with their own", second.Check(first.Append(nil, peerOf(bob)), peerOf(bob)), false)

	_, err := NewCookies(CookieConfig{Secret: []byte{}})
	mentions(t, err, "0 bytes", "16 or more")
	_, err = NewCookies(CookieConfig{Lifetime: 10})
	mentions(t, err, "Lifetime", "10ns", "1ms")
}

func TestCookiesAllocateNothing(t *testing.T) {
	now, room := time.Now(), make([]byte, 0, CookieSize)
	cookies, peer := cookiesAt(&now), peerOf(alice)
	equal(t, "allocations", testing.AllocsPerRun(100, func() { cookies.Check(cookies.Append(room, peer), peer) }), 0)
}

// A cookie passes only if it is the very one that was issued at the time it names.
func FuzzCookieCheck(f *testing.F) {
	issued := time.Unix(1.2e9-3, 0)
	now := issued
	cookies, owner := cookiesAt(&now), peerOf(alice)
	good := cookies.Append(nil, owner)
	f.Add(make([]byte, CookieSize), owner.Addr().AsSlice(), owner.Port(), int32(0))
	f.Add([]byte{0, 0, 0, 1}, owner.Addr().AsSlice(), owner.Port(), int32(9999))
	f.Add(make([]byte, CookieSize+1), []byte{}, uint16(0), int32(-2001))
	f.Fuzz(func(t *testing.T, flips, ip []byte, port uint16, age int32) {
		cookie := bytes.Clone(flips)
		for i := range min(len(cookie), len(good)) {
			cookie[i] ^= good[i]
		}
		addr, _ := netip.AddrFromSlice(ip)
		peer := netip.AddrPortFrom(addr, port)
		now = issued.Add(time.Duration(age) * time.Millisecond)
		want := bytes.Equal(cookie, good) && unmap(peer) == owner && age >= -2000 && age < 10_000
		equal(t, "accepted", cookies.Check(cookie, peer), want)
	})
}

func BenchmarkCookie(b *testing.B) {
	cookies, peer, room := must(NewCookies(CookieConfig{})), peerOf(alice), make([]byte, 0, CookieSize)
	b.ReportAllocs()
	for b.Loop() {
		if !cookies.Check(cookies.Append(room, peer), peer) {
			b.Fatal("a new cookie was refused")
		}
	}
}

// Replicas of two releases run side by side during an upgrade.
func TestACookieIsTheOneThatTheReleaseMakes(t *testing.T) {
	const released = "185c50002ed9834cd10b0eeccfc2682de8472d03" // by commit 19b3c46
	cookies, err := NewCookies(CookieConfig{Secret: []byte("sixteen bytes ok"), Clock: func() time.Time { return time.Unix(1_800_000_000, 0) }})
	if err != nil {
		t.Fatal(err)
	}
	if got := hex.EncodeToString(cookies.Append(nil, netip.MustParseAddrPort("192.0.2.7:4000"))); got != released {
		t.Errorf("got %s, want %s", got, released)
	}
}
