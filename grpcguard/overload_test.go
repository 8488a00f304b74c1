package grpcguard_test

import (
	"context"
	"flag"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/weir/weir/internal/testkit/testload"
)

var length = flag.Float64("length", 400, "how long the overload scenes last, in service times")

const cachedPath = "/cached"

// overGRPC sends each request of a scene as a call, and serves it in the handler.
func (r *rig) overGRPC(next http.Handler) http.Handler {
	var sent sync.Map
	var count atomic.Int64
	r.handle = func(ctx context.Context) error {
		serve, _ := sent.Load(metadata.ValueFromIncomingContext(ctx, "id")[0])
		serve.(func())()
		return nil
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		id := strconv.FormatInt(count.Add(1), 10)
		sent.Store(id, func() { next.ServeHTTP(unheard{w}, req) })
		ctx := metadata.AppendToOutgoingContext(req.Context(), "id", id, "x-forwarded-for", req.RemoteAddr)
		var err error
		if req.URL.Path == cachedPath {
			_, err = r.client.EmptyCall(ctx, &pb.Empty{})
		} else {
			_, err = r.client.UnaryCall(ctx, &pb.SimpleRequest{})
		}
		if err == nil {
			w.WriteHeader(http.StatusOK)
		}
	})
}

// unheard drops the status, which counts only if it reaches the client.
type unheard struct{ http.ResponseWriter }

func (unheard) WriteHeader(int) {}

func overloaded(t *testing.T, test func(t *testing.T, s *testload.Scene, play func())) {
	if testing.Short() {
		t.Skip("it makes thousands of calls")
	}
	run(t, `limits: [{name: server, by: global, concurrency: auto}], trusted_proxies: [127.0.0.1]`, func(t *testing.T, r *rig) {
		s := &testload.Scene{Workers: 8, S: 20 * time.Millisecond, Length: *length, Patience: 50}
		test(t, s, func() { s.Run(r.overGRPC, 1) })
	})
}

func TestOverloadByACrowd(t *testing.T) {
	overloaded(t, func(t *testing.T, s *testload.Scene, play func()) {
		crowd := s.Add(80, testload.Networks(11, 5000))
		play()
		goodput := s.Goodput(0, s.Length)
		_, p99 := crowd.Served(s.Length/10, s.Length)
		if t.Logf("goodput %.1f%%, p99 %.1f S", 100*goodput, p99); goodput < 0.97 || p99 > 5 {
			t.Error("want 97% and 5 S")
		}
	})
}

// The method is the endpoint, so the cached calls go to another.
func TestAMethodIsSparedTheOverloadOfAnother(t *testing.T) {
	overloaded(t, func(t *testing.T, s *testload.Scene, play func()) {
		s.S, s.Length, s.Patience = 200*time.Millisecond, 200, 15
		s.Add(4, testload.Networks(11, 5000))
		s.Add(36, testload.Networks(11, 5000)).Start = 50
		cached := s.Add(10, testload.Networks(11, 5000))
		cached.Path, cached.Workers, cached.Work = cachedPath, 1000, cached.Work.Times(0.005)
		play()
		goodput := s.Goodput(100, s.Length)
		served, _ := cached.Served(0, s.Length)
		if t.Logf("goodput %.1f%%, cached served %.1f%%", 100*goodput, 100*served); goodput < 0.9 || served < 1 {
			t.Error("want 90% and 100%")
		}
	})
}

func TestOverloadByFiveHeavyClients(t *testing.T) {
	overloaded(t, func(t *testing.T, s *testload.Scene, play func()) {
		light := s.Add(3.2, testload.Networks(11, 40))
		s.Add(76.8, testload.Networks(12, 5))
		play()
		served, p99 := light.Served(s.Length/10, s.Length)
		if t.Logf("light served %.1f%%, p99 %.1f S", 100*served, p99); served < 0.99 || p99 > 5 {
			t.Error("want 99% and 5 S")
		}
	})
}
