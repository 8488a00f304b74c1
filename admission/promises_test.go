package admission_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/testkit/faketime"
	"github.com/weir/weir/internal/testkit/testcorpus"
	"github.com/weir/weir/keying"
)

// A subject is a limiter under test.
type subject interface {
	admit(c call) (p pass, admitted bool)
	update(admission.Policy)
	keys() int
}

// A pass is an admitted call.
type pass interface {
	identify() (admitted bool)
	settle(failed bool)
}

type builder func(admission.Policy, *faketime.Clock) subject

// A script is a stream of choices. Any bytes make one.
type script []byte

func (s *script) pick(n int) int {
	if len(*s) == 0 {
		return 0
	}
	b := (*s)[0]
	*s = (*s)[1:]
	return int(b) % n
}

func choose[T any](s *script, from ...T) T { return from[s.pick(len(from))] }

func (s *script) limit(name string, by admission.By) admission.Limit {
	l := admission.Limit{Name: name, By: by, Reserve: budget.Reserve{Percent: choose(s, 0, 0, 10, 34)}}
	scale := 1
	if by == admission.ByGlobal {
		scale = 8
	}
	rate := func() budget.Rate {
		return budget.Rate{Count: scale * (2 + s.pick(6)), Per: choose(s, time.Second, 3*time.Second, time.Minute)}
	}
	var plan admission.Plan
	switch kind := s.pick(5); kind {
	case 0, 1:
		l.Rate, l.Burst, plan.Rate, plan.Burst = rate(), scale*(2+s.pick(6)), rate(), 2+s.pick(6)
	case 2, 3:
		l.Window, plan.Window = rate(), rate()
	}
	if plan == (admission.Plan{}) || s.pick(3) == 0 {
		l.Concurrency = scale * (2 + s.pick(3))
	}
	if plan != (admission.Plan{}) && s.pick(4) == 0 {
		l.Charge = admission.ChargeFailure
	}
	if plan != (admission.Plan{}) && by.Identity() != "" {
		l.Plans = map[string]admission.Plan{"p": plan}
	}
	return l
}

func (s *script) keys(limits int) budget.Keys {
	return budget.Keys{
		Max: limits * (3 + s.pick(3)), Reserve: choose(s, budget.None, limits),
		OverflowRows: choose(s, 1, 2, 64), WhenFull: choose(s, budget.Overflow, budget.Overflow, budget.Refuse),
	}
}

// policy returns a policy whose table is either ample or far too small.
func (s *script) policy() (p admission.Policy, ample bool) {
	p.Limits, p.NoDefaults = []admission.Limit{s.limit("address", admission.ByAddress)}, true
	for _, by := range []admission.By{admission.ByGlobal, admission.ByNetwork, admission.ByIdentity("tenant")} {
		if s.pick(2) == 0 {
			p.Limits = append(p.Limits, s.limit(string(by), by))
		}
	}
	p.Routes = []admission.Route{
		{Name: "critical", Class: admission.Critical},
		{Name: "isolated", Class: admission.Isolated, Limits: []admission.Limit{s.limit("probes", admission.ByAddress)}},
	}
	if ample = s.pick(2) == 0; !ample {
		p.Keys = s.keys(4)
	}
	return p, ample
}

func (s *script) call() call {
	n := byte(s.pick(choose(s, 2, 24)))
	c := call{
		addr:  netip.AddrFrom4([4]byte{10, n % 3, n % 4, n}),
		route: choose(s, "", "", "", "", "critical", "isolated"), cost: choose(s, 1, 1, 1, 1, 2, 9),
		tenant: choose(s, "a", "p") + fmt.Sprint(n%5),
	}
	if n%7 == 6 {
		c.addr = netip.AddrFrom16([16]byte{0x24, 7: n, 15: byte(s.pick(256))})
	}
	return c
}

// A trial holds a subject to the model. With an ample table every decision
// must be the model's. With a small one the subject may refuse more, but never
// admit more, and never pass the ceiling.
type trial struct {
	script
	model
	clock   faketime.Clock
	subject subject
	ample   bool
	ceiling int
	open    []*attempt
}

type attempt struct {
	call
	pass
	admitted, identified bool
	held                 []claim
}

func newTrial(s script, build builder) *trial {
	t := &trial{script: s}
	p, ample := t.script.policy()
	t.model = model{policy: p, accounts: map[string]*account{}, sharedWindows: !ample}
	t.subject, t.ample, t.ceiling = build(p, &t.clock), ample, cmp.Or(p.Keys.Max, 1<<20)
	return t
}

func (t *trial) record(a *attempt, identityStage, admitted bool) error {
	claims := t.claims(a.call, identityStage)
	if admitted {
		a.held = append(a.held, claims...)
	}
	return t.follow(claims, a.call, t.clock.Elapsed(), admitted, t.ample)
}

