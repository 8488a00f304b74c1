package web

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/quic-go/quic-go/http3"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/httpguard"
)

// overHTTP3 serves h with quic-go, and returns a function that sends it a request.
func overHTTP3(t *testing.T, h http.Handler) func(line string, body io.Reader, header ...string) (int, string) {
	certified := httptest.NewTLSServer(nil)
	defer certified.Close()
	socket := must(net.ListenPacket("udp", "127.0.0.1:0"))
	server := &http3.Server{Handler: h, TLSConfig: http3.ConfigureTLSConfig(&tls.Config{Certificates: certified.TLS.Certificates})}
	go func() { _ = server.Serve(socket) }()
	transport := &http3.Transport{TLSClientConfig: &tls.Config{RootCAs: certified.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}}
	t.Cleanup(func() {
		transport.Close()
		server.Close()
		socket.Close()
	})
	return func(line string, body io.Reader, header ...string) (int, string) {
		method, path, _ := strings.Cut(line, " ")
		r := must(http.NewRequest(method, "https://"+socket.LocalAddr().String()+path, body))
		for i := 0; i < len(header); i += 2 {
			r.Header.Set(header[i], header[i+1])
		}
		resp := must(transport.RoundTrip(r))
		defer resp.Body.Close()
		return resp.StatusCode, string(must(io.ReadAll(resp.Body)))
	}
}

func TestHTTP3IsGuardedAsHTTP2Is(t *testing.T) {
	send := overHTTP3(t, must(httpguard.New(httpguard.Config{
		Policy:  admission.Policy{NoDefaults: true, Limits: []admission.Limit{{Name: "address", By: admission.ByAddress, Window: budget.PerHour(2)}}},
		Routes:  []httpguard.Route{{Preset: httpguard.Preflight}, {Preset: httpguard.Health, Match: []string{"GET /healthz"}}},
		MaxBody: 5,
	}, silent, admission.WithClock(func() time.Time { return time.Unix(0, 0) }))).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
		_, _ = w.Write(body)
	})))
	unsized := func(s string) io.Reader { return io.MultiReader(strings.NewReader(s)) }
	check := func(wantStatus int, wantBody string) func(int, string) {
		return func(status int, body string) {
			t.Helper()
			if status != wantStatus || status == http.StatusOK && body != wantBody {
				t.Errorf("got %d %q, want %d %q", status, body, wantStatus, wantBody)
			}
		}
	}
	check(200, "small")(send("POST /", unsized("small")))
	check(413, "")(send("POST /", unsized("too large")))
	check(429, "")(send("GET /", nil))
	preflight := []string{"Origin", "https://app.example", "Access-Control-Request-Method", "POST"}
	for range 30 { // more than the health route's burst
		check(200, "")(send("OPTIONS /", nil, preflight...))
		check(200, "")(send("GET /healthz", nil))
	}
	check(200, "")(send("OPTIONS /", unsized("body"), preflight...)) // the route's budget carries no body in
}
