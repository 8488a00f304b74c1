package overload

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/weir/weir/keying"
)

type service = func(*rand.Rand, float64) float64

// eachServer runs test on pools of many sizes and speeds, with the same settings.
func eachServer(t *testing.T, test func(t *testing.T, s *scene)) {
	const ms = time.Millisecond
	for _, s := range []*scene{
		{workers: 2, s: ms, length: 10000, patience: 1000},
		{workers: 2, s: 2000 * ms, length: 1000, patience: 20},
		{workers: 8, s: 20 * ms, length: 1000, patience: 50},
		{workers: 20, s: 100 * ms, length: 400, patience: 10},
		{workers: 500, s: 2000 * ms, length: 150, patience: 20},
	} {
		if s.workers > 8 && testing.Short() {
			continue
		}
		t.Run(fmt.Sprint(s.workers, " workers at ", s.s), func(t *testing.T) {
			t.Parallel()
			s.service = even
			test(t, s)
		})
	}
}

// add adds traffic at a multiple of the server's capacity.
func (s *scene) add(load float64, from func(*rand.Rand) netip.Addr) *flow {
	s.flows = append(s.flows, &flow{rate: steady(load * float64(s.workers)), from: from, class: Normal})
	return s.flows[len(s.flows)-1]
}

func atLeast(t *testing.T, what string, got, want float64) {
	t.Helper()
	if t.Logf("%s: %.2f%%", what, 100*got); got < want {
		t.Errorf("want %.1f%%", 100*want)
	}
}

// wantServed leaves out the first tenth of the scene, in which the line is patient.
func (s *scene) wantServed(t *testing.T, f *flow, part, p99 float64) {
	t.Helper()
	served, latency := f.served(s.length/10, s.length-s.patience)
	if atLeast(t, "served", served, part); latency > p99 {
		t.Errorf("p99 is %.1f S, want %v", latency, p99)
	}
}

var crowd = clients(1, 5000)

func TestACrowdAtTenTimesCapacity(t *testing.T) {
	eachServer(t, func(t *testing.T, s *scene) {
		f := s.add(10, crowd)
		atLeast(t, "goodput", s.run(1).goodput(0, s.length), 0.97)
		s.wantServed(t, f, 0.08, 5)
	})
}

func TestTheBaselineDoesNotDriftInTenMinutes(t *testing.T) {
	s := &scene{workers: 8, s: 50 * time.Millisecond, length: 12000, patience: 20, service: even}
	f := s.add(10, crowd)
	atLeast(t, "goodput in the last minute", s.run(1).goodput(10800, 12000), 0.97)
	if _, p99 := f.served(10800, 11900); p99 > 5 {
		t.Errorf("p99 is %.1f S", p99)
	}
}

func TestASlightOverloadIsNotTakenForSlowerWork(t *testing.T) {
	s := &scene{workers: 10, s: 50 * time.Millisecond, length: 12000, patience: 20, service: even}
	s.add(1, crowd).rate = func(at float64) float64 { return 5 + min(at/200, 5.3) }
	atLeast(t, "goodput", s.run(1).goodput(2000, 12000), 0.97)
}

func TestOtherKindsOfWork(t *testing.T) {
	for name, kind := range map[string]service{"constant": constant, "exponential": exponential, "fast and slow": fastAndSlow, "heavy tail": heavyTail} {
		for _, aborts := range []bool{false, true} {
			s := &scene{workers: 10, s: 10 * time.Millisecond, length: 3000, patience: 100, service: kind, aborts: aborts}
			s.add(10, crowd)
			atLeast(t, name, s.run(1).goodput(0, s.length), 0.95)
		}
	}
}

func TestHealthChecksDoNotPoisonTheBaseline(t *testing.T) {
	s := &scene{workers: 10, s: 20 * time.Millisecond, length: 3000, patience: 50, service: even}
	s.add(1, crowd).rate = func(at float64) float64 { return min(0.5+max(at-500, 0), 100) }
	probes := s.add(0.05, clients(2, 10))
	probes.bypass, probes.service = true, func(*rand.Rand, float64) float64 { return 0.005 }
	atLeast(t, "goodput", s.run(1).goodput(600, 3000), 0.97)
}

func TestLightClientsAreServedBesideHeavyOnes(t *testing.T) {
	inOneSite := func(r *rand.Rand) netip.Addr {
		return netip.AddrFrom16([16]byte{0x2a, 6: byte(r.Int()), 7: byte(r.Int())})
	}
	for name, heavy := range map[string]flow{"five": {from: clients(2, 5)}, "rotating": {from: inOneSite}, "retrying": {from: clients(2, 5), retries: true}} {
		t.Run(name, func(t *testing.T) {
			eachServer(t, func(t *testing.T, s *scene) {
				light := s.add(0.4, clients(1, 40))
				s.add(9.6, heavy.from).retries = heavy.retries
				p99 := 5.0
				if s.workers == 2 {
					p99 = 6 // the light ones queue behind each other too
				}
				s.run(1).wantServed(t, light, 0.99, p99)
			})
		})
	}
}

