package httpguard_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/testkit/testload"
)

// A story is a scene whose unit of time is a second, and the guard that it is played on.
type story struct {
	*testload.Scene
	t     *testing.T
	guard testload.Middleware
	seed  uint64
}

// tell gives test a server with so many workers, whose clients wait for 3 s, behind a
// fresh Adaptive.
func tell(t *testing.T, workers int, test func(s *story)) {
	if testing.Short() {
		t.Skip("it makes thousands of requests")
	}
	synctest.Test(t, func(t *testing.T) {
		test(&story{&testload.Scene{S: time.Second, Workers: workers, Patience: 3}, t, httpguard.Adaptive(silent), 1})
	})
}

// tellBothWays also plays the story on a policy with an auto limit.
func tellBothWays(t *testing.T, workers int, test func(s *story)) {
	t.Run("Adaptive", func(t *testing.T) { tell(t, workers, test) })
	t.Run("policy", func(t *testing.T) {
		tell(t, workers, func(s *story) {
			g, err := httpguard.New(shared(slots("server", admission.ByGlobal, budget.Auto)), silent)
			if err != nil {
				s.t.Fatal(err)
			}
			s.guard = g.Wrap
			test(s)
		})
	})
}

// calls adds a crowd's calls to the workers, whose mean work is in seconds.
func (s *story) calls(path string, perSecond, work float64) *testload.Flow {
	f := s.Add(perSecond, crowdOfClients)
	f.Path, f.Work = path, f.Work.Times(work)
	return f
}

// apart adds calls that have no bottleneck.
func (s *story) apart(path string, perSecond, work float64) *testload.Flow {
	f := s.calls(path, perSecond, work)
	f.Workers = 1 << 30
	return f
}

// flood adds calls that keep the workers half busy, and from a time on are load times
// what they can do.
func (s *story) flood(path string, work, load, from float64) (usual, extra *testload.Flow) {
	capacity := float64(s.Workers) / work
	usual, extra = s.calls(path, capacity/2, work), s.calls(path, (load-0.5)*capacity, work)
	extra.Start = from
	return usual, extra
}

func (s *story) play(seconds float64) {
	s.Length = seconds
	s.Run(s.guard, s.seed)
}

func (s *story) wantGoodput(from, least float64) {
	s.t.Helper()
	s.atLeast("goodput", s.Goodput(from, s.Length), least)
}

func (s *story) wantServed(f *testload.Flow, from, least float64) {
	s.t.Helper()
	served, _ := f.Served(from, s.Length)
	s.atLeast("served of "+f.Path, served, least)
}

func (s *story) atLeast(what string, got, least float64) {
	s.t.Helper()
	s.t.Logf("%s: %.2f%%, want %v%%", what, 100*got, 100*least)
	if got < least {
		s.t.Fail()
	}
}

// eachStart runs test with an overload that begins after 20 s, and with one that begins
// with the first request.
func eachStart(t *testing.T, test func(t *testing.T, begins float64)) {
	t.Run("warm", func(t *testing.T) { test(t, 20) })
	t.Run("born overloaded", func(t *testing.T) { test(t, 0) })
}

func TestASlightOverloadIsControlledBesideStaticFiles(t *testing.T) {
	eachStart(t, func(t *testing.T, begins float64) {
		tell(t, 4, func(s *story) {
			s.flood("/app", 0.2, 1.5, begins)
			static := s.apart("/static/site.css", 100, 0.001)
			s.play(begins + 60)
			s.wantGoodput(begins+10, 0.95)
			s.wantServed(static, 0, 1)
		})
	})
}

func TestASlowPoolIsProtectedBesideCachedAnswers(t *testing.T) {
	eachStart(t, func(t *testing.T, begins float64) {
		tell(t, 10, func(s *story) {
			s.Patience = 5
			s.flood("/search", 0.5, 5, begins)
			s.apart("/cached", 200, 0.001)
			s.play(begins + 50)
			s.wantGoodput(begins+10, 0.9)
		})
	})
}

func TestOnePathOfCacheHitsAndMissesIsProtected(t *testing.T) {
	eachStart(t, func(t *testing.T, begins float64) {
		tell(t, 8, func(s *story) {
			s.flood("/item", 0.2, 3, begins)
			s.apart("/item", 80, 0.001) // four in five are hits
			s.apart("/item", 400, 0.001).Start = begins
			s.play(begins + 40)
			s.wantGoodput(begins+10, 0.85)
		})
	})
}

func TestSlowRequestsDoNotBlindTheGuardToALaterOverload(t *testing.T) {
	patient := func(c *testload.Call) { c.Patience = time.Minute }
	uploading := func(c *testload.Call) { c.Upload, c.Patience = 5*time.Second, time.Minute }
	for name, add := range map[string]func(s *story){
		"30 uploads": func(s *story) {
			uploads := s.apart("/", 30, 0.001)
			uploads.Stop, uploads.Edit = 1, uploading
		},
		"30 long requests": func(s *story) {
			long := s.apart("/", 30, 5)
			long.Stop, long.Edit = 1, patient
		},
		"a few a second":         func(s *story) { s.apart("/export", 3, 5).Edit = patient },
		"a few uploads a second": func(s *story) { s.apart("/", 3, 0.001).Edit = uploading },
	} {
		t.Run(name, func(t *testing.T) {
			tell(t, 8, func(s *story) {
				add(s)
				s.flood("/", 0.04, 3, 20)
				s.play(50)
				s.wantGoodput(30, 0.9)
			})
		})
	}
}

