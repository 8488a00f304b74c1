package admission_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/internal/testkit/faketime"
	"github.com/weir/weir/keying"
)

var unlogged = slog.New(slog.DiscardHandler)

// A process is a gate with a brake and a state file, on a clock that outlives it.
type process struct {
	*rig
	path  string
	wall  *faketime.Clock
	state *admission.State
}

func newProcess(t *testing.T, l ...admission.Limit) *process {
	p := &process{rig: &rig{t: t}, path: filepath.Join(t.TempDir(), "state"), wall: new(faketime.Clock)}
	p.begin(l...)
	return p
}

func (p *process) begin(l ...admission.Limit) {
	p.t.Helper()
	state, err := admission.OpenState(p.path)
	noError(p.t, err)
	p.t.Cleanup(func() { _ = state.Close() })
	brake, err := admission.NewBrake(context.Background(), admission.BrakeConfig{Logger: unlogged, Now: func() time.Time { return p.wall.Now().UTC() }})
	noError(p.t, err)
	p.state = state
	p.Gate, err = admission.New(admission.Policy{Limits: l, NoDefaults: true},
		admission.WithState(state), admission.WithBrake(brake), admission.WithClock(p.wall.Now), admission.WithLogger(unlogged))
	noError(p.t, err)
}

func (p *process) restart(down time.Duration, l ...admission.Limit) {
	p.t.Helper()
	noError(p.t, p.state.Close())
	p.wall.Advance(down)
	p.begin(l...)
}

func noError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want %q", err, text)
	}
}

func monthly(count int) admission.Limit {
	return admission.Limit{Name: "monthly", By: admission.ByAddress, Window: budget.Rate{Count: count, Per: budget.Month}, Kind: admission.Calendar}
}

func nthClient(i int) admission.Request {
	return admission.Request{Addr: netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})}
}

func TestRestartsChangeNoDecision(t *testing.T) {
	hourly, user := budget.Rate{Count: 7, Per: time.Hour}, admission.ByIdentity("user")
	for name, l := range map[string]admission.Limit{
		"rate":            {By: admission.ByAddress, Rate: hourly},
		"fixed":           {By: admission.ByAddress, Window: hourly},
		"calendar":        {By: admission.ByAddress, Window: budget.Rate{Count: 150, Per: 24 * time.Hour}, Kind: admission.Calendar, Timezone: "Asia/Kolkata"},
		"sliding":         {By: admission.ByAddress, Window: hourly, Kind: admission.Sliding},
		"global, sliding": {By: admission.ByGlobal, Window: budget.Rate{Count: 45, Per: 2 * time.Hour}, Kind: admission.Sliding},
		"global":          {By: admission.ByGlobal, Window: hourly},
		"ban":             {By: admission.ByAddress, Rate: hourly, Ban: 2 * time.Hour},
		"plans":           {By: user, Rate: hourly, Plans: map[string]admission.Plan{"1": {Rate: budget.Rate{Count: 50, Per: 7 * time.Hour}, Burst: 9}}},
	} {
		t.Run(name, func(t *testing.T) {
			l.Name = "l"
			p, random, refusals := newProcess(t, l), rand.New(rand.NewPCG(1, 2)), 0
			steady := newRig(t, limits(l))
			for i := range 1500 {
				step := time.Duration(random.Int64N(int64(3 * time.Minute)))
				steady.clock.Advance(step)
				if random.IntN(100) == 0 {
					p.restart(step, l)
				} else {
					p.wall.Advance(step)
				}
				n := random.IntN(3)
				req, id := nthClient(n), keying.ID("user", fmt.Sprint(n))
				if req.Cost = 1 + random.IntN(2); l.Plans != nil {
					id = id.WithPlan([]string{"", "1", ""}[n])
				}
				got, expected := p.ask(req, id), steady.ask(req, id)
				if !reflect.DeepEqual(got, expected) {
					t.Fatalf("request %d: %+v, and with no restarts %+v", i, got, expected)
				}
				if !got.Admitted() {
					refusals++
				}
			}
			if refusals < 100 {
				t.Errorf("only %d refusals were compared", refusals)
			}
		})
	}
}

// A new process has yet to learn that the key's plan never comes, so one request may ask.
func TestARestartLetsASpentKeyWithNoPlanAskOnce(t *testing.T) {
	l := monthly(5)
	l.By, l.Plans = admission.ByIdentity("user"), map[string]admission.Plan{"paid": {Window: budget.Rate{Count: 50, Per: budget.Month}}}
	p, id := newProcess(t, l), keying.ID("user", "u")
	want(t, "at first", p.admits(9, nthClient(1), id), 5)
	p.restart(time.Hour, l)
	want(t, "after a restart", p.admits(9, nthClient(1), id), 1)
	p.wall.Advance(time.Hour)
	want(t, "later", p.admits(9, nthClient(1), id), 0)
	want(t, "what is left on a plan", p.admits(99, nthClient(1), id.WithPlan("paid")), 44)
}

