// Package dnslimit keeps a DNS server from flooding a victim whose address is
// forged in queries. It is the response rate limiting of BIND and Knot DNS, for
// any server that writes to a [net.PacketConn], such as miekg/dns.
//
// A network gets only so many identical responses a second. Past that some are
// dropped and some "slip": they go out empty and marked as truncated, which sends
// a real client to TCP. The server must therefore answer on TCP too.
package dnslimit

import (
	"encoding/binary"
	"errors"
	"hash/maphash"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/dnsstats"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/internal/seclog"
	"github.com/weir/weir/keying"
	"github.com/weir/weir/udpguard"
)

// A Limiter limits the responses of any number of sockets together. It is safe
// for concurrent use, and needs no closing.
type Limiter struct {
	guard *udpguard.Guard
	rules atomic.Pointer[rules]
	seed  maphash.Seed

	// limited counts limited responses by a hash of their account, to pick those
	// that slip. Accounts that collide only change whose turn it is.
	limited [1024]atomic.Uint32

	sent, slipped, dropped, wouldLimit atomic.Uint64
	sampler                            seclog.Sampler
	sessionsWarning                    sync.Once
}

const sessionsAreOn = "on, but DNS clients use a new port for each query, and answers outgrow the bound on amplification; turn them off"

// New returns a limiter for a server whose queries g admits. It shares the
// guard's clock and log, and only counts while the guard is in shadow mode.
// The guard must have sessions off.
func New(g *udpguard.Guard, c Config) (*Limiter, error) {
	if g == nil {
		return nil, errors.New("dnslimit: the guard is nil; make one with udpguard.New")
	}
	var faults fault.List
	if g.Gate().Stats().MaxSessions > 0 {
		faults.Addf("sessions", sessionsAreOn)
	}
	l := &Limiter{guard: g, seed: maphash.MakeSeed()}
	faults.Add("", l.Update(c))
	if len(faults) > 0 {
		return nil, faults.Err()
	}
	return l, nil
}

// Wrap is [udpguard.Guard.Wrap], and also passes each write through
// [Limiter.Limit]. A write that is dropped or truncated reports success, as one
// that is lost on the way does.
func (l *Limiter) Wrap(pc net.PacketConn) (net.PacketConn, error) {
	guarded, err := l.guard.Wrap(pc)
	if err != nil {
		return nil, err
	}
	return &conn{guarded, l}, nil
}

// A conn embeds the interface so that it has no other way to write.
type conn struct {
	net.PacketConn
	limiter *Limiter
}

func (c *conn) WriteTo(b []byte, addr net.Addr) (int, error) {
	if out := c.limiter.Limit(guard.AddrPort(addr).Addr(), b); out != nil {
		if _, err := c.PacketConn.WriteTo(out, addr); err != nil {
			c.limiter.warnOfSessions(err)
			return 0, err
		}
	}
	return len(b), nil
}

// warnOfSessions catches an update that turned sessions on. Servers seldom look
// at the errors of their writes.
func (l *Limiter) warnOfSessions(err error) {
	if errors.Is(err, udpguard.ErrAmplification) || errors.Is(err, udpguard.ErrNoSession) {
		l.sessionsWarning.Do(func() { l.guard.Gate().Logger().Warn("weir: sessions are " + sessionsAreOn) })
	}
}

// Limit charges a packed response to the client's network, and returns what to
// send: the response itself, a truncated copy, or nil for nothing. A query, such
// as a NOTIFY that the server sends, is returned as it is.
//
// Call it in place of using Wrap if some responses are not to be limited, such
// as those to a query with a valid DNS cookie. Never call it for TCP.
func (l *Limiter) Limit(client netip.Addr, response []byte) []byte {
	if isQuery(response) {
		return response
	}
	r := l.rules.Load()
	if r.exempt.Contains(client) {
		l.sent.Add(1)
		return response
	}
	m := parse(response)
	account, ok := l.charge(r, keying.Host(client).Mask(r.IPv4Prefix, r.IPv6Prefix), &m)
	if ok {
		l.sent.Add(1)
		return response
	}

	gate := l.guard.Gate()
	shadow := gate.Shadowed("") || gate.Policy().Mode == admission.Shadow
	defer l.logLimiting(shadow) // once this response is counted
	switch {
	case shadow:
		l.wouldLimit.Add(1)
		l.sent.Add(1)
		return response
	case len(response) >= headerLen && l.slips(account, r.Slip):
		l.slipped.Add(1)
		return m.emptied()
	}
	l.dropped.Add(1)
	return nil
}

func (l *Limiter) logLimiting(shadow bool) {
	if gate := l.guard.Gate(); l.sampler.Due(int64(gate.Now())) {
		s := l.Stats()
		gate.Logger().Warn("weir: DNS responses are over their limit", "shadow", shadow,
			"slipped", s.Slipped, "dropped", s.Dropped, "would_limit", s.WouldLimit)
	}
}

// charge reports whether the network can afford m, and if not, a hash of the
// account that cannot. A response that its own account refuses costs no bytes,
// so a flood of one answer leaves the victim's other queries alone.
func (l *Limiter) charge(r *rules, network keying.Key, m *message) (account uint64, ok bool) {
	var room [16 + maxSubjectLen]byte
	hi, lo := network.Bits()
	prefix := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(room[:0], hi), lo)
	account = maphash.Bytes(l.seed, m.appendSubject(prefix))

	identical := r.responses
	if m.kind == nxdomain {
		identical = r.nxdomains
	}
	if !identical.charge(accountKey(account), 1) {
		return account, false
	}
	if m.mayHideWildcard() {
		account = maphash.Bytes(l.seed, binary.BigEndian.AppendUint64(append(prefix, byte(content)), m.hashContent(l.seed)))
		if !identical.charge(accountKey(account), 1) {
			return account, false
		}
	}
	return maphash.Bytes(l.seed, prefix), r.bytes.charge(network, len(m.wire))
}

func accountKey(account uint64) keying.Key {
	var id [8]byte
	binary.BigEndian.PutUint64(id[:], account)
	return keying.ID("", string(id[:])).Key()
}

// slips reports whether it is the turn of an account's limited response to slip.
func (l *Limiter) slips(account uint64, slip int) bool {
	if slip == budget.None {
		return false
	}
	before := l.limited[account%uint64(len(l.limited))].Add(1) - 1
	return before%uint32(slip) == 0
}

// Stats counts a limiter's responses since it was made: those Sent in full, those
// Slipped and those Dropped. WouldLimit counts those that were sent only because
// of shadow mode.
type Stats = dnsstats.Stats

// Stats reads the counters.
func (l *Limiter) Stats() Stats {
	return Stats{Sent: l.sent.Load(), Slipped: l.slipped.Load(), Dropped: l.dropped.Load(), WouldLimit: l.wouldLimit.Load()}
}
