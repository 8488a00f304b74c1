package grpcguard_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/health/grpc_health_v1"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"

	"github.com/weir/weir/grpcguard"
	"github.com/weir/weir/keying"
)

const (
	oneAMinute = `limits: [{name: calls, by: address, rate: 1/m}]`
	retrying   = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 2, "initialBackoff": "0.01s",
		"maxBackoff": "0.01s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED", "UNAVAILABLE"]}}]}`
)

func TestARefusalSaysWhyAndWhenToReturn(t *testing.T) {
	bothWays(t, oneAMinute, func(t *testing.T, r *rig) {
		must(t, r.call())
		var trailer metadata.MD
		err := r.callIn(r.with(), grpc.Trailer(&trailer))
		want(t, err, codes.ResourceExhausted)
		info, retry := details(err)
		if info.GetReason() != "RATE_LIMITED" || info.GetMetadata()["limit"] != "calls" || retry != time.Minute {
			t.Errorf("got %v and %v", info, retry)
		}
		if ms, _ := strconv.Atoi(trailer[pushbackKey][0]); ms < 60_000 || ms > 66_001 {
			t.Errorf("the pushback is %d ms", ms)
		}
		time.Sleep(retry)
		must(t, r.call())
	})
}

func TestARetryPolicyComesBackWhenItIsTold(t *testing.T) {
	bothWays(t, oneAMinute, func(t *testing.T, r *rig) {
		r.dial(retrying)
		must(t, r.call())
		must(t, r.call()) // its own backoff of 10 ms would have been refused
		must(t, echo(r.open(r.with()), 0))

		ctx, cancel := context.WithTimeout(r.with(), time.Second)
		defer cancel()
		want(t, r.callIn(ctx), codes.ResourceExhausted) // and not DeadlineExceeded
	})
}

func TestADeniedClientIsToldNotToRetry(t *testing.T) {
	bothWays(t, `deny: [127.0.0.1]`, func(t *testing.T, r *rig) {
		var trailer metadata.MD
		want(t, r.callIn(r.with(), grpc.Trailer(&trailer)), codes.PermissionDenied)
		if !slices.Equal(trailer[pushbackKey], []string{"-1"}) {
			t.Errorf("the trailer is %v", trailer)
		}
	})
}

func TestAMethodsLimitOverridesItsServicesOfTheSameName(t *testing.T) {
	bothWays(t, `routes: [
		{name: service, match: [/grpc.testing.TestService/], limits: [{name: one, by: global, rate: 1/h}]},
		{name: method, match: [`+unaryMethod+`], limits: [{name: one, by: global, rate: 2/h}]}]`, func(t *testing.T, r *rig) {
		for _, code := range []codes.Code{codes.OK, codes.ResourceExhausted} {
			_, err := r.client.EmptyCall(r.with(), &pb.Empty{})
			want(t, err, code)
		}
		must(t, r.call())
		must(t, r.call())
		want(t, r.call(), codes.ResourceExhausted)
	})
}

func TestOnlyATrustedProxyNamesTheClient(t *testing.T) {
	run(t, oneAMinute+`, trusted_proxies: [127.0.0.1]`, func(t *testing.T, r *rig) {
		must(t, r.call("x-forwarded-for", "192.0.2.1"))
		must(t, r.call("x-forwarded-for", "192.0.2.2"))
		want(t, r.call("x-forwarded-for", "198.51.100.9", "x-forwarded-for", "192.0.2.1"), codes.ResourceExhausted)
	})
	run(t, oneAMinute, func(t *testing.T, r *rig) {
		must(t, r.call("x-forwarded-for", "192.0.2.1"))
		want(t, r.call("x-forwarded-for", "192.0.2.2"), codes.ResourceExhausted)
		if n := r.guard.Gate().Stats().UntrustedHeaders; n != 2 {
			t.Errorf("%d headers were counted as ignored", n)
		}
	})
}

func TestIdentitiesComeFromMetadata(t *testing.T) {
	const limit = `limits: [{name: keys, by: identity.key, rate: 1/h, plans: {pro: {rate: 3/h}}}], `
	bothWays(t, limit+`identities: {key: {metadata: X-Api-Key}}`, func(t *testing.T, r *rig) {
		must(t, r.call("x-api-key", "a"))
		must(t, r.call("x-api-key", "b", "x-api-key", "b"))
		want(t, r.call("x-api-key", "a"), codes.ResourceExhausted)
		want(t, r.call("x-api-key", "invented", "x-api-key", "a"), codes.PermissionDenied)
		must(t, r.call())
		want(t, r.call(), codes.ResourceExhausted) // leaving the key out is no way around

		r.handle = func(ctx context.Context) error {
			return grpcguard.Identify(ctx, keying.Secret("key", "c").WithPlan("pro"))
		}
		for range 3 {
			must(t, r.call("x-api-key", "c"))
		}
		want(t, r.call("x-api-key", "c"), codes.ResourceExhausted)
	})
	run(t, limit+`identities: {key: {bearer: true, optional: true}}`, func(t *testing.T, r *rig) {
		must(t, r.call())
		must(t, r.call())
		must(t, r.call("authorization", "Bearer a"))
		must(t, r.call("authorization", "Bearer b"))
		want(t, r.call("authorization", "bEARER   a"), codes.ResourceExhausted)
		want(t, r.call("authorization", "a"), codes.ResourceExhausted)
	})
}

func TestAHandlersRefusalIsRetriedEvenIfWrapped(t *testing.T) {
	bothWays(t, `limits: [{name: users, by: identity.user, rate: 1/m}]`, func(t *testing.T, r *rig) {
		r.handle = func(ctx context.Context) error {
			if err := grpcguard.Identify(ctx, keying.ID("user", "ann")); err != nil {
				return fmt.Errorf("signing in: %w", err)
			}
			return nil
		}
		must(t, r.call())
		want(t, r.call(), codes.ResourceExhausted)
		r.dial(retrying)
		must(t, r.call())
	})
}

const twoFailures = `limits: [{name: guesses, by: address, window: 2/h, charge: failure}]`

func TestFailureBudgetsGoByStatusCode(t *testing.T) {
	spends := func(section string, failure, other codes.Code) {
		bothWays(t, section, func(t *testing.T, r *rig) {
			for range 2 {
				for _, code := range []codes.Code{codes.OK, other, other, failure} {
					want(t, r.callFor(code), code)
				}
			}
			want(t, r.call(), codes.ResourceExhausted)
		})
	}
	spends(twoFailures, codes.Unauthenticated, codes.NotFound)
	spends(twoFailures+`, routes: [{name: r, match: [`+unaryMethod+`], failure_codes: [NotFound]}]`, codes.NotFound, codes.Unauthenticated)
}

func TestAHandlersVerdictOutranksTheCode(t *testing.T) {
	run(t, twoFailures, func(t *testing.T, r *rig) {
		r.handle = func(ctx context.Context) error { grpcguard.Succeed(ctx); return nil }
		for range 3 {
			want(t, r.callFor(codes.PermissionDenied), codes.PermissionDenied)
		}
		r.handle = func(ctx context.Context) error { grpcguard.Fail(ctx); return nil }
		must(t, r.call())
		must(t, r.call())
		want(t, r.call(), codes.ResourceExhausted)
	})
}

func TestLeavingEarlyDoesNotMakeAGuessFree(t *testing.T) {
	bothWays(t, twoFailures, func(t *testing.T, r *rig) {
		r.handle = func(ctx context.Context) error { sleep(ctx, time.Minute); return ctx.Err() }
		for range 2 {
			ctx, cancel := context.WithCancel(r.with())
			time.AfterFunc(time.Second, cancel)
			want(t, r.callIn(ctx), codes.Canceled)
			synctest.Wait()
		}
		want(t, r.call(), codes.ResourceExhausted)
	})
}

func TestAPanicIsAFailureAndFreesTheSlot(t *testing.T) {
	g := newGuard(t, `limits: [{name: guesses, by: global, window: 2/h, concurrency: 1, charge: failure}]`)
	call := func() (err error) {
		defer func() { _ = recover() }()
		_, err = g.Unary(t.Context(), nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { panic("oops") })
		return err
	}
	must(t, call())
	must(t, call())
	want(t, call(), codes.ResourceExhausted)
}

func TestACallWaitsWithinItsDeadline(t *testing.T) {
	bothWays(t, `limits: [{name: smooth, by: address, rate: 1/10s, wait: 1m}]`, func(t *testing.T, r *rig) {
		began := time.Now()
		must(t, r.call())
		ctx, cancel := context.WithTimeout(r.with(), 5*time.Second)
		defer cancel()
		if want(t, r.callIn(ctx), codes.ResourceExhausted); time.Since(began) != 0 {
			t.Errorf("a hopeless call waited for %v", time.Since(began))
		}
		ctx, cancel = context.WithCancel(r.with())
		time.AfterFunc(time.Second, cancel)
		want(t, r.callIn(ctx), codes.Canceled)
		synctest.Wait()
		if must(t, r.call()); time.Since(began).Round(time.Second) != 10*time.Second {
			t.Errorf("served after %v; the two before it should have spent nothing", time.Since(began))
		}
	})
}

func TestHealthChecksNeitherTakeSlotsNorNeedThem(t *testing.T) {
	bothWays(t, `limits: [{name: server, by: global, concurrency: 1}]`, func(t *testing.T, r *rig) {
		for range 3 { // each of these clients keeps a Watch open
			r.dial(`{"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""}}`)
			must(t, r.call())
		}
		if watches := r.guard.Gate().Stats().Routes[1]; watches.InFlight != 3 {
			t.Errorf("got %+v", watches)
		}
		r.occupy(time.Hour)
		want(t, r.call(), codes.Unavailable)
		_, err := grpc_health_v1.NewHealthClient(r.conn).Check(r.with(), &grpc_health_v1.HealthCheckRequest{})
		must(t, err)
	})
}

