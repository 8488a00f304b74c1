package drawn

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/config"
	"github.com/weir/weir/grpcguard"
	"github.com/weir/weir/httpguard"
)

var options = []admission.Option{
	admission.WithLogger(slog.New(slog.DiscardHandler)),
	admission.WithClock(func() time.Time { return time.Unix(1e9, 0) }),
}

func load(section, identity string, p policy) (config.File, error) {
	return config.Parse("weir.yaml", []byte("{version: 1, "+section+": {keys: {max: 4096, overflow_rows: 16}, identities: {key: {"+identity+": x-key}}, "+p.String()+"}}"))
}

// forSeeds runs a property, which reports whether the policies that it drew loaded.
func forSeeds(t *testing.T, seeds int, property func(*dice) bool) {
	if testing.Short() {
		seeds /= 5
	}
	loaded := 0
	for seed := 0; seed < seeds && !t.Failed(); seed++ {
		if property(newDice(seed)) {
			loaded++
		}
	}
	if !t.Failed() && loaded < seeds/4 {
		t.Errorf("only %d of %d policies loaded", loaded, seeds)
	}
}

// A site answers requests from a client with a key.
type site struct{ http.Handler }

func newSite(t *testing.T, c httpguard.Config) site {
	g, err := httpguard.New(c, options...)
	if err != nil {
		t.Fatal(err)
	}
	return site{g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Key") == "wrong" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))}
}

func request(method, path, client, key string) *http.Request {
	r := httptest.NewRequest(method, path, nil)
	r.RemoteAddr = client + ":1234"
	r.Header.Set("X-Key", key)
	return r
}

func (s site) status(r *http.Request) int {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	return w.Code
}

// flood counts the requests that a new guard lets through before its first refusal. It sends
// more than the default limits allow.
func flood(t *testing.T, c httpguard.Config, r *http.Request) (admitted int) {
	for s := newSite(t, c); admitted < 750; admitted++ {
		if code := s.status(r); code != http.StatusOK && code != http.StatusUnauthorized {
			break
		}
	}
	return admitted
}

func TestAddingALimitOrARouteAdmitsNoMore(t *testing.T) {
	forSeeds(t, 400, func(d *dice) bool {
		p := d.policy(httpPatterns)
		q := d.with(p)
		before, err := load("http", "header", p)
		after, errAfter := load("http", "header", q)
		if err != nil || errAfter != nil {
			return false
		}
		for _, path := range paths {
			r := request(d.pick("GET", "POST"), d.pick("http://example.com", "http://other.example")+path, d.pick(clients...), d.pick("right", "wrong"))
			if was, is := flood(t, before.HTTP, r), flood(t, after.HTTP, r); is > was {
				t.Errorf("%s %s from %s: %d admitted under\n%v\nbut %d under\n%v", r.Method, r.URL, r.RemoteAddr, was, p, is, q)
			}
		}
		return true
	})
}

func TestASpellingOfAPathGetsNoMoreThanThePlainOne(t *testing.T) {
	spellings := []func(string) string{
		strings.ToUpper,
		func(path string) string { return path + ".json" },
		func(path string) string { return path + "/" },
		func(path string) string { return path + "/more" },
		func(path string) string { return path + ";v=1" },
		func(path string) string { return "/" + path },
		func(path string) string { return "/b/.." + path },
		func(path string) string { return strings.ToUpper(path) + ".JSON/" },
		strings.NewReplacer("x", "%78", "a", "%61", "b", "%42").Replace,
	}
	forSeeds(t, 150, func(d *dice) bool {
		p := d.policy(httpPatterns)
		f, err := load("http", "header", p)
		if err != nil {
			return false
		}
		for _, path := range paths {
			method, host, client, key := d.pick("GET", "POST"), d.pick("http://example.com", "http://other.example"), d.pick(clients...), d.pick("right", "wrong")
			plain := flood(t, f.HTTP, request(method, host+path, client, key))
			for range 3 {
				target := host + spellings[d.IntN(len(spellings))](path)
				if got := flood(t, f.HTTP, request(method, target, client, key)); got > plain {
					t.Errorf("%s %s from %s: %d admitted, but %d of %s, under\n%v", method, target, client, got, plain, path, p)
				}
			}
		}
		return true
	})
}

func TestAPolicyGivesTheSameVerdictsOnHTTPAndOnGRPC(t *testing.T) {
	codeOf := map[int]codes.Code{
		http.StatusOK: codes.OK, http.StatusUnauthorized: codes.Unauthenticated, http.StatusForbidden: codes.PermissionDenied,
		http.StatusTooManyRequests: codes.ResourceExhausted, http.StatusServiceUnavailable: codes.Unavailable,
	}
	forSeeds(t, 300, func(d *dice) bool {
		p := d.policy(commonPatterns)
		web, webErr := load("http", "header", p)
		rpc, rpcErr := load("grpc", "metadata", p)
		if (webErr == nil) != (rpcErr == nil) {
			t.Errorf("%v\nHTTP: %v\ngRPC: %v", p, webErr, rpcErr)
		}
		if webErr != nil || rpcErr != nil {
			return false
		}
		s := newSite(t, web.HTTP)
		g, err := grpcguard.New(rpc.GRPC, options...)
		if err != nil {
			t.Fatal(err)
		}
		for i := range 200 {
			path, client, key := d.pick(paths...), d.pick(clients...), d.pick("right", "other", "wrong")
			answer := s.status(request("POST", path, client, key))
			if want, known := codeOf[answer]; !known || call(g, path, client, key) != want {
				t.Errorf("call %d, to %s from %s with the %s key: gRPC does not agree with HTTP's %d, under\n%v", i, path, client, key, answer, p)
				break
			}
		}
		return true
	})
}

func call(g *grpcguard.Guard, method, client, key string) codes.Code {
	ctx := peer.NewContext(context.Background(), &peer.Peer{Addr: &net.TCPAddr{IP: net.ParseIP(client), Port: 1234}})
	ctx = metadata.NewIncomingContext(ctx, metadata.Pairs("x-key", key))
	_, err := g.Unary(ctx, nil, &grpc.UnaryServerInfo{FullMethod: method}, func(context.Context, any) (any, error) {
		if key == "wrong" {
			return nil, status.Error(codes.Unauthenticated, "wrong key")
		}
		return struct{}{}, nil
	})
	return status.Code(err)
}
