package proof

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

type echoService struct {
	pb.UnimplementedTestServiceServer
}

func (echoService) UnaryCall(ctx context.Context, r *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	if r.ResponseStatus != nil {
		return nil, status.Error(codes.NotFound, r.ResponseStatus.Message)
	}
	return &pb.SimpleResponse{Payload: r.Payload}, grpc.SetTrailer(ctx, metadata.Pairs("sum", "5"))
}

func (echoService) EmptyCall(ctx context.Context, _ *pb.Empty) (*pb.Empty, error) {
	<-ctx.Done()
	return nil, status.FromContextError(ctx.Err()).Err()
}

func (echoService) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for {
		r, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if r.GetResponseStatus() != nil {
			return status.Error(codes.NotFound, r.ResponseStatus.Message)
		}
		if err == nil {
			err = stream.Send(&pb.StreamingOutputCallResponse{Payload: r.Payload})
		}
		if err != nil {
			return err
		}
	}
}

// A call is what a gRPC case has to play with.
type call struct {
	ctx    context.Context
	client pb.TestServiceClient
	server *grpc.Server
}

// echoes opens a stream, and waits for the echo of each message before it sends the next.
func (c call) echoes(n int) (pb.TestService_FullDuplexCallClient, error) {
	stream, err := c.client.FullDuplexCall(c.ctx)
	for i := 0; i < n && err == nil; i++ {
		_ = stream.Send(&pb.StreamingOutputCallRequest{}) // Recv reports the cause
		_, err = stream.Recv()
	}
	return stream, err
}

var grpcCases = []struct {
	name, right string
	play        func(call) string
}{
	{"A call of 3 MiB each way, with a trailer", "OK 3145728 [5]", func(c call) string {
		var trailer metadata.MD
		r, err := c.client.UnaryCall(c.ctx, &pb.SimpleRequest{Payload: &pb.Payload{Body: make([]byte, 3<<20)}}, grpc.Trailer(&trailer))
		return fmt.Sprint(status.Code(err), len(r.GetPayload().GetBody()), trailer["sum"])
	}},
	{"An error with no message before it", "NotFound né", func(c call) string {
		_, err := c.client.UnaryCall(c.ctx, &pb.SimpleRequest{ResponseStatus: &pb.EchoStatus{Message: "né"}})
		return fmt.Sprintf("%v %.20s", status.Code(err), status.Convert(err).Message())
	}},
	{"100 echoes on a stream, then a half-close", "EOF", func(c call) string {
		stream, err := c.echoes(100)
		if err != nil {
			return status.Code(err).String()
		}
		_ = stream.CloseSend()
		_, err = stream.Recv()
		return fmt.Sprintf("%.40v", err)
	}},
	{"The upstream ends a stream that the client keeps open", "NotFound", func(c call) string {
		stream, err := c.echoes(1)
		if err != nil {
			return "no stream"
		}
		_ = stream.Send(&pb.StreamingOutputCallRequest{ResponseStatus: &pb.EchoStatus{}})
		_, err = stream.Recv()
		return status.Code(err).String()
	}},
	{"The upstream stalls past the deadline", "DeadlineExceeded", func(c call) string {
		ctx, cancel := context.WithTimeout(c.ctx, 300*time.Millisecond)
		defer cancel()
		_, err := c.client.EmptyCall(ctx, &pb.Empty{})
		return status.Code(err).String()
	}},
	{"The upstream closes within a stream", "Unavailable", func(c call) string {
		stream, err := c.echoes(1)
		if err != nil {
			return "no stream"
		}
		c.server.Stop()
		_, err = stream.Recv()
		return status.Code(err).String()
	}},
	{"The upstream is down", "Unavailable", func(c call) string {
		c.server.Stop()
		_, err := c.client.UnaryCall(c.ctx, &pb.SimpleRequest{})
		return status.Code(err).String()
	}},
}

func BenchmarkGRPC(b *testing.B) {
	printRow("case", "upstream", "weir", "nginx")
	for _, c := range grpcCases {
		judge(b, c.name, "grpc-go", c.right, callThrough(b, weir, c.play), callThrough(b, nginx, c.play))
	}
}

func TestGRPCCallsEndAsTheyWouldWithoutTheProxy(t *testing.T) {
	for _, c := range grpcCases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			if got := callThrough(t, weir, c.play); got != c.right {
				t.Errorf("got %q, want %q", got, c.right)
			}
		})
	}
}

func callThrough(tb testing.TB, proxy contender, play func(call) string) string {
	listener, server := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	pb.RegisterTestServiceServer(server, echoService{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	p := proxy.start(tb, setup{upstream: listener.Addr().String(), grpc: true})
	conn := must(grpc.NewClient(p.addr, grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	ctx, cancel := context.WithTimeout(tb.Context(), 10*time.Second)
	defer cancel()
	return play(call{ctx, pb.NewTestServiceClient(conn), server})
}
