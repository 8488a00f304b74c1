// Httpserver says hello, up to 10 times a minute to each address.
//
//	go run ./examples/httpserver
//	curl -i http://127.0.0.1:8080/
package main

import (
	"flag"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/weir/weir/httpguard"
)

func main() {
	addr := flag.String("listen", "127.0.0.1:8080", "the address to listen on")
	flag.Parse()
	log.Print("listening on ", *addr)
	log.Fatal(httpguard.Harden(&http.Server{Addr: *addr, Handler: handler()}).ListenAndServe())
}

func handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	return httpguard.Limit(10, time.Minute)(mux)
}