func TestACachedEndpointIsSparedAFloodOfTheDatabase(t *testing.T) {
	tellBothWays(t, 10, func(s *story) {
		s.Order = testload.SQLPool
		s.flood("/report", 0.1, 5, 20)
		cached := s.apart("/cached", 50, 0.001)
		s.play(50)
		s.wantServed(cached, 0, 1)
		s.wantGoodput(30, 0.9)
	})
}

func TestLookUpsAreServedFromAPoolThatReportsFlood(t *testing.T) {
	tellBothWays(t, 10, func(s *story) {
		s.Order = testload.SQLPool
		s.flood("/report", 0.3, 5, 20)
		lookUps := s.calls("/user", 50, 0.005)
		s.play(60)
		s.wantServed(lookUps, 30, 0.95)
	})
}

func TestACrowdOnAPoolThatServesInRandomOrder(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			eachStart(t, func(t *testing.T, begins float64) {
				tell(t, 8, func(s *story) {
					s.Order, s.seed = testload.Shuffled, seed
					s.flood("/", 0.2, 10, begins)
					s.play(begins + 40)
					s.wantGoodput(begins+10, 0.9)
				})
			})
		})
	}
}

func TestSlowHandlersAtTenTimesCapacity(t *testing.T) {
	eachStart(t, func(t *testing.T, begins float64) {
		tell(t, 8, func(s *story) {
			s.Patience = 10
			s.flood("/", 1, 10, begins)
			s.play(begins + 120)
			if begins > 0 {
				s.wantGoodput(begins+10, 0.9)
				return
			}
			s.wantGoodput(10, 0.85) // what came before the first answer takes 20 s to work off
			s.wantGoodput(30, 0.95)
		})
	})
}

func TestStreamedAnswersThatEndAreProtected(t *testing.T) {
	eachStart(t, func(t *testing.T, begins float64) {
		tell(t, 4, func(s *story) {
			s.Patience = 20
			usual, extra := s.flood("/chat", 2, 5, begins)
			usual.Edit = func(c *testload.Call) { c.Streams = true }
			extra.Edit = usual.Edit
			s.play(begins + 200)
			s.wantGoodput(begins+20, 0.85)
		})
	})
}

func TestOneQuickRequestDoesNotMakeSlowWorkLookOverloaded(t *testing.T) {
	for _, work := range []float64{0.5, 2, 10} {
		t.Run(fmt.Sprint(work, " s"), func(t *testing.T) {
			tell(t, 0, func(s *story) {
				s.Patience = 10 * work
				f, first := s.calls("/", 50, work), true
				f.Edit = func(c *testload.Call) {
					if first {
						c.Sent, c.Work, first = 0, time.Millisecond, false
					}
				}
				s.play(10 + 6*work)
				s.wantServed(f, 0, 1)
			})
		})
	}
}

func TestDevicesThatReportOnTheMinuteAreAllServed(t *testing.T) {
	for _, workers := range []int{0, 16} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			tell(t, workers, func(s *story) {
				devices := s.calls("/report", 10, 0.05)
				devices.Edit = func(c *testload.Call) { c.Sent = c.Sent.Truncate(time.Minute) + c.Sent%time.Minute/600 }
				s.play(300)
				s.wantServed(devices, 0, 1)
			})
		})
	}
}

func TestADependencyThatGetsSlowerIsNoOverload(t *testing.T) {
	tell(t, 0, func(s *story) {
		s.Patience = 50
		f := s.calls("/", 20, 1)
		f.Work = func(r *rand.Rand, at float64) float64 {
			if at < 30 {
				return 0.02 * testload.Even(r, at)
			}
			return 5 * testload.Even(r, at)
		}
		s.play(150)
		s.wantServed(f, 0, 1)
	})
}

func TestAllAreServedSoonAfterAStall(t *testing.T) {
	tell(t, 0, func(s *story) {
		s.Patience = 20
		f := s.calls("/", 20, 2)
		f.Edit = func(c *testload.Call) { c.Stall = testload.Span{From: time.Minute, To: 90 * time.Second} }
		s.play(180)
		s.wantServed(f, 90+3*2, 1)
	})
}

func TestAClientThatHangsUpCannotMakeOthersBeShed(t *testing.T) {
	for name, backend := range map[string]*testload.Backend{"its work is dropped": {Cancels: true}, "its work goes on": {}} {
		t.Run(name, func(t *testing.T) {
			tell(t, 0, func(s *story) {
				others, impatient := s.calls("/", 50, 0.05), s.calls("/", 100, 2)
				impatient.From, impatient.Start = testload.Networks(12, 1), 20
				impatient.Edit = func(c *testload.Call) { c.Patience, c.Backend = 500*time.Millisecond, backend }
				s.play(60)
				s.wantServed(others, 0, 1)
			})
		})
	}
}

func TestClientsThatStartTogetherAndWaitForEachAnswerDoNotDelayALightOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		workers := make(chan struct{}, 2)
		h := httpguard.Adaptive(silent)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			workers <- struct{}{}
			time.Sleep(50 * time.Millisecond)
			<-workers
		}))
		light := func() time.Duration {
			began := time.Now()
			inMemory(t, h).want(http.StatusOK, "GET /", fromNetwork(1))
			return time.Since(began)
		}
		for range 60 {
			light()
		}
		var loops sync.WaitGroup
		end := time.Now().Add(10 * time.Second)
		for range 60 {
			loops.Go(func() {
				for time.Now().Before(end) {
					inMemory(t, h).send(request("GET /", fromNetwork(2)))
					time.Sleep(time.Millisecond)
				}
			})
		}
		time.Sleep(5 * time.Second)
		if took := light(); took > 300*time.Millisecond {
			t.Errorf("it took %v; the others' queue is 1.5 s long", took)
		}
		loops.Wait()
	})
}
