package udpguard

import (
	"cmp"
	"encoding/binary"
	"net"
	"sync"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/fault"
	"github.com/weir/weir/internal/guard"
	"github.com/weir/weir/keying"
)

const quicAndSessions = "QUIC connections migrate, and outnumber and outgrow what a session allows"

// QUICRetry returns a function for quic-go's Transport.VerifySourceAddress. It
// makes a new client prove its address with a Retry, which costs the client a
// round trip and the server no state, while any of these holds:
//
//   - a global limit of the guard has just refused a datagram;
//   - more clients than unproved are starting without proof; by default 100/s;
//   - the client's network has started more than a tenth of that.
//
// QUIC tracks its own peers, so the guard must have sessions off.
func (g *Guard) QUICRetry(unproved budget.Rate) (func(net.Addr) bool, error) {
	var faults fault.List
	if g.core.Rules.Load().config.Sessions != nil {
		faults.Addf("sessions", "on, but %s; turn them off", quicAndSessions)
	}
	unproved = cmp.Or(unproved, budget.PerSecond(100))
	now := func() time.Time { return time.Unix(0, int64(g.Gate().Now())) }
	r := &retrier{gate: g.Gate(), refusals: globalRefusals(g.Gate())}
	var err error
	r.all, err = budget.New(budget.Config{Rate: unproved, Now: now})
	if err == nil {
		share := budget.Rate{Count: max(unproved.Count/10, 1), Per: unproved.Per}
		r.networks, err = budget.New(budget.Config{Rate: share, Now: now})
	}
	faults.Add("unproved", err)
	if len(faults) > 0 {
		return nil, faults.Err()
	}
	return r.required, nil
}

type retrier struct {
	gate *admission.Gate

	mu            sync.Mutex
	all, networks *budget.Tracker
	refusals      uint64 // by global limits, at the last look
	nextLook      admission.Instant
	loadedUntil   admission.Instant
}

// required charges both budgets or neither, so that one network cannot drain
// everybody's, and a flood from many cannot fill the table.
func (r *retrier) required(addr net.Addr) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	var everybody keying.Key
	if r.loaded() || r.all.Remaining(everybody) == 0 {
		return true
	}
	return !r.networks.Allow(keying.Network(guard.AddrPort(addr).Addr())) || !r.all.Allow(everybody)
}

// loaded reports whether a global limit has refused anything of late. It reads
// the statistics only now and then, since a flood decides how often it is called.
func (r *retrier) loaded() bool {
	const lookEvery, calmAfter = admission.Instant(100 * time.Millisecond), admission.Instant(time.Second)
	now := r.gate.Now()
	if now >= r.nextLook {
		refusals := globalRefusals(r.gate)
		if refusals > r.refusals {
			r.loadedUntil = now + calmAfter
		}
		r.refusals, r.nextLook = refusals, now+lookEvery
	}
	return now < r.loadedUntil
}

func globalRefusals(gate *admission.Gate) (n uint64) {
	for _, l := range gate.Stats().Limits {
		if hasNoKeys := l.MaxKeys == 0; hasNoKeys {
			n += l.Refused
		}
	}
	return n
}

// warnOfQUIC logs once if sessions are on and b starts a QUIC handshake. It is for
// WriteMsgUDP, which quic-go writes with and a relay of QUIC has no need of.
func (c *Conn) warnOfQUIC(b []byte) {
	const longHeader, version1, version2 = 0xc0, 1, 0x6b3343cf
	if len(b) < 5 || b[0]&longHeader != longHeader || c.guard.core.Rules.Load().config.Sessions == nil {
		return
	}
	if v := binary.BigEndian.Uint32(b[1:]); v == version1 || v == version2 {
		c.quicWarning.Do(func() {
			c.guard.Gate().Logger().Warn("weir: sessions are on, but " + quicAndSessions + "; turn them off, and use Guard.QUICRetry")
		})
	}
}
