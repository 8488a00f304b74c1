package dnslimit

import (
	"errors"
	"sync"
	"time"

	"github.com/weir/weir/internal/addrlist"
	"github.com/weir/weir/internal/fault"
)

// rules are one version of a Config, with its defaults, and its accounts.
type rules struct {
	Config
	exempt *addrlist.Set

	responses, nxdomains, bytes accounts
}

// Update puts c in force, or changes nothing and returns its faults. Networks
// keep what they owe under each rate that c leaves as it was, along with Window
// and Keys.
func (l *Limiter) Update(c Config) error {
	commit, err := l.Prepare(c)
	if err == nil {
		commit()
	}
	return err
}

// Prepare does the part of Update that can fail, and changes nothing. The first
// call of commit puts c in force.
func (l *Limiter) Prepare(c Config) (commit func(), err error) {
	var faults fault.List
	r := &rules{Config: c}
	r.exempt = r.resolve(&faults)
	if len(faults) > 0 {
		return nil, faults.Err()
	}
	old := l.rules.Load()
	if old == nil || old.Window != r.Window || old.Keys != r.Keys {
		old = new(rules)
	}
	now := func() time.Time { return time.Unix(0, int64(l.guard.Gate().Now())) }
	keepOrOpen := func(a accounts, perSecond int) (accounts, error) {
		if a.perSecond == perSecond {
			return a, nil
		}
		return newAccounts(perSecond, &r.Config, now)
	}
	var errs [3]error
	r.responses, errs[0] = keepOrOpen(old.responses, r.ResponsesPerSecond)
	r.nxdomains, errs[1] = keepOrOpen(old.nxdomains, r.NXDomainsPerSecond)
	r.bytes, errs[2] = keepOrOpen(old.bytes, r.BytesPerSecond)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { l.rules.Store(r) }), nil
}