func TestABanOutlastsARestartThoughItsRateIsQuick(t *testing.T) {
	l := admission.Limit{Name: "l", By: admission.ByAddress, Rate: budget.PerSecond(1), Ban: time.Hour}
	p := newProcess(t, l)
	want(t, "admitted", p.admits(2, nthClient(1)), 1)
	p.restart(20*time.Minute, l)
	want(t, "the wait", p.ask(nthClient(1)).RetryAfter, 40*time.Minute)
	noError(t, p.Reset("l", nthClient(1).Addr))
	p.restart(0, l)
	want(t, "admitted after a reset", p.admits(2, nthClient(1)), 1)
}

func TestWhatAnOperatorSetsOutlastsRestartsUntilItIsUndone(t *testing.T) {
	p := newProcess(t, monthly(5))
	set := func(on bool, mode admission.BrakeMode, lists admission.Lists) {
		noError(t, errors.Join(p.SetLists(lists), p.SetShadow("", on), p.SetShadow("monthly", on),
			p.Brake().Set(t.Context(), admission.BrakeChange{Mode: mode, Actor: "ops", Reason: "drill"}),
			p.Brake().Set(t.Context(), admission.BrakeChange{Tenant: "acme", Mode: mode, Actor: "ops", Reason: "drill"})))
	}
	view := func() string {
		return fmt.Sprint(p.Lists(), p.Shadowed(""), p.Shadowed("monthly"), p.Brake().Status(), p.Brake().Audit(), p.ask(nthClient(1)).Reason)
	}
	set(true, admission.BrakeDrain, admission.Lists{Allow: []string{"10.0.0.0/8"}, Deny: []string{"198.51.100.0/24"}})
	before := view()
	p.restart(time.Hour) // as a proxy does whose policy fails to load
	p.restart(time.Hour, monthly(5))
	want(t, "after restarts", view(), before)
	want(t, "admitted under the brake", p.admits(1, nthClient(1)), 0)

	set(false, admission.BrakeReleased, admission.Lists{})
	before = view()
	p.restart(time.Hour, monthly(5))
	want(t, "once it is undone", view(), before)
	want(t, "the last change's number", p.Brake().Audit()[3].Seq, 4)
}

func TestABrakeThatIsSetBeforeItsGateIsMadeJoinsTheStoredOne(t *testing.T) {
	p := newProcess(t)
	noError(t, p.Brake().Set(t.Context(), admission.BrakeChange{Tenant: "a", Mode: admission.BrakeDrain, Actor: "ops", Reason: "r"}))
	noError(t, p.state.Close())
	state, err := admission.OpenState(p.path)
	noError(t, err)
	defer state.Close()
	b, _ := admission.NewBrake(t.Context(), admission.BrakeConfig{Logger: unlogged})
	noError(t, b.Set(t.Context(), admission.BrakeChange{Tenant: "b", Mode: admission.BrakeDrain, Actor: "main", Reason: "r"}))
	newRig(t, admission.Policy{}, admission.WithState(state), admission.WithBrake(b))
	if trail := b.Audit(); !b.Engaged("a") || !b.Engaged("b") || len(trail) != 2 || trail[1].Seq != 2 {
		t.Errorf("in force %v, with the trail %v", b.Status(), trail)
	}
}

func TestDebtsFollowEditsOfThePolicy(t *testing.T) {
	p := newProcess(t, monthly(50))
	want(t, "at first", p.admits(99, nthClient(1)), 50)
	p.restart(time.Hour, monthly(60))
	want(t, "with a higher count", p.admits(99, nthClient(1)), 10)

	byNetwork := monthly(60)
	byNetwork.By = admission.ByNetwork
	p.restart(time.Hour, byNetwork)
	want(t, "with another key", p.admits(99, nthClient(1)), 60)
	p.restart(time.Hour)
	noError(t, p.Update(admission.Policy{Limits: []admission.Limit{monthly(61)}, NoDefaults: true}))
	want(t, "rolled back", p.admits(99, nthClient(1)), 1)

	p.restart(0, admission.Limit{Name: "monthly", By: admission.ByAddress, Rate: budget.Rate{Count: 70, Per: time.Hour}})
	want(t, "as a rate", p.admits(99, nthClient(1)), 9)

	p.restart(31 * 24 * time.Hour)
	noError(t, p.state.Close())
	if data, _ := os.ReadFile(p.path); bytes.Contains(data, []byte("monthly")) {
		t.Errorf("the file keeps a limit that is gone and has run out: %q", data)
	}
}

func TestAFullTableAndItsOverflowAreRestoredWhole(t *testing.T) {
	for _, room := range []int{5000, 100, 20000} {
		l := monthly(1)
		l.MaxKeys = 5000
		p := newProcess(t, l)
		var served []admission.Request
		for i := range 8000 {
			if req := nthClient(i * 2001); p.ask(req).Admitted() {
				served = append(served, req)
			}
		}
		if p.limit("monthly").Overflowed == 0 {
			t.Fatal("no key overflowed")
		}
		l.MaxKeys = room
		p.restart(time.Hour, l)
		p.restart(time.Hour, l)
		for _, req := range served {
			if p.ask(req).Admitted() {
				t.Fatalf("with room for %d, %v was forgiven", room, req.Addr)
			}
		}
	}
}

