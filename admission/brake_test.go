package admission_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
)

// brakeMemory is a BrakeStore that can be made to fail.
type brakeMemory struct {
	mu               sync.Mutex
	trail            []admission.BrakeChange
	saveErr, loadErr error
}

func (s *brakeMemory) fail(save, load error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.saveErr, s.loadErr = save, load
}

func (s *brakeMemory) SaveBrake(_ context.Context, c admission.BrakeChange) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.saveErr == nil {
		c.Seq = int64(len(s.trail) + 1)
		s.trail = append(s.trail, c)
	}
	return s.saveErr
}

func (s *brakeMemory) LoadBrake(_ context.Context, after int64) (engaged, trail []admission.BrakeChange, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	latest := map[string]admission.BrakeChange{}
	for _, c := range s.trail {
		latest[c.Tenant] = c
	}
	for _, c := range latest {
		if c.Mode != admission.BrakeReleased {
			engaged = append(engaged, c)
		}
	}
	return engaged, s.trail[after:], s.loadErr
}

func openBrake(t *testing.T, store admission.BrakeStore) (*admission.Brake, *bytes.Buffer) {
	t.Helper()
	log := new(bytes.Buffer)
	b, err := admission.NewBrake(t.Context(), admission.BrakeConfig{Store: store, Logger: slog.New(slog.NewTextHandler(log, nil))})
	if err != nil {
		t.Fatal(err)
	}
	return b, log
}

func setBrake(t *testing.T, b *admission.Brake, tenant string, mode admission.BrakeMode) {
	t.Helper()
	if err := b.Set(t.Context(), admission.BrakeChange{Tenant: tenant, Mode: mode, Actor: "on-call", Reason: "incident"}); err != nil {
		t.Fatal(err)
	}
}

func brakeContext(t *testing.T, b *admission.Brake, tenant string) context.Context {
	ctx, cancel := b.Context(t.Context(), tenant)
	t.Cleanup(cancel)
	return ctx
}

func stoppedByBrake(ctx context.Context) bool {
	cause, ok := errors.AsType[*admission.BrakeError](context.Cause(ctx))
	return ok && cause.Change.Reason == "incident"
}

func TestBrakeScopesAreSetAndReleasedSeparately(t *testing.T) {
	b, _ := openBrake(t, nil)
	for _, step := range []struct {
		tenant string
		mode   admission.BrakeMode
		want   string // the modes that govern "", a and b
	}{
		{"a", admission.BrakeDrain, "released drain released"},
		{"", admission.BrakeStopNow, "stop-now stop-now stop-now"},
		{"", admission.BrakeDrain, "drain drain drain"},
		{"b", admission.BrakeStopNow, "drain drain stop-now"},
		{"b", admission.BrakeReleased, "drain drain drain"},
		{"", admission.BrakeReleased, "released drain released"},
		{"a", admission.BrakeReleased, "released released released"},
	} {
		setBrake(t, b, step.tenant, step.mode)
		for i, tenant := range []string{"", "a", "b"} {
			want := strings.Fields(step.want)[i]
			if got := b.State(tenant).Mode.String(); got != want || b.Engaged(tenant) != (want != "released") {
				t.Errorf("after %q %v: %q is %s, engaged %t; want %s", step.tenant, step.mode, tenant, got, b.Engaged(tenant), want)
			}
		}
	}
}

func TestBrakeStopNowCancelsOnlyItsScope(t *testing.T) {
	b, _ := openBrake(t, nil)
	ours, theirs := brakeContext(t, b, "a"), brakeContext(t, b, "b")
	setBrake(t, b, "", admission.BrakeDrain)
	if ours.Err() != nil {
		t.Fatal("drain cancelled active work")
	}
	setBrake(t, b, "a", admission.BrakeStopNow)
	if !stoppedByBrake(ours) || !stoppedByBrake(brakeContext(t, b, "a")) || theirs.Err() != nil {
		t.Fatalf("after stopping a: a has %v, b has %v", context.Cause(ours), context.Cause(theirs))
	}
	setBrake(t, b, "", admission.BrakeStopNow)
	setBrake(t, b, "", admission.BrakeReleased)
	if !stoppedByBrake(theirs) || brakeContext(t, b, "b").Err() != nil {
		t.Fatal("the global brake must stop old work and, once released, spare new work")
	}
}

func TestBrakeMissesNoWorkThatStartsDuringAStop(t *testing.T) {
	b, _ := openBrake(t, nil)
	contexts := make([]context.Context, 200)
	var wg sync.WaitGroup
	for i := range contexts {
		wg.Go(func() { contexts[i] = brakeContext(t, b, "a") })
		if i == len(contexts)/2 {
			setBrake(t, b, "", admission.BrakeStopNow)
		}
	}
	wg.Wait()
	for i, ctx := range contexts {
		if !stoppedByBrake(ctx) {
			t.Errorf("context %d is still live", i)
		}
	}
}

func TestBrakeNilAndZeroAreReleased(t *testing.T) {
	for _, b := range []*admission.Brake{nil, {}} {
		if b.Engaged("a") || brakeContext(t, b, "a").Err() != nil || b.Status() != nil || b.Audit() != nil {
			t.Errorf("%p is not released", b)
		}
	}
}

