package overload

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// The signs are statistical, so a mistake must be rare, and cannot be ruled out.
func TestAHealthyServerIsRarelyTakenForSaturatedAsItStarts(t *testing.T) {
	kinds := map[string]service{"spread": spread, "exponential": exponential, "heavy tail": heavyTail, "fast and slow": fastAndSlow}
	var mistakes []string
	for name, kind := range kinds {
		for _, inFlight := range []float64{40, 150, 600} {
			for seed := range uint64(40) {
				s := &scene{s: 400 * time.Millisecond, length: 4, patience: 1000, service: kind}
				s.add(0, crowd).rate = steady(inFlight)
				if s.run(seed).pool.announced.Cause != None {
					mistakes = append(mistakes, fmt.Sprintf("%s, %v in flight, seed %d", name, inFlight, seed))
				}
			}
		}
	}
	t.Log(len(mistakes), "mistakes")
	if len(mistakes) > 4 {
		t.Errorf("of 480 starts: %q", mistakes)
	}
}

func TestCacheHitsDoNotMakeAHealthyStartLookSaturated(t *testing.T) {
	for _, hits := range []float64{0.25, 0.6} {
		for _, inFlight := range []float64{10, 40, 300} {
			for seed := range uint64(8) {
				s := &scene{s: 400 * time.Millisecond, length: 10, patience: 1000}
				s.service = func(r *rand.Rand, at float64) float64 {
					if r.Float64() < hits {
						return 0.03
					}
					return even(r, at) / (1 - hits)
				}
				f := s.add(0, crowd)
				f.rate = steady(inFlight)
				s.run(seed)
				if served, _ := f.served(0, s.length); served < 1 {
					t.Errorf("%v hits, %v in flight, seed %d: %.1f%% served", hits, inFlight, seed, 100*served)
				}
			}
		}
	}
}

// Python's semaphore is such a pool. What is let in at the start stays in the
// server's queue long after its clients have gone.
func TestAColdCrowdOnAPoolWhoseWorkersNewcomersSnatch(t *testing.T) {
	for _, workers := range []int{4, 16} {
		for _, barging := range []float64{0.1, 0.2} {
			seeds := uint64(160 / workers)
			var goodput float64
			for seed := range seeds {
				s := &scene{workers: workers, s: 50 * time.Millisecond, length: 400, patience: 20, service: constant, proxied: true, barging: barging}
				s.add(10, crowd)
				goodput += s.run(seed).goodput(0, s.length) / float64(seeds)
			}
			atLeast(t, fmt.Sprint(workers, " workers, barging ", barging), goodput, 0.9)
		}
	}
}

func TestAColdCrowdOnAPoolBesideFastWorkThatNeedsNone(t *testing.T) {
	for _, fast := range []float64{4, 20, 60} {
		for seed := range uint64(8) {
			s := &scene{workers: 8, s: 200 * time.Millisecond, length: 500, patience: 10, service: even}
			s.add(10, crowd)
			f := s.add(fast/8, crowd)
			f.bypass, f.service = true, func(r *rand.Rand, at float64) float64 { return even(r, at) / 20 }
			atLeast(t, fmt.Sprint(fast, " fast requests, seed ", seed), s.run(seed).goodput(0, s.length), 0.7)
		}
	}
}
