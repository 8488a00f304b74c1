package guard

import (
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/engine"
)

// A Patrol looks again at the peers that a guard has let in: at once when the
// policy or the lists change, and otherwise each second, since nothing announces
// a ban or a new country database. The zero Patrol is off. Its owner's lock must
// guard it.
type Patrol struct {
	// Round ends the peers that the policy no longer wants.
	Round func(policy *engine.Snapshot)

	stop chan struct{}
}

// Set starts or stops the patrol's goroutine. It does not wait for a round to
// finish, so a round may take the owner's lock.
func (p *Patrol) Set(on bool, gate *admission.Gate) {
	switch running := p.stop != nil; {
	case on && !running:
		p.stop = make(chan struct{})
		go p.run(p.stop, gate)
	case !on && running:
		close(p.stop)
		p.stop = nil
	}
}

func (p *Patrol) run(stop <-chan struct{}, gate *admission.Gate) {
	current := engine.Of(gate).Current
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		changed := current().Changed()
		p.Round(current())
		select {
		case <-changed:
		case <-tick.C:
		case <-stop:
			return
		}
	}
}
