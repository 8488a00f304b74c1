package ledger_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unique"

	"github.com/weir/weir/internal/ledger"
	"github.com/weir/weir/internal/tracker"
	"github.com/weir/weir/keying"
)

// A server has one window, which never ends, and lends nothing ahead.
type server struct {
	mu           sync.Mutex
	spent, calls int64
	down         bool
}

func (*server) Name(limit string, _ keying.Key) string { return limit }
func (*server) Node(string) string                     { return "only" }

func (s *server) Probe(ctx context.Context, op ledger.Op) bool {
	return s.Run(ctx, []ledger.Op{op}, func() {})[0].Err == nil
}

func (s *server) Run(_ context.Context, ops []ledger.Op, wrote func()) []ledger.Reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls++
	replies := make([]ledger.Reply, len(ops))
	for i, op := range ops {
		if s.down {
			replies[i].Err = errors.New("down")
			continue
		}
		wrote()
		s.spent += op.Owed - op.Return.Tokens
		for _, cost := range op.Costs {
			if s.spent+cost > op.Numbers.Size {
				break
			}
			s.spent += cost
			replies[i].Admitted++
		}
		replies[i].Debt, replies[i].Window, replies[i].Left = float64(s.spent), 1, time.Hour
	}
	return replies
}

// withLedger gives test a way to take from a window of 10, and returns once the ledger is closed.
func withLedger(t *testing.T, s *server, test func(t *testing.T, take func(cost int) ledger.Answer)) {
	synctest.Test(t, func(t *testing.T) {
		l := ledger.New(s, ledger.Config{Timeout: 50 * time.Millisecond, Lease: time.Minute, Recheck: time.Second, MaxKeys: 1000, Logger: slog.New(slog.DiscardHandler)})
		defer l.Close()
		b := ledger.Budget{Limit: unique.Make("l"), Numbers: tracker.Numbers{Kind: tracker.Fixed, Period: time.Hour, Size: 10}}
		test(t, func(cost int) ledger.Answer { return l.Take(&ledger.Request{Budget: b, Cost: cost}, new(ledger.Stage)) })
	})
}

func TestARefusalIsRememberedSoThatAFloodCostsNoCalls(t *testing.T) {
	s := new(server)
	withLedger(t, s, func(t *testing.T, take func(int) ledger.Answer) {
		admitted := 0
		for range 1000 {
			if take(1).Verdict == tracker.Admit {
				admitted++
			}
		}
		synctest.Wait()
		if admitted != 10 || s.calls > 12 {
			t.Errorf("%d admitted in %d calls", admitted, s.calls)
		}
	})
}

func TestWhatIsUndoneReachesTheServer(t *testing.T) {
	s := new(server)
	withLedger(t, s, func(_ *testing.T, take func(int) ledger.Answer) {
		take(3)
		undone := take(5)
		undone.Undo()
	})
	if s.spent != 3 {
		t.Errorf("the server has %d spent, want 3", s.spent)
	}
}

func TestAnOutageLeavesTheDecisionToTheCaller(t *testing.T) {
	withLedger(t, &server{down: true}, func(t *testing.T, take func(int) ledger.Answer) {
		if a := take(1); a.Err == nil || a.Verdict != tracker.Admit {
			t.Errorf("%+v", a)
		}
	})
}