func TestBrakeEngagedDoesNotAllocate(t *testing.T) {
	b, _ := openBrake(t, nil)
	setBrake(t, b, "a", admission.BrakeDrain)
	if n := testing.AllocsPerRun(100, func() { b.Engaged("a") }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestBrakeRefusesMalformedChanges(t *testing.T) {
	b, _ := openBrake(t, nil)
	for want, c := range map[string]admission.BrakeChange{
		"actor is empty":       {Mode: admission.BrakeDrain, Reason: "r"},
		"reason is empty":      {Actor: "a", Reason: " "},
		"reason is 1025 bytes": {Actor: "a", Reason: strings.Repeat("r", 1025)},
		"one line":             {Actor: "a\nb", Reason: "r"},
		"tenant":               {Tenant: "\xff", Actor: "a", Reason: "r"},
		"mode 3":               {Mode: 3, Actor: "a", Reason: "r"},
	} {
		if err := b.Set(t.Context(), c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if len(b.Audit()) != 0 {
		t.Error("a refused change was recorded")
	}
}

func TestBrakeTrailIsBoundedAndOutlivedByTheState(t *testing.T) {
	b, log := openBrake(t, nil)
	setBrake(t, b, "a", admission.BrakeDrain)
	if want := `mode=drain tenant=a actor=on-call reason=incident`; !strings.Contains(log.String(), want) {
		t.Errorf("log %q lacks %q", log, want)
	}
	for range 1200 {
		setBrake(t, b, "b", admission.BrakeReleased)
	}
	trail := b.Audit()
	if len(trail) != 1000 || trail[999].Seq != 1201 || trail[999].Time.IsZero() || !b.Engaged("a") {
		t.Errorf("%d entries, the last %+v; engaged %t", len(trail), trail[len(trail)-1], b.Engaged("a"))
	}
}

func TestBrakeChangeSurvivesJSON(t *testing.T) {
	want := admission.BrakeChange{Mode: admission.BrakeStopNow, Actor: "a", Reason: "r"}
	text, _ := json.Marshal(want)
	var got admission.BrakeChange
	if err := json.Unmarshal(text, &got); err != nil || got != want || !bytes.Contains(text, []byte(`"stop-now"`)) {
		t.Errorf("%s became %+v, %v", text, got, err)
	}
	if json.Unmarshal([]byte(`{"mode":"halt"}`), &got) == nil {
		t.Error("an unknown mode was accepted")
	}
}

func TestBrakeReachesOtherInstances(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(brakeMemory)
		here, _ := openBrake(t, store)
		there, log := openBrake(t, store)
		go there.Watch(t.Context(), time.Second)
		poll := func() { time.Sleep(time.Second); synctest.Wait() }

		work := brakeContext(t, there, "a")
		setBrake(t, here, "a", admission.BrakeStopNow)
		setBrake(t, here, "a", admission.BrakeReleased)
		setBrake(t, here, "b", admission.BrakeDrain)
		poll()
		if !stoppedByBrake(work) || there.Engaged("a") || !there.Engaged("b") || len(there.Audit()) != 3 {
			t.Fatalf("cause %v, status %v, trail %v", context.Cause(work), there.Status(), there.Audit())
		}

		store.fail(nil, errors.New("down"))
		poll()
		poll()
		if _, err := admission.NewBrake(t.Context(), admission.BrakeConfig{Store: store}); err == nil || !there.Engaged("b") {
			t.Fatal("an outage released the brake")
		}
		store.fail(nil, nil)
		poll()
		if strings.Count(log.String(), "failing") != 1 || strings.Count(log.String(), "recovered") != 1 {
			t.Errorf("want one line for the outage and one for its end:\n%s", log)
		}
		if restarted, _ := openBrake(t, store); !restarted.Engaged("b") || len(restarted.Audit()) != 3 {
			t.Error("a restart lost the state or the trail")
		}
	})
}

func TestBrakeHoldsExactlyWhatWasSaved(t *testing.T) {
	store, down := new(brakeMemory), errors.New("down")
	b, _ := openBrake(t, store)
	store.fail(down, nil)
	err := b.Set(t.Context(), admission.BrakeChange{Mode: admission.BrakeDrain, Actor: "a", Reason: "r"})
	if !errors.Is(err, down) || b.Engaged("") {
		t.Fatalf("unsaved: error %v, engaged %t", err, b.Engaged(""))
	}
	store.fail(nil, down)
	setBrake(t, b, "", admission.BrakeDrain)
	if !b.Engaged("") {
		t.Fatal("a saved change is not in force")
	}
	store.fail(nil, nil)
	if err := b.Sync(t.Context()); err != nil || len(b.Audit()) != 1 {
		t.Fatalf("error %v, trail %v", err, b.Audit())
	}
}

func ExampleBrake() {
	var brake admission.Brake
	ctx, done := brake.Context(context.Background(), "acme")
	defer done()

	err := brake.Set(context.Background(), admission.BrakeChange{
		Tenant: "acme", Mode: admission.BrakeStopNow, Actor: "on-call", Reason: "runaway spend",
	})
	if err != nil {
		fmt.Println(err)
	}
	fmt.Println(brake.Engaged("acme"), brake.Engaged("globex"))
	fmt.Println(context.Cause(ctx))
	// Output:
	// true false
	// the brake is engaged (stop-now): runaway spend
}
