package grpcguard_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/weir/weir/admission"
)

const twoAutoSlots = "limits: [{name: server, by: global, concurrency: auto, max_concurrency: 2}]"

// work returns the calls that auto limits count as their endpoints' work.
func (r *rig) work() (n int) {
	for _, e := range r.guard.Gate().Stats().Endpoints {
		n += e.InFlight
	}
	return n
}

func TestIdleStreamsCostAnAutoLimitNothing(t *testing.T) {
	run(t, twoAutoSlots, func(t *testing.T, r *rig) {
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		for range 50 {
			must(t, echo(r.open(ctx), 1))
			time.Sleep(time.Second)
		}
		must(t, r.call())
		synctest.Wait()
		if n := r.work(); n != 0 {
			t.Errorf("%d idle streams count as work", n)
		}
	})
}

func TestAStreamThatTheServerWorksOnIsItsMethodsWork(t *testing.T) {
	run(t, twoAutoSlots, func(t *testing.T, r *rig) {
		r.handle = func(ctx context.Context) error {
			sleep(ctx, 2*time.Second)
			return nil
		}
		for range 3 {
			must(t, r.open(t.Context()).CloseSend())
		}
		for _, want := range []int{3, 0} {
			time.Sleep(1500 * time.Millisecond)
			if n := r.work(); n != want {
				t.Errorf("%d streams count as work, want %d", n, want)
			}
		}
	})
}

func TestEachMethodIsAnEndpoint(t *testing.T) {
	bothWays(t, "trusted_proxies: [127.0.0.1], "+twoAutoSlots, func(t *testing.T, r *rig) {
		for n := range 40 {
			client := r.with("x-forwarded-for", fmt.Sprintf("198.51.%d.1", n))
			must(t, r.callIn(client))
			_, err := r.client.EmptyCall(client, &pb.Empty{})
			must(t, err)
		}
		endpoints := r.guard.Gate().Stats().Endpoints
		for _, want := range []string{unaryMethod, "/grpc.testing.TestService/EmptyCall"} {
			if !slices.ContainsFunc(endpoints, func(e admission.EndpointStats) bool { return e.Name == want && e.Admitted > 30 }) {
				t.Errorf("no %s in %+v", want, endpoints)
			}
		}
	})
}

func TestAMethodThatOneClientMakesUpIsNotShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, newGuard(t, twoAutoSlots), false, grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error {
			return s.SendMsg(&pb.Empty{})
		}))
		for range 40 {
			want(t, r.conn.Invoke(t.Context(), "/opensesame/call", &pb.Empty{}, &pb.Empty{}), codes.OK)
		}
		if shown := fmt.Sprint(r.guard.Gate().Stats().Endpoints); strings.Contains(shown, "opensesame") || shown == "[]" {
			t.Errorf("the endpoints are %s", shown)
		}
	})
}
