package httpguard_test

import (
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testload"
)

// adaptiveScene gives test a pool of 4 workers at 50 ms, whose clients wait for a
// second, and a fresh Adaptive.
func adaptiveScene(t *testing.T, test func(s *testload.Scene, adaptive testload.Middleware), opts ...admission.Option) {
	synctest.Test(t, func(*testing.T) {
		opts = append(opts, admission.WithLogger(slog.New(slog.DiscardHandler)))
		test(&testload.Scene{Workers: 4, S: 50 * time.Millisecond, Length: 400, Patience: 20}, httpguard.Adaptive(opts...))
	})
}

// settled is a scene's length in which the luck of the start counts for little. The
// traffic is seeded, but the order of goroutines and the gate's hashes are not.
const settled = 2000

var crowdOfClients = testload.Networks(11, 5000)

// wantServed leaves out the first half of the scene.
func wantServed(t *testing.T, s *testload.Scene, f *testload.Flow, part, p99 float64) {
	t.Helper()
	if served, latency := f.Served(s.Length/2, s.Length); served < part || latency > p99 {
		t.Errorf("served %.1f%% with a p99 of %.1f S, want %.1f%% and %v S", 100*served, latency, 100*part, p99)
	}
}

func TestAdaptiveKeepsAServerWorkingAtTenTimesItsCapacity(t *testing.T) {
	adaptiveScene(t, func(s *testload.Scene, adaptive testload.Middleware) {
		s.Length = settled
		crowd := s.Add(40, crowdOfClients)
		if s.Run(adaptive, 1); s.Goodput(0, s.Length) < 0.97 {
			t.Errorf("goodput is %.3f", s.Goodput(0, s.Length))
		}
		wantServed(t, s, crowd, 0.09, 5)
	})
}

func TestWithoutAdaptiveThatServerAnswersNothingInTime(t *testing.T) {
	adaptiveScene(t, func(s *testload.Scene, _ testload.Middleware) {
		s.Add(40, crowdOfClients)
		if s.Run(testload.Unguarded, 1); s.Goodput(50, s.Length) > 0 {
			t.Errorf("goodput is %.3f", s.Goodput(50, s.Length))
		}
	})
}

func TestAdaptiveFindsAQueueThatIsNotServedInOrder(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes tens of thousands of requests")
	}
	adaptiveScene(t, func(s *testload.Scene, adaptive testload.Middleware) {
		s.Order, s.S, s.Patience, s.Length = testload.Shuffled, 20*time.Millisecond, 50, settled
		crowd := s.Add(40, crowdOfClients)
		s.Run(adaptive, 1)
		wantServed(t, s, crowd, 0.08, 15)
	})
}

func TestAdaptiveServesLightClientsBesideHeavyOnes(t *testing.T) {
	adaptiveScene(t, func(s *testload.Scene, adaptive testload.Middleware) {
		light := s.Add(1.6, testload.Networks(11, 40))
		s.Add(38.4, testload.OneSite)
		s.Run(adaptive, 1)
		wantServed(t, s, light, 0.99, 5)
	})
}

func TestAdaptiveSharesByKeyWhateverTheAddress(t *testing.T) {
	adaptiveScene(t, func(s *testload.Scene, adaptive testload.Middleware) {
		light := s.Add(1.6, testload.Networks(11, 1))
		light.Path = "/light"
		s.Add(38.4, crowdOfClients)
		s.Run(adaptive, 1)
		wantServed(t, s, light, 0.99, 5)
	}, httpguard.WithKey(func(r *http.Request) string { return r.URL.Path }))
}

func TestReleasedStreamsNeitherHoldNorMisleadTheAdaptiveCap(t *testing.T) {
	adaptiveScene(t, func(s *testload.Scene, adaptive testload.Middleware) {
		s.Length = settled
		crowd, streams := s.Add(40, crowdOfClients), s.Add(10, testload.Networks(12, 5000))
		streams.Workers, streams.Work = 1000, streams.Work.Times(10)
		streams.Handle = func(r *http.Request, work func()) {
			httpguard.Release(r)
			work()
		}
		if s.Run(adaptive, 1); s.Goodput(0, s.Length) < 0.95 {
			t.Errorf("goodput is %.3f", s.Goodput(0, s.Length))
		}
		wantServed(t, s, crowd, 0.09, 5)
	})
}

func TestAdaptiveBoundsWorkThatIsHeldPastTheResponse(t *testing.T) {
	adaptiveScene(t, func(s *testload.Scene, adaptive testload.Middleware) {
		hooks := s.Add(40, crowdOfClients)
		hooks.Handle = func(r *http.Request, work func()) {
			done := httpguard.Hold(r)
			go func() {
				defer done()
				work()
			}()
		}
		s.Run(adaptive, 1)
		if accepted, _ := hooks.Served(s.Length/2, s.Length); accepted < 0.09 || accepted > 0.11 {
			t.Errorf("accepted %.3f of the work, and the workers can do a tenth", accepted)
		}
	})
}

func TestAdaptiveRefusesAHealthyServerNothing(t *testing.T) {
	for seed := range uint64(5) {
		adaptiveScene(t, func(s *testload.Scene, adaptive testload.Middleware) {
			s.Workers, s.S, s.Length, s.Patience = 0, 400*time.Millisecond, 10, 1000
			f := s.Add(300, crowdOfClients)
			f.Work = testload.HeavyTail
			s.Run(adaptive, seed)
			if served, _ := f.Served(0, s.Length); served < 0.999 {
				t.Errorf("seed %d: served %.4f", seed, served)
			}
		})
	}
}
