package udpguard

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"
)

// CookieSize is the length of a cookie in bytes.
const CookieSize = stampSize + macSize

const (
	stampSize = 4 // the low bits of the time of issue, in milliseconds
	macSize   = 16

	// A cookie may come from a server whose clock is this far ahead.
	clockSkew = 2 * time.Second

	// A key is used for one period. That is more than a lifetime and the skew,
	// so at most two keys are in use at a time.
	keyPeriod       = 2 * time.Minute
	longestLifetime = time.Minute
)

// CookieConfig configures [Cookies]. The zero CookieConfig suits a single server.
type CookieConfig struct {
	// Lifetime is how long a cookie is accepted; by default 10 seconds, and at
	// most a minute.
	Lifetime time.Duration

	// Secret is 16 or more random bytes, for servers that must accept each
	// other's cookies. By default it is random, and is never stored.
	Secret []byte

	// Clock replaces [time.Now].
	Clock func() time.Time
}

// Cookies makes and checks the challenges by which a peer proves its address.
// A cookie is good for one address and port, for a short time, and nothing is
// stored for it. The key changes every two minutes.
//
// A cookie shows only that its bearer receives what is sent to the address. It
// does not say who that is, and it can be used again until it expires.
//
// Cookies is safe for concurrent use.
type Cookies struct {
	secret   [sha256.Size]byte
	lifetime time.Duration
	clock    func() time.Time
	keys     [2]atomic.Pointer[cookieKey] // for even and odd periods
}

type cookieKey struct {
	period int64
	bytes  [sha256.Size]byte
}

// NewCookies returns a source of cookies.
func NewCookies(c CookieConfig) (*Cookies, error) {
	cookies := &Cookies{lifetime: cmp.Or(c.Lifetime, 10*time.Second), clock: c.Clock}
	if cookies.lifetime < time.Millisecond || cookies.lifetime > longestLifetime {
		return nil, fmt.Errorf("udpguard: a cookie's Lifetime of %v is out of range; want 1ms to %v", c.Lifetime, longestLifetime)
	}
	if c.Secret == nil {
		c.Secret = []byte(rand.Text())
	} else if len(c.Secret) < 16 {
		return nil, fmt.Errorf("udpguard: a cookie Secret of %d bytes can be guessed; want 16 or more, or nil for a random one", len(c.Secret))
	}
	cookies.secret = sha256.Sum256(c.Secret)
	if c.Clock == nil {
		cookies.clock = time.Now
	}
	return cookies, nil
}

// Append appends a new cookie for peer to b.
func (c *Cookies) Append(b []byte, peer netip.AddrPort) []byte {
	cookie := c.issue(peer, c.clock().UnixMilli())
	return append(b, cookie[:]...)
}

// Check reports whether cookie was made for peer, and has not expired.
func (c *Cookies) Check(cookie []byte, peer netip.AddrPort) bool {
	if len(cookie) != CookieSize || !peer.IsValid() {
		return false
	}
	// The stamp wraps every 49 days, but the key is another by then.
	now := c.clock().UnixMilli()
	age := int64(int32(uint32(now) - binary.BigEndian.Uint32(cookie)))
	if age < -clockSkew.Milliseconds() || age >= c.lifetime.Milliseconds() {
		return false
	}
	want := c.issue(peer, now-age)
	return subtle.ConstantTimeCompare(cookie, want[:]) == 1
}

// issue hashes the key and the message together, which fits one block of
// SHA-256. HMAC guards against extending a message, and this one's length is fixed.
func (c *Cookies) issue(peer netip.AddrPort, milli int64) (cookie [CookieSize]byte) {
	binary.BigEndian.PutUint32(cookie[:], uint32(milli))
	addr := peer.Addr().As16()
	b := append(make([]byte, 0, sha256.BlockSize), c.key(milli/keyPeriod.Milliseconds())...)
	b = append(b, cookie[:stampSize]...)
	b = append(b, addr[:]...)
	mac := sha256.Sum256(binary.BigEndian.AppendUint16(b, peer.Port()))
	copy(cookie[stampSize:], mac[:])
	return cookie
}

func (c *Cookies) key(period int64) []byte {
	slot := &c.keys[period&1]
	key := slot.Load()
	if key == nil || key.period != period {
		key = &cookieKey{period, sha256.Sum256(binary.BigEndian.AppendUint64(c.secret[:], uint64(period)))}
		slot.Store(key)
	}
	return key.bytes[:]
}