func TestImportantWorkThatFitsIsServed(t *testing.T) {
	eachServer(t, func(t *testing.T, s *scene) {
		s.length = max(s.length, 8000/float64(s.workers)) // enough important requests for a p99
		s.add(10, crowd)
		high, critical := s.add(0.3, clients(2, 1)), s.add(0.2, clients(3, 1))
		high.class, critical.class = High, Critical
		s.run(1).wantServed(t, high, 0.999, 10)
		s.wantServed(t, critical, 0.999, 10)
	})
}

func TestThePoolSlowsFivefoldAndHeals(t *testing.T) {
	eachServer(t, func(t *testing.T, s *scene) {
		const from = 100
		until := from + 3*max(s.length, 300)
		healed := until + max(float64(3*time.Second/s.s), 30)
		s.length, s.patience = healed+200, max(s.patience, 30)
		s.service = func(r *rand.Rand, at float64) float64 {
			if at > from && at < until {
				return 5 * even(r, at)
			}
			return even(r, at)
		}
		f := s.add(0.6, crowd)
		atLeast(t, "goodput", s.run(1).goodput(from, until), 0.95)
		served, _ := f.served(healed, s.length)
		atLeast(t, "served once it has healed", served, 0.999)
	})
}

// A server with no bottleneck gets one. Its clients give up after 2.5 S, so fewer
// are ever in flight than the cap allows.
func TestAnOverloadIsFoundThoughTheCapNeverBinds(t *testing.T) {
	s := &scene{workers: 200, s: 400 * time.Millisecond, length: 600, patience: 2.5, service: even, proxied: true}
	s.add(0.5, crowd)
	s.trace = func(at float64, _ *Pool) {
		for at > 100 && s.workers > 50 && s.idle > 0 {
			s.workers, s.idle = s.workers-1, s.idle-1
		}
	}
	atLeast(t, "goodput", s.run(1).goodput(300, 600), 0.8)
}

// Two requests in five hang until their clients give up, whatever the load.
func TestFailuresThatLoadDoesNotCauseShedLittle(t *testing.T) {
	for _, inFlight := range []float64{5, 50} {
		s := &scene{s: 100 * time.Millisecond, length: 1300, patience: 10, proxied: true}
		s.service = func(r *rand.Rand, at float64) float64 {
			if at > 100 && r.IntN(5) < 2 {
				return 100
			}
			return even(r, at)
		}
		f := s.add(0, crowd)
		f.rate = steady(inFlight)
		s.run(1)
		served, _ := f.served(100, s.length)
		atLeast(t, "served, of those that could be", served/0.6, 0.9)
	}
}

func TestAServerWithNoBottleneckIsRefusedNothing(t *testing.T) {
	for name, kind := range map[string]service{"1 to 800 ms": spread, "constant": constant, "heavy tail": heavyTail, "fast and slow": fastAndSlow} {
		for _, inFlight := range []float64{2, 40, 400} {
			s := &scene{s: 400 * time.Millisecond, length: 100, patience: 1000, service: kind}
			f := s.add(0, crowd)
			f.rate = func(at float64) float64 { return inFlight * (1 + 2*float64(min(int(at/50), 1))) }
			s.run(1)
			served, _ := f.served(0, s.length)
			atLeast(t, name, served, 0.999)
			served, _ = f.served(50, 55)
			atLeast(t, name+", as the traffic triples", served, 0.995)
		}
	}
}

func TestStreamsThatKeepTheirSlotsLeaveRoom(t *testing.T) {
	s := &scene{workers: 10, s: 20 * time.Millisecond, length: 2000, patience: 50, service: even}
	f, streams := s.add(0.5, crowd), s.add(0.05, clients(2, 5000))
	streams.bypass, streams.service = true, func(r *rand.Rand, at float64) float64 { return 1000 * even(r, at) }
	s.run(1).wantServed(t, f, 0.999, 10)
}

func TestAHundredThousandWouldBeWaitersStayWithinTheBound(t *testing.T) {
	var pool Pool
	var turns Turns
	pool.Configure(Terms{Max: 1, Wait: time.Hour, MaxWaiting: 1000})
	pool.Take(&Caller{}, nil, 1)
	random := rand.New(rand.NewPCG(1, 1))
	for range 100_000 {
		host := keying.Host(clients(1, 1<<16)(random))
		caller := ByNetwork(host)
		pool.Join(&caller, int64(time.Hour), 1)
		turns.Join(host, &caller, caller.Rank(), 1, 1000, 1)
	}
	if pool.Stats().Waiting != 1000 || turns.Waiting() != 1000 || len(turns.queues) > 1000 {
		t.Errorf("%+v; %d turns in %d lines", pool.Stats(), turns.Waiting(), len(turns.queues))
	}
}