func TestAClockThatIsSetBackLengthensNoDebt(t *testing.T) {
	l := admission.Limit{Name: "l", By: admission.ByAddress, Window: budget.Rate{Count: 1, Per: time.Hour}}
	p := newProcess(t, l)
	p.ask(nthClient(1))
	p.restart(-1000*time.Hour, l)
	want(t, "the wait", p.ask(nthClient(1)).RetryAfter, time.Hour)
}

func TestGatesShareAStateFileByName(t *testing.T) {
	p := newProcess(t, monthly(5))
	policy := admission.Policy{Limits: []admission.Limit{monthly(5)}}
	_, err := admission.New(policy, admission.WithState(p.state))
	wantError(t, err, "admission.WithName")
	_, err = admission.New(policy, admission.WithState(p.state), admission.WithName("other"), admission.WithBrake(new(admission.Brake)))
	wantError(t, err, "one brake")

	other := func() *rig { return newRig(t, policy, admission.WithState(p.state), admission.WithName("other")) }
	p.admits(1, nthClient(1))
	other().admits(3, nthClient(1))
	p.restart(0, monthly(5))
	want(t, "the first gate", p.admits(9, nthClient(1)), 4)
	want(t, "the second", other().admits(9, nthClient(1)), 2)
}

func TestAStateFileThatCannotBeUsedIsLeftAlone(t *testing.T) {
	p := newProcess(t, monthly(5))
	p.ask(nthClient(1))
	_, err := admission.OpenState(p.path)
	wantError(t, err, p.path+" is held by another process")
	noError(t, p.state.Close())
	good, _ := os.ReadFile(p.path)
	for content, text := range map[string]string{
		string(good[:len(good)-9]): "is damaged",
		"weir state 2\nnew things": "is of version 2, and this release of weir reads version 1",
		"version: 1\nhttp: {}\n":   "is not a state file",
		"":                         "is empty",
	} {
		noError(t, os.WriteFile(p.path, []byte(content), 0o600))
		_, err := admission.OpenState(p.path)
		wantError(t, err, p.path+" "+text)
		if after, _ := os.ReadFile(p.path); string(after) != content {
			t.Errorf("%q became %q", content, after)
		}
	}
	_, err = admission.OpenState(filepath.Join(p.path+".missing", "state"))
	wantError(t, err, "want a directory that exists")
	_, err = admission.OpenState(t.TempDir())
	wantError(t, err, "is a directory")
}

func TestAStateFileHoldsNoAddressOrCredential(t *testing.T) {
	byKey := monthly(5)
	byKey.Name, byKey.By = "key", admission.ByIdentity("key")
	p, req, id := newProcess(t, monthly(5), byKey), from("203.0.113.77"), keying.Secret("key", "sk-live-123")
	p.ask(req, id)
	noError(t, p.state.Close())
	data, _ := os.ReadFile(p.path)
	for _, secret := range []string{"203.0.113", "\xcb\x00\x71\x4d", "\x4d\x71\x00\xcb", "sk-live"} {
		if bytes.Contains(data, []byte(secret)) {
			t.Errorf("the file holds %q", secret)
		}
	}
	want(t, "limits in the file", bytes.Count(data, []byte(`"name"`)), 2)
}

func TestSavesRestWhileNothingChangesAndRecoverFromFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProcess(t, monthly(5))
		wait := func() os.FileInfo {
			time.Sleep(7 * time.Second)
			p.wall.Advance(7 * time.Second)
			synctest.Wait()
			info, err := os.Stat(p.path)
			noError(t, err)
			return info
		}
		p.ask(nthClient(1))
		first := wait()
		want(t, "an idle gate's last write", wait().ModTime(), first.ModTime())

		obstacle := filepath.Join(p.path+".new", "in the way")
		noError(t, os.MkdirAll(obstacle, 0o700))
		p.ask(nthClient(2))
		want(t, "the size after failed saves", wait().Size(), first.Size())
		wantError(t, p.Durability().Err, "saving the state file")
		noError(t, os.Remove(obstacle))
		if size := wait().Size(); size <= first.Size() || p.Durability().Err != nil {
			t.Errorf("%d bytes after %d, and the error %v", size, first.Size(), p.Durability().Err)
		}
	})
}

func TestDurabilitySaysWhatARestartForgets(t *testing.T) {
	all := []admission.Limit{monthly(5),
		{Name: "quick", By: admission.ByAddress, Rate: budget.PerMinute(60)},
		{Name: "slow", By: admission.ByAddress, Rate: budget.PerSecond(1), Burst: 1000},
		{Name: "ban", By: admission.ByAddress, Rate: budget.PerSecond(1), Ban: time.Hour},
	}
	without := newRig(t, limits(all...), admission.WithBrake(new(admission.Brake))).Durability()
	want(t, "with no file", fmt.Sprint(without), fmt.Sprint(admission.Durability{Forgets: []string{"monthly", "slow", "ban"}}))
	p := newProcess(t, all...)
	want(t, "with one", fmt.Sprint(p.Durability()), fmt.Sprint(admission.Durability{StateFile: p.path, Brake: true}))
}
