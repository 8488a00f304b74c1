package admission_test

import (
	"bytes"
	"log/slog"
	"net/netip"
	"testing"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/internal/testkit/faketime"
	"github.com/weir/weir/keying"
)

var quiet = admission.WithLogger(slog.New(slog.DiscardHandler))

const alice, bob = "203.0.113.7", "198.51.100.1"

// A rig is a gate with a fake clock and a captured log.
type rig struct {
	*admission.Gate
	t     *testing.T
	clock faketime.Clock
	log   bytes.Buffer
}

func newRig(t *testing.T, p admission.Policy, opts ...admission.Option) *rig {
	t.Helper()
	return newProtocolRig(t, admission.Protocol{}, p, opts...)
}

func newProtocolRig(t *testing.T, pr admission.Protocol, p admission.Policy, opts ...admission.Option) *rig {
	t.Helper()
	r := &rig{t: t}
	var err error
	r.Gate, err = pr.New(p, append(opts, admission.WithClock(r.clock.Now), admission.WithLogger(slog.New(slog.NewTextHandler(&r.log, nil))))...)
	if err != nil {
		t.Fatal(err)
	}
	r.Now()
	return r
}

func limits(l ...admission.Limit) admission.Policy {
	return admission.Policy{Limits: l, NoDefaults: len(l) > 0, StateFile: admission.NoStateFile}
}

func from(addr string) admission.Request { return admission.Request{Addr: netip.MustParseAddr(addr)} }

func on(route, addr string) admission.Request {
	r := from(addr)
	r.Route = route
	return r
}

// ask makes a request that succeeds at once, if it is admitted.
func (r *rig) ask(req admission.Request, ids ...keying.Identity) admission.Decision {
	ticket, d := r.Admit(req)
	if d.Admitted() && len(ids) > 0 {
		d = ticket.Identify(ids...)
	}
	ticket.Succeed()
	ticket.Done()
	return d
}

// admits returns how many of n such requests are admitted.
func (r *rig) admits(n int, req admission.Request, ids ...keying.Identity) (admitted int) {
	for range n {
		if r.ask(req, ids...).Admitted() {
			admitted++
		}
	}
	return admitted
}

// start admits a request and leaves it in flight.
func (r *rig) start(req admission.Request) admission.Ticket {
	r.t.Helper()
	ticket, d := r.Admit(req)
	if !d.Admitted() {
		r.t.Fatalf("refused: %+v", d)
	}
	return ticket
}

func (r *rig) update(p admission.Policy) {
	r.t.Helper()
	if err := r.Update(p); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) limit(name string) admission.LimitStats {
	r.t.Helper()
	for _, l := range r.Stats().Limits {
		if l.Name == name {
			return l
		}
	}
	r.t.Fatalf("no limit %q", name)
	return admission.LimitStats{}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}