func (t *trial) pause() {
	t.clock.Advance(choose(&t.script, 1, 100*time.Millisecond, time.Second/3, time.Second, 3*time.Second, time.Minute))
}

func (t *trial) bounded() error {
	if n := t.subject.keys(); n > t.ceiling {
		return fmt.Errorf("%d keys, past the ceiling of %d", n, t.ceiling)
	}
	return nil
}

func (t *trial) request() error {
	a, before := &attempt{call: t.call()}, t.subject.keys()
	a.pass, a.admitted = t.subject.admit(a.call)
	if err := t.record(a, false, a.admitted); err != nil || !a.admitted {
		if t.subject.keys() > before {
			err = errors.Join(err, fmt.Errorf("refusing %+v added a key", a.call))
		}
		return err
	}
	t.open = append(t.open, a)
	return t.record(a, true, a.identify())
}

// reload changes the room, or what does not alter the worth of a token.
func (t *trial) reload() {
	p := t.model.policy
	if p.Limits = slices.Clone(p.Limits); !t.ample {
		p.Keys = t.keys(4)
		t.ceiling = max(t.ceiling, p.Keys.Max) // nobody is evicted
	} else if l := &p.Limits[t.pick(len(p.Limits))]; l.Burst > 0 && l.Plans == nil {
		l.Burst = 2 + t.pick(8)
	}
	t.model.policy = p
	t.subject.update(p)
}

func (t *trial) serially() error {
	for len(t.script) > 0 {
		switch op := t.pick(32); {
		case op == 0:
			t.reload()
		case op < 4:
			t.pause()
		case op < 16 && len(t.open) > 0:
			i, failed := t.pick(len(t.open)), t.pick(2) == 0
			t.open[i].settle(failed)
			t.settle(t.open[i].held, failed, t.clock.Elapsed())
			t.open = slices.Delete(t.open, i, i+1)
		default:
			if err := t.request(); err != nil {
				return err
			}
		}
		if err := t.bounded(); err != nil {
			return err
		}
	}
	return nil
}

// concurrently races rounds of calls while the clock stands still. Whatever the
// interleaving, the admitted calls must fit the model with the ordinary ones
// first, and the refused ones must still not fit after them.
func (t *trial) concurrently() error {
	together := func(round []*attempt, f func(*attempt)) {
		var wg sync.WaitGroup
		for part := range slices.Chunk(round, 8) {
			wg.Go(func() {
				for _, a := range part {
					f(a)
				}
			})
		}
		wg.Wait()
	}
	replay := func(round []*attempt, identityStage bool, admitted func(*attempt) bool) (err error) {
		rank := func(a *attempt) string { return fmt.Sprint(!admitted(a), a.route == "critical") }
		slices.SortFunc(round, func(a, b *attempt) int { return cmp.Compare(rank(a), rank(b)) })
		for _, a := range round {
			err = cmp.Or(err, t.record(a, identityStage, admitted(a)))
		}
		return err
	}
	for len(t.script) > 0 {
		round := make([]*attempt, 48)
		for i := range round {
			round[i] = &attempt{call: t.call()}
		}
		together(round, func(a *attempt) {
			if a.pass, a.admitted = t.subject.admit(a.call); a.admitted {
				a.identified = a.identify()
			}
		})
		err := replay(round, false, func(a *attempt) bool { return a.admitted })
		round = slices.DeleteFunc(round, func(a *attempt) bool { return !a.admitted })
		if err := cmp.Or(err, replay(round, true, func(a *attempt) bool { return a.identified }), t.bounded()); err != nil {
			return err
		}
		together(round, func(a *attempt) { a.settle(a.cost == 1) })
		for _, a := range round {
			t.settle(a.held, a.cost == 1, t.clock.Elapsed())
		}
		t.pause()
	}
	return nil
}

var manners = map[string]func(*trial) error{"serially": (*trial).serially, "concurrently": (*trial).concurrently}

// firstBreach runs seeded trials until one fails.
func firstBreach(build builder, run func(*trial) error) error {
	trials := uint64(300)
	if testing.Short() {
		trials = 40
	}
	for seed := range trials {
		rng, s := rand.New(rand.NewPCG(seed, 0)), make(script, 2500)
		for i := range s {
			s[i] = byte(rng.Uint32())
		}
		t := newTrial(s, build)
		if err := run(t); err != nil {
			return fmt.Errorf("seed %d: %w\n%+v", seed, err, t.model.policy)
		}
	}
	return nil
}

