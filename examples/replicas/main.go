// Replicas runs two copies of a web service that share one budget through
// Redis or Valkey, and plays a client that tries both:
//
//	redis-server --port 6390 --save "" &
//	go run ./examples/replicas -redis 127.0.0.1:6390
//
// Run it with the server stopped to see each replica fall back on its own limit.
package main

import (
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget"
	"github.com/weir/weir/budget/redisbudget"
	"github.com/weir/weir/httpguard"
)

func main() {
	addr := flag.String("redis", "", "the server's `host:port`")
	flag.Parse()
	if *addr == "" {
		log.Fatal("-redis is missing; give the host:port of a Redis or Valkey server")
	}
	// A real service reads its secret from where it keeps them. A new one gives
	// each run of this example a fresh budget.
	if err := play(os.Stdout, *addr, redisbudget.Config{Secret: rand.Text()}); err != nil {
		log.Fatal(err)
	}
}

var policy = httpguard.Config{
	Policy: admission.Policy{Limits: []admission.Limit{
		{Name: "flood", By: admission.ByAddress, Rate: budget.PerSecond(50)},
		{Name: "quota", By: admission.ByAddress, Window: budget.PerMinute(5), Scope: admission.Shared},
	}},
	QuotaHeaders: []httpguard.QuotaHeaders{httpguard.XRateLimit},
}

// A replica has nothing in common with another but the server and the secret.
type replica struct {
	name   string
	client *redis.Client
	store  *redisbudget.Store
	server *httptest.Server
}

func start(name, addr string, config redisbudget.Config) (*replica, error) {
	client := redis.NewClient(&redis.Options{Addr: addr})
	store, err := redisbudget.New(client, config)
	if err != nil {
		return nil, err
	}
	guard, err := httpguard.New(policy, admission.WithStore(store))
	if err != nil {
		return nil, err
	}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello from", name) })
	return &replica{name, client, store, httptest.NewServer(guard.Wrap(hello))}, nil
}

func (r *replica) stop() {
	r.server.Close()
	r.store.Close()
	r.client.Close()
}

func (r *replica) visit(out io.Writer) error {
	resp, err := (&http.Client{Timeout: time.Minute}).Get(r.server.URL)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "replica %s: %s, %s left\n", r.name, resp.Status, resp.Header.Get("X-RateLimit-Remaining"))
	return resp.Body.Close()
}

func play(out io.Writer, addr string, config redisbudget.Config) error {
	for _, release := range []struct {
		title  string
		visits int
	}{
		{"Two replicas, and a shared limit of 5 requests a minute:", 7},
		{"After a deploy has replaced both:", 2},
	} {
		fmt.Fprintln(out, release.title)
		if err := visitPair(out, addr, config, release.visits); err != nil {
			return err
		}
	}
	return nil
}

// visitPair starts two replicas, visits them in turn, and stops them.
func visitPair(out io.Writer, addr string, config redisbudget.Config, visits int) error {
	var replicas []*replica
	for _, name := range []string{"A", "B"} {
		r, err := start(name, addr, config)
		if err != nil {
			return err
		}
		defer r.stop()
		replicas = append(replicas, r)
	}
	for i := range visits {
		if err := replicas[i%2].visit(out); err != nil {
			return err
		}
	}
	return nil
}
