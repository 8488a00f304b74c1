package stream

import (
	"context"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/tcpguard"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func guarded(t *testing.T, c tcpguard.Config, opts ...admission.Option) (*tcpguard.Guard, net.Listener) {
	t.Helper()
	guard, err := tcpguard.New(c, opts...)
	must(t, err)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ln = guard.Wrap(ln)
	t.Cleanup(func() { ln.Close() })
	return guard, ln
}

func only(l admission.Limit) admission.Policy {
	return admission.Policy{NoDefaults: true, Limits: []admission.Limit{l}}
}

func TestGRPC(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	brake := new(admission.Brake)
	guard, ln := guarded(t, tcpguard.Config{
		Policy:     only(admission.Limit{Name: "address", By: admission.ByAddress, Concurrency: 1}),
		FirstBytes: []tcpguard.Prefix{"PRI * HTTP/2.0\r\n"}, PeekTimeout: time.Minute,
	}, admission.WithBrake(brake))
	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, health.NewServer())
	served := make(chan error, 1)
	go func() { served <- server.Serve(ln) }()
	defer server.Stop()

	connect := func() (*grpc.ClientConn, healthpb.HealthClient) {
		conn, err := grpc.NewClient("passthrough:///"+ln.Addr().String(),
			grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn, healthpb.NewHealthClient(conn)
	}
	request := new(healthpb.HealthCheckRequest)
	_, first := connect()
	stream, err := first.Watch(ctx, request)
	must(t, err)
	_, err = stream.Recv()
	must(t, err)

	conn, second := connect()
	if _, err := second.Check(ctx, request); status.Code(err) != codes.Unavailable {
		t.Errorf("a connection over the cap: %v, want Unavailable", err)
	}
	conn.Close()
	_, err = first.Check(ctx, request)
	must(t, err)

	must(t, brake.Set(ctx, admission.BrakeChange{Mode: admission.BrakeStopNow, Actor: "test", Reason: "drill"}))
	if _, err := stream.Recv(); status.Code(err) != codes.Unavailable {
		t.Errorf("a stream after stop-now: %v, want Unavailable", err)
	}
	server.GracefulStop()
	must(t, <-served)
	if stats := guard.Gate().Stats().Limits[0]; stats.InFlight != 0 || stats.Refused == 0 {
		t.Errorf("in the end: %+v", stats)
	}
}
