package admission_test

import (
	"fmt"
	"math/big"
	"net/netip"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

// The model is a slow, exact and unbounded limiter that shares no code with the
// real one: a map of accounts, with debts as fractions.
type model struct {
	policy   admission.Policy
	accounts map[string]*account

	// A window that a key shares on an overflow row started with somebody
	// else's charge. With sharedWindows the model therefore holds a key to its
	// count at one instant, and to twice that in any one period.
	sharedWindows bool
}

type account struct {
	limit    string
	debt     big.Rat // of a bucket, at the time at
	at       time.Duration
	charges  []charge // of a window
	inFlight int
}

type charge struct {
	at   time.Duration
	cost int
}

// A call is a request, and the tenant that it turns out to belong to.
type call struct {
	addr   netip.Addr
	route  string
	cost   int
	tenant string
}

// plan is fixed for each tenant.
func (c call) plan() string { return c.tenant[:1] }

// A claim is one limit's part in a stage.
type claim struct {
	admission.Limit
	key string
}

func (m *model) claims(c call, identityStage bool) (claims []claim) {
	limits := m.policy.Limits
	for _, r := range m.policy.Routes {
		if r.Name == c.route && r.Class == admission.Isolated {
			limits = r.Limits
		}
	}
	for _, l := range limits {
		if (l.By.Identity() != "") != identityStage {
			continue
		}
		key := ""
		switch l.By {
		case admission.ByGlobal:
		case admission.ByAddress:
			key = prefix(c.addr, 32, 64)
		case admission.ByNetwork:
			key = prefix(c.addr, 24, 56)
		default:
			key = c.tenant
			if p, ok := l.Plans[c.plan()]; ok {
				l.Rate, l.Burst, l.Window = p.Rate, p.Burst, p.Window
			}
		}
		claims = append(claims, claim{l, l.Name + " " + key})
	}
	return claims
}

func prefix(a netip.Addr, v4, v6 int) string {
	if a.Is4() {
		v6 = v4
	}
	return netip.PrefixFrom(a, v6).Masked().String()
}

// account returns a claim's account, brought up to now.
func (m *model) account(c claim, now time.Duration) *account {
	a := m.accounts[c.key]
	if a == nil {
		a = &account{limit: c.Name}
		m.accounts[c.key] = a
	}
	if c.Rate.Count > 0 {
		refill := big.NewRat(int64(now-a.at)*int64(c.Rate.Count), int64(c.Rate.Per))
		if a.debt.Sub(&a.debt, refill); a.debt.Sign() < 0 {
			a.debt.SetInt64(0)
		}
	}
	a.at = now
	for len(a.charges) > 0 && now-a.charges[0].at >= c.Window.Per {
		if a.charges = a.charges[1:]; !m.sharedWindows {
			a.charges = nil
		}
	}
	return a
}

func usable(size int, reserve budget.Reserve, critical bool) int {
	if critical {
		return size
	}
	return size - (size*reserve.Percent+99)/100
}

// refuser returns a limit that cannot afford the call, or "".
func (m *model) refuser(claims []claim, c call, now time.Duration) string {
	critical := c.route == "critical"
	for _, cl := range claims {
		a, cost := m.account(cl, now), c.cost
		if cl.Charge == admission.ChargeFailure {
			cost = 1 + a.inFlight
		}
		inPeriod, atOnce := 0, 0
		for _, ch := range a.charges {
			if inPeriod += ch.cost; ch.at == now {
				atOnce += ch.cost
			}
		}
		if m.sharedWindows {
			inPeriod = max(atOnce, inPeriod-cl.Window.Count)
		}
		room := big.NewRat(int64(usable(cl.Burst, cl.Reserve, critical)-cost), 1)
		if cl.Concurrency > 0 && a.inFlight >= usable(cl.Concurrency, cl.Reserve, critical) ||
			cl.Rate.Count > 0 && a.debt.Cmp(room) > 0 ||
			cl.Window.Count > 0 && inPeriod+cost > usable(cl.Window.Count, cl.Reserve, critical) {
			return cl.key
		}
	}
	return ""
}

func (m *model) spend(cl claim, cost int, now time.Duration) {
	a := m.account(cl, now)
	if cl.Rate.Count > 0 {
		a.debt.Add(&a.debt, big.NewRat(int64(cost), 1))
	} else if cl.Window.Count > 0 {
		a.charges = append(a.charges, charge{now, cost})
	}
}

// follow takes a limiter's decision on a stage, and returns an error if the
// model forbids it. With exact, the model also forbids a needless refusal.
func (m *model) follow(claims []claim, c call, now time.Duration, admitted, exact bool) error {
	switch refuser := m.refuser(claims, c, now); {
	case admitted && refuser != "":
		return fmt.Errorf("at %v: over-admitted %+v, past %s", now, c, refuser)
	case !admitted && refuser == "" && exact:
		return fmt.Errorf("at %v: refused %+v, which every limit can afford", now, c)
	case !admitted:
		return nil
	}
	for _, cl := range claims {
		if m.account(cl, now).inFlight++; cl.Charge != admission.ChargeFailure {
			m.spend(cl, c.cost, now)
		}
	}
	return nil
}

func (m *model) settle(claims []claim, failed bool, now time.Duration) {
	for _, cl := range claims {
		if m.account(cl, now).inFlight--; failed && cl.Charge == admission.ChargeFailure {
			m.spend(cl, 1, now)
		}
	}
}