func TestAGateKeepsItsPromises(t *testing.T) {
	for name, run := range manners {
		if err := firstBreach(newGateSubject, run); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestTheTrialsCatchLimitersThatDoNot(t *testing.T) {
	for name, build := range map[string]builder{
		"does nothing": func(admission.Policy, *faketime.Clock) subject { return doNothing{} },
		"evicts":       func(p admission.Policy, c *faketime.Clock) subject { return newCache(p, c, true) },
	} {
		for manner, run := range manners {
			if err := firstBreach(build, run); err == nil || !strings.Contains(err.Error(), "over-admitted") {
				t.Errorf("a limiter that %s, %s: %v", name, manner, err)
			}
		}
	}
	// The same cache without eviction is right, but not bounded.
	err := firstBreach(func(p admission.Policy, c *faketime.Clock) subject { return newCache(p, c, false) }, (*trial).serially)
	if err == nil || !strings.Contains(err.Error(), "past the ceiling") {
		t.Errorf("a limiter that grows: %v", err)
	}
}

func TestMutatedTransitionsKeepThePromises(t *testing.T) {
	scripts := testcorpus.Transitions()
	if testing.Short() {
		scripts = scripts[:100]
	}
	for i, s := range scripts {
		if err := newTrial(s, newGateSubject).serially(); err != nil {
			t.Fatalf("script %d: %v", i, err)
		}
	}
}

func FuzzGateAgainstModel(f *testing.F) {
	for _, s := range testcorpus.Transitions()[:20] {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s []byte) {
		if err := newTrial(s, newGateSubject).serially(); err != nil {
			t.Fatal(err)
		}
	})
}

type gateSubject struct{ *admission.Gate }

type gatePass struct {
	admission.Ticket
	call
}

func newGateSubject(p admission.Policy, clock *faketime.Clock) subject {
	g, err := admission.New(p, admission.WithClock(clock.Now), quiet)
	if err != nil {
		panic(err)
	}
	g.Now()
	return gateSubject{g}
}

func (g gateSubject) admit(c call) (pass, bool) {
	r := admission.Request{Addr: c.addr, Route: c.route}
	if c.cost > 1 {
		r.Cost = c.cost
	}
	t, d := g.Admit(r)
	return gatePass{t, c}, d.Admitted()
}

func (g gateSubject) update(p admission.Policy) {
	if err := g.Update(p); err != nil {
		panic(err)
	}
}

func (g gateSubject) keys() (n int) {
	for _, l := range g.Stats().Limits {
		n += l.Keys
	}
	return n
}

func (p gatePass) identify() bool {
	return p.Identify(keying.ID("tenant", p.tenant).WithPlan(p.plan())).Admitted()
}

func (p gatePass) settle(failed bool) {
	if failed {
		p.Fail()
	} else {
		p.Succeed()
	}
	p.Done()
}

type doNothing struct{}

func (doNothing) admit(call) (pass, bool) { return doNothing{}, true }
func (doNothing) update(admission.Policy) {}
func (doNothing) keys() int               { return 0 }
func (doNothing) identify() bool          { return true }
func (doNothing) settle(bool)             {}

// A cache is an exact limiter that may make room by evicting the least recently
// used key.
type cache struct {
	sync.Mutex
	model
	clock  *faketime.Clock
	evict  bool
	recent []string
}

type cachePass struct {
	*cache
	call
	held []claim
}

func newCache(p admission.Policy, clock *faketime.Clock, evict bool) *cache {
	return &cache{model: model{policy: p, accounts: map[string]*account{}}, clock: clock, evict: evict}
}

func (p *cachePass) stage(identityStage bool) bool {
	p.Lock()
	defer p.Unlock()
	claims := p.claims(p.call, identityStage)
	if p.follow(claims, p.call, p.clock.Elapsed(), true, false) != nil {
		return false
	}
	p.held = append(p.held, claims...)
	for _, cl := range claims {
		p.recent = append(slices.DeleteFunc(p.recent, func(key string) bool { return key == cl.key }), cl.key)
	}
	if extra := len(p.recent) - cmp.Or(p.policy.Keys.Max, 1<<20); p.evict && extra > 0 {
		p.recent = p.recent[extra:]
		maps.DeleteFunc(p.accounts, func(key string, _ *account) bool { return !slices.Contains(p.recent, key) })
	}
	return true
}

func (c *cache) admit(call call) (pass, bool) {
	p := &cachePass{cache: c, call: call}
	return p, p.stage(false)
}

func (c *cache) update(p admission.Policy) { c.policy = p }
func (c *cache) keys() int                 { return len(c.recent) }
func (p *cachePass) identify() bool        { return p.stage(true) }

func (p *cachePass) settle(failed bool) {
	p.Lock()
	defer p.Unlock()
	p.model.settle(p.held, failed, p.clock.Elapsed())
}
