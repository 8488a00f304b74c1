package web

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/coder/websocket"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/internal/engine"
)

func TestWebSocketsOutliveTheBodyTimeoutAndAreCappedByTheirRoute(t *testing.T) {
	const timeout = 10 * time.Millisecond
	g := must(httpguard.New(httpguard.Config{
		BodyTimeout: timeout,
		Policy:      admission.Policy{NoDefaults: true, Limits: []admission.Limit{{Name: "server", By: admission.ByGlobal, Concurrency: 1}}},
		Routes: []httpguard.Route{{Name: "socket", Match: []string{"GET /socket"}, Limits: []admission.Limit{
			{Name: "sockets", By: admission.ByAddress, Concurrency: 2},
			{Name: "guesses", By: admission.ByAddress, Window: budget.PerHour(1), Charge: admission.ChargeFailure},
		}}},
	}, silent))
	mux := http.NewServeMux()
	mux.HandleFunc("POST /", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /socket", func(w http.ResponseWriter, r *http.Request) {
		conn := must(websocket.Accept(w, r, nil))
		httpguard.Release(r)
		for kind, data, err := conn.Read(r.Context()); err == nil; kind, data, err = conn.Read(r.Context()) {
			_ = conn.Write(r.Context(), kind, data)
		}
	})
	url := serve(t, g.Wrap(mux))
	for range 2 {
		conn, _, err := websocket.Dial(t.Context(), url+"/socket", nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.CloseNow() })
		time.Sleep(3 * timeout)
		_ = conn.Write(t.Context(), websocket.MessageText, []byte("ping"))
		if _, data, err := conn.Read(t.Context()); string(data) != "ping" {
			t.Fatalf("the echo is %q, %v", data, err)
		}
	}
	if _, resp, _ := websocket.Dial(t.Context(), url+"/socket", nil); resp == nil || resp.StatusCode != http.StatusTooManyRequests {
		t.Errorf("a third socket got %v, want 429", resp)
	}
	want(t, 200, url)
}

type text = wrapperspb.StringValue

func TestConnectCallsStreamAndAreRefusedInTheirOwnProtocol(t *testing.T) {
	const procedure = "/echo.v1.Echo/Chat"
	for name, protocol := range map[string]connect.ClientOption{
		"connect": connect.WithClientOptions(), "grpc": connect.WithGRPC(), "grpc-web": connect.WithGRPCWeb(),
	} {
		t.Run(name, func(t *testing.T) {
			errorWriter := connect.NewErrorWriter()
			g := must(httpguard.New(httpguard.Config{Routes: []httpguard.Route{{
				Name: "chat", Match: []string{procedure}, MaxBody: budget.None, BodyTimeout: budget.None,
				Limits: []admission.Limit{{Name: "calls", By: admission.ByAddress, Window: budget.PerHour(1)}},
			}}}, silent, httpguard.OnRefuse(func(w http.ResponseWriter, r *http.Request, refusal httpguard.Refusal) {
				_ = errorWriter.Write(w, r, connect.NewError(connect.CodeResourceExhausted, errors.New(refusal.Reason.String())))
			})))
			engine.Of(g.Gate()).CountOutcomes() // so that the writer is wrapped
			server := httptest.NewUnstartedServer(g.Wrap(connect.NewBidiStreamHandler(procedure,
				func(_ context.Context, stream *connect.BidiStream[text, text]) error {
					for message, err := stream.Receive(); err == nil; message, err = stream.Receive() {
						_ = stream.Send(message)
					}
					return nil
				})))
			server.EnableHTTP2 = true
			server.StartTLS()
			defer server.Close()

			client := connect.NewClient[text, text](server.Client(), server.URL+procedure, protocol)
			chat := func() error {
				stream := client.CallBidiStream(t.Context())
				defer func() { _, _ = stream.CloseRequest(), stream.CloseResponse() }()
				for _, word := range []string{"one", "two"} {
					_ = stream.Send(wrapperspb.String(word)) // Receive has the real error
					if echo, err := stream.Receive(); err != nil {
						return err
					} else if echo.GetValue() != word {
						t.Errorf("the echo is %q, want %q", echo.GetValue(), word)
					}
				}
				return nil
			}
			if err := chat(); err != nil {
				t.Fatal(err)
			}
			if err := chat(); connect.CodeOf(err) != connect.CodeResourceExhausted {
				t.Errorf("the second call got %v, want resource_exhausted", err)
			}
		})
	}
}

func TestConnectTakesTheUsualRefusalAsRetryable(t *testing.T) {
	const procedure = "/echo.v1.Echo/Say"
	url := serve(t, httpguard.Limit(1, time.Hour, silent)(connect.NewUnaryHandler(procedure,
		func(_ context.Context, r *connect.Request[text]) (*connect.Response[text], error) {
			return connect.NewResponse(r.Msg), nil
		})))
	client := connect.NewClient[text, text](http.DefaultClient, url+procedure)
	must(client.CallUnary(t.Context(), connect.NewRequest(wrapperspb.String("one"))))
	if _, err := client.CallUnary(t.Context(), connect.NewRequest(wrapperspb.String("two"))); connect.CodeOf(err) != connect.CodeUnavailable {
		t.Errorf("the second call got %v, want unavailable", err)
	}
}
