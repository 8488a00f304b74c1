package admission_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
)

// gateOfKeys opens a gate with room for so many clients, which may each make a billion requests.
func gateOfKeys(tb testing.TB, path string, keys int) (*admission.Gate, *admission.State) {
	state, err := admission.OpenState(path)
	noError(tb, err)
	l := admission.Limit{Name: "l", By: admission.ByAddress, Window: budget.Rate{Count: 1e9, Per: 30 * 24 * time.Hour}}
	g, err := admission.New(admission.Policy{Keys: budget.Keys{Max: keys + keys/4}, Limits: []admission.Limit{l}, NoDefaults: true}, admission.WithState(state))
	noError(tb, err)
	return g, state
}

func askOnce(g *admission.Gate, client int) {
	ticket, _ := g.Admit(nthClient(client))
	ticket.Done()
}

// The victim charges each client once a round, and prints the number of each round that it ends.
func TestAKilledProcessLosesOnlyWhatCameAfterItsLastSave(t *testing.T) {
	const clients, variable = 100_000, "WEIR_TEST_STATE_VICTIM"
	if path := os.Getenv(variable); path != "" {
		g, _ := gateOfKeys(t, path, clients)
		for round := 1; ; round++ {
			for i := range clients {
				askOnce(g, i)
			}
			if _, err := fmt.Println(round); err != nil {
				return
			}
			time.Sleep(200 * time.Millisecond)
		}
	}
	t.Parallel()
	path := filepath.Join(t.TempDir(), "state")
	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), variable+"="+path)
	out, err := victim.StdoutPipe()
	noError(t, err)
	noError(t, victim.Start())
	rounds := bufio.NewReader(out)
	_, err = rounds.ReadString('\n')
	noError(t, err)
	_, err = admission.OpenState(path)
	wantError(t, err, "is held by another process")

	// await returns once a save is under way that began after the call.
	await := func() {
		for _, exists := range []bool{false, true} {
			for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Microsecond) {
				if _, err := os.Stat(path + ".new"); (err == nil) == exists {
					break
				}
				if time.Now().After(deadline) {
					t.Fatal("no save came")
				}
			}
		}
	}
	await()
	await() // so the save before this one is whole, and has the first round
	noError(t, victim.Process.Kill())
	rest, _ := io.ReadAll(rounds)
	_ = victim.Wait()
	begun := 2 + len(slices.DeleteFunc(rest, func(b byte) bool { return b != '\n' }))

	g, state := gateOfKeys(t, path, clients)
	defer state.Close()
	for i := range clients {
		q, err := g.Peek("l", nthClient(i).Addr)
		if spent := 1e9 - q.Remaining; err != nil || spent < 1 || spent > begun {
			t.Fatalf("client %d has spent %d in %d rounds (%v)", i, spent, begun, err)
		}
	}
}

// BenchmarkSave reports the slowest requests while a million keys are saved, and beside them
// those of as long a time with no save, which are the machine's own.
func BenchmarkSave(b *testing.B) {
	const clients = 1_000_000
	path := filepath.Join(b.TempDir(), "state")
	var saving, resting []time.Duration
	var saved, opened time.Duration
	for b.Loop() {
		began := time.Now()
		g, state := gateOfKeys(b, path, clients)
		opened = time.Since(began)
		for i := range clients {
			askOnce(g, i)
		}
		askDuring := func(f func()) (waits []time.Duration) {
			waits = make([]time.Duration, 0, 1<<23)
			done := make(chan struct{})
			go func() {
				f()
				close(done)
			}()
			for i := 0; ; i++ {
				select {
				case <-done:
					return waits
				default:
				}
				began := time.Now()
				askOnce(g, i%clients)
				waits = append(waits, time.Since(began))
			}
		}
		saving = append(saving, askDuring(func() {
			began := time.Now()
			if err := state.Close(); err != nil {
				b.Error(err)
			}
			saved = time.Since(began)
		})...)
		resting = append(resting, askDuring(func() { time.Sleep(saved) })...)
	}
	for name, waits := range map[string][]time.Duration{"saving": saving, "resting": resting} {
		slices.Sort(waits)
		b.ReportMetric(float64(waits[len(waits)-1].Microseconds()), "worst-µs-"+name)
		b.ReportMetric(float64(waits[len(waits)-1-len(waits)/100_000].Microseconds()), "p99.999-µs-"+name)
	}
	info, err := os.Stat(path)
	noError(b, err)
	b.ReportMetric(float64(info.Size())/clients, "bytes/key")
	b.ReportMetric(float64(saved.Milliseconds()), "ms/save")
	b.ReportMetric(float64(opened.Milliseconds()), "ms/restore")
}
