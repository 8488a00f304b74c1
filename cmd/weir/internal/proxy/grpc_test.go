package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/internal/grpcrefusal"
)

// beforeGRPC returns the settings of a proxy in front of a server whose methods all answer
// once, when the client has finished. Wait reports on waiting when it begins and ends.
func beforeGRPC(t *testing.T, waiting chan<- bool) (Settings, *grpc.Server) {
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		for stream.RecvMsg(new(emptypb.Empty)) == nil {
		}
		switch method, _ := grpc.MethodFromServerStream(stream); method {
		case "/t.T/Fail":
			return status.Error(codes.NotFound, "no such thing")
		case "/t.T/Wait":
			waiting <- true
			<-stream.Context().Done()
			waiting <- false
		}
		stream.SetTrailer(metadata.Pairs("seen", "yes"))
		return stream.SendMsg(new(emptypb.Empty))
	}))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return Settings{To: must(ParseUpstream("h2c://" + listener.Addr().String()))}, server
}

func (r rig) grpcClient(t *testing.T) *grpc.ClientConn {
	conn := must(grpc.NewClient(r.addr, grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() { conn.Close() })
	return conn
}

func call(ctx context.Context, conn *grpc.ClientConn, method, text string) (*status.Status, metadata.MD) {
	var trailer metadata.MD
	return status.Convert(conn.Invoke(ctx, "/t.T/"+method, wrapperspb.String(text), new(emptypb.Empty), grpc.Trailer(&trailer))), trailer
}

func TestGRPCPassesWhole(t *testing.T) {
	waiting := make(chan bool, 2)
	s, _ := beforeGRPC(t, waiting)
	p := start(t, s)
	conn := p.grpcClient(t)
	if got, trailer := call(t.Context(), conn, "Echo", strings.Repeat("a", 3<<20)); got.Err() != nil || len(trailer["seen"]) != 1 {
		t.Errorf("got %v, %v", got, trailer)
	}
	if got, _ := call(t.Context(), conn, "Fail", ""); got.Code() != codes.NotFound || got.Message() != "no such thing" {
		t.Errorf("got %v", got)
	}
	ctx, cancel := context.WithCancel(t.Context())
	go call(ctx, conn, "Wait", "")
	<-waiting
	cancel()
	select {
	case <-waiting:
	case <-time.After(30 * time.Second):
		t.Fatal("the upstream did not hear of the cancellation")
	}
	eventually(t, "the call has ended", func() bool { return p.inFlight() == 0 })
	if failed := p.failures.report(); failed.LastError != "" {
		t.Errorf("the upstream is blamed: %+v", failed)
	}
}

func TestAQuietGRPCStreamIsNotCut(t *testing.T) {
	if got := (times{}).forUpstream(true); got != never {
		t.Errorf("a stream may go without a header for only %v", got)
	}
	const patience = 50 * time.Millisecond
	s, _ := beforeGRPC(t, nil)
	s.uploadPatience = patience
	p := start(t, s)
	stream := must(p.grpcClient(t).NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, "/t.T/Echo"))
	for range 3 {
		_ = stream.SendMsg(new(emptypb.Empty)) // RecvMsg has the error
		time.Sleep(2 * patience)
	}
	if err := errors.Join(stream.CloseSend(), stream.RecvMsg(new(emptypb.Empty))); err != nil {
		t.Error(err)
	}

	plain := before(t, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	plain.uploadPatience = patience
	for policy, want := range map[string]int{"{}": 408, "{body_timeout: 1h}": 200} {
		conn := start(t, plain.with(t, policy)).dial(t, "127.0.0.1", "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n")
		if want == 200 {
			time.Sleep(4 * patience)
			must(io.WriteString(conn, "a"))
		}
		if got := statusOn(conn); got != want {
			t.Errorf("a quiet upload under %s: got %d, want %d", policy, got, want)
		}
	}
}

func TestGRPCIsRefusedInItsOwnTerms(t *testing.T) {
	s, server := beforeGRPC(t, make(chan bool, 2))
	p := start(t, s.with(t, `{routes: [
  {name: once, match: [/t.T/Once], limits: [{name: once, by: address, window: 1/m}]}, {name: inner, match: [/t.T/Inner], allow: [192.0.2.1]},
  {name: small, match: [/t.T/Small], max_body: 100}, {name: wait, match: [/t.T/Wait], upstream_timeout: 50ms}]}`))
	conn := p.grpcClient(t)
	call(t.Context(), conn, "Once", "")
	got, trailer := call(t.Context(), conn, "Once", "")
	wait, _ := strconv.Atoi(strings.Join(trailer[grpcrefusal.PushbackKey], ","))
	if got.Code() != codes.ResourceExhausted || len(got.Details()) != 2 || wait < 1000 || wait > 66_001 {
		t.Errorf("got %v, %v", got, trailer)
	}
	hurried, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	if _, trailer := call(hurried, conn, "Once", ""); strings.Join(trailer[grpcrefusal.PushbackKey], ",") != "-1" {
		t.Errorf("with a deadline before the retry: got %v", trailer)
	}
	for method, want := range map[string]codes.Code{"Inner": codes.PermissionDenied, "Small": codes.ResourceExhausted, "Wait": codes.DeadlineExceeded} {
		if got, _ := call(t.Context(), conn, method, strings.Repeat("a", 200)); got.Code() != want {
			t.Errorf("%s: got %v, want %v", method, got, want)
		}
	}
	server.Stop()
	if got, _ := call(t.Context(), conn, "Echo", ""); got.Code() != codes.Unavailable || got.Message() != "weir: Bad Gateway" {
		t.Errorf("with the upstream down: got %v", got)
	}
}
