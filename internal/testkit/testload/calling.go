package testload

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"
)

// These scenes put a client to the test.

// A Client wraps the transport to one server.
type Client func(http.RoundTripper) http.RoundTripper

// A Network starts a server, and returns its URL and a transport to it.
type Network func(http.Handler) (url string, t http.RoundTripper)

// InMemory is the [Network] for virtual time.
func InMemory(h http.Handler) (string, http.RoundTripper) {
	return "http://service.example", inMemory{h}
}

type inMemory struct{ http.Handler }

func (m inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	// As on a real connection, the server sees the client go, but not its deadline or its values.
	ctx, hangUp := context.WithCancel(context.Background())
	defer hangUp()
	received, answer := r.Clone(ctx), make(chan *http.Response, 1)
	received.RemoteAddr = "192.0.2.1:50000"
	go func() {
		w := httptest.NewRecorder()
		m.ServeHTTP(w, received)
		answer <- w.Result() //nolint:bodyclose // the caller's
	}()
	select {
	case resp := <-answer:
		return resp, nil
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

// connect returns a function that GETs from a new server, and returns the status or 0.
func connect(n Network, c Client, h http.Handler) func(context.Context) int {
	url, transport := n(h)
	client := &http.Client{Transport: c(transport)}
	return func(ctx context.Context) int {
		r, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		resp, err := client.Do(r)
		if err != nil {
			return 0
		}
		defer resp.Body.Close()
		_, _ = io.Copy(io.Discard, resp.Body)
		return resp.StatusCode
	}
}

// A QuotaResult is the result of [AgainstQuota].
type QuotaResult struct {
	Succeeded int
	Refused   float64 // the part of what was sent
	Took      time.Duration
}

// AgainstQuota makes 1,000 calls of 20 ms from 50 goroutines, to a server behind limit.
func AgainstQuota(n Network, c Client, limit Middleware) QuotaResult {
	var sent, served, succeeded atomic.Int64
	limited := limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		served.Add(1)
		time.Sleep(20 * time.Millisecond)
	}))
	get := connect(n, c, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sent.Add(1)
		limited.ServeHTTP(w, r)
	}))
	began := time.Now()
	var callers sync.WaitGroup
	for range 50 {
		callers.Go(func() {
			for range 20 {
				if get(context.Background()) == http.StatusOK {
					succeeded.Add(1)
				}
			}
		})
	}
	callers.Wait()
	return QuotaResult{int(succeeded.Load()), 1 - float64(served.Load())/float64(sent.Load()), time.Since(began)}
}

// A ChainResult is the result of [Chain].
type ChainResult struct {
	Load           float64 // calls to the last service while it is slow, over those made to the first
	During, Healed float64 // the part served while it is slow, and from 2 to 5 s after that
}

// Chain sends 240 calls a second, each with a second's patience, through three services.
// The last has 8 workers of 20 ms behind guard, and finishes whatever reaches it. After
// 5 s it is five times slower for 10 s.
func Chain(n Network, c Client, guard Middleware) ChainResult {
	slow := Span{5 * time.Second, 15 * time.Second}
	healed := Span{slow.To + 2*time.Second, slow.To + 5*time.Second}
	over, end := context.WithCancel(context.Background())
	defer end()
	began, workers := time.Now(), (&Backend{Workers: 8, Order: InOrder}).start(over, 1)
	last := guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		workers.use(over, func() time.Duration {
			if slow.has(time.Since(began)) {
				return 100 * time.Millisecond
			}
			return 20 * time.Millisecond
		})
	}))
	var load atomic.Int64
	get := connect(n, c, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if slow.has(time.Since(began)) {
			load.Add(1)
		}
		last.ServeHTTP(w, r)
	}))
	for _, client := range []Client{c, func(t http.RoundTripper) http.RoundTripper { return t }} { // users' own client is plain
		next := get
		get = connect(n, client, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if next(r.Context()) != http.StatusOK {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}))
	}
	var calls []*Call
	var users sync.WaitGroup
	made, random := 0.0, rand.New(rand.NewPCG(1, 1))
	for at := time.Duration(0); at < healed.To; at += time.Duration(random.ExpFloat64() / 240 * float64(time.Second)) {
		time.Sleep(at - time.Since(began))
		call := &Call{Sent: at}
		calls = append(calls, call)
		if slow.has(at) {
			made++
		}
		users.Go(func() {
			ctx, cancel := context.WithTimeout(over, time.Second)
			defer cancel()
			if get(ctx) == http.StatusOK {
				call.Answered = time.Since(began)
			}
		})
	}
	users.Wait()
	return ChainResult{float64(load.Load()) / made, resultOf(calls, slow).Served, resultOf(calls, healed).Served}
}
