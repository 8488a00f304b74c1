// Gateway runs two replicas of a gateway to a language model. They stream each
// answer, and charge its tokens to one budget in Redis or Valkey. It then plays two
// customers:
//
//	redis-server --port 6390 --save "" &
//	go run ./examples/gateway -redis 127.0.0.1:6390
package main

import (
	"bytes"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/admission"
	"github.com/weir/weir/budget/redisbudget"
	"github.com/weir/weir/config"
	"github.com/weir/weir/httpguard"
	"github.com/weir/weir/keying"
)

//go:embed weir.yaml
var policy []byte

var plans = map[keying.Key]string{
	keying.Secret("key", "free-key").Key(): "",
	keying.Secret("key", "pro-key").Key():  "pro",
}

func main() {
	addr := flag.String("redis", "", "the server's `host:port`")
	flag.Parse()
	if *addr == "" {
		log.Fatal("-redis is missing; give the host:port of a Redis or Valkey server")
	}
	// A real service reads its secret from where it keeps them. A new one gives
	// each run of this example fresh budgets.
	if err := play(os.Stdout, *addr, redisbudget.Config{Secret: rand.Text()}, 500*time.Millisecond); err != nil {
		log.Fatal(err)
	}
}

// start runs a replica, which has nothing in common with another but the store.
func start(addr string, shared redisbudget.Config, m model) (url string, stop func(), err error) {
	file, err := config.Parse("weir.yaml", policy)
	if err != nil {
		return "", nil, err
	}
	client := redis.NewClient(&redis.Options{Addr: addr})
	store, err := redisbudget.New(client, shared)
	if err != nil {
		return "", nil, err
	}
	guard, err := httpguard.New(file.HTTP, admission.WithStore(store))
	if err != nil {
		return "", nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("POST /v1/chat", gateway{plans, m})
	server := httptest.NewServer(guard.Wrap(mux))
	return server.URL, func() {
		server.Close()
		store.Close()
		client.Close()
	}, nil
}

func ask(url, key string, q question) (*http.Response, error) {
	body, _ := json.Marshal(q)
	req, err := http.NewRequest(http.MethodPost, url+"/v1/chat", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+key)
	return (&http.Client{Timeout: time.Minute}).Do(req)
}

// play pauses between calls, since a replica tells the store in the background what
// it has settled. Until then the other one sees the estimate.
func play(out io.Writer, addr string, shared redisbudget.Config, pause time.Duration) error {
	var replicas [2]string
	for i := range replicas {
		url, stop, err := start(addr, shared, parrot)
		if err != nil {
			return err
		}
		defer stop()
		replicas[i] = url
	}
	fmt.Fprintln(out, "Each call reserves 50 tokens, and turns out to use 20.")
	q := question{Prompt: "one two three four five six seven eight nine ten", MaxTokens: 40}
	for i, key := range []string{"free-key", "free-key", "free-key", "free-key", "pro-key", "pro-key"} {
		resp, err := ask(replicas[i%2], key, q)
		if err != nil {
			return err
		}
		answer, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s at replica %c: %s, %d tokens streamed, %s left as it began\n",
			key, 'A'+i%2, resp.Status, strings.Count(string(answer), "data:"), resp.Header.Get("X-RateLimit-Remaining"))
		time.Sleep(pause)
	}
	return nil
}
