package grpcguard_test

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/grpcguard"
	"github.com/weir/weir/keying"
)

var acmeOrg = keying.ID("org", "acme")

// servedAtOnce makes n calls together, each with a payload of size bytes.
func (r *rig) servedAtOnce(n, size int, pairs ...string) int {
	var served atomic.Int32
	var wg sync.WaitGroup
	req := &pb.SimpleRequest{Payload: &pb.Payload{Body: make([]byte, size)}}
	for range n {
		wg.Go(func() {
			if _, err := r.client.UnaryCall(r.with(pairs...), req); err == nil {
				served.Add(1)
			}
		})
	}
	wg.Wait()
	return int(served.Load())
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func (r *rig) left(limit string, id keying.Identity) int {
	q, err := r.guard.Gate().Peek(limit, netip.MustParseAddr("127.0.0.1"), id)
	must(r.t, err)
	return q.Remaining
}

func TestUnaryCallsAtOnceCannotOverspendBytes(t *testing.T) {
	for _, by := range []string{"address", "identity.org"} {
		bothWays(t, `limits: [{name: b, by: `+by+`, window: 10KiB/d, unit: bytes}]`, func(t *testing.T, r *rig) {
			r.handle = func(ctx context.Context) error {
				if err := grpcguard.Identify(ctx, acmeOrg); err != nil {
					return err
				}
				sleep(ctx, 500*time.Millisecond)
				return nil
			}
			equal(t, "served by "+by, r.servedAtOnce(60, 5000), 2)
		})
	}
}

func TestAUnaryCallThatIsRefusedItsBytesSpendsNone(t *testing.T) {
	bothWays(t, `limits: [{name: b, by: address, window: 10KiB/d, unit: bytes}]`, func(t *testing.T, r *rig) {
		equal(t, "the first", r.servedAtOnce(1, 3000), 1)
		left := r.left("b", acmeOrg)
		equal(t, "one that does not fit", r.servedAtOnce(1, 6000), 0)
		equal(t, "left", r.left("b", acmeOrg), left)
		equal(t, "one that fits", r.servedAtOnce(1, 1000), 1)
	})
}

func TestRefundHoldAndQuotas(t *testing.T) {
	run(t, `limits: [{name: org, by: identity.org, window: 5/h}, {name: busy, by: global, concurrency: 1}], no_defaults: true`, func(t *testing.T, r *rig) {
		var done func()
		r.handle = func(ctx context.Context) error {
			must(t, grpcguard.Identify(ctx, acmeOrg))
			equal(t, "left", grpcguard.Quotas(ctx)[0].Remaining, 4)
			grpcguard.Refund(ctx)
			done = grpcguard.Hold(ctx)
			return nil
		}
		must(t, r.call())
		want(t, r.call(), codes.Unavailable)
		done()
		must(t, r.call())
		done()
	})
	run(t, `limits: [{name: calls, by: address, window: 5/h}], no_defaults: true`, func(t *testing.T, r *rig) {
		r.handle = func(ctx context.Context) error {
			equal(t, "quotas of a call that holds nothing", fmt.Sprint(grpcguard.Quotas(ctx)), "[{calls 5 4 1h0m0s 1h0m0s}]")
			return nil
		}
		must(t, r.call())
	})
}

func TestTheAuthenticationPreset(t *testing.T) {
	const section = `identities: {org: {metadata: org}},
		routes: [{preset: authentication, match: [/grpc.testing.TestService/], limits: [{name: org, by: identity.org, window: 999/d}]}]`
	run(t, section, func(t *testing.T, r *rig) {
		r.handle = func(ctx context.Context) error { sleep(ctx, 200*time.Millisecond); return nil }
		equal(t, "valid calls at once", r.servedAtOnce(50, 0, "org", "other"), 50)
		for range 130 {
			ctx, cancel := context.WithCancel(r.with("org", "other"))
			time.AfterFunc(20*time.Millisecond, cancel)
			want(t, r.callIn(ctx), codes.Canceled)
		}
		synctest.Wait()
		r.handle = func(context.Context) error { return nil }
		for range 60 {
			want(t, r.callFor(codes.Unauthenticated), codes.Unauthenticated)
			want(t, r.callFor(codes.InvalidArgument), codes.InvalidArgument)
		}
		want(t, r.call(), codes.ResourceExhausted)
		equal(t, "left, since only wrong credentials are given back", r.left("org", keying.ID("org", "")), 999-60)
	})
}

func TestASpendThatCannotBeChargedIsInternal(t *testing.T) {
	run(t, `limits: [{name: t, by: identity.org, window: 1000/h, unit: tokens}]`, func(t *testing.T, r *rig) {
		r.handle = func(ctx context.Context) error { return grpcguard.Spend(ctx, "tokens", 1) }
		want(t, r.call(), codes.Internal)
		r.handle = func(ctx context.Context) error {
			must(t, grpcguard.Identify(ctx, acmeOrg))
			return grpcguard.Spend(ctx, "token", 1)
		}
		want(t, r.call(), codes.Internal)
	})
}

func TestAnIdentifyBeforeTheGuardIsCharged(t *testing.T) {
	identifies := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if err := grpcguard.Identify(ctx, acmeOrg); err != nil {
			return nil, err
		}
		return next(ctx, req)
	}
	for _, before := range [][]grpc.UnaryServerInterceptor{{identifies}, {newGuard(t, "").Unary, identifies}} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, newGuard(t, `limits: [{name: org, by: identity.org, window: 2/h}]`), false, grpc.ChainUnaryInterceptor(before...))
			equal(t, "served", r.servedAtOnce(20, 0), 2)
		})
	}
}

func TestTwoValuesOfAShadowedIdentityAreAdmitted(t *testing.T) {
	run(t, `identities: {key: {metadata: k}}, limits: [{name: l, by: identity.key, window: 9/h, mode: shadow}]`, func(t *testing.T, r *rig) {
		must(t, r.call("k", "a", "k", "b"))
	})
}

func TestATenantsBrakeStopsAnIdentityFromTheMetadata(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		brake := new(admission.Brake)
		r := newRig(t, newGuard(t, `identities: {tenant: {metadata: tenant}}`, admission.WithBrake(brake)), false)
		must(t, brake.Set(t.Context(), admission.BrakeChange{Tenant: "acme", Mode: admission.BrakeStopNow, Actor: "ann", Reason: "a test"}))
		want(t, r.call("tenant", "acme"), codes.Unavailable)
		must(t, r.call("tenant", "other"))
	})
}
