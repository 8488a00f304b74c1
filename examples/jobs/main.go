// Jobs is a small multi-tenant service that runs pretend agents. It shows
// capacity/queue, run, quota and usage behind httpguard, on SQLite.
//
// Without flags it plays a tour of its own API in a temporary folder:
//
//	go run ./examples/jobs
//
// With -listen it serves until Ctrl-C, and with -dir its jobs survive restarts:
//
//	go run ./examples/jobs -listen 127.0.0.1:8080 -dir data
//	curl -H 'Authorization: Bearer acme-demo' -d '{"turns": 3}' 127.0.0.1:8080/projects/site/jobs
//	curl -H 'Authorization: Bearer acme-demo' 127.0.0.1:8080/jobs
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/weir/weir/httpguard"
)

func main() {
	listen := flag.String("listen", "", "serve on this `address` instead of playing the tour")
	dir := flag.String("dir", "", "keep the database and uploads in this `folder`, not a temporary one")
	flag.Parse()
	if err := start(*listen, *dir); err != nil {
		log.Fatal(err)
	}
}

func start(listen, dir string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if listen == "" && dir != "" {
		return errors.New("-dir needs -listen: the tour starts from an empty folder")
	}
	if dir == "" {
		dir, err = os.MkdirTemp("", "weir-jobs-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
	}
	if listen == "" {
		return playTour(ctx, dir, os.Stdout)
	}

	s, err := openService(ctx, dir, slog.Default(), func(tenant, message string) { log.Printf("to %s: %s", tenant, message) })
	if err != nil {
		return err
	}
	defer s.db.Close()
	server := httpguard.Harden(&http.Server{Addr: listen, Handler: s.handler})
	served := make(chan error, 1)
	go func() {
		defer stop()
		log.Print("serving on ", listen)
		served <- server.ListenAndServe()
	}()
	err = errors.Join(s.work(ctx), server.Close())
	if serveErr := <-served; !errors.Is(serveErr, http.ErrServerClosed) {
		return serveErr
	}
	return err
}