func TestUnitsAreSpentAndSettled(t *testing.T) {
	bothWays(t, `limits: [{name: tokens, by: address, window: 100/h, unit: tokens}]`, func(t *testing.T, r *rig) {
		r.handle = func(ctx context.Context) error {
			err := grpcguard.Spend(ctx, "tokens", 60)
			if err == nil {
				grpcguard.Settle(ctx, "tokens", 20)
			}
			return err
		}
		for range 3 {
			must(t, r.call())
		}
		want(t, r.call(), codes.ResourceExhausted)
	})
}

func TestAUnaryCallPaysForItsBytes(t *testing.T) {
	bothWays(t, `limits: [{name: traffic, by: address, window: 3100/h, unit: bytes}]`, func(t *testing.T, r *rig) {
		for _, code := range []codes.Code{codes.OK, codes.OK, codes.ResourceExhausted} {
			_, err := r.client.UnaryCall(r.with(), &pb.SimpleRequest{Payload: &pb.Payload{Body: make([]byte, 1000)}})
			want(t, err, code)
		}
	})
}

func TestGuardsNest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outer := newGuard(t, `limits: [{name: users, by: identity.user, rate: 1/m}]`)
		r := newRig(t, newGuard(t, ""), false, grpc.ChainUnaryInterceptor(outer.Unary))
		r.handle = func(ctx context.Context) error { return grpcguard.Identify(ctx, keying.ID("user", "ann")) }
		r.dial(retrying)
		began := time.Now()
		must(t, r.call())
		if must(t, r.call()); time.Since(began) < time.Minute {
			t.Error("the outer guard's limit was not enforced")
		}
	})
}

type countingCodec struct {
	encoding.CodecV2
	decoded *atomic.Int32
}

func (c countingCodec) Unmarshal(data mem.BufferSlice, v any) error {
	c.decoded.Add(1)
	return c.CodecV2.Unmarshal(data, v)
}

func TestBeforeDecodingDecodesNothingThatItRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		codec := countingCodec{encoding.GetCodecV2("proto"), new(atomic.Int32)}
		r := newRig(t, newGuard(t, oneAMinute), true, grpc.ForceServerCodecV2(codec))
		must(t, r.call())
		want(t, r.call(), codes.ResourceExhausted)
		if n := codec.decoded.Load(); n != 1 {
			t.Errorf("%d requests were decoded", n)
		}
	})
}
